use kube::Resource;
use kube::api::ObjectMeta;
use kube::runtime::reflector::ObjectRef;

/// `namespace/name`, or `name` for an object with no namespace.
pub fn key_of(metadata: &ObjectMeta) -> String {
    let name = metadata.name.as_deref().unwrap_or_default();
    match &metadata.namespace {
        Some(namespace) => format!("{namespace}/{name}"),
        None => name.into(),
    }
}

/// The inverse of [`key_of`].
pub fn object_ref<K: Resource>(key: &str, dyntype: K::DynamicType) -> ObjectRef<K> {
    match key.split_once('/') {
        Some((namespace, name)) => ObjectRef::new_with(name, dyntype).within(namespace),
        None => ObjectRef::new_with(key, dyntype),
    }
}
