//! A component's bytes, and the process-wide engine that compiles them once.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock, OnceLock, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use wasmtime::component::Component;
use wasmtime::{Config, Engine, OperatorCost, WasmFeatures};

use super::error::{PolicyErrorKind, Refusal};
use super::limits::{MIB, STACK_BYTES};
use super::link::Compiled;
use super::log::shown;
use super::source::Policy;

static ENGINE: LazyLock<wasmtime::Result<Engine>> = LazyLock::new(|| {
    // These leave the guest for the runtime, which takes far longer than an instruction.
    let mut cost = OperatorCost::new();
    (cost.MemoryGrow, cost.TableGrow) = (u8::MAX, u8::MAX);
    (cost.MemoryCopy, cost.MemoryFill, cost.MemoryInit) = (16, 16, 16);
    (cost.TableCopy, cost.TableFill, cost.TableInit, cost.RefFunc) = (32, 32, 32, 32);

    let mut config = Config::new();
    config
        .consume_fuel(true)
        .operator_cost(cost)
        .max_wasm_stack(STACK_BYTES)
        .wasm_backtrace_max_frames(None)
        .generate_address_map(false)
        // The same answers on every processor.
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        // An embedder's other dependencies can turn on the Cargo features behind these. Async makes every
        // call three times slower, and the others would change which policies load.
        .concurrency_support(false)
        .wasm_features(WasmFeatures::CM_ASYNC | WasmFeatures::THREADS, false)
        .wasm_features(WasmFeatures::GC | WasmFeatures::EXCEPTIONS, false);
    Engine::new(&config)
});

/// By digest. Code lives as long as some [`Policy`] has it.
static IN_USE: Mutex<BTreeMap<String, Weak<Code>>> = Mutex::new(BTreeMap::new());

pub(super) struct Code {
    pub bytes: Cow<'static, [u8]>,
    pub digest: String,
    compiled: OnceLock<Result<Compiled, Refusal>>,
}

impl Code {
    /// Refuses what a glance shows to be no policy.
    pub fn checked(bytes: Vec<u8>) -> Result<Arc<Self>, Refusal> {
        if bytes.len() > Policy::MAX_BYTES {
            return Err(PolicyErrorKind::TooLarge.because(format!(
                "it is larger than the limit of {} MiB; build it in release mode, without debug information",
                Policy::MAX_BYTES / MIB
            )));
        }
        check_header(&bytes)?;
        Ok(Self::intern(bytes.into()))
    }

    pub fn intern(bytes: Cow<'static, [u8]>) -> Arc<Self> {
        let digest = format!("sha256:{}", hex::encode(Sha256::digest(&bytes)));
        let mut in_use = IN_USE.lock();
        if let Some(code) = in_use.get(&digest).and_then(Weak::upgrade) {
            return code;
        }
        in_use.retain(|_, code| code.strong_count() > 0);
        let code = Arc::new(Self { bytes, digest: digest.clone(), compiled: OnceLock::new() });
        in_use.insert(digest, Arc::downgrade(&code));
        code
    }

    pub fn compiled(&self) -> Result<&Compiled, Refusal> {
        self.compiled.get_or_init(|| compile(&self.bytes)).as_ref().map_err(Refusal::clone)
    }
}

fn check_header(bytes: &[u8]) -> Result<(), Refusal> {
    let reason = match bytes {
        [0, b'a', b's', b'm', _, _, 1, 0, ..] => return Ok(()),
        [] => "it is empty; build or copy it again",
        [0, b'a', b's', b'm', _, _, 0, 0, ..] => {
            "it is a core WebAssembly module, not a component; build it with `cargo component build` or for \
             the target wasm32-wasip2, or convert it with `wasm-tools component new`"
        }
        [0, b'a', b's', b'm', ..] => "it is cut short or damaged; build or copy it again",
        _ => "it is not WebAssembly; a policy is a component in the binary format, a .wasm file",
    };
    Err(PolicyErrorKind::NotAComponent.because(reason))
}

fn compile(bytes: &[u8]) -> Result<Compiled, Refusal> {
    let engine = ENGINE.as_ref().map_err(|error| {
        PolicyErrorKind::Incompatible.because(format!("WebAssembly cannot run on this machine: {error:#}"))
    })?;
    let component = Component::from_binary(engine, bytes).map_err(|error| {
        PolicyErrorKind::NotAComponent.because(format!(
            "it is not a valid component ({}); if it was cut short, build or copy it again",
            shown(&error.root_cause().to_string())
        ))
    })?;
    Compiled::link(&component)
}
