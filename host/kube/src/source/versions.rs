//! The version that each event carries, by which a change made during downtime is found.
//!
//! It also keeps enough of `managedFields` to tell who made the change. A controller that stops before it has
//! seen its own last write then does not take that write for somebody else's.

use std::fmt;

use kube::api::ObjectMeta;
use paceline::Cause;

use super::authorship::{Authors, Writes};
use super::change::generation;
use super::digest::{self, Hasher};

const DELETING: &str = "/deleting";

/// An object and its related objects, as the controller last heard of them.
#[derive(PartialEq)]
pub(super) struct Version {
    /// The UID, the generation or else the body, and whether it is being deleted. Older saved state has this
    /// alone, and the controller matches that with a version which continues it after a NUL.
    head: String,
    body: u32,
    metadata: u32,
    /// A digest of the other managers' entries in `managedFields`.
    others: u32,
    /// When the controller last wrote to the object, in Unix seconds.
    own_time: u32,
    /// A digest of the resourceVersion, which shows a write that left no other trace.
    revision: u32,
    status: StatusVersion,
    pub related: RelatedVersion,
}

/// The writers of the status, by `managedFields`. Unlike a digest of the status, it does not depend on the Rust type.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct StatusVersion {
    /// A digest of the other managers' entries.
    pub others: u32,
    pub own_time: u32,
    own_fields: u32,
}

impl StatusVersion {
    pub fn of(manager: &str, metadata: &ObjectMeta) -> Self {
        let Authors { others, own_time, own_fields, .. } = Authors::of(manager, metadata, Writes::Status);
        Self { others, own_time: own_time as u32, own_fields }
    }
}

impl Version {
    /// `body` is the digest of the object's body.
    pub fn of(manager: &str, metadata: &ObjectMeta, body: u64, related: RelatedVersion) -> Self {
        let authors = Authors::of(manager, metadata, Writes::ButStatus);
        Self {
            head: head(metadata, body),
            body: body as u32,
            metadata: digest::metadata(metadata),
            others: authors.others,
            own_time: authors.own_time as u32,
            revision: Hasher::of(metadata.resource_version.as_deref().unwrap_or_default()),
            status: StatusVersion::of(manager, metadata),
            related,
        }
    }

    /// Reads what `Display` wrote.
    pub fn parse(text: &str) -> Option<Self> {
        let (head, rest) = text.split_once('\0')?;
        let parts: Vec<_> =
            rest.split('/').map(|part| u32::from_str_radix(part, 16).ok()).collect::<Option<_>>()?;
        let (&[body, metadata, others, own_time, revision], rest) = parts.split_first_chunk()?;
        let (&[status_others, status_time, own_fields], related) = rest.split_first_chunk()?;
        let status = StatusVersion { others: status_others, own_time: status_time, own_fields };
        let related = match *related {
            [count, revisions, others, own_times] => RelatedVersion { count, revisions, others, own_times },
            _ => RelatedVersion::default(),
        };
        Some(Self { head: head.into(), body, metadata, others, own_time, revision, status, related })
    }

    /// The most urgent cause of what has changed in the object itself since `saved`. `metadata` is the present one.
    pub fn change_since(&self, saved: &Self, metadata: &ObjectMeta) -> Option<Cause> {
        if self.head.ends_with(DELETING) && !(saved.head.ends_with(DELETING) && self.uid() == saved.uid()) {
            Some(Cause::Deleted)
        } else if self.uid() != saved.uid() {
            Some(Cause::Created)
        } else if self.head != saved.head || self.body != saved.body {
            Some(Cause::Changed)
        } else if self.metadata != saved.metadata {
            Some(Cause::Metadata)
        } else if self.revision == saved.revision && self.status == saved.status {
            None
        } else if generation(metadata).is_some() || self.status != StatusVersion::default() {
            Some(Cause::Status)
        } else {
            // As in a watch: something that the type does not carry.
            Some(Cause::Metadata)
        }
    }

    /// Whether the same object's status has been written since `saved`, whatever else has changed.
    pub fn has_new_status(&self, saved: &Self) -> bool {
        self.uid() == saved.uid() && self.status != saved.status
    }

    /// Whether the status writes since this was the object's version are by `manager`, with no trace of anybody else.
    pub fn only_own_status_follows(&self, manager: &str, metadata: &ObjectMeta) -> bool {
        let now = Authors::of(manager, metadata, Writes::Status);
        now.others == self.status.others
            && now.own_time > now.others_time
            // A write in the same second as the last keeps its time. So does another's removal, which costs a field.
            && (now.own_time as u32 != self.status.own_time || now.own_fields >= self.status.own_fields)
    }

    /// Whether `manager` has written to the object since this was its version, with no trace of anybody else.
    pub fn only_own_writes_follow(&self, manager: &str, metadata: &ObjectMeta) -> bool {
        let now = Authors::of(manager, metadata, Writes::ButStatus);
        self.uid() == metadata.uid.as_deref()
            && now.others == self.others
            && now.own_time as u32 != self.own_time
            // Times count whole seconds, so another's write in the same second as the controller's may not show.
            && now.own_time > now.others_time
    }

    fn uid(&self) -> Option<&str> {
        self.head.split('/').next()
    }
}

impl fmt::Display for Version {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { head, body, metadata, others, own_time, revision, status, related } = self;
        write!(out, "{head}\0{body:x}/{metadata:x}/{others:x}/{own_time:x}/{revision:x}")?;
        write!(out, "/{:x}/{:x}/{:x}", status.others, status.own_time, status.own_fields)?;
        let RelatedVersion { count, revisions, others, own_times } = related;
        if *count > 0 {
            write!(out, "/{count:x}/{revisions:x}/{others:x}/{own_times:x}")?;
        }
        Ok(())
    }
}

pub(super) fn head(metadata: &ObjectMeta, body: u64) -> String {
    let uid = metadata.uid.as_deref().unwrap_or_default();
    let deleting = if metadata.deletion_timestamp.is_some() { DELETING } else { "" };
    match generation(metadata) {
        Some(generation) => format!("{uid}/{generation}{deleting}"),
        None => format!("{uid}/{body:016x}{deleting}"),
    }
}

/// Stands for a set of related objects. Its parts are sums, so an object is added or removed without a look at
/// the others.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct RelatedVersion {
    count: u32,
    /// Changes with any write.
    revisions: u32,
    /// Changes with a write by anybody but the controller.
    others: u32,
    /// Changes with a write by the controller, in a later second than its last.
    own_times: u32,
}

impl RelatedVersion {
    /// The set of one object.
    pub fn of(manager: &str, metadata: &ObjectMeta) -> Self {
        let (uid, revision) = (metadata.uid.as_deref(), metadata.resource_version.as_deref());
        let (uid, revision) = (uid.unwrap_or_default(), revision.unwrap_or_default());
        let revisions = Hasher::of(&format!("{uid}/{revision}"));
        let authors = Authors::of(manager, metadata, Writes::All);
        let others = match (authors.own_time, authors.others_time) {
            (0, _) => revisions,
            (_, 0) => 0,
            _ => authors.others ^ Hasher::of(uid),
        };
        Self { count: 1, revisions, others, own_times: authors.own_time as u32 }
    }

    pub fn add(&mut self, other: Self) {
        self.combine(other, u32::wrapping_add);
    }

    pub fn remove(&mut self, other: Self) {
        self.combine(other, u32::wrapping_sub);
    }

    fn combine(&mut self, other: Self, operation: fn(u32, u32) -> u32) {
        self.count = operation(self.count, other.count);
        self.revisions = operation(self.revisions, other.revisions);
        self.others = operation(self.others, other.others);
        self.own_times = operation(self.own_times, other.own_times);
    }

    pub fn is_empty(&self) -> bool {
        self.count == 0
    }

    pub fn text(&self) -> String {
        format!("{:x}", self.revisions)
    }

    /// Whether the controller has written since `saved`, and there is no trace of anybody else. A deletion
    /// counts as somebody else's.
    pub fn only_own_writes_since(&self, saved: &Self) -> bool {
        self.count >= saved.count && self.others == saved.others && self.own_times != saved.own_times
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::scheduling::v1::PriorityClass;
    use kube::api::{ApiResource, DynamicObject};
    use serde_json::{Value, json};

    use super::*;

    fn version_of(fields: Value) -> String {
        let mut object: DynamicObject = serde_json::from_value(fields).unwrap();
        let body = digest::body(&mut object, &ApiResource::erase::<PriorityClass>(&()));
        let Version { head, body, .. } = Version::of("us", &object.metadata, body, RelatedVersion::default());
        format!("{head} {body}")
    }

    /// Metadata with an entry for each manager, which last wrote in this second and owns this annotation.
    fn written(revision: u32, managers: &[(&str, u8, &str)]) -> ObjectMeta {
        let entry = |(manager, second, owned): &(&str, u8, &str)| {
            let fields = json!({"f:metadata": {"f:annotations": {format!("f:{owned}"): {}}}});
            json!({"manager": manager, "time": format!("2030-01-01T00:00:{second:02}Z"), "fieldsV1": fields})
        };
        let entries = Vec::from_iter(managers.iter().map(entry));
        serde_json::from_value(
            json!({"uid": "a", "resourceVersion": revision.to_string(), "managedFields": entries}),
        )
        .unwrap()
    }

    #[test]
    fn the_version_follows_the_body_whether_or_not_the_generation_does() {
        for metadata in [json!({"uid": "a"}), json!({"uid": "a", "generation": 1})] {
            let plain = version_of(json!({"metadata": metadata, "data": {"a": 1, "b": 2}}));
            let mut dressed = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"b": 2, "a": 1}, "status": 1});
            dressed["metadata"]["labels"] = json!({"a": "b"});
            assert_eq!(version_of(dressed), plain);
            assert_ne!(version_of(json!({"metadata": metadata, "data": {"a": 1, "b": 3}})), plain);
        }
    }

    #[test]
    fn a_field_that_a_later_build_adds_to_its_type_is_no_edit() {
        let with = |spec| version_of(json!({"metadata": {"uid": "a", "generation": 1}, "spec": spec}));
        assert_eq!(with(json!({"a": [{"b": 1}]})), with(json!({"a": [{"b": 1, "c": null}], "d": null})));
    }

    #[test]
    fn a_missed_write_is_the_controllers_own_only_if_nobody_else_left_a_trace() {
        let saved = written(1, &[("them", 1, "a"), ("us", 2, "b")]);
        let saved =
            Version::parse(&Version::of("us", &saved, 0, RelatedVersion::of("us", &saved)).to_string())
                .unwrap();
        for (managers, is_own) in [
            (&[("them", 1, "a"), ("us", 3, "b")][..], true),
            (&[("them", 1, "a"), ("us", 2, "b")], false),
            (&[("them", 2, "a"), ("us", 3, "b")], false),
            (&[("them", 1, "c"), ("us", 3, "b")], false),
            (&[("us", 3, "b")], false),
            (&[("them", 1, "a")], false),
            (&[], false),
        ] {
            let now = written(2, managers);
            let of_object = saved.only_own_writes_follow("us", &now);
            let of_child = RelatedVersion::of("us", &now).only_own_writes_since(&saved.related);
            assert_eq!((of_object, of_child), (is_own, is_own), "{managers:?}");
        }
    }

    #[test]
    fn a_new_child_can_be_the_controllers_own_but_a_lost_one_cannot() {
        let (none, own) =
            (RelatedVersion::default(), RelatedVersion::of("us", &written(1, &[("us", 1, "a")])));
        assert!(own.only_own_writes_since(&none));
        assert!(!none.only_own_writes_since(&own));
        assert!(!RelatedVersion::of("us", &written(1, &[("them", 1, "a")])).only_own_writes_since(&none));
    }
}
