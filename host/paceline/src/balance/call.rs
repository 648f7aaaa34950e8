use std::hash::BuildHasher;

use foldhash::quality::FixedState;
use smol_str::SmolStr;

/// One call, through all of its attempts. Pick with the same one again to retry: it remembers the
/// members that it was given.
#[derive(Clone, Debug, Default)]
pub struct Call<'a> {
    pub(super) hash_key: Option<&'a [u8]>,
    pub(super) affinity: Option<&'a str>,
    pub(super) tried: Tried,
}

impl<'a> Call<'a> {
    /// The most bytes in a hash key.
    pub const MAX_KEY_BYTES: usize = 8192;

    /// A call that has tried no member.
    pub fn new() -> Self {
        Self::default()
    }

    /// What `ketama` and `maglev` hash. For `ip-hash` it is the client's address, as text.
    ///
    /// Under any policy it also tells a bad key from a bad member: the failures of one key eject nobody.
    #[must_use]
    pub fn hash_key(mut self, key: &'a (impl AsRef<[u8]> + ?Sized)) -> Self {
        self.hash_key = Some(key.as_ref());
        self
    }

    /// The [token of an earlier pick](super::Pick::affinity_token), for `sticky`. Any other text is ignored.
    #[must_use]
    pub fn affinity(mut self, token: &'a str) -> Self {
        self.affinity = Some(token);
        self
    }
}

/// A digest of a call's hash key, by which health tells the failures of one key from those of several.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct KeyDigest(u64);

impl KeyDigest {
    /// None if the call's key is missing or empty.
    pub fn of(call: &Call<'_>) -> Option<Self> {
        call.hash_key.filter(|key| !key.is_empty()).map(|key| Self(FixedState::default().hash_one(key)))
    }
}

/// Names, since indexes change with an update. The first needs no allocation.
#[derive(Clone, Debug, Default)]
pub(super) struct Tried {
    first: Option<SmolStr>,
    later: Vec<SmolStr>,
}

impl Tried {
    pub fn add(&mut self, name: &SmolStr) {
        match self.first {
            None => self.first = Some(name.clone()),
            Some(_) => self.later.push(name.clone()),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    pub fn iter(&self) -> impl Iterator<Item = &SmolStr> {
        self.first.iter().chain(&self.later)
    }
}
