//! The balancer behind a lock, on the live clock.

use std::fmt::{self, Display};
use std::sync::Arc;

use parking_lot::Mutex;
use smol_str::SmolStr;

use super::affinity::Signer;
use super::balancer::Balancer;
use super::change::{Change, Setup};
use super::roster::{self, Roster};
use super::status::Part;
use super::{Call, Member, Pick, PickError, PoolBuilder, PoolStatus, SetupError, UpdateError};
use crate::config::{Config, Watcher};
use crate::model::{Clock, Printable};
use crate::policy::{Host, Policy, PolicyError};

/// Endpoints, and the policy that chooses among them. Clones share one pool, and any thread may use it.
///
/// Picks are quick. [`update`](Self::update), [`swap`](Self::swap) and [`apply`](Self::apply) block their
/// caller while the policy starts, and block no pick meanwhile: in async code, use `spawn_blocking`.
#[derive(Clone)]
pub struct Pool {
    pub(super) shared: Arc<Shared>,
    /// Outside `shared`, which the watcher's own thread holds.
    #[expect(dead_code, reason = "it watches until it is dropped")]
    pub(super) watcher: Option<Arc<Watcher>>,
}

pub(super) struct Shared {
    pub name: SmolStr,
    pub clock: Clock,
    pub signer: Signer,
    pub balancer: Mutex<Balancer>,
    /// Held from reading the setup until its successor is in place, so that no change undoes another.
    /// Taken before `balancer`.
    pub changing: Mutex<()>,
}

/// New settings whose policy has been started.
pub(crate) struct PreparedPool {
    from: Arc<Setup>,
    change: Change,
}

impl Pool {
    /// The most members in a pool.
    pub const MAX_MEMBERS: usize = roster::MAX_MEMBERS;

    /// Starts to build a pool. The name is for logs and metrics.
    pub fn builder(name: impl Into<String>) -> PoolBuilder {
        PoolBuilder::new(name.into())
    }

    /// The name that it was built with.
    pub fn name(&self) -> &str {
        &self.shared.name
    }

    /// Chooses a member for a call with no hash key, no affinity and no retries.
    pub fn pick(&self) -> Result<Pick, PickError> {
        self.pick_for(&mut Call::new())
    }

    /// Chooses a member that `call` has not been given before.
    pub fn pick_for(&self, call: &mut Call<'_>) -> Result<Pick, PickError> {
        let now = self.shared.clock.now();
        let picked = self.shared.balancer.lock().pick(now, call);
        let pool = Printable(self.name());
        let ticket = picked.inspect_err(|error| tracing::debug!(%pool, "no pick: {error}"))?;
        let member = ticket.member();
        tracing::debug!(%pool, member = %Printable(member.name()), address = %Printable(member.address()), "picked");
        Ok(Pick::new(Arc::clone(&self.shared), ticket))
    }

    /// Replaces the members. Those that stay keep their load, health and place in the rotation. Those that
    /// go get no new calls, and their calls in flight carry on.
    pub fn update(&self, members: impl IntoIterator<Item = Member>) -> Result<(), UpdateError> {
        let roster = Roster::new(members, &self.shared.signer);
        self.shared.change(Part::Members, |old| Ok(Change::prepare(old, old.with_roster(Arc::new(roster?)))?))
    }

    /// Replaces the policy, or its settings.
    pub fn swap(&self, policy: Policy) -> Result<(), PolicyError> {
        self.shared.change(Part::Settings, |old| Change::prepare(old, Setup { policy, ..old.clone() }))
    }

    /// Takes `balance`, `shadow.balance`, `health`, `sandbox` and `host_labels` from `config`.
    pub fn apply(&self, config: &Config) -> Result<(), SetupError> {
        self.shared.apply(config)
    }

    /// The members, as the last update that took effect gave them.
    pub fn members(&self) -> Vec<Member> {
        self.shared.setup().roster.members().cloned().collect()
    }

    /// The policy, each member's load and health, and the counts.
    pub fn status(&self) -> PoolStatus {
        let now = self.shared.clock.now();
        let snapshot = self.shared.balancer.lock().snapshot(now);
        snapshot.into()
    }

    /// The slow half of [`Self::apply`], for a swap that has other parts. It changes and holds nothing.
    pub(crate) fn prepare(&self, config: &Config, host: &Host) -> Result<PreparedPool, PolicyError> {
        let from = self.shared.setup();
        let change = Change::prepare(&from, Setup::new(Arc::clone(&from.roster), config, host))?;
        Ok(PreparedPool { from, change })
    }

    /// Blocks, and can fail, only if the pool has changed since [`Self::prepare`] or is changing now: the
    /// policy then starts again, on the new members.
    pub(crate) fn commit(&self, prepared: PreparedPool) -> Result<(), PolicyError> {
        self.shared.change(Part::Settings, |old| {
            if std::ptr::eq(old, &*prepared.from) {
                return Ok(prepared.change);
            }
            Change::prepare(old, prepared.change.setup.with_roster(Arc::clone(&old.roster)))
        })
    }
}

impl fmt::Debug for Pool {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Pool").field("name", &self.name()).finish_non_exhaustive()
    }
}

impl Shared {
    fn setup(&self) -> Arc<Setup> {
        Arc::clone(&self.balancer.lock().setup)
    }

    pub fn apply(&self, config: &Config) -> Result<(), SetupError> {
        self.change(Part::Settings, |old| {
            config.validate()?;
            Ok(Change::prepare(old, Setup::new(Arc::clone(&old.roster), config, &old.host))?)
        })
    }

    fn change<E: Display>(
        &self,
        part: Part,
        prepare: impl FnOnce(&Setup) -> Result<Change, E>,
    ) -> Result<(), E> {
        let _turn = self.changing.lock();
        let change = prepare(&self.setup()).inspect_err(|error| self.refuse(part, error))?;
        let pool = Printable(&self.name);
        if let Some(Err(error)) = &change.shadow {
            tracing::warn!(%pool, "the shadow policy did not start: {error}");
        }
        let setup = Arc::clone(&change.setup);

        let mut balancer = self.balancer.lock();
        let replaced = balancer.commit(self.clock.now(), change);
        balancer.counts.record(part, None);
        drop(balancer);
        drop(replaced);

        let policy = Printable(setup.policy.origin());
        tracing::debug!(%pool, %policy, members = setup.roster.entries.len(), "changed");
        Ok(())
    }

    pub fn refuse(&self, part: Part, error: &dyn Display) {
        tracing::warn!(pool = %Printable(&self.name), "refused a change, and carries on as before: {error}");
        self.balancer.lock().counts.record(part, Some(error.to_string()));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn settings_prepared_before_an_update_do_not_undo_it() {
        let pool = Pool::builder("test").members([Member::new("old")]).build().unwrap();
        let config = Config { balance: Policy::standard("sticky").unwrap(), ..Config::default() };
        let prepared = pool.prepare(&config, &Host::live()).unwrap();
        pool.update([Member::new("new")]).unwrap();
        assert_eq!(pool.status().policy.name, "round-robin");
        pool.commit(prepared).unwrap();
        assert_eq!((pool.pick().unwrap().member().name(), &*pool.status().policy.name), ("new", "sticky"));
    }
}
