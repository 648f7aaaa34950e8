//! From a resource as kubectl spells it to the API that serves it. kube's discovery drops short names.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures_util::future::join_all;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIResource, APIResourceList};
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use paceline_kube::internals::with_retries;

/// For a request at the start, while the server is busy or does not answer.
pub const ATTEMPTS: u32 = 6;
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);
/// Fewer, since an add-on's API that is down answers 503 for as long as it is.
const GROUP_ATTEMPTS: u32 = 2;

pub struct Found {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// `spelling` is `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, where the name is a plural, a singular, a kind
/// or a short name. The first group that has it wins, in the server's order of preference.
pub async fn find(client: &Client, spelling: &str) -> anyhow::Result<Found> {
    let lower_case = spelling.to_lowercase();
    let (name, qualifier) = lower_case.split_once('.').unwrap_or((&lower_case, ""));
    let groups =
        with_retries("list", "the API groups", ATTEMPTS, REQUEST_TIMEOUT, || client.list_api_groups()).await;
    let groups = groups.map_err(|reason| anyhow!("cannot look up the resource {spelling:?}: {reason}"))?;

    let mut versions = vec![("", "v1")];
    for group in &groups.groups {
        let preferred_first = group.preferred_version.iter().chain(&group.versions);
        for version in preferred_first.map(|version| (group.name.as_str(), version.version.as_str())) {
            if !versions.contains(&version) {
                versions.push(version);
            }
        }
    }
    versions.retain(|&(group, version)| fits(qualifier, group, version));

    let lists = join_all(versions.iter().map(|&(group, version)| resources_of(client, group, version))).await;
    let mut served = Vec::new();
    let mut unanswered = String::new();
    for (&(group, version), list) in versions.iter().zip(&lists) {
        match list {
            Ok(list) => served.extend(list.resources.iter().map(|resource| (group, version, resource))),
            // An add-on's API that is down does not matter unless the resource is missing.
            Err(reason) => unanswered += &format!("; {group}/{version} did not answer: {reason}"),
        }
    }
    served.retain(|(.., resource)| !resource.name.contains('/'));

    let by_name = served.iter().find(|(.., resource)| has_name(resource, name));
    let by_short_name = || {
        served.iter().find(|(.., resource)| resource.short_names.iter().flatten().any(|short| short == name))
    };
    let Some(&(group, version, resource)) = by_name.or_else(by_short_name) else {
        bail!(
            "the server has no resource {spelling:?}; `kubectl api-resources` lists those that it has{unanswered}"
        );
    };
    if !["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)) {
        bail!("{} cannot be listed and watched", resource.name);
    }
    let kind = GroupVersionKind::gvk(group, version, &resource.kind);
    Ok(Found {
        resource: ApiResource::from_gvk_with_plural(&kind, &resource.name),
        is_namespaced: resource.namespaced,
    })
}

/// As in kubectl, a group may be cut short, as `storage` for `storage.k8s.io`.
fn fits(qualifier: &str, group: &str, version: &str) -> bool {
    let is_start_of_group = format!("{group}.").starts_with(&format!("{qualifier}."));
    qualifier.is_empty()
        || is_start_of_group
        || qualifier.split_once('.').unwrap_or((qualifier, "")) == (version, group)
}

fn has_name(resource: &APIResource, name: &str) -> bool {
    [&resource.name, &resource.singular_name, &resource.kind]
        .iter()
        .any(|own| !own.is_empty() && own.eq_ignore_ascii_case(name))
}

async fn resources_of(client: &Client, group: &str, version: &str) -> Result<APIResourceList, String> {
    let api = if group.is_empty() { version.to_owned() } else { format!("{group}/{version}") };
    let request = || async {
        match group {
            "" => client.list_core_api_resources(&api).await,
            _ => client.list_api_group_resources(&api).await,
        }
    };
    with_retries("list", &format!("the resources of {api}"), GROUP_ATTEMPTS, REQUEST_TIMEOUT, request).await
}
