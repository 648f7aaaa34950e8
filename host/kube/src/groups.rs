//! The API groups of Kubernetes itself.

/// The ending `.k8s.io` alone says nothing: add-ons have it too, such as the metrics and Gateway APIs.
const UNDER_K8S_IO: [&str; 18] = [
    "admissionregistration",
    "apiextensions",
    "apiregistration",
    "authentication",
    "authorization",
    "certificates",
    "coordination",
    "discovery",
    "events",
    "flowcontrol.apiserver",
    "internal.apiserver",
    "networking",
    "node",
    "rbac.authorization",
    "resource",
    "scheduling",
    "storage",
    "storagemigration",
];

/// Whether `group` comes with the API server, and not from a CustomResourceDefinition or an aggregated API.
pub fn is_built_in(group: &str) -> bool {
    !group.contains('.') || group.strip_suffix(".k8s.io").is_some_and(|name| UNDER_K8S_IO.contains(&name))
}
