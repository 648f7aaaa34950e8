use serde::{Deserialize, Serialize};

use crate::status::{PolicyStatus, ShadowStatus};

/// One quota, as this process sees it. Counts run from when the quota was first defined.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QuotaStatus {
    /// Its name in the policy file.
    pub name: String,
    /// The policies that must all say go.
    pub policies: Vec<PolicyStatus>,
    /// Takes that it admitted.
    pub granted: u64,
    /// The sum of their costs.
    pub cost: u64,
    /// Takes that it turned away or made wait.
    pub refused: u64,
    /// Callers in line now, those that hold a grant included.
    pub waiting: usize,
    /// Grants that are set aside for a caller now.
    pub held: usize,
    /// Grants whose caller did not come in time.
    pub lapsed: u64,
    /// Permits that are out now.
    pub in_use: u32,
    /// Calls that were reported as throttled.
    pub throttled: u64,
    /// The time that admitted callers spent in line, added up.
    pub waited_seconds: f64,
    /// Where its memos are, unless they are in this process.
    pub store: Option<StoreStatus>,
    /// The policies that are asked too, and never obeyed.
    pub shadow: Option<ShadowStatus>,
}

/// The server that keeps a quota for a fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StoreStatus {
    /// Its URL, without the password.
    pub url: String,
    /// Whether the last exchange with it worked, and its budget is in force.
    pub healthy: bool,
    /// Exchanges that failed.
    pub errors: u64,
    /// Commits that were tried again because another process came first.
    pub conflicts: u64,
    /// Why it is not healthy.
    pub problem: Option<String>,
    /// The policies of the local share, which decide while it is not healthy.
    pub fallback: Vec<PolicyStatus>,
}
