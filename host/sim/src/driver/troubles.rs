//! What a controller would log and survive, gathered into a few sentences.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use paceline::internals::Printable;
use paceline::policy::Slot;

use crate::view::words::{counted, exact};

#[derive(Default)]
pub struct Troubles {
    /// How often each kind happened, and its first case.
    kinds: BTreeMap<&'static str, (u64, String)>,
    /// The latest fault of each policy, by slot and origin.
    faults: BTreeMap<(Slot, String), String>,
}

impl Troubles {
    pub fn note(&mut self, kind: &'static str, at: Duration, problem: impl Display) {
        self.kinds.entry(kind).or_insert_with(|| (0, format!("first at {}: {problem}", exact(at)))).0 += 1;
    }

    pub fn note_fault(&mut self, slot: Slot, origin: &str, fault: Option<String>) {
        self.faults.extend(fault.map(|fault| ((slot, origin.into()), fault)));
    }

    pub fn into_warnings(self) -> Vec<String> {
        let faults = self.faults.into_iter().map(|((slot, origin), fault)| {
            format!("the {slot} policy {origin} faulted, and a fallback decided for it: {fault}")
        });
        let kinds = self.kinds.into_iter();
        let kinds = kinds.map(|(kind, (count, first))| format!("{kind} {}, {first}", counted(count, "time")));
        faults.chain(kinds).map(|warning| Printable(&warning).to_string()).collect()
    }
}
