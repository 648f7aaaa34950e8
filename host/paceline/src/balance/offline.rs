//! Whole updates and swaps, for an owner that has the balancer to itself.

use std::sync::Arc;

use super::affinity::Signer;
use super::balancer::{Balancer, Ticket};
use super::change::{Change, Setup};
use super::roster::Roster;
use super::{Member, PoolStatus, UpdateError};
use crate::config::Config;
use crate::model::{Instant, Outcome};
use crate::policy::{Host, PolicyError};

impl Balancer {
    /// A balancer with no members.
    pub fn new(config: &Config, host: &Host) -> Result<Self, PolicyError> {
        Self::start("endpoints".into(), Instant::MIN, Setup::new(Arc::default(), config, host))
    }

    /// Replaces the members, or changes nothing.
    pub fn update(
        &mut self,
        now: Instant,
        members: impl IntoIterator<Item = Member>,
    ) -> Result<(), UpdateError> {
        let roster = Roster::new(members, &Signer::new(&self.name, &[]))?;
        let change = Change::prepare(&self.setup, self.setup.with_roster(Arc::new(roster)))?;
        self.commit(now, change);
        Ok(())
    }

    /// Takes the policy, shadow and health settings of `config`, or changes nothing.
    pub fn swap(&mut self, now: Instant, config: &Config, host: &Host) -> Result<(), PolicyError> {
        let change = Change::prepare(&self.setup, Setup::new(Arc::clone(&self.setup.roster), config, host))?;
        self.commit(now, change);
        Ok(())
    }

    /// The policy, the members and the counts.
    pub fn status(&mut self, now: Instant) -> PoolStatus {
        self.snapshot(now).into()
    }

    /// Ends a call. With no outcome, the caller gave up on it.
    pub fn finish(&mut self, now: Instant, ticket: Ticket, outcome: Option<Outcome>) {
        self.end(now, &ticket, outcome, now - ticket.started);
    }
}
