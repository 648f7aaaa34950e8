//! A new instance on its way to its first decision.

use wasmtime::Store;
use wasmtime::component::{self, ComponentNamedList, Lift, Lower, TypedFunc};

use super::bindings::{balance, setup};
use super::error::{PolicyErrorKind, Refusal};
use super::frame::Frame;
use super::host::Host;
use super::info::Info;
use super::instance::{Exports, Instance, enter};
use super::link::{Compiled, package};
use super::log::shown;
use super::pool::{MemberInfo, PoolView};
use super::slot::Slot;

/// Only WASI's standard streams need any.
const HANDLES: usize = 1024;

/// An instance that has not been configured.
pub(super) struct Blank<'a> {
    compiled: &'a Compiled,
    store: Store<Frame>,
    instance: component::Instance,
}

impl<'a> Blank<'a> {
    pub fn new(compiled: &'a Compiled, host: &Host) -> Result<Self, Refusal> {
        let mut store = Store::new(compiled.linked.engine(), Frame::new(host));
        store.limiter(|frame| frame);
        store.set_hostcall_fuel(host.limits.transfer_bytes());
        store.set_max_component_handles(HANDLES);
        let instance = set_up(&mut store, "at instantiation", |store| compiled.linked.instantiate(store))?;
        Ok(Self { compiled, store, instance })
    }

    pub fn describe(&mut self) -> Result<Info, Refusal> {
        let (said,): (setup::Info,) = self.call("setup", "describe", ())?;
        Info::new(said, self.compiled)
    }

    pub fn configure(
        mut self,
        slot: Slot,
        settings: &str,
        members: &[MemberInfo],
    ) -> Result<Instance, Refusal> {
        let (accepted,): (Result<(), String>,) =
            self.call("setup", "configure", (slot.as_str(), settings))?;
        accepted
            .map_err(|why| PolicyErrorKind::Settings.because(format!("bad settings: {}", shown(&why))))?;
        let exports = match slot {
            Slot::Dedup => Exports::Dedup {
                on_event: self.function("dedup", "on-event")?,
                is_stateless: self.declares("shortcuts", "stateless")?,
            },
            Slot::Backoff => Exports::Backoff {
                after_run: self.function("backoff", "after-run")?,
                ignores_plain_success: self.declares("shortcuts", "ignores-plain-success")?,
            },
            Slot::Limit | Slot::Quota => Exports::Limit {
                admit: self.function("limit", "admit")?,
                on_finish: self
                    .declares("feedback", "wanted")?
                    .then(|| self.function("feedback", "on-finish"))
                    .transpose()?,
                may_say_never: slot == Slot::Quota,
            },
            Slot::Balance => {
                self.set_members(members)?;
                Exports::Balance {
                    pick: self.function("balance", "pick")?,
                    places: self.function("balance", "places")?,
                    resume: self.function("balance", "resume")?,
                    members: members.len(),
                }
            }
        };
        Ok(Instance::new(self.store, exports))
    }

    /// Asks a yes or no of an interface that is optional.
    fn declares(&mut self, interface: &str, name: &str) -> Result<bool, Refusal> {
        Ok(self.compiled.interface(interface).is_some() && self.call::<(), (bool,)>(interface, name, ())?.0)
    }

    fn set_members(&mut self, members: &[MemberInfo]) -> Result<(), Refusal> {
        let labels: Vec<Vec<_>> = members.iter().map(|member| member.labels.iter().collect()).collect();
        let members = members.iter().zip(&labels).map(|(member, labels)| balance::Member {
            name: &member.name,
            address: &member.address,
            weight: member.weight,
            labels,
        });
        let members: Vec<_> = members.collect();
        // It stays for `places` and `resume`; a pick brings its own.
        self.store.data_mut().pool = PoolView::idle(members.len());
        let (accepted,): (Result<(), String>,) = self.call("balance", "set-members", (members,))?;
        accepted.map_err(|why| {
            PolicyErrorKind::Members.because(format!("it refused the members: {}", shown(&why)))
        })
    }

    fn call<Question: ComponentNamedList + Lower, Answer: ComponentNamedList + Lift>(
        &mut self,
        interface: &str,
        name: &str,
        question: Question,
    ) -> Result<Answer, Refusal> {
        let function = self.function(interface, name)?;
        set_up(&mut self.store, &format!("in `{name}`"), |store| function.call(store, question))
    }

    fn function<Question: ComponentNamedList + Lower, Answer: ComponentNamedList + Lift>(
        &mut self,
        interface: &str,
        name: &str,
    ) -> Result<TypedFunc<Question, Answer>, Refusal> {
        let mismatch = |how: &str| {
            let package = package();
            PolicyErrorKind::Incompatible
                .because(format!("its `{interface}.{name}` {how}; rebuild it against an unchanged {package}"))
        };
        let within = self.compiled.interface(interface);
        let index = self.compiled.linked.component().get_export_index(within.as_ref(), name);
        self.instance
            .get_typed_func(&mut self.store, index.ok_or_else(|| mismatch("is missing"))?)
            .map_err(|error| mismatch(&format!("has the wrong type ({})", shown(&format!("{error:#}")))))
    }
}

fn set_up<Answer>(
    store: &mut Store<Frame>,
    when: &str,
    call: impl FnOnce(&mut Store<Frame>) -> wasmtime::Result<Answer>,
) -> Result<Answer, Refusal> {
    store.data_mut().begin_setup();
    let fuel = ("setup_fuel", store.data().host.limits.setup_fuel.get());
    let answer = enter(store, fuel, call);
    let answer = answer.map_err(|mishap| PolicyErrorKind::Faulted.because(format!("{when}, it {mishap}")))?;
    let frame = store.data_mut();
    frame.draft.commit(&mut frame.memos);
    Ok(answer)
}
