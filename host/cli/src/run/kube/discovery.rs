//! From a resource as kubectl spells it to the API that serves it. kube's discovery drops short names.

#[cfg(test)]
mod tests;

use anyhow::{anyhow, bail};
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use kube::Client;
use kube::api::{ApiResource, GroupVersionKind};
use paceline_kube::internals::{Problem, Retry, call, is_built_in};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::retries::{REQUEST_TIMEOUT, list_until};

pub struct Found {
    pub resource: ApiResource,
    pub is_namespaced: bool,
}

/// One version of an API group, and its last answer if it has been asked.
struct GroupVersion<'a> {
    group: &'a str,
    version: &'a str,
    answer: Option<Result<Vec<APIResource>, Problem>>,
}

/// `spelling` is `NAME`, `NAME.GROUP` or `NAME.VERSION.GROUP`, where the name is a plural, a singular, a kind
/// or a short name. The first group that has it wins, in the server's order of preference. A group that fails is
/// asked again until `deadline`, if its answer could change the result.
pub async fn find(client: &Client, spelling: &str, deadline: Instant) -> anyhow::Result<Found> {
    let lower_case = spelling.to_lowercase();
    let (name, qualifier) = lower_case.split_once('.').unwrap_or((&lower_case, ""));
    let groups = list_until(deadline, "the API groups", || client.list_api_groups()).await;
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
    let mut apis = Vec::from_iter(versions.into_iter().map(|(group, version)| GroupVersion {
        group,
        version,
        answer: None,
    }));

    let mut retry = Retry::new(format!("the API groups that may have {spelling:?}"));
    let mut down = Vec::new();
    loop {
        ask(client, &mut apis, name).await;
        let mut awaited = failed_rivals(&apis, name);
        if !awaited.is_empty() && best_match(&apis, name).is_some() {
            down = add_ons_that_are_down(client).await;
            awaited.retain(|(api, _)| !down.contains(&api.path()));
        }
        for (_, problem) in &awaited {
            retry.report(problem);
        }
        if awaited.is_empty() || timeout_at(deadline, retry.back_off()).await.is_err() {
            break;
        }
    }

    let rivals = failed_rivals(&apis, name);
    let can_be_skipped =
        |api: &GroupVersion, problem| down.contains(&api.path()) || api.may_be_down_for_good(problem);
    if let Some((api, problem)) = rivals.iter().find(|(api, problem)| !can_be_skipped(api, problem)) {
        bail!("cannot look up the resource {spelling:?}: {} did not answer: {}", api.path(), problem.reason);
    }
    let Some((place, resource)) = best_match(&apis, name) else {
        let failed = apis.iter().filter_map(|api| Some((api.path(), &api.problem()?.reason)));
        let unanswered =
            String::from_iter(failed.map(|(path, reason)| format!("; {path} did not answer: {reason}")));
        bail!(
            "the server has no resource {spelling:?}; `kubectl api-resources` lists those that it has{unanswered}"
        );
    };
    let GroupVersion { group, version, .. } = apis[place];
    for (api, _) in rivals {
        warn!("taking {spelling:?} from {}, since {} is down", apis[place].path(), api.path());
    }
    if !["list", "watch"].iter().all(|needed| resource.verbs.iter().any(|verb| verb == needed)) {
        bail!("{} cannot be listed and watched", resource.name);
    }
    let kind = GroupVersionKind::gvk(group, version, &resource.kind);
    Ok(Found {
        resource: ApiResource::from_gvk_with_plural(&kind, &resource.name),
        is_namespaced: resource.namespaced,
    })
}

/// Asks each group that has not answered, or that failed and may recover. It waits for none behind one that has `name`.
async fn ask(client: &Client, apis: &mut [GroupVersion<'_>], name: &str) {
    let mut answers = FuturesOrdered::from_iter(apis.iter_mut().map(async |api| {
        if api.answer.is_none() || api.problem().is_some_and(Problem::is_transient) {
            api.answer = Some(api.list(client).await);
        }
        api.resources().any(|resource| has_name(resource, name))
    }));
    while answers.next().await == Some(false) {}
}

/// The resource and the place of its group. A full name in any group comes before a short name.
fn best_match<'a>(apis: &'a [GroupVersion], name: &str) -> Option<(usize, &'a APIResource)> {
    let served =
        || apis.iter().enumerate().flat_map(|(place, api)| api.resources().map(move |it| (place, it)));
    let by_short_name =
        || served().find(|(_, resource)| resource.short_names.iter().flatten().any(|short| short == name));
    served().find(|(_, resource)| has_name(resource, name)).or_else(by_short_name)
}

/// The groups that failed, may recover, and could then have a better match.
fn failed_rivals<'a>(apis: &'a [GroupVersion], name: &str) -> Vec<(&'a GroupVersion<'a>, &'a Problem)> {
    let best = best_match(apis, name);
    let rivals = apis.iter().enumerate().filter_map(|(place, api)| {
        let problem = api.problem().filter(|problem| problem.is_transient())?;
        let is_rival = best.is_none_or(|(best_place, resource)| {
            place < best_place || !(has_name(resource, name) || api.may_be_down_for_good(problem))
        });
        is_rival.then_some((api, problem))
    });
    rivals.collect()
}

/// The aggregated APIs that the server itself cannot reach. One before Kubernetes 1.27 names none.
async fn add_ons_that_are_down(client: &Client) -> Vec<String> {
    let groups = call("list", REQUEST_TIMEOUT, client.list_api_groups_aggregated()).await.unwrap_or_default();
    let mut paths = Vec::new();
    for group in groups.items {
        let name = group.metadata.and_then(|metadata| metadata.name).unwrap_or_default();
        let stale =
            group.versions.into_iter().filter(|version| version.freshness.as_deref() == Some("Stale"));
        paths.extend(stale.filter_map(|stale| Some(format!("{name}/{}", stale.version?))));
    }
    paths
}

impl GroupVersion<'_> {
    fn path(&self) -> String {
        if self.group.is_empty() { self.version.into() } else { format!("{}/{}", self.group, self.version) }
    }

    async fn list(&self, client: &Client) -> Result<Vec<APIResource>, Problem> {
        let request = async {
            match self.group {
                "" => client.list_core_api_resources(&self.path()).await,
                _ => client.list_api_group_resources(&self.path()).await,
            }
        };
        Ok(call("list", REQUEST_TIMEOUT, request).await?.resources)
    }

    /// Without the subresources.
    fn resources(&self) -> impl Iterator<Item = &APIResource> {
        self.answer.iter().flatten().flatten().filter(|resource| !resource.name.contains('/'))
    }

    fn problem(&self) -> Option<&Problem> {
        self.answer.as_ref()?.as_ref().err()
    }

    /// An add-on's API can be down while the cluster is well. A 429 comes from a server that is up.
    fn may_be_down_for_good(&self, problem: &Problem) -> bool {
        !is_built_in(self.group) && problem.code != Some(429)
    }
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
