use serde::{Deserialize, Serialize};

use crate::policy::{Guest, Slot};

/// One of a controller's slots.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SlotStatus {
    /// Which slot.
    pub slot: Slot,
    /// Its policy, or the links of its chain.
    pub policies: Vec<PolicyStatus>,
    /// What is asked too, and never obeyed.
    pub shadow: Option<ShadowStatus>,
}

/// One running policy. Counts run from when it was swapped in.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PolicyStatus {
    /// What it calls itself.
    pub name: String,
    /// Its version.
    pub version: String,
    /// Its standard name, path or `oci://` reference.
    pub origin: String,
    /// The digest of its bytes.
    pub digest: String,
    /// Its settings.
    pub settings: serde_json::Value,
    /// The questions that it was asked.
    pub decisions: u64,
    /// How often it trapped, broke a limit or answered nonsense.
    pub faults: u64,
    /// The questions that the fallback answered in its place.
    pub fallbacks: u64,
    /// The fuel that it has burnt.
    pub fuel: u64,
    /// What went wrong last.
    pub last_fault: Option<String>,
}

impl PolicyStatus {
    pub(crate) fn of(guest: &Guest) -> Self {
        let stats = guest.stats();
        Self {
            name: guest.info().name.clone(),
            version: guest.info().version.clone(),
            origin: guest.policy().origin().into(),
            digest: guest.policy().digest().into(),
            settings: guest.policy().given_settings().clone(),
            decisions: stats.decisions,
            faults: stats.faults,
            fallbacks: stats.fallbacks,
            fuel: stats.fuel,
            last_fault: stats.last_fault,
        }
    }

    pub(crate) fn of_each(guests: &[Guest]) -> Vec<Self> {
        guests.iter().map(Self::of).collect()
    }
}

/// A candidate that is asked the same questions as the policy in force.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ShadowStatus {
    /// The candidate, or the links of its chain.
    pub policies: Vec<PolicyStatus>,
    /// How its answers compare.
    pub comparison: Comparison,
}

/// How a shadow's answers compare with those that were obeyed. Each question counts in one of the five ways.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Comparison {
    /// The questions that it was asked.
    pub asked: u64,
    /// It said the same. Delays are the same unless one is more than a quarter longer.
    pub agreed: u64,
    /// It would have let the run, or the call, go sooner.
    pub sooner: u64,
    /// It would have made it wait longer.
    pub later: u64,
    /// It differed in something else, such as the priority or the member picked.
    pub other: u64,
    /// It faulted.
    pub unanswered: u64,
    /// The latest question on which they differed.
    pub last: Option<Disagreement>,
}

/// Two answers to one question, in words.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Disagreement {
    /// What was asked about.
    pub key: String,
    /// What was obeyed.
    pub real: String,
    /// What the shadow said.
    pub shadow: String,
}
