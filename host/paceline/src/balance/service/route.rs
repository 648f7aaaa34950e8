use std::mem;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::balance::call::Tried;
use crate::balance::{Call, Pick, PickError, Pool};

/// A request extension that tells the pool about the request, as a [`Call`] does.
///
/// Its clones share the list of members tried. Give each request a new one above a retry layer, and no
/// retry goes to a member that the request has been to.
#[derive(Clone, Debug, Default)]
pub struct Route {
    hash_key: Option<Arc<[u8]>>,
    affinity: Option<Arc<str>>,
    tried: Arc<Mutex<Tried>>,
}

impl Route {
    /// For a request that has tried no member.
    pub fn new() -> Self {
        Self::default()
    }

    /// See [`Call::hash_key`].
    #[must_use]
    pub fn hash_key(mut self, key: impl AsRef<[u8]>) -> Self {
        self.hash_key = Some(key.as_ref().into());
        self
    }

    /// See [`Call::affinity`].
    #[must_use]
    pub fn affinity(mut self, token: impl AsRef<str>) -> Self {
        self.affinity = Some(token.as_ref().into());
        self
    }

    pub(super) fn pick(&self, pool: &Pool) -> Result<Pick, PickError> {
        let mut tried = self.tried.lock();
        let (hash_key, affinity) = (self.hash_key.as_deref(), self.affinity.as_deref());
        let mut call = Call { hash_key, affinity, tried: mem::take(&mut *tried) };
        let picked = pool.pick_for(&mut call);
        *tried = call.tried;
        picked
    }
}
