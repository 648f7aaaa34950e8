#[cfg(target_family = "wasm")]
use crate::bindings::HostPool;
#[cfg(not(target_family = "wasm"))]
use crate::testing::HostPool;
use crate::{Context, Instant, Settings, Slot, Span};

/// A call is about to leave: to which endpoint?
///
/// Tables and counters go in `#[serde(skip)]` fields. Each change of members makes a new instance.
pub trait Balance: Settings {
    /// Memos pass to a replacement with the same name and format. Raise it when their meaning changes.
    const MEMO_FORMAT: u32 = 0;

    /// Checks the settings and prepares the policy, once per instance. An error refuses the policy, and is
    /// shown to the operator.
    fn configure(&mut self, _slot: Slot, _cx: &mut Context) -> Result<(), String> {
        Ok(())
    }

    /// Called once, after `configure`, and off the pool's lock: slow work belongs here.
    fn set_members(&mut self, members: Vec<Member>, cx: &mut Context) -> Result<(), String>;

    /// The index of a member that is not excluded, or `None` if there is none.
    fn pick(&mut self, request: &Request, pool: &Pool, cx: &mut Context) -> Option<usize>;

    /// Each member's place in a rotation, in order, for the instance that takes over. Empty if the policy
    /// keeps none.
    fn places(&self) -> Vec<i64> {
        Vec::new()
    }

    /// The places that the last instance gave, matched to this one's members by name; `None` for a new member.
    fn resume(&mut self, _places: &[Option<i64>]) {}
}

/// An endpoint of the pool.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Member {
    /// What hashes use. It is the address unless the endpoint has a name that outlives it.
    pub name: String,
    /// Where calls go.
    pub address: String,
    /// Its share of the calls.
    pub weight: u32,
    /// Names and values, such as its zone.
    pub labels: Vec<(String, String)>,
}

impl Member {
    /// For a test: a member of weight 1, named after its address.
    pub fn new(address: &str) -> Self {
        Self { name: address.into(), address: address.into(), weight: 1, labels: Vec::new() }
    }

    /// Sets the name, for a test.
    #[must_use]
    pub fn with_name(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    /// Sets the weight, for a test.
    #[must_use]
    pub fn with_weight(self, weight: u32) -> Self {
        Self { weight, ..self }
    }

    /// Adds a label, for a test.
    #[must_use]
    pub fn with_label(mut self, name: &str, value: &str) -> Self {
        self.labels.push((name.into(), value.into()));
        self
    }

    /// The value of the label `name`.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.iter().find(|(other, _)| other == name).map(|(_, value)| value.as_str())
    }
}

/// A call that needs an endpoint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub(crate) now: Instant,
    pub(crate) hash_key: Option<Vec<u8>>,
    pub(crate) affinity: Option<usize>,
}

impl Request {
    /// For a test: a request with no hash key and no affinity.
    pub fn new(now: Instant) -> Self {
        Self { now, hash_key: None, affinity: None }
    }

    /// When the call leaves.
    pub fn now(&self) -> Instant {
        self.now
    }

    /// What a hashing policy hashes.
    pub fn hash_key(&self) -> Option<&[u8]> {
        self.hash_key.as_deref()
    }

    /// Sets the hash key, for a test.
    #[must_use]
    pub fn with_hash_key(self, hash_key: impl Into<Vec<u8>>) -> Self {
        Self { hash_key: Some(hash_key.into()), ..self }
    }

    /// The member that the caller's affinity token names. It may be excluded.
    pub fn affinity(&self) -> Option<usize> {
        self.affinity
    }

    /// Sets the affinity, for a test.
    #[must_use]
    pub fn with_affinity(self, index: usize) -> Self {
        Self { affinity: Some(index), ..self }
    }
}

/// The pool as it is at this pick. Each method is one call to the host.
pub struct Pool {
    pub(crate) host: HostPool,
}

impl Pool {
    /// The load on one member.
    #[inline]
    pub fn load(&self, index: usize) -> Load {
        self.host.load(index)
    }

    /// The calls in flight to each member, in order.
    #[inline]
    pub fn in_flight(&self) -> Vec<u32> {
        self.host.in_flight()
    }

    /// The members that must not be picked. It costs nothing while there are none.
    #[inline]
    pub fn excluded(&self) -> Excluded {
        Excluded(self.host.excluded())
    }
}

/// How busy a member is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Calls that have not ended.
    pub in_flight: u32,
    /// The host's running estimate of its latency.
    pub latency: Span,
    /// How long ago that was measured; [`Span::MAX`] if it never was.
    pub age: Span,
}

/// Members that are down, ejected, draining, or already tried for this request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Excluded(Vec<u32>);

impl Excluded {
    /// Whether the member at `index` is one of them.
    #[inline]
    pub fn contains(&self, index: usize) -> bool {
        self.0.binary_search(&(index as u32)).is_ok()
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether every member is usable.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Their indexes, in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().map(|&index| index as usize)
    }
}
