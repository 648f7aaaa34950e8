//! What operators and the platform do to a controller.

use foldhash::HashMap;
use paceline::balance::Member;
use paceline::balance::internals::Balancer;
use paceline::config::QuotaConfig;
use paceline::internals::{Engine, Prepared};
use paceline::policy::{Policy, Slot};
use paceline::quota::internals::{Ledger, Prepared as PreparedQuotas};
use paceline::{Cause, State};
use smol_str::SmolStr;

use super::{ACCOUNT, Action, Driver, News, World, refused_at};
use crate::Error;

impl<'a, W: World<'a>> Driver<'a, '_, W> {
    pub(super) fn act(&mut self, action: &Action) -> Result<(), Error> {
        self.look_for_faults();
        match action {
            Action::Swap { slots, quotas } => self.swap(slots, quotas)?,
            Action::Endpoints(members) => self.set_endpoints(members)?,
            Action::Release(glob) => {
                self.engine.release(self.now, glob.clone()).expect("a simulation holds no keys")
            }
            Action::Restart => self.restart()?,
        }
        self.engine.catch_up(self.now);
        self.wake_the_admitted();
        Ok(())
    }

    fn swap(&mut self, slots: &[(Slot, Vec<Policy>)], quotas: &[(String, QuotaConfig)]) -> Result<(), Error> {
        self.reseed();
        for (slot, policies) in slots {
            match slot {
                Slot::Dedup => self.config.dedup = policies[0].clone(),
                Slot::Backoff => self.config.backoff = policies[0].clone(),
                Slot::Balance => self.config.balance = policies[0].clone(),
                _ => self.config.limit = policies.clone(),
            }
        }
        self.config.quotas.extend(quotas.iter().cloned());

        let forced: Vec<_> = slots.iter().map(|(slot, _)| *slot).collect();
        let prepared = Prepared::new(&self.config, &self.host, Some(self.engine.config()), &forced);
        self.engine.swap(prepared.map_err(refused_at(self.elapsed))?);
        if let Some(pool) = self.pool.as_mut().filter(|_| forced.contains(&Slot::Balance)) {
            pool.swap(self.now, &self.config, &self.host).map_err(refused_at(self.elapsed))?;
        }
        if quotas.is_empty() { Ok(()) } else { self.apply_quotas(quotas) }
    }

    pub(super) fn apply_quotas(&mut self, forced: &[(String, QuotaConfig)]) -> Result<(), Error> {
        let prepared = PreparedQuotas::new(&self.config, &self.host).map_err(refused_at(self.elapsed))?;
        let prepared =
            forced.iter().fold(prepared.without_stores(), |prepared, (name, _)| prepared.forced(name));
        self.ledger.apply(self.now, ACCOUNT, prepared);
        Ok(())
    }

    pub(super) fn set_endpoints(&mut self, members: &[Member]) -> Result<(), Error> {
        let pool = match &mut self.pool {
            Some(pool) => pool,
            none => none.insert(Balancer::new(&self.config, &self.host).map_err(refused_at(self.elapsed))?),
        };
        pool.update(self.now, members.iter().cloned()).map_err(refused_at(self.elapsed))
    }

    /// The pool stays: it is no part of saved state, and the runs in flight hold its endpoints.
    fn restart(&mut self) -> Result<(), Error> {
        let wall = self.stage.wall + self.elapsed;
        let saved = self.engine.save(self.now, wall).to_bytes();
        let saved_quotas = self.ledger.save(self.now, wall);

        self.reseed();
        self.ledger = Ledger::new();
        self.apply_quotas(&[])?;
        self.ledger.restore(self.now, wall, &saved_quotas);
        self.engine = Engine::new(&self.config, &self.host).map_err(refused_at(self.elapsed))?;
        let state = State::from_bytes(&saved).map_err(refused_at(self.elapsed))?;
        let in_flight = self.engine.restore_in_flight(self.now, state);
        let mut in_flight: HashMap<_, _> = in_flight.into_iter().map(|run| (run.key.clone(), run)).collect();
        for flight in self.flights.values_mut() {
            flight.started =
                in_flight.remove(&flight.started.key).expect("saved state holds every run in flight");
        }

        let listing = self.listing.as_ref().expect("kept for a restart");
        let listed = |key: String| listing.get(key.as_str()).map(|entry| (entry.clone(), SmolStr::from(key)));
        let mut keys: Vec<_> = self.engine.live_keys().into_iter().filter_map(listed).collect();
        keys.sort_unstable_by_key(|((place, _), _)| *place);
        for ((_, labels), key) in keys {
            self.send(&key, &News { cause: Cause::Listed, self_caused: false, labels });
        }
        Ok(())
    }

    /// Or each new instance of a policy would draw the same numbers as the first.
    fn reseed(&mut self) {
        self.host.seed = self.host.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    }
}
