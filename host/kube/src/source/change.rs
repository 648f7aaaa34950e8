//! What the difference between two versions of an object amounts to.

use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use paceline::{Cause, Event};
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::key_of;

/// The first that applies, so that one write which does several things has the most urgent cause.
pub(super) fn cause<K: Resource + Serialize>(old: Option<&K>, new: &K) -> Cause {
    let after = new.meta();
    let old = old.filter(|old| old.meta().uid == after.uid);
    if after.deletion_timestamp.is_some() && old.is_none_or(|old| old.meta().deletion_timestamp.is_none()) {
        return Cause::Deleted;
    }
    let Some(old) = old else { return Cause::Created };
    let before = old.meta();
    if before.resource_version == after.resource_version {
        Cause::Resync
    } else if before.generation != after.generation || (generation(after).is_none() && body(old) != body(new))
    {
        Cause::Changed
    } else if notes_differ(before, after) {
        Cause::Metadata
    } else if generation(after).is_some() || json(old).get("status") != json(new).get("status") {
        Cause::Status
    } else {
        // Something that `K` does not carry, which may matter more than a status would.
        Cause::Metadata
    }
}

pub(super) fn event<K: Resource + Serialize>(cause: Cause, object: &K) -> Event {
    Event::new(key_of(object.meta()), cause).labels(object.labels()).version(version(object))
}

/// Text that changes when [`cause`] would say `created`, `changed` or `deleted`.
fn version<K: Resource + Serialize>(object: &K) -> String {
    let metadata = object.meta();
    let uid = metadata.uid.as_deref().unwrap_or_default();
    let deleting = if metadata.deletion_timestamp.is_some() { "/deleting" } else { "" };
    match generation(metadata) {
        Some(generation) => format!("{uid}/{generation}{deleting}"),
        None => format!("{uid}/{}{deleting}", hex::encode(&Sha256::digest(body(object).to_string())[..8])),
    }
}

fn generation(metadata: &ObjectMeta) -> Option<i64> {
    metadata.generation.filter(|&generation| generation > 0)
}

fn notes_differ(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    before.labels != after.labels
        || before.annotations != after.annotations
        || before.finalizers != after.finalizers
        || before.owner_references != after.owner_references
}

/// All but the metadata and the status. A list's items lack the type that a watch's have, so that goes too.
fn body(object: &impl Serialize) -> Value {
    let mut body = json(object);
    if let Some(fields) = body.as_object_mut() {
        fields.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    }
    body.sort_all_objects();
    body
}

/// What was read from JSON can be written as JSON.
pub(super) fn json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use kube::api::DynamicObject;
    use serde_json::json;

    use super::*;

    fn object(revision: &str, mut fields: Value) -> DynamicObject {
        fields["metadata"]["resourceVersion"] = revision.into();
        serde_json::from_value(fields).unwrap()
    }

    #[test]
    fn a_write_that_does_several_things_has_the_most_urgent_cause() {
        let old = object("1", json!({"metadata": {"uid": "a", "generation": 1}}));
        let after = |metadata| cause(Some(&old), &object("2", json!({"metadata": metadata, "status": 1})));
        let (labels, now) = (json!({"a": "b"}), "2030-01-01T00:00:00Z");
        assert_eq!(after(json!({"uid": "a", "generation": 1})), Cause::Status);
        assert_eq!(after(json!({"uid": "a", "generation": 1, "labels": labels})), Cause::Metadata);
        assert_eq!(after(json!({"uid": "a", "generation": 2, "labels": labels})), Cause::Changed);
        assert_eq!(after(json!({"uid": "b", "generation": 2})), Cause::Created);
        assert_eq!(after(json!({"uid": "b", "generation": 2, "deletionTimestamp": now})), Cause::Deleted);
    }

    #[test]
    fn without_a_generation_the_version_follows_the_body_alone() {
        let version_of = |fields| version(&object("1", fields));
        let plain = version_of(json!({"data": {"a": 1, "b": 2}}));
        let dressed = json!({
            "apiVersion": "v1", "kind": "Secret", "metadata": {"labels": {"a": "b"}},
            "data": {"b": 2, "a": 1}, "status": 1,
        });
        assert_eq!(version_of(dressed), plain);
        assert_ne!(version_of(json!({"data": {"a": 1, "b": 3}})), plain);
        assert_ne!(version_of(json!({"metadata": {"uid": "b"}, "data": {"a": 1, "b": 2}})), plain);
    }

    #[test]
    fn a_change_that_the_type_does_not_carry_is_not_taken_for_status() {
        assert_eq!(cause(Some(&object("1", json!({}))), &object("2", json!({}))), Cause::Metadata);
    }
}
