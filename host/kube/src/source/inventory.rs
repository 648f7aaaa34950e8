//! What a source knows of each key, and the events that say so.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube::runtime::reflector::ObjectRef;
use paceline::{Cause, Event, Handle};
use parking_lot::Mutex;

use super::digest::{self, Hasher};
use super::versions::{RelatedVersion, StatusVersion, Version, head};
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
    /// The versions of the single key, kept only if there is such a key.
    totals: Totals,
    total_related: RelatedVersion,
}

/// Sums of digests over a set of objects.
#[derive(Clone, Copy, Default)]
struct Totals {
    bodies: u32,
    metadata: u32,
    others_statuses: u32,
    own_statuses: u32,
}

impl Totals {
    fn combine(&mut self, other: Self, operation: fn(u32, u32) -> u32) {
        self.bodies = operation(self.bodies, other.bodies);
        self.metadata = operation(self.metadata, other.metadata);
        self.others_statuses = operation(self.others_statuses, other.others_statuses);
        self.own_statuses = operation(self.own_statuses, other.own_statuses);
    }

    fn version(&self) -> String {
        format!("{:x}/{:x}/{:x}", self.bodies, self.others_statuses, self.own_statuses)
    }
}

impl<K: Object> Inventory<K> {
    pub fn new(field_manager: String, single_key: Option<String>) -> Self {
        let contents = Contents {
            objects: HashMap::new(),
            related: BTreeMap::new(),
            totals: Totals::default(),
            total_related: RelatedVersion::default(),
        };
        Self { field_manager, single_key, contents: Mutex::new(contents) }
    }

    /// Whether the watch has yet to bring this version of an object that it knows.
    pub fn is_behind(&self, metadata: &ObjectMeta) -> bool {
        let number = |metadata: &ObjectMeta| metadata.resource_version.as_ref()?.parse::<u128>().ok();
        let objects = &self.contents.lock().objects;
        objects.get(&key_of(metadata)).is_some_and(|known| number(known.object.meta()) < number(metadata))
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
        contents.totals.combine(added, u32::wrapping_add);
        contents.totals.combine(removed, u32::wrapping_sub);
        old
    }

    fn share_of_totals(&self, known: Option<&Known<K>>) -> Totals {
        let Some(Known { object, body }) = known.filter(|_| self.single_key.is_some()) else {
            return Totals::default();
        };
        let metadata = format!("{}/{}", key_of(object.meta()), digest::metadata(object.meta()));
        let status = StatusVersion::of(&self.field_manager, object.meta());
        Totals {
            bodies: Hasher::of(&format!("{}/{body}", head(object.meta(), *body))),
            metadata: Hasher::of(&metadata),
            others_statuses: status.others,
            own_statuses: status.own_time,
        }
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
    /// Each kind of change has an event of its own, and so does the listing, since a policy may ignore any of them.
    /// The controller takes a `listed` event with any other version for an edit, so it comes only after one that
    /// has replaced the saved version.
    fn list_one(&self, known: &Known<K>, now: Version, saved: Option<Version>) -> Vec<Event> {
        let event = |cause| event(cause, known, &now);
        let Some(saved) = saved.filter(|saved| *saved != now) else { return vec![event(Cause::Listed)] };
        let (manager, metadata) = (&self.field_manager, known.object.meta());
        let change = now.change_since(&saved, metadata);
        let mut events = Vec::new();
        if change == Some(Cause::Status) || now.has_new_status(&saved) {
            events.push(event(Cause::Status).self_caused(saved.only_own_status_follows(manager, metadata)));
        }
        if let Some(cause) = change.filter(|&cause| cause != Cause::Status) {
            let is_own = cause != Cause::Deleted && saved.only_own_writes_follow(manager, metadata);
            events.push(event(cause).self_caused(is_own));
        }
        if now.related != saved.related {
            events.push(event(Cause::Related).self_caused(now.related.only_own_writes_since(&saved.related)));
        }
        if events.is_empty() {
            events.push(event(Cause::Resync));
        }
        // To the controller, `listed` would mean that the object is back.
        if change != Some(Cause::Deleted) {
            events.push(event(Cause::Listed));
        }
        events
    }
}

fn event<K: Object>(cause: Cause, Known { object, .. }: &Known<K>, version: &Version) -> Event {
    Event::new(key_of(object.meta()), cause).labels(object.labels()).version(version.to_string())
}

impl<K: Object> Contents<K> {
    fn event_for_all(&self, key: &str, cause: Cause) -> Event {
        Event::new(key, cause)
            .version(self.totals.version())
            .metadata_version(format!("{:x}", self.totals.metadata))
            .related_version(self.total_related.text())
    }

    /// The events that list the single key, which had the version `saved`.
    fn list_all(&self, key: &str, saved: Option<String>) -> Vec<Event> {
        let (now, listed) = (self.totals.version(), self.event_for_all(key, Cause::Listed));
        let Some(saved) = saved else { return vec![listed] };
        let is_same_in = |part| saved.split('/').nth(part) == now.split('/').nth(part);
        // It has no other versions, so that the saved ones are still there for the listing to be compared with.
        let status = (saved != now && is_same_in(0))
            .then(|| Event::new(key, Cause::Status).version(&now).self_caused(is_same_in(1)));
        // The controller turns the first listing into whatever has changed, which a policy may ignore.
        status.into_iter().chain([listed.clone(), listed]).collect()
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
            return contents.list_all(key, controller.version_of(key));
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
