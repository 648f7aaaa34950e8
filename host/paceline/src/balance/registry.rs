//! The pools of this process, for the admin endpoint.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::pool::Shared;

static POOLS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

pub(super) fn register(pool: &Arc<Shared>) {
    let mut pools = POOLS.lock();
    pools.retain(|pool| pool.strong_count() > 0);
    pools.push(Arc::downgrade(pool));
}

/// Every pool that is still in use, oldest first.
#[cfg(feature = "admin")]
pub(crate) fn pools() -> Vec<super::Pool> {
    POOLS
        .lock()
        .iter()
        .filter_map(Weak::upgrade)
        .map(|shared| super::Pool { shared, watcher: None })
        .collect()
}

#[cfg(all(test, feature = "admin"))]
mod tests {
    use crate::balance::Pool;

    #[test]
    fn a_pool_is_listed_until_it_is_dropped() {
        let listed = || super::pools().iter().any(|pool| pool.name() == "listed");
        let pool = Pool::builder("listed").build().unwrap();
        assert!(listed());
        drop(pool);
        assert!(!listed());
    }
}
