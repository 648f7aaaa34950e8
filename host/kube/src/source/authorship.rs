//! Who made a write, from `managedFields`.
//!
//! A watch event is one write. The API server gives each field that a write sets to the writer's manager,
//! and stamps that manager's entry with the time. The stamp counts whole seconds, so a second write within
//! one shows only in which values changed. A write that only removes fields may leave no trace at all.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::ManagedFieldsEntry;
use k8s_openapi::jiff::Timestamp;
use kube::Resource;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::{Map, Value};

use super::change::json;
use super::digest::Hasher;

/// Whether there is a trace of `manager` in the one write from `old` to `new`, and of nobody else.
pub(super) fn wrote<K: Resource + Serialize>(manager: &str, old: Option<&K>, new: &K) -> bool {
    let Some(old) = old.filter(|old| old.meta().uid == new.meta().uid) else {
        return is_sole_author(manager, new.meta());
    };
    if !entries(new.meta()).any(|entry| belongs_to(manager, entry)) {
        return false;
    }
    let (before, after) = (json(old), json(new));
    let all = Vec::from_iter(entries(new.meta()).filter_map(fields));
    let mut writers = entries(new.meta()).filter(|entry| {
        is_restamped(entry, old.meta())
            || fields(entry).is_some_and(|owned| any_set(owned, &all, &before, &after))
    });
    writers.next().is_some_and(|first| belongs_to(manager, first))
        && writers.all(|entry| belongs_to(manager, entry))
}

pub(super) fn is_sole_author(manager: &str, metadata: &ObjectMeta) -> bool {
    entries(metadata).next().is_some() && entries(metadata).all(|entry| belongs_to(manager, entry))
}

pub(super) fn last_write(manager: &str, metadata: &ObjectMeta) -> Option<Timestamp> {
    entries(metadata).filter(|entry| belongs_to(manager, entry)).filter_map(stamp).max()
}

/// What `managedFields` say of an object's writers, in a form that can be saved and compared later.
pub(super) struct Authors {
    /// When the manager last wrote, in Unix seconds. Zero if it has no entry.
    pub own_time: i64,
    /// The same for all the other managers.
    pub others_time: i64,
    /// A digest of the other managers' entries.
    pub others: u32,
    /// How many fields the manager owns.
    pub own_fields: u32,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writes {
    All,
    ButStatus,
    /// Those to the `status` subresource.
    Status,
}

impl Writes {
    fn include(self, entry: &ManagedFieldsEntry) -> bool {
        self == Self::All || (self == Self::Status) == (entry.subresource.as_deref() == Some("status"))
    }
}

impl Authors {
    pub fn of(manager: &str, metadata: &ObjectMeta, writes: Writes) -> Self {
        let (mut own_time, mut others_time, mut others, mut own_fields) = (0, 0, 0_u32, 0);
        for entry in entries(metadata).filter(|entry| writes.include(entry)) {
            let time = stamp(entry).map_or(1, Timestamp::as_second);
            if belongs_to(manager, entry) {
                own_time = own_time.max(time);
                own_fields += fields(entry).map_or(0, count_fields);
                continue;
            }
            others_time = others_time.max(time);
            let mut hasher = Hasher::default();
            hasher.add(entry.manager.as_deref().unwrap_or_default());
            let owned = fields(entry).and_then(steps).into_iter().flatten();
            let paths =
                owned.filter(|(step, _)| writes != Writes::ButStatus || *step != "f:status").map(path_digest);
            hasher.add(&format!("{time}/{}", paths.fold(0, u32::wrapping_add)));
            others = others.wrapping_add(hasher.finish());
        }
        Self { own_time, others_time, others, own_fields }
    }
}

/// A digest of one branch of a `FieldsV1` tree. It is made for every event, so the hash is a cheap one. Members
/// are summed, because a cargo feature of serde_json changes their order.
fn path_digest((step, tree): (&String, &Value)) -> u32 {
    let members = steps(tree).into_iter().flatten().map(path_digest).fold(0, u32::wrapping_add);
    let mut hasher = crc32fast::Hasher::new_with_initial(members);
    hasher.update(step.as_bytes());
    hasher.finalize()
}

fn count_fields(tree: &Value) -> u32 {
    steps(tree).into_iter().flatten().map(|(_, member)| 1 + count_fields(member)).sum()
}

fn entries(metadata: &ObjectMeta) -> impl Iterator<Item = &ManagedFieldsEntry> {
    metadata.managed_fields.iter().flatten()
}

fn belongs_to(manager: &str, entry: &ManagedFieldsEntry) -> bool {
    entry.manager.as_deref() == Some(manager)
}

fn fields(entry: &ManagedFieldsEntry) -> Option<&Value> {
    entry.fields_v1.as_ref().map(|fields| &fields.0)
}

fn stamp(entry: &ManagedFieldsEntry) -> Option<Timestamp> {
    entry.time.as_ref().map(|time| time.0)
}

fn is_restamped(entry: &ManagedFieldsEntry, before: &ObjectMeta) -> bool {
    let same_writer = |old: &&ManagedFieldsEntry| {
        (&old.manager, &old.operation, &old.subresource)
            == (&entry.manager, &entry.operation, &entry.subresource)
    };
    entries(before).filter(same_writer).all(|old| stamp(old) < stamp(entry))
}

/// Whether any field in the `FieldsV1` tree `owned` got a value that it did not have. `all` has every
/// manager's tree at the same path.
fn any_set(owned: &Value, all: &[&Value], before: &Value, after: &Value) -> bool {
    let Some(owned) = steps(owned) else {
        // To own a collection whose members have owners of their own is only to have created it.
        return all.iter().all(|tree| steps(tree).is_none()) && gained(before, after);
    };
    owned.iter().any(|(step, owned)| {
        let all = Vec::from_iter(all.iter().filter_map(|tree| tree.get(step)));
        child(after, step)
            .is_some_and(|after| child(before, step).is_none_or(|before| any_set(owned, &all, before, after)))
    })
}

fn steps(tree: &Value) -> Option<&Map<String, Value>> {
    tree.as_object().filter(|steps| !steps.is_empty())
}

/// Follows one step of a `FieldsV1` path: a field, a list's item by its keys, or a set's value.
fn child<'a>(parent: &'a Value, step: &str) -> Option<&'a Value> {
    match step.split_once(':')? {
        ("f", name) => parent.get(name),
        ("k", keys) => {
            let keys: Map<String, Value> = serde_json::from_str(keys).ok()?;
            parent.as_array()?.iter().find(|item| keys.iter().all(|(name, key)| item.get(name) == Some(key)))
        }
        ("v", value) => {
            let value: Value = serde_json::from_str(value).ok()?;
            parent.as_array()?.iter().find(|item| **item == value)
        }
        _ => None,
    }
}

/// Losing a member is no gain: anybody may have removed it from a collection that the manager created.
fn gained(before: &Value, after: &Value) -> bool {
    match (before, after) {
        (Value::Object(before), Value::Object(after)) => {
            after.iter().any(|(name, after)| before.get(name).is_none_or(|before| gained(before, after)))
        }
        (Value::Array(before), Value::Array(after)) => after.iter().any(|item| !before.contains(item)),
        _ => before != after,
    }
}

#[cfg(test)]
mod tests {
    use kube::api::DynamicObject;
    use serde_json::json;

    use super::*;

    /// An object with this status, and entries of a manager, a second and the status fields that it owns.
    fn object(status: Value, managers: &[(&str, u8, Value)]) -> DynamicObject {
        let entry = |(manager, second, owned): &(&str, u8, Value)| {
            let time = format!("2030-01-01T00:00:{second:02}Z");
            json!({"manager": manager, "operation": "Update", "time": time, "fieldsV1": {"f:status": owned}})
        };
        let managed: Vec<_> = managers.iter().map(entry).collect();
        serde_json::from_value(json!({"metadata": {"managedFields": managed}, "status": status})).unwrap()
    }

    #[test]
    fn within_one_second_the_changed_value_tells_the_writer() {
        let item =
            |name: &str| json!({"f:list": {format!(r#"k:{{"type":"{name}"}}"#): {".": {}, "f:n": {}}}});
        let managers = [("us", 0, item("a")), ("them", 0, item("b"))];
        let with = |a, b| object(json!({"list": [{"type": "a", "n": a}, {"type": "b", "n": b}]}), &managers);
        assert!(wrote("us", Some(&with(1, 1)), &with(2, 1)));
        assert!(!wrote("us", Some(&with(1, 1)), &with(1, 2)));
        assert!(!wrote("us", Some(&with(1, 1)), &with(2, 2)));
    }

    #[test]
    fn the_creator_of_a_map_is_not_the_writer_of_its_members() {
        let with =
            |a| object(json!({"a": a}), &[("creator", 0, json!({})), ("owner", 0, json!({"f:a": {}}))]);
        assert!(wrote("owner", Some(&with(1)), &with(2)));
        assert!(!wrote("creator", Some(&with(1)), &with(2)));
    }

    #[test]
    fn a_removal_is_ours_only_if_our_entry_is_restamped() {
        let old = object(json!({"a": 1}), &[("us", 0, json!({})), ("them", 0, json!({"f:a": {}}))]);
        assert!(!wrote("us", Some(&old), &object(json!({}), &[("us", 0, json!({}))])));
        assert!(wrote("us", Some(&old), &object(json!({}), &[("us", 1, json!({}))])));
    }

    #[test]
    fn without_managed_fields_nothing_is_ours() {
        let new = object(json!({"a": 2}), &[]);
        assert!(!wrote("us", Some(&object(json!({"a": 1}), &[])), &new));
        assert!(!wrote("us", None, &new));
    }
}
