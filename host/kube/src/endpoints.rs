//! A pool's members, from a Service's EndpointSlices.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use k8s_openapi::api::discovery::v1::{Endpoint, EndpointPort, EndpointSlice};
use kube::Api;
use kube::runtime::reflector;
use kube::runtime::watcher::{self, Event as Seen};
use paceline::Handle;
use paceline::balance::{Member, MemberState, Pool};
use paceline::internals::Printable;
use paceline::throttling::Throttling;
use tokio::sync::Notify;
use tracing::warn;

use crate::retry::Retry;
use crate::watch::Watch;

/// Keeps a [`Pool`]'s members equal to a Service's endpoints.
///
/// An endpoint that is ready is up. One that is terminating but still serving is draining: it keeps its
/// sticky sessions, and gets other calls only while none is up. Any other is down. Its zone and node are the
/// labels `zone` and `node`.
pub struct Endpoints {
    api: Api<EndpointSlice>,
    selection: Selection,
    throttling: Throttling,
    controller: Option<Handle>,
}

struct Selection {
    service: String,
    port: Option<String>,
    prefer_ipv6: bool,
}

impl Endpoints {
    /// For the Service `service`, in the namespace of `api`.
    pub fn new(api: Api<EndpointSlice>, service: impl Into<String>) -> Self {
        let selection = Selection { service: service.into(), port: None, prefer_ipv6: false };
        Self { api, selection, throttling: Throttling::default(), controller: None }
    }

    /// The name of the port to call. A Service with one port does not need it.
    #[must_use]
    pub fn port(mut self, name: impl Into<String>) -> Self {
        self.selection.port = Some(name.into());
        self
    }

    /// Takes a dual-stack Service's IPv6 addresses in place of its IPv4 ones.
    #[must_use]
    pub fn prefer_ipv6(mut self) -> Self {
        self.selection.prefer_ipv6 = true;
        self
    }

    /// Makes the watch one of the [sources](Handle::source) of the controller that calls the pool, which is
    /// then unready while the watch is blind. Trouble is logged either way.
    #[must_use]
    pub fn report_to(mut self, controller: Handle) -> Self {
        self.controller = Some(controller);
        self
    }

    /// Which of the API server's answers are throttling, and for how long.
    #[must_use]
    pub fn throttling(mut self, throttling: Throttling) -> Self {
        self.throttling = throttling;
        self
    }

    /// Updates `pool` until the future is dropped. While the API server is away, or the pool refuses an
    /// update, the members stay as they are.
    pub async fn feed(self, pool: Pool) -> Infallible {
        let Self { api, selection, throttling, controller } = self;
        let label = format!("kubernetes.io/service-name={}", selection.service);
        let watch =
            Watch::new(api, watcher::Config::default().labels(&label), &throttling, controller.as_ref());
        let (store, mut writer) = reflector::store();
        // Changes that arrive during an update make one more update between them.
        let changed = Notify::new();
        let watching = watch.run(|seen| {
            writer.apply_watcher_event(&seen);
            if !matches!(seen, Seen::Init | Seen::InitApply(_)) {
                changed.notify_one();
            }
        });
        let updating = async {
            let (mut retry, mut last_problem) = (Retry::new(selection.service.clone()), None);
            loop {
                changed.notified().await;
                let problem = selection.update(&pool, &store.state()).await.err();
                if let Some(problem) = &problem {
                    if last_problem.as_ref() != Some(problem) {
                        let (service, problem) = (Printable(&selection.service), Printable(problem));
                        warn!("cannot follow the endpoints of Service {service}: {problem}");
                    }
                    // A new balance policy may accept what this one refused.
                    tokio::select! {
                        () = retry.back_off() => {}
                        () = changed.notified() => {}
                    }
                    changed.notify_one();
                } else {
                    retry.succeeded();
                }
                last_problem = problem;
            }
        };
        tokio::select! {
            never = watching => never,
            never = updating => never,
        }
    }
}

impl Selection {
    async fn update(&self, pool: &Pool, slices: &[Arc<EndpointSlice>]) -> Result<(), String> {
        let (pool, members) = (pool.clone(), self.members(slices)?);
        let updated = tokio::task::spawn_blocking(move || pool.update(members)).await;
        updated.map_err(|error| error.to_string())?.map_err(|error| error.to_string())
    }

    /// In order of address, which every replica agrees on.
    fn members(&self, slices: &[Arc<EndpointSlice>]) -> Result<Vec<Member>, String> {
        let slices = Vec::from_iter(slices.iter().filter(|slice| endpoints(slice).next().is_some()));
        let families = if self.prefer_ipv6 { ["IPv6", "IPv4", "FQDN"] } else { ["IPv4", "IPv6", "FQDN"] };
        let family =
            families.into_iter().find(|family| slices.iter().any(|slice| slice.address_type == *family));

        let mut by_address = BTreeMap::<String, &Endpoint>::new();
        for slice in slices.iter().filter(|slice| Some(slice.address_type.as_str()) == family) {
            let Some(port) = self.port_of(slice) else { continue };
            for endpoint in endpoints(slice) {
                // The addresses of one endpoint are interchangeable.
                let Some(host) = endpoint.addresses.first() else { continue };
                let address = if family == Some("IPv6") {
                    format!("[{host}]:{port}")
                } else {
                    format!("{host}:{port}")
                };
                // An endpoint that moves between slices is in both for a moment.
                let known = by_address.entry(address).or_insert(endpoint);
                if usefulness(endpoint) > usefulness(known) {
                    *known = endpoint;
                }
            }
        }
        if by_address.is_empty() && slices.iter().any(|slice| ports(slice).next().is_some()) {
            let names = slices.iter().flat_map(|slice| ports(slice)).filter_map(|port| port.name.as_deref());
            return Err(format!(
                "choose one of its ports: {:?}",
                std::collections::BTreeSet::from_iter(names)
            ));
        }
        Ok(by_address.into_iter().map(|(address, endpoint)| member(&address, endpoint)).collect())
    }

    fn port_of(&self, slice: &EndpointSlice) -> Option<i32> {
        match &self.port {
            Some(name) => ports(slice).find(|port| port.name.as_ref() == Some(name))?.port,
            None => ports(slice).next().filter(|_| ports(slice).count() == 1)?.port,
        }
    }
}

fn endpoints(slice: &EndpointSlice) -> impl Iterator<Item = &Endpoint> {
    // The field is optional in some versions of k8s-openapi's API and not in others, and the user picks one.
    Option::<&Vec<Endpoint>>::from(&slice.endpoints).into_iter().flatten()
}

fn ports(slice: &EndpointSlice) -> impl Iterator<Item = &EndpointPort> {
    slice.ports.iter().flatten()
}

fn member(address: &str, endpoint: &Endpoint) -> Member {
    let labels = [("zone", &endpoint.zone), ("node", &endpoint.node_name)];
    let labels = labels.into_iter().filter_map(|(name, value)| Some((name, value.as_deref()?)));
    Member::new(address).with_state(state(endpoint)).with_labels(labels)
}

/// A condition that is not set has the default that the API gives it.
fn state(endpoint: &Endpoint) -> MemberState {
    let conditions = endpoint.conditions.clone().unwrap_or_default();
    if conditions.ready.unwrap_or(true) {
        MemberState::Up
    } else if conditions.serving.unwrap_or(true) && conditions.terminating.unwrap_or(false) {
        MemberState::Draining
    } else {
        MemberState::Down
    }
}

fn usefulness(endpoint: &Endpoint) -> (bool, bool) {
    (state(endpoint) == MemberState::Up, state(endpoint) == MemberState::Draining)
}
