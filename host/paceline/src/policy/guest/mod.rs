//! A started policy, whose faults are contained.

mod containment;
mod history;
#[cfg(feature = "internals")]
mod inspect;
mod memory;
mod spare;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::history::History;
use self::spare::Spare;
use super::bindings::context::GroupUse;
use super::error::{PolicyError, Refusal};
use super::fault::Fault;
use super::host::Host;
use super::info::Info;
use super::instance::Instance;
use super::log::Throttle;
use super::pool::{MemberInfo, PoolView};
use super::recipe::Recipe;
use super::slot::Slot;
use super::source::Policy;
use crate::model::{About, Admission, Arrival, FinishedRun, Instant, Labels, Plan, Start, Timer};

/// One started policy, with its memos, its spare instance and its fault history.
///
/// Starting is slow and belongs off any lock. Every other method is bounded by the sandbox's limits. Asking
/// the question of another slot than the one it was started for is a bug, and panics.
pub struct Guest {
    recipe: Arc<Recipe>,
    info: Info,
    /// It holds the memos even after a trap, until the spare takes over.
    active: Box<Instance>,
    spare: Spare,
    history: History,
    /// The latest `now` of any question. A replay's is older.
    latest: Instant,
    /// The last event and its verdict, if that holds for any key.
    precedent: Option<(Arrival, Option<Plan>)>,
    /// How many retries its last answer asked to bring forward, until that is taken.
    advances: u32,
    stats: GuestStats,
    reported: Vec<Fault>,
    log: Throttle,
}

/// What a guest has done since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GuestStats {
    /// Questions put to it, answered or not. Those that a shortcut settled would hide its faults from probation.
    pub decisions: u64,
    /// Traps, invalid answers and failed rebuilds.
    pub faults: u64,
    /// Questions that got no answer, whether or not the guest was called.
    pub fallbacks: u64,
    /// Used by all decisions together.
    pub fuel: u64,
    /// What went wrong last.
    pub last_fault: Option<String>,
}

impl Guest {
    /// Compiles, instantiates, configures and probes. A balancer gets two made-up members.
    pub fn start(policy: &Policy, slot: Slot, host: &Host) -> Result<Self, PolicyError> {
        let addresses: &[&str] = if slot == Slot::Balance { &["192.0.2.1:80", "192.0.2.2:80"] } else { &[] };
        let member = |&at: &&str| MemberInfo {
            name: at.into(),
            address: at.into(),
            weight: 1,
            labels: Labels::default(),
        };
        Self::start_with(policy, slot, host, addresses.iter().map(member).collect())
    }

    /// Starts a balancer for these members.
    pub fn start_balancer(
        policy: &Policy,
        host: &Host,
        members: Arc<[MemberInfo]>,
    ) -> Result<Self, PolicyError> {
        Self::start_with(policy, Slot::Balance, host, members)
    }

    fn start_with(
        policy: &Policy,
        slot: Slot,
        host: &Host,
        members: Arc<[MemberInfo]>,
    ) -> Result<Self, PolicyError> {
        let host = Host { seed: host.seed ^ ((slot as u64) << 56), ..host.clone() };
        let recipe = Arc::new(Recipe { policy: policy.clone(), slot, host, members });
        let refused = |refusal: Refusal| refusal.of(policy.origin());
        // The probed instance becomes the spare, so that the probe leaves no trace in the first decisions.
        let (spare, info) = recipe.build_and_probe().map_err(refused)?;
        let mut active = Box::new(recipe.build().map_err(refused)?);
        let mut log = Throttle::default();
        log.pass_on(std::mem::take(&mut active.frame_mut().said), Instant::MIN, slot, &info.name);
        Ok(Self {
            recipe,
            info,
            active,
            spare: Spare::Built(Ok(Box::new(spare))),
            history: History::default(),
            latest: Instant::MIN,
            precedent: None,
            advances: 0,
            stats: GuestStats::default(),
            reported: Vec::new(),
            log,
        })
    }

    /// Whether starting `policy` on `host` would give the same guest.
    pub fn runs(&self, policy: &Policy, host: &Host) -> bool {
        let own = &self.recipe.host;
        self.policy() == policy && own.limits == host.limits && own.labels == host.labels
    }

    /// The policy that it runs.
    pub fn policy(&self) -> &Policy {
        &self.recipe.policy
    }

    /// What the policy says about itself.
    pub fn info(&self) -> &Info {
        &self.info
    }

    /// Its counters, which carry on from a guest of the same policy that it inherited from.
    pub fn stats(&self) -> GuestStats {
        self.stats.clone()
    }

    /// Asks a dedup policy. `None` ignores the event.
    #[inline]
    pub fn on_event(&mut self, about: About<'_>, arrival: &Arrival) -> Result<Option<Plan>, Fault> {
        if let Some((_, plan)) = self.precedent.as_ref().filter(|(last, _)| last == arrival) {
            return Ok(*plan);
        }
        let plan =
            self.ask(Some(about.key.as_bytes()), arrival.now, |instance| instance.on_event(about, arrival))?;
        self.commit();
        self.precedent = self.active.last_verdict_fits_any_key().then_some((*arrival, plan));
        Ok(plan)
    }

    /// Asks a backoff policy. A replay's memo writes are dropped.
    #[inline]
    pub fn after_run(&mut self, about: About<'_>, run: &FinishedRun) -> Result<Option<Timer>, Fault> {
        if self.active.ignores(run) && !about.state.awaits_budget {
            return Ok(None);
        }
        self.ask_backoff(about, run)
    }

    #[inline]
    fn ask_backoff(&mut self, about: About<'_>, run: &FinishedRun) -> Result<Option<Timer>, Fault> {
        let timer =
            self.ask(Some(about.key.as_bytes()), run.ended, |instance| instance.after_run(about, run))?;
        self.settle(run);
        self.advances = if run.replay { 0 } else { self.active.frame().requests.advances };
        Ok(timer)
    }

    /// How many retries the last answer of a backoff policy asked to bring forward. It says so once.
    #[inline]
    pub(crate) fn take_advances(&mut self) -> u32 {
        std::mem::take(&mut self.advances)
    }

    /// Asks a balancer for the index of a member that is not excluded.
    #[inline]
    pub fn pick(
        &mut self,
        now: Instant,
        hash_key: Option<&[u8]>,
        affinity: Option<u32>,
        pool: &mut PoolView,
    ) -> Result<Option<u32>, Fault> {
        let picked = self.ask(hash_key, now, |instance| instance.pick(now, hash_key, affinity, pool))?;
        self.commit();
        Ok(picked)
    }

    /// Leaves the memo writes staged.
    #[inline]
    pub(super) fn admit(&mut self, about: About<'_>, start: &Start) -> Result<Admission, Fault> {
        self.ask(Some(about.key.as_bytes()), start.now, |instance| instance.admit(about, start))
    }

    /// Only for a guest that [`Guest::wants_feedback`].
    #[inline]
    pub(super) fn on_finish(&mut self, about: About<'_>, run: &FinishedRun) -> Result<(), Fault> {
        self.ask(Some(about.key.as_bytes()), run.ended, |instance| instance.on_finish(about, run))?;
        self.settle(run);
        Ok(())
    }

    pub(super) fn group_use(&self) -> Option<GroupUse> {
        self.active.frame().group_use
    }

    #[inline]
    pub(super) fn wants_feedback(&self) -> bool {
        self.active.wants_feedback()
    }

    #[inline]
    fn settle(&mut self, run: &FinishedRun) {
        if run.replay { self.discard() } else { self.commit() }
    }

    #[inline]
    pub(super) fn commit(&mut self) {
        let frame = self.active.frame_mut();
        frame.draft.commit(&mut frame.memos);
    }

    #[inline]
    pub(super) fn discard(&mut self) {
        self.active.frame_mut().draft.discard();
    }
}
