//! Short digests of an object's parts. They are saved, so every release must compute them alike.

use std::mem;

use kube::Resource;
use kube::api::ObjectMeta;
use serde::Serialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::change::{generation, json};
use crate::groups::is_built_in;

/// A hash of a sequence of texts.
#[derive(Default)]
pub(super) struct Hasher(Sha256);

impl Hasher {
    pub fn of(text: &str) -> u32 {
        let mut hasher = Self::default();
        hasher.add(text);
        hasher.finish()
    }

    pub fn add(&mut self, text: &str) {
        self.0.update(text);
        // No UTF-8 text has this byte, so it keeps the texts apart.
        self.0.update([0xff]);
    }

    pub fn finish(self) -> u32 {
        u32::from_be_bytes(*self.0.finalize().first_chunk().expect("it has 32 bytes"))
    }
}

/// The digest of all but the metadata and the status. The object is left as it was.
///
/// It is zero where the generation follows the body. There a digest would only add false edits: a type may write a
/// set in another order each time, and a later build may give it a field with a default.
pub(super) fn body<K: Resource + Serialize>(object: &mut K, dyntype: &K::DynamicType) -> u64 {
    if generation(object.meta()).is_some() && generation_follows_body(&K::group(dyntype)) {
        return 0;
    }
    // The metadata, with its managedFields, is often most of the object, and need not be serialised.
    let metadata = mem::take(object.meta_mut());
    let mut body = json(object);
    *object.meta_mut() = metadata;
    if let Some(fields) = body.as_object_mut() {
        // A list's items lack the type that a watch's have, so that goes too.
        fields.retain(|name, _| !matches!(name.as_str(), "apiVersion" | "kind" | "metadata" | "status"));
    }
    // An optional field that a later build adds to its type is then no edit. The digests that are already
    // saved, of kinds without a generation, include the nulls.
    if generation(object.meta()).is_some() {
        remove_nulls(&mut body);
    }
    body.sort_all_objects();
    u64::from_be_bytes(*Sha256::digest(body.to_string()).first_chunk().expect("it has 32 bytes"))
}

/// The API server sees to that for every custom resource. Each built-in kind has a rule of its own.
fn generation_follows_body(group: &str) -> bool {
    !is_built_in(group) || matches!(group, "apps" | "batch")
}

fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(remove_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// The digest of the labels, annotations, finalizers and owners.
pub(super) fn metadata(metadata: &ObjectMeta) -> u32 {
    let mut hasher = Hasher::default();
    for map in [&metadata.labels, &metadata.annotations] {
        for (name, value) in map.iter().flatten() {
            hasher.add(name);
            hasher.add(value);
        }
        hasher.add("");
    }
    for finalizer in metadata.finalizers.iter().flatten() {
        hasher.add(finalizer);
    }
    hasher.add("");
    for owner in metadata.owner_references.iter().flatten() {
        for text in [&owner.api_version, &owner.kind, &owner.name, &owner.uid] {
            hasher.add(text);
        }
        for flag in [owner.controller, owner.block_owner_deletion] {
            hasher.add(if flag == Some(true) { "1" } else { "0" });
        }
    }
    hasher.finish()
}
