//! What the difference between two versions of an object amounts to.

use kube::Resource;
use kube::api::ObjectMeta;
use paceline::Cause;
use serde::Serialize;
use serde_json::Value;

use super::inventory::Known;

/// The first that applies, so that one write which does several things has the most urgent cause.
pub(super) fn cause<K: Resource + Serialize>(old: Option<&Known<K>>, new: &Known<K>) -> Cause {
    let after = new.object.meta();
    let old = old.filter(|old| old.object.meta().uid == after.uid);
    if after.deletion_timestamp.is_some()
        && old.is_none_or(|old| old.object.meta().deletion_timestamp.is_none())
    {
        return Cause::Deleted;
    }
    let Some(old) = old else { return Cause::Created };
    let before = old.object.meta();
    if before.resource_version == after.resource_version {
        Cause::Resync
    } else if before.generation != after.generation || old.body != new.body {
        // Some kinds, such as PriorityClass, have a generation that no edit moves.
        Cause::Changed
    } else if notes_differ(before, after) {
        Cause::Metadata
    } else if generation(after).is_some()
        || json(&*old.object).get("status") != json(&*new.object).get("status")
    {
        Cause::Status
    } else {
        // Something that `K` does not carry, which may matter more than a status would.
        Cause::Metadata
    }
}

pub(super) fn generation(metadata: &ObjectMeta) -> Option<i64> {
    metadata.generation.filter(|&generation| generation > 0)
}

fn notes_differ(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    before.labels != after.labels
        || before.annotations != after.annotations
        || before.finalizers != after.finalizers
        || before.owner_references != after.owner_references
}

/// What was read from JSON can be written as JSON.
pub(super) fn json(object: &impl Serialize) -> Value {
    serde_json::to_value(object).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::scheduling::v1::PriorityClass;
    use kube::api::{ApiResource, DynamicObject};
    use serde_json::json;

    use super::*;

    fn object(revision: &str, mut fields: Value) -> Known<DynamicObject> {
        fields["metadata"]["resourceVersion"] = revision.into();
        let mut object = serde_json::from_value(fields).unwrap();
        let kind = ApiResource::erase::<PriorityClass>(&());
        Known { body: super::super::digest::body(&mut object, &kind), object: std::sync::Arc::new(object) }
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
    fn a_change_that_the_type_does_not_carry_is_not_taken_for_status() {
        assert_eq!(cause(Some(&object("1", json!({}))), &object("2", json!({}))), Cause::Metadata);
    }
}
