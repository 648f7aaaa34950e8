//! What a store holds for one quota: a header, and a record for each subject and group with memos.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use super::recovery::RECOVERY_PAUSE;
use super::{RemoteId, unique};
use crate::model::{Instant, Scope};
use crate::policy::{Chain, Guest, Memo};
use crate::quota::Quota;

/// The first byte of every value.
const FORMAT: u8 = 1;

/// Rewritten by every commit, so comparing it alone finds any conflict. Instants are the server's.
#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    epoch: Epoch,
    /// The number of commits.
    pub serial: u64,
    /// Of the last commit. The policies' time never goes back, even if the server's does.
    pub now: Option<Instant>,
    /// The longest that a charge has been remembered.
    pub reach: Duration,
    /// Nothing is granted before this, so that every process can first put back what the store may have lost.
    pub closed_until: Option<Instant>,
    pub leases: Vec<Entry>,
    /// The processes that were refused, oldest first, each with the scope that refused it.
    pub claims: Vec<(Scope, Entry)>,
    /// Those of scope `all`.
    pub memos: Record,
}

impl Header {
    pub fn new(now: Instant) -> Self {
        Self {
            epoch: Epoch { id: unique(), began: now, reopened: false },
            serial: 0,
            now: None,
            reach: Duration::ZERO,
            closed_until: Some(now + RECOVERY_PAUSE),
            leases: Vec::new(),
            claims: Vec::new(),
            memos: Record::new(),
        }
    }
}

/// When the header was begun. A release that keeps no log notices a loss of data by it.
#[derive(Serialize, Deserialize)]
struct Epoch {
    id: u64,
    began: Instant,
    reopened: bool,
}

/// A take that a process holds, or is in line for.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Entry {
    /// A lease's own, or that of a claim's process.
    pub id: RemoteId,
    pub subject: SmolStr,
    pub cost: u32,
    pub until: Instant,
}

impl Entry {
    pub fn new(id: u64, want: &Quota, until: Instant) -> Self {
        Self { id, subject: want.subject.clone(), cost: want.cost, until }
    }

    pub fn want(&self) -> Quota {
        Quota { subject: self.subject.clone(), cost: self.cost, ..Quota::named("") }
    }
}

/// The memos of one place, by their owners. Those of policies that this process does not run stay as they are.
pub(super) type Record = BTreeMap<Owner, Memo>;

/// A policy's name and memo format, and how many links before it have that name.
pub(super) type Owner = (String, u32, usize);

pub(super) fn owners(chain: &Chain) -> Vec<Owner> {
    let owner = |(index, link): (usize, &Guest)| {
        (link.info().name.clone(), link.info().memo_format, chain.namesakes(index))
    };
    chain.links().iter().enumerate().map(owner).collect()
}

/// A subject or a group.
pub(super) type Place = (Scope, SmolStr);

pub(super) fn places(want: &Quota) -> [Place; 2] {
    [(Scope::Key, want.subject.clone()), (Scope::Group, want.group())]
}

/// The server's clock and some of its values, all from one moment.
pub(super) struct Snapshot {
    pub time: Instant,
    pub header: Option<Vec<u8>>,
    pub records: BTreeMap<Place, Option<Vec<u8>>>,
    /// The server's count of evicted keys, if a record is missing and the server will tell.
    pub evicted_keys: Option<u64>,
}

/// What a commit writes, if the header is still as it was read.
#[cfg_attr(not(feature = "redis"), allow(dead_code, reason = "only a server reads it"))]
pub(super) struct Writes {
    pub header: Vec<u8>,
    /// With how long to keep each. An empty one is deleted.
    pub records: Vec<(Place, Vec<u8>, Duration)>,
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_extend(value, vec![FORMAT]).expect("plain data can be written to memory")
}

pub(super) fn decode<Value: DeserializeOwned>(bytes: Option<&[u8]>) -> Result<Option<Value>, String> {
    let Some(bytes) = bytes else { return Ok(None) };
    let value = bytes.strip_prefix(&[FORMAT]).and_then(|rest| postcard::from_bytes(rest).ok());
    value.map(Some).ok_or_else(|| "a key of this quota holds a value that this version did not write".into())
}
