use kube::runtime::reflector::Store;
use paceline::{Cause, Event};

use super::{Object, change, key_of, object_ref};

/// A Store, for code that deals in keys and need not know the type of the objects.
pub(crate) trait Inventory: Send + Sync {
    fn holds(&self, key: &str) -> bool;

    /// A `listed` event for each object whose key is wanted.
    fn list(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<Event>;
}

impl<K: Object> Inventory for (Store<K>, K::DynamicType) {
    fn holds(&self, key: &str) -> bool {
        let (store, dyntype) = self;
        store.get(&object_ref(key, dyntype.clone())).is_some()
    }

    fn list(&self, wanted: &dyn Fn(&str) -> bool) -> Vec<Event> {
        let (store, _) = self;
        let objects = store.state_filter(|object| wanted(&key_of(object.meta())));
        objects.iter().map(|object| change::event(Cause::Listed, &**object)).collect()
    }
}
