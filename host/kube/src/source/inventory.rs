//! What a source knows of each key, and the events that say so.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use kube::runtime::reflector::ObjectRef;
use paceline::{Cause, Event, Handle};
use parking_lot::Mutex;

use super::digest::{self, Hasher};
use super::versions::{RelatedVersion, Version, head};
use super::{Object, key_of};

/// An [`Inventory`], for code that deals in keys and need not know the type of the objects.
pub(crate) trait Listing: Send + Sync {
    fn holds(&self, key: &str) -> bool;

    /// The events that list each wanted key, and tell `controller` what changed since it saved that key.
    fn list(&self, controller: &Handle, wanted: &dyn Fn(&str) -> bool) -> Vec<Event>;
}

/// An object as last seen.
#[derive(Clone)]
pub(super) struct Known<K> {
    pub object: Arc<K>,
    /// The digest of its body, which is kept because it costs a serialisation.
    pub body: u64,
}

pub(super) struct Inventory<K> {
    pub field_manager: String,
    single_key: Option<String>,
    contents: Mutex<Contents<K>>,
}

struct Contents<K> {
    objects: HashMap<String, Known<K>>,
    /// By the target's name and namespace, whether or not the target exists.
    related: BTreeMap<(String, Option<String>), RelatedVersion>,
    /// The versions of the single key: sums over all the objects, kept only if there is such a key.
    total_version: u32,
    total_metadata: u32,
    total_related: RelatedVersion,
}

impl<K: Object> Inventory<K> {
    pub fn new(field_manager: String, single_key: Option<String>) -> Self {
        let contents = Contents {
            objects: HashMap::new(),
            related: BTreeMap::new(),
            total_version: 0,
            total_metadata: 0,
            total_related: RelatedVersion::default(),
        };
        Self { field_manager, single_key, contents: Mutex::new(contents) }
    }

    pub fn keys(&self) -> Vec<String> {
        self.contents.lock().objects.keys().cloned().collect()
    }

    /// Puts `new` in place of what the key had, and gives that.
    pub fn replace(&self, key: &str, new: Option<Known<K>>) -> Option<Known<K>> {
        let contents = &mut *self.contents.lock();
        let added = self.share_of_totals(new.as_ref());
        let old = match new {
            Some(new) => contents.objects.insert(key.into(), new),
            None => contents.objects.remove(key),
        };
        let removed = self.share_of_totals(old.as_ref());
        contents.total_version = contents.total_version.wrapping_add(added.0).wrapping_sub(removed.0);
        contents.total_metadata = contents.total_metadata.wrapping_add(added.1).wrapping_sub(removed.1);
        old
    }

    fn share_of_totals(&self, known: Option<&Known<K>>) -> (u32, u32) {
        let Some(Known { object, body }) = known.filter(|_| self.single_key.is_some()) else { return (0, 0) };
        let metadata = format!("{}/{}", key_of(object.meta()), digest::metadata(object.meta()));
        (Hasher::of(&format!("{}/{body}", head(object.meta(), *body))), Hasher::of(&metadata))
    }

    /// Adds a related object to the versions of its targets, or removes it, as `change` does.
    pub fn relate(
        &self,
        targets: &[ObjectRef<K>],
        related: RelatedVersion,
        change: fn(&mut RelatedVersion, RelatedVersion),
    ) {
        let contents = &mut *self.contents.lock();
        for target in targets {
            let place = (target.name.clone(), target.namespace.clone());
            let sum = contents.related.entry(place.clone()).or_default();
            change(sum, related);
            if sum.is_empty() {
                contents.related.remove(&place);
            }
            change(&mut contents.total_related, related);
        }
    }

    /// The event about an object that has just changed.
    pub fn event(&self, cause: Cause, known: &Known<K>) -> Event {
        let contents = self.contents.lock();
        match &self.single_key {
            Some(key) if matches!(cause, Cause::Created | Cause::Deleted) => {
                contents.event_for_all(key, Cause::Changed)
            }
            Some(key) => contents.event_for_all(key, cause),
            None => event(cause, known, &self.version(&contents, known)),
        }
    }

    /// The event about a key whose related objects have just changed, if the key has an object.
    pub fn related_event(&self, key: &str) -> Option<Event> {
        let known = self.contents.lock().objects.get(key).cloned()?;
        Some(self.event(Cause::Related, &known))
    }

    fn version(&self, contents: &Contents<K>, Known { object, body }: &Known<K>) -> Version {
        Version::of(&self.field_manager, object.meta(), *body, contents.related_to(object))
    }

    /// The events that list one object, whose key had the version `saved`.
    ///
    /// The controller takes a `listed` event with any other version for an edit, so such an event comes only
    /// after one that has replaced the saved version.
    fn list_one(&self, known: &Known<K>, now: Version, saved: Option<Version>) -> Vec<Event> {
        let event = |cause| event(cause, known, &now);
        let Some(saved) = saved.filter(|saved| *saved != now) else { return vec![event(Cause::Listed)] };
        let of_object = now.change_since(&saved).map(|cause| {
            let is_own = saved.only_own_writes_follow(&self.field_manager, known.object.meta());
            event(cause).self_caused(is_own && cause != Cause::Deleted)
        });
        let of_related = (now.related != saved.related)
            .then(|| event(Cause::Related).self_caused(now.related.only_own_writes_since(&saved.related)));
        match (of_object, of_related) {
            (Some(of_object), of_related) => [of_object].into_iter().chain(of_related).collect(),
            (None, Some(of_related)) => vec![of_related, event(Cause::Listed)],
            (None, None) => vec![event(Cause::Resync), event(Cause::Listed)],
        }
    }
}

fn event<K: Object>(cause: Cause, Known { object, .. }: &Known<K>, version: &Version) -> Event {
    Event::new(key_of(object.meta()), cause).labels(object.labels()).version(version.to_string())
}

impl<K: Object> Contents<K> {
    fn event_for_all(&self, key: &str, cause: Cause) -> Event {
        Event::new(key, cause)
            .version(format!("{:x}", self.total_version))
            .metadata_version(format!("{:x}", self.total_metadata))
            .related_version(self.total_related.text())
    }

    fn related_to(&self, target: &K) -> RelatedVersion {
        if self.related.is_empty() {
            return RelatedVersion::default();
        }
        let place = (target.name_any(), target.namespace());
        if place.1.is_some() {
            return self.related.get(&place).copied().unwrap_or_default();
        }
        // A reference to a cluster-scoped owner has the namespace of the child that makes it.
        let mut sum = RelatedVersion::default();
        for (_, related) in self.related.range(&place..).take_while(|((name, _), _)| *name == place.0) {
            sum.add(*related);
        }
        sum
    }
}

impl<K: Object> Listing for Inventory<K> {
    fn holds(&self, key: &str) -> bool {
        self.contents.lock().objects.contains_key(key)
    }

    fn list(&self, controller: &Handle, wanted: &dyn Fn(&str) -> bool) -> Vec<Event> {
        let contents = self.contents.lock();
        if let Some(key) = &self.single_key {
            return vec![contents.event_for_all(key, Cause::Listed)];
        }
        let objects = contents.objects.iter().filter(|(key, _)| wanted(key));
        objects
            .flat_map(|(key, known)| {
                let saved = controller.version_of(key).and_then(|saved| Version::parse(&saved));
                self.list_one(known, self.version(&contents, known), saved)
            })
            .collect()
    }
}
