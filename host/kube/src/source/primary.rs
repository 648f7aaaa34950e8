//! The watch of the resource that is reconciled.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;

use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event as Seen;
use paceline::Cause;
use tokio_util::sync::CancellationToken;

use super::inventory::Known;
use super::{Object, Outlet, authorship, change, digest, key_of};

pub(super) type Observer<K> = Box<dyn Fn(Cause, &Arc<K>) + Send + Sync>;

pub(super) struct Primary<K: Object> {
    writer: Writer<K>,
    store: Store<K>,
    dyntype: K::DynamicType,
    observers: Vec<Observer<K>>,
    outlet: Arc<Outlet<K>>,
    /// The digest of each body in the list that is under way.
    listed_bodies: HashMap<String, u64>,
    /// Cancelled once the Store has the first list.
    listed: CancellationToken,
}

impl<K: Object> Primary<K> {
    pub fn new(
        writer: Writer<K>,
        dyntype: K::DynamicType,
        observers: Vec<Observer<K>>,
        outlet: Arc<Outlet<K>>,
        listed: CancellationToken,
    ) -> Self {
        Self {
            store: writer.as_reader(),
            writer,
            dyntype,
            observers,
            outlet,
            listed_bodies: HashMap::new(),
            listed,
        }
    }

    pub fn handle(&mut self, seen: Seen<K>) {
        match seen {
            Seen::Init => {
                self.listed_bodies.clear();
                self.writer.apply_watcher_event(&Seen::Init);
            }
            Seen::InitApply(mut object) => {
                self.listed_bodies.insert(key_of(object.meta()), digest::body(&mut object, &self.dyntype));
                self.writer.apply_watcher_event(&Seen::InitApply(object));
            }
            Seen::InitDone => self.finish_list(),
            Seen::Apply(object) => self.applied(object),
            Seen::Delete(mut object) => {
                let last = Known {
                    body: digest::body(&mut object, &self.dyntype),
                    object: Arc::new(object.clone()),
                };
                self.outlet.inventory.replace(&key_of(object.meta()), None);
                self.writer.apply_watcher_event(&Seen::Delete(object));
                self.tell(Cause::Deleted, &last, false);
            }
        }
    }

    fn applied(&mut self, mut object: K) {
        let (place, body) = (
            ObjectRef::from_obj_with(&object, self.dyntype.clone()),
            digest::body(&mut object, &self.dyntype),
        );
        self.writer.apply_watcher_event(&Seen::Apply(object));
        let new = Known { object: self.store.get(&place).expect("only this task writes the Store"), body };
        let inventory = &self.outlet.inventory;
        let old = inventory.replace(&key_of(new.object.meta()), Some(new.clone()));
        let cause = change::cause(old.as_ref(), &new);
        let self_caused = cause != Cause::Deleted
            && authorship::wrote(&inventory.field_manager, old.as_ref().map(|old| &*old.object), &new.object);
        self.tell(cause, &new, self_caused);
    }

    /// Works out what happened while the watch was away. That may be any number of writes by anybody,
    /// so none of it is self-caused.
    fn finish_list(&mut self) {
        self.writer.apply_watcher_event(&Seen::InitDone);
        let (bodies, inventory) = (mem::take(&mut self.listed_bodies), &self.outlet.inventory);
        let is_first = !self.listed.is_cancelled();
        for object in self.store.state() {
            let key = key_of(object.meta());
            let new = Known { body: bodies[&key], object };
            let old = inventory.replace(&key, Some(new.clone()));
            self.tell(if is_first { Cause::Listed } else { change::cause(old.as_ref(), &new) }, &new, false);
        }
        for key in inventory.keys().into_iter().filter(|key| !bodies.contains_key(key)) {
            if let Some(last) = inventory.replace(&key, None) {
                self.tell(Cause::Deleted, &last, false);
            }
        }
        self.listed.cancel();
    }

    fn tell(&self, cause: Cause, known: &Known<K>, self_caused: bool) {
        for observer in &self.observers {
            observer(cause, &known.object);
        }
        self.outlet.send(|inventory| Some(inventory.event(cause, known).self_caused(self_caused)));
    }
}
