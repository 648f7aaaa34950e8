//! Each object as last seen, kept past its deletion for the command that cleans up.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kube::api::{ApiResource, DynamicObject, TypeMeta};
use kube::runtime::reflector::Store;
use paceline_kube::internals::{key_of, object_ref};
use parking_lot::Mutex;

/// Deleted objects are kept until their clean-up succeeds, which it may never do.
const MAX_GONE: usize = 10_000;

pub struct LastKnown {
    resource: ApiResource,
    store: Store<DynamicObject>,
    objects: Mutex<Objects>,
}

#[derive(Default)]
struct Objects {
    by_key: HashMap<String, Known>,
    /// The keys of the deleted objects, in the order in which they went.
    gone: BTreeMap<u64, String>,
    deletions: u64,
}

#[derive(Clone)]
pub struct Known {
    object: Arc<DynamicObject>,
    /// Its place in `gone`.
    deletion: Option<u64>,
}

impl Known {
    pub fn is_gone(&self) -> bool {
        self.deletion.is_some()
    }
}

impl LastKnown {
    pub fn new(resource: ApiResource, store: Store<DynamicObject>) -> Self {
        Self { resource, store, objects: Mutex::default() }
    }

    /// Call it once the Store has the change.
    pub fn note(&self, object: &Arc<DynamicObject>) {
        let key = key_of(&object.metadata);
        let mut known = Known { object: object.clone(), deletion: None };
        let objects = &mut *self.objects.lock();
        if self.store.get(&object_ref(&key, self.resource.clone())).is_none() {
            objects.deletions += 1;
            objects.gone.insert(objects.deletions, key.clone());
            known.deletion = Some(objects.deletions);
        }
        if let Some(deletion) = objects.by_key.insert(key, known).and_then(|old| old.deletion) {
            objects.gone.remove(&deletion);
        }
        if objects.gone.len() > MAX_GONE
            && let Some((_, oldest)) = objects.gone.pop_first()
        {
            objects.by_key.remove(&oldest);
        }
    }

    pub fn get(&self, key: &str) -> Option<Known> {
        self.objects.lock().by_key.get(key).cloned()
    }

    /// Does nothing if the key has had a new object since.
    pub fn forget(&self, key: &str, known: &Known) {
        let mut objects = self.objects.lock();
        if known.deletion.is_some_and(|deletion| objects.gone.remove(&deletion).is_some()) {
            objects.by_key.remove(key);
        }
    }

    /// One line, with the type that the items of a list leave out.
    pub fn to_json(&self, known: &Known) -> Vec<u8> {
        let types =
            TypeMeta { api_version: self.resource.api_version.clone(), kind: self.resource.kind.clone() };
        let object = DynamicObject { types: Some(types), ..DynamicObject::clone(&known.object) };
        let mut line = serde_json::to_vec(&object).expect("it was read from JSON");
        line.push(b'\n');
        line
    }
}
