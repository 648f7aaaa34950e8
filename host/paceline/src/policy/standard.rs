//! The policies that come with paceline, prebuilt.

use std::sync::{Arc, OnceLock};

use super::code::Code;
use super::error::{PolicyErrorKind, Refusal};
use super::slot::Slot::{self, Backoff, Balance, Dedup, Limit, Quota};

struct Standard {
    name: &'static str,
    slots: &'static [Slot],
    bytes: &'static [u8],
    /// Held for good, so that each is compiled once.
    code: OnceLock<Arc<Code>>,
}

macro_rules! standard {
    ($name:literal: $($slot:ident),+) => {
        Standard {
            name: $name,
            slots: &[$($slot),+],
            bytes: include_bytes!(concat!("../../policies/", $name, ".wasm")),
            code: OnceLock::new(),
        }
    };
}

static STANDARD: [Standard; 16] = [
    standard!("on-change": Dedup),
    standard!("immediate": Dedup),
    standard!("rate": Limit, Quota),
    standard!("window": Limit, Quota),
    standard!("adaptive": Limit, Quota),
    standard!("breaker": Limit, Quota),
    standard!("exponential": Backoff),
    standard!("fast-slow": Backoff),
    standard!("client-go": Backoff),
    standard!("round-robin": Balance),
    standard!("least-conn": Balance),
    standard!("ketama": Balance),
    standard!("ip-hash": Balance),
    standard!("ewma": Balance),
    standard!("maglev": Balance),
    standard!("sticky": Balance),
];

/// The name of each standard policy, with the slots that it can fill.
pub fn standard_names() -> impl Iterator<Item = (&'static str, &'static [Slot])> {
    STANDARD.iter().map(|standard| (standard.name, standard.slots))
}

pub(super) fn code(name: &str) -> Result<Arc<Code>, Refusal> {
    let standard = STANDARD.iter().find(|standard| standard.name == name).ok_or_else(|| unknown(name))?;
    Ok(standard.code.get_or_init(|| Code::intern(standard.bytes.into())).clone())
}

fn unknown(name: &str) -> Refusal {
    let names: Vec<_> = STANDARD.iter().map(|standard| standard.name).collect();
    let likeness =
        |other: &&&str| (strsim::jaro_winkler(crate::model::truncated(name, 60), other) * 100.0) as u8;
    let guess = names.iter().max_by_key(likeness).filter(|closest| likeness(closest) >= 80);
    let guess = guess.map(|guess| format!(" (did you mean \"{guess}\"?)")).unwrap_or_default();
    PolicyErrorKind::UnknownName.because(format!(
        "no standard policy has this name{guess}; give the path of a .wasm file, or one of {}",
        names.join(", ")
    ))
}
