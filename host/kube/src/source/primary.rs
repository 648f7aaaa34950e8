//! The watch of the resource that is reconciled.

use std::collections::HashMap;
use std::sync::Arc;

use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{ObjectRef, Store};
use kube::runtime::watcher::Event as Seen;
use paceline::Cause;

use super::{Object, Outlet, authorship, change, key_of};
use crate::watch::Watch;

pub(super) type Observer<K> = Box<dyn Fn(Cause, &Arc<K>) + Send + Sync>;

pub(super) struct Primary<K: Object> {
    watch: Watch<K>,
    writer: Writer<K>,
    store: Store<K>,
    dyntype: K::DynamicType,
    observers: Vec<Observer<K>>,
    outlet: Arc<Outlet>,
}

impl<K: Object> Primary<K> {
    pub fn new(
        watch: Watch<K>,
        writer: Writer<K>,
        dyntype: K::DynamicType,
        observers: Vec<Observer<K>>,
        outlet: Arc<Outlet>,
    ) -> Self {
        Self { watch, store: writer.as_reader(), writer, dyntype, observers, outlet }
    }

    /// Takes in the first list.
    pub async fn list(&mut self) {
        loop {
            let seen = self.watch.next().await;
            self.writer.apply_watcher_event(&seen);
            if let Seen::InitDone = seen {
                break;
            }
        }
        for object in self.store.state() {
            self.tell(Cause::Listed, &object, false);
        }
    }

    /// Takes in all that follows. It never ends.
    pub async fn follow(&mut self) {
        loop {
            let seen = self.watch.next().await;
            match &seen {
                Seen::Init | Seen::InitApply(_) => self.writer.apply_watcher_event(&seen),
                Seen::InitDone => self.finish_relist(),
                Seen::Apply(new) => {
                    let place = ObjectRef::from_obj_with(new, self.dyntype.clone());
                    let old = self.store.get(&place);
                    self.writer.apply_watcher_event(&seen);
                    let new = self.store.get(&place).expect("only this task writes the Store");
                    let cause = change::cause(old.as_deref(), &new);
                    let self_caused = cause != Cause::Deleted
                        && authorship::wrote(&self.outlet.field_manager, old.as_deref(), &new);
                    self.tell(cause, &new, self_caused);
                }
                Seen::Delete(last) => {
                    self.writer.apply_watcher_event(&seen);
                    self.tell(Cause::Deleted, &Arc::new(last.clone()), false);
                }
            }
        }
    }

    /// Works out what happened while the watch was away. That may be any number of writes by anybody,
    /// so none of it is self-caused.
    fn finish_relist(&mut self) {
        let before = self.store.state().into_iter().map(|old| (key_of(old.meta()), old));
        let mut before: HashMap<_, _> = before.collect();
        self.writer.apply_watcher_event(&Seen::InitDone);
        for new in self.store.state() {
            let old = before.remove(&key_of(new.meta()));
            self.tell(change::cause(old.as_deref(), &new), &new, false);
        }
        for last in before.values() {
            self.tell(Cause::Deleted, last, false);
        }
    }

    fn tell(&self, cause: Cause, object: &Arc<K>, self_caused: bool) {
        for observer in &self.observers {
            observer(cause, object);
        }
        self.outlet.send_as(change::event(cause, &**object), self_caused);
    }
}
