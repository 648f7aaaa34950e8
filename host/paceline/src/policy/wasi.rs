//! Just enough of WASI 0.2 for a guest's standard library to start, hash and panic.
//!
//! Nothing here can block or reach the operating system. Every other WASI function traps.

use wasmtime::Result;
use wasmtime::component::types::{ComponentInstance, ComponentItem};
use wasmtime::component::{ComponentNamedList, Linker, LinkerInstance, Lower, Resource, ResourceType};

use self::records::{Datetime, StreamError};
use super::context::Store;
use super::fault::Fault;
use super::frame::Frame;
use super::limits::KIB;
use super::log::shown;

/// Stands for every WASI resource, since none has any state.
struct Nothing;
type Handle = Resource<Nothing>;
type Written<T = ()> = std::result::Result<T, StreamError>;

const WRITE_BYTES: u64 = 4 * KIB as u64;
const SECOND: u64 = 1_000_000_000;

#[allow(unsafe_code, reason = "the derives generate bindings")]
mod records {
    use wasmtime::component::{ComponentType, Lower};

    #[derive(ComponentType, Lower)]
    #[component(record)]
    pub(super) struct Datetime {
        pub seconds: u64,
        pub nanoseconds: u32,
    }

    #[derive(ComponentType, Lower)]
    #[component(variant)]
    #[expect(dead_code, reason = "no write fails, but the type must match")]
    pub(super) enum StreamError {
        #[component(name = "last-operation-failed")]
        Failed(super::Handle),
        #[component(name = "closed")]
        Closed,
    }
}

/// Defines every item of the imported interface `name`.
pub(super) fn define(linker: &mut Linker<Frame>, name: &str, items: &ComponentInstance) -> Result<()> {
    let engine = linker.engine().clone();
    let mut instance = linker.instance(name)?;
    let interface = name.split_once("@0.2.").map_or("", |(interface, _)| interface);
    for (item, export) in items.exports(&engine) {
        match export.ty {
            ComponentItem::Resource(_) => {
                instance.resource(item, ResourceType::host::<Nothing>(), |_, _| Ok(()))?
            }
            ComponentItem::ComponentFunc(_) => define_function(&mut instance, interface, item, name)?,
            _ => {}
        }
    }
    Ok(())
}

fn define_function(
    to: &mut LinkerInstance<'_, Frame>,
    interface: &str,
    name: &str,
    import: &str,
) -> Result<()> {
    match (interface.trim_start_matches("wasi:"), name.trim_start_matches("[method]")) {
        ("cli/environment", "get-environment") => getter(to, name, |_| (Vec::<(String, String)>::new(),)),
        ("cli/environment", "get-arguments") => getter(to, name, |_| (Vec::<String>::new(),)),
        ("cli/environment", "initial-cwd") => getter(to, name, |_| (None::<String>,)),
        ("filesystem/preopens", "get-directories") => getter(to, name, |_| (Vec::<(Handle, String)>::new(),)),
        ("cli/stdin", "get-stdin") | ("cli/stdout", "get-stdout") | ("cli/stderr", "get-stderr") => {
            getter(to, name, |_| (Handle::new_own(0),))
        }
        ("cli/terminal-stdin", "get-terminal-stdin")
        | ("cli/terminal-stdout", "get-terminal-stdout")
        | ("cli/terminal-stderr", "get-terminal-stderr") => getter(to, name, |_| (None::<Handle>,)),

        ("io/streams", "output-stream.write" | "output-stream.blocking-write-and-flush") => {
            to.func_wrap(name, |mut store, (_, bytes): (Handle, Vec<u8>)| {
                store.data_mut().charge(bytes.len())?.said.print(&bytes);
                Ok((Written::Ok(()),))
            })
        }
        ("io/streams", "output-stream.check-write") => method(to, name, || (Written::Ok(WRITE_BYTES),)),
        ("io/streams", "output-stream.flush" | "output-stream.blocking-flush") => {
            method(to, name, || (Written::Ok(()),))
        }
        // The only pollable that a guest can get, and it is always ready.
        ("io/streams", "output-stream.subscribe") => method(to, name, || (Handle::new_own(0),)),
        ("io/poll", "pollable.ready") => method(to, name, || (true,)),
        ("io/poll", "pollable.block") => method(to, name, || ()),

        ("clocks/monotonic-clock", "now") => getter(to, name, |frame| (frame.draft.now.as_nanos(),)),
        ("clocks/monotonic-clock", "resolution") => getter(to, name, |_| (1_u64,)),
        ("clocks/wall-clock", "now") => {
            getter(to, name, |frame| datetime(frame.host.wall.read(frame.draft.now)))
        }
        ("clocks/wall-clock", "resolution") => getter(to, name, |_| datetime(1)),

        ("random/random", "get-random-bytes") | ("random/insecure", "get-insecure-random-bytes") => {
            to.func_wrap(name, random_bytes)
        }
        ("random/random", "get-random-u64") | ("random/insecure", "get-insecure-random-u64") => {
            getter(to, name, |frame| (frame.wasi_random.u64(..),))
        }
        ("random/insecure-seed", "insecure-seed") => {
            getter(to, name, |frame| ((frame.wasi_random.u64(..), frame.wasi_random.u64(..)),))
        }

        _ => {
            let what = format!(
                "called `{}` of {}, and the sandbox grants no such thing: a policy has no files, network, \
                 input, sleep or exit",
                shown(name),
                shown(import)
            );
            to.func_new(name, move |_, _, _, _| Err(Fault::Forbidden.because(what.clone()).into()))
        }
    }
}

fn getter<Answer: ComponentNamedList + Lower + 'static>(
    to: &mut LinkerInstance<'_, Frame>,
    name: &str,
    answer: fn(&mut Frame) -> Answer,
) -> Result<()> {
    to.func_wrap(name, move |mut store, ()| Ok(answer(store.data_mut().charge(0)?)))
}

fn method<Answer: ComponentNamedList + Lower + 'static>(
    to: &mut LinkerInstance<'_, Frame>,
    name: &str,
    answer: fn() -> Answer,
) -> Result<()> {
    to.func_wrap(name, move |mut store, (_,): (Handle,)| {
        store.data_mut().charge(0)?;
        Ok(answer())
    })
}

fn datetime(nanos: u64) -> (Datetime,) {
    (Datetime { seconds: nanos / SECOND, nanoseconds: (nanos % SECOND) as u32 },)
}

fn random_bytes(mut store: Store<'_>, (count,): (u64,)) -> Result<(Vec<u8>,)> {
    let count = usize::try_from(count).unwrap_or(usize::MAX);
    let frame = store.data_mut().charge(count)?;
    let mut bytes = vec![0; count];
    frame.wasi_random.fill(&mut bytes);
    Ok((bytes,))
}
