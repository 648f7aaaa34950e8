//! A component's bytes, which are measured and compiled once for the whole process.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::compile::compile;
use super::cost::Cost;
use super::error::{PolicyErrorKind, Refusal};
use super::limits::MIB;
use super::link::Compiled;
use super::source::Policy;

/// By digest. Code lives as long as some [`Policy`] has it.
static IN_USE: Mutex<BTreeMap<String, Weak<Code>>> = Mutex::new(BTreeMap::new());

pub(super) struct Code {
    /// Borrowed only by the standard policies.
    pub bytes: Cow<'static, [u8]>,
    pub digest: String,
    cost: OnceLock<Result<Cost, Refusal>>,
    compiled: OnceLock<Result<Compiled, Refusal>>,
    /// Held by the one caller that is filling `compiled`.
    compiling: Mutex<()>,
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
        let code = Arc::new(Self {
            bytes,
            digest: digest.clone(),
            cost: OnceLock::new(),
            compiled: OnceLock::new(),
            compiling: Mutex::new(()),
        });
        in_use.insert(digest, Arc::downgrade(&code));
        code
    }

    /// None for a standard policy, which is part of this program and needs no measuring.
    pub fn cost(&self) -> Result<Option<Cost>, Refusal> {
        match &self.bytes {
            Cow::Borrowed(_) => Ok(None),
            Cow::Owned(bytes) => self.cost.get_or_init(|| Cost::of(bytes)).clone().map(Some),
        }
    }

    pub fn compiled(&self) -> Result<&Compiled, Refusal> {
        let _compiling = self.compiling.lock();
        let compiled = match self.compiled.get() {
            Some(compiled) => compiled,
            None => {
                // A shortage of threads passes, so it is not kept as a verdict on these bytes.
                let compiled = compile(&self.bytes, self.cost()?).map_err(|error| {
                    PolicyErrorKind::Unreadable
                        .because(format!("cannot start a thread to compile it: {error}"))
                })?;
                self.compiled.get_or_init(|| compiled)
            }
        };
        compiled.as_ref().map_err(Refusal::clone)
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
