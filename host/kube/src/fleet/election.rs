//! The rounds in which a replica says that it is alive, and takes or gives up shards.

use std::collections::{BTreeMap, BTreeSet};
use std::future::pending;
use std::panic::resume_unwind;
use std::sync::Arc;

use k8s_openapi::api::coordination::v1::Lease;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use kube::{Api, ResourceExt};
use paceline::internals::Printable;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::lease::{HeldLease, stamp};
use super::roster::{Roster, holder};
use super::tenure::{self, FAREWELL};
use super::{Fleet, Leases};
use crate::problem::{Problem, call, describe};
use crate::replica::CONTROLLER_LABEL;
use crate::retry::Retry;

pub(super) struct Election {
    fleet: Arc<Fleet>,
    leases: Leases,
    api: Api<Lease>,
    roster: Roster,
    /// For each shard with a task, the token that ends its tenure.
    held: BTreeMap<usize, CancellationToken>,
    tasks: JoinSet<usize>,
    waits_for_other_layout: bool,
    /// The names of shards' Leases that exist without the controller's label, and so are not in its lists.
    unlabelled: BTreeSet<String>,
}

impl Election {
    pub fn new(fleet: Arc<Fleet>, leases: Leases) -> Self {
        Self {
            api: fleet.replica.api(),
            roster: Roster::new(&fleet.replica.controller),
            fleet,
            leases,
            held: BTreeMap::new(),
            tasks: JoinSet::new(),
            waits_for_other_layout: false,
            unlabelled: BTreeSet::new(),
        }
    }

    pub async fn run(mut self) {
        let shutdown = self.fleet.shutdown.clone();
        let mut retry = Retry::new(describe(&self.api))
            .at_most(self.leases.duration)
            .needed_by(&self.fleet.replica.handle);
        while !shutdown.is_cancelled() {
            // Not cut short by a shutdown, which would leave a Lease taken and never released.
            let round = self.round().await;
            let rest = async {
                match round {
                    Ok(()) => {
                        retry.succeeded();
                        tokio::time::sleep(self.leases.renewal_period()).await;
                    }
                    Err(problem) => retry.failed(&problem).await,
                }
            };
            shutdown.run_until_cancelled(rest).await;
        }

        // Without its own Lease it has no share, so the others take each shard as soon as it is let go.
        let (own, params) = (self.roster.replica_lease(&self.fleet.replica.suffix), DeleteParams::default());
        let (left, _) =
            tokio::join!(call("delete", FAREWELL, self.api.delete(&own, &params)), self.tasks.join_all());
        if let Some(problem) = left.err().filter(|problem| problem.code != Some(404)) {
            retry.report(&problem);
        }
    }

    async fn round(&mut self) -> Result<(), Problem> {
        // Before the list, so that of two replicas with different layouts at least one sees the other.
        self.say_alive().await?;
        let own =
            ListParams::default().labels(&format!("{CONTROLLER_LABEL}={}", self.fleet.replica.controller));
        let mut listed = call("list", self.leases.working_span(), self.api.list(&own)).await?.items;
        self.unlabelled.retain(|name| listed.iter().all(|lease| lease.name_any() != *name));
        for name in self.unlabelled.clone() {
            match self.get(&name).await? {
                Some(lease) => listed.push(lease),
                None => drop(self.unlabelled.remove(&name)),
            }
        }
        self.roster.update(listed, Instant::now());

        while let Some(ended) = self.tasks.try_join_next() {
            match ended {
                Ok(shard) => drop(self.held.remove(&shard)),
                Err(error) if error.is_panic() => resume_unwind(error.into_panic()),
                Err(_) => {}
            }
        }
        if !self.meets_other_layout() {
            self.rebalance().await?;
        }
        self.bury_dead_replicas().await
    }

    async fn say_alive(&self) -> Result<(), Problem> {
        let replica = &self.fleet.replica;
        let name = self.roster.replica_lease(&replica.suffix);
        let mut lease = Lease { metadata: replica.metadata(&name), spec: None };
        stamp(&mut lease, replica, self.leases);
        let (params, lease) = (PatchParams::apply(&replica.controller).force(), Patch::Apply(lease));
        call("patch", self.leases.working_span(), self.api.patch(&name, &params, &lease)).await.map(drop)
    }

    fn meets_other_layout(&mut self) -> bool {
        let other = self.roster.other_layout(self.leases.shards);
        if let Some((holder, theirs)) = other.filter(|_| !self.waits_for_other_layout) {
            let (holder, theirs, ours) = (Printable(holder), Printable(theirs), self.leases.shards);
            warn!(
                "replica {holder} has {theirs} shards and this one has {ours}; taking none until it is gone"
            );
        }
        self.waits_for_other_layout = other.is_some();
        self.waits_for_other_layout
    }

    async fn rebalance(&mut self) -> Result<(), Problem> {
        let share = self.roster.fair_share(&self.fleet.replica.identity, self.leases.shards);
        let serving = Vec::from_iter(self.held.values().filter(|ended| !ended.is_cancelled()));
        serving.iter().skip(share).for_each(|ended| ended.cancel());
        let mut wanted = share.saturating_sub(serving.len());

        for shard in 0..self.leases.shards as usize {
            if wanted == 0 || self.fleet.shutdown.is_cancelled() {
                break;
            }
            if self.roster.is_free(shard) && !self.held.contains_key(&shard) {
                match self.take(shard).await {
                    Ok(()) => wanted -= 1,
                    Err(problem) if problem.is_conflict() => self.look_for_unlabelled(shard).await?,
                    Err(problem) => return Err(problem),
                }
            }
        }
        Ok(())
    }

    async fn get(&self, name: &str) -> Result<Option<Lease>, Problem> {
        call("get", self.leases.working_span(), self.api.get_opt(name)).await
    }

    /// After a conflict, which is usually another replica's being quicker. A Lease that was made by hand or by
    /// another program is read by name from now on, and taken like any other once it is free.
    async fn look_for_unlabelled(&mut self, shard: usize) -> Result<(), Problem> {
        let (name, replica) = (self.roster.shard_lease(shard), &self.fleet.replica);
        let Some(lease) = self.get(&name).await? else { return Ok(()) };
        if lease.labels().get(CONTROLLER_LABEL) != Some(&replica.controller)
            && self.unlabelled.insert(name.clone())
        {
            warn!(
                "Lease {name} in namespace {} lacks the label {CONTROLLER_LABEL}={}, and is held by {}; \
                 its shard runs once it is free or has expired",
                replica.namespace,
                replica.controller,
                Printable(holder(&lease).unwrap_or("nobody")),
            );
        }
        Ok(())
    }

    async fn take(&mut self, shard: usize) -> Result<(), Problem> {
        let (replica, name) = (&self.fleet.replica, self.roster.shard_lease(shard));
        let lease = self.roster.last_seen(&name).cloned();
        let lease = lease.unwrap_or_else(|| Lease { metadata: replica.metadata(&name), spec: None });
        let lease = HeldLease::acquire(replica.clone(), self.leases, lease).await?;
        let ended = CancellationToken::new();
        self.held.insert(shard, ended.clone());
        self.tasks.spawn(hold(self.fleet.clone(), shard, lease, ended));
        Ok(())
    }

    async fn bury_dead_replicas(&self) -> Result<(), Problem> {
        for lease in self.roster.dead_replicas() {
            let unchanged = Preconditions { resource_version: lease.resource_version(), uid: None };
            let (name, params) = (lease.name_any(), DeleteParams::default().preconditions(unchanged));
            match call("delete", self.leases.working_span(), self.api.delete(&name, &params)).await {
                Err(problem) if !matches!(problem.code, Some(404 | 409)) => return Err(problem),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Renews the Lease for as long as the shard is served, its last runs and last save included.
async fn hold(fleet: Arc<Fleet>, shard: usize, mut lease: HeldLease, ended: CancellationToken) -> usize {
    let (name, fence) = (lease.name(), lease.fence());
    info!("took Lease {name}");
    let renewing = async {
        let how = lease.keep().await;
        ended.cancel();
        warn!("lost Lease {name}, because {how}; cancelling its runs");
        pending().await
    };
    tokio::select! {
        () = tenure::serve(&fleet, shard, &fence, &ended) => {}
        () = renewing => {}
    }
    lease.release().await;
    info!("let go of Lease {name}");
    shard
}
