//! Taking, renewing and releasing one shard's Lease.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use tokio::time::Instant;

use super::Leases;
use super::fence::Fence;
use super::roster::{SHARDS_ANNOTATION, holder};
use crate::problem::{Problem, call};
use crate::replica::{CONTROLLER_LABEL, MAX_CONFLICTS, Replica};
use crate::retry::Retry;

pub(super) struct HeldLease {
    replica: Arc<Replica>,
    leases: Leases,
    /// As last written or read.
    lease: Lease,
    fence: Fence,
    retry: Retry,
}

/// Makes `lease` say that `replica` holds it as of now.
pub(super) fn stamp(lease: &mut Lease, replica: &Replica, leases: Leases) {
    lease.labels_mut().insert(CONTROLLER_LABEL.into(), replica.controller.clone());
    lease.annotations_mut().insert(SHARDS_ANNOTATION.into(), leases.shards.to_string());
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(replica.identity.clone());
    spec.lease_duration_seconds = leases.duration.as_secs().try_into().ok();
    spec.renew_time = Some(MicroTime(Timestamp::now()));
}

impl HeldLease {
    /// Takes a Lease that is new, free or expired. It is a conflict if it has changed since it was read.
    pub async fn acquire(replica: Arc<Replica>, leases: Leases, mut lease: Lease) -> Result<Self, Problem> {
        let transitions = lease.spec.as_ref().and_then(|spec| spec.lease_transitions);
        lease.spec = Some(LeaseSpec {
            acquire_time: Some(MicroTime(Timestamp::now())),
            lease_transitions: Some(transitions.map_or(0, |count| count.saturating_add(1))),
            ..LeaseSpec::default()
        });
        stamp(&mut lease, &replica, leases);
        let fence = Fence::until(Instant::now() + leases.working_span());
        let lease = replica.write(&lease, leases.working_span()).await?;
        let retry = Retry::new(format!("Lease {} in namespace {}", lease.name_any(), replica.namespace));
        Ok(Self { replica, leases, lease, fence, retry: retry.at_most(leases.renewal_period()) })
    }

    pub fn name(&self) -> String {
        self.lease.name_any()
    }

    pub fn fence(&self) -> Fence {
        self.fence.clone()
    }

    /// Renews it until it is lost, and says how that happened. The fence has passed by then.
    pub async fn keep(&mut self) -> &'static str {
        let fence = self.fence();
        let how = tokio::select! {
            biased;
            () = fence.passed() => "it could not be renewed in time",
            () = self.renew_while_held() => "somebody took or deleted it",
        };
        fence.move_to(Instant::now());
        how
    }

    /// Lets the next holder start without waiting for the expiry. No run may be going.
    pub async fn release(mut self) {
        let clear = |lease: &mut Lease| lease.spec.get_or_insert_default().holder_identity = None;
        if let Err(problem) = self.update(self.leases.duration, clear).await {
            self.retry.report(&problem);
        }
    }

    async fn renew_while_held(&mut self) {
        let (replica, leases) = (self.replica.clone(), self.leases);
        let mut due = Instant::now() + leases.renewal_period();
        loop {
            tokio::time::sleep_until(due).await;
            let sent = Instant::now();
            // Soon enough that a request which hangs leaves time for another.
            match self.update(leases.duration / 3, |lease| stamp(lease, &replica, leases)).await {
                Ok(true) => {
                    self.fence.move_to(sent + leases.working_span());
                    self.retry.succeeded();
                    due = sent + leases.renewal_period();
                }
                Ok(false) => return,
                Err(problem) => self.retry.failed(&problem).await,
            }
        }
    }

    /// False if the Lease is no longer this replica's.
    async fn update(&mut self, limit: Duration, change: impl Fn(&mut Lease)) -> Result<bool, Problem> {
        let mut conflicts = 0;
        loop {
            let mut changed = self.lease.clone();
            change(&mut changed);
            match self.replica.write(&changed, limit).await {
                Ok(written) => {
                    self.lease = written;
                    return Ok(true);
                }
                // The other write may have been an own one whose answer was lost.
                Err(problem) if conflicts < MAX_CONFLICTS && matches!(problem.code, Some(404 | 409)) => {
                    conflicts += 1
                }
                Err(problem) => return Err(problem),
            }
            match call("get", limit, self.replica.api().get_opt(&self.name())).await? {
                Some(current) if holder(&current) == Some(&self.replica.identity) => self.lease = current,
                _ => return Ok(false),
            }
        }
    }
}
