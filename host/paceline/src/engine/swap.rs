//! A swap in two steps: all that is slow or can fail, then the change between two decisions.

use std::mem;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::Engine;
use super::chores::Task;
use super::panel::{Panel, Shadows};
use super::shadow::Shadow;
use crate::config::Config;
use crate::policy::{Chain, Guest, Host, Policy, PolicyError, Slot};

/// The policies of a configuration that differ from those in force, started and ready. After the swap it
/// holds the ones that they replaced, which may be slow to drop.
pub struct Prepared {
    config: Arc<Config>,
    dedup: Option<Guest>,
    limit: Option<Chain>,
    backoff: Option<Guest>,
    shadows: Shadows,
}

impl Prepared {
    /// Starts the policies that `previous` does not run, and those of the slots in `force`.
    pub fn new(
        config: &Config,
        host: &Host,
        previous: Option<&Config>,
        force: &[Slot],
    ) -> Result<Self, PolicyError> {
        let host = &config.host(host);
        let previous =
            previous.filter(|old| old.sandbox == config.sandbox && old.host_labels == config.host_labels);
        let is_new = |slot, is_same: fn(&Config, &Config) -> bool| {
            force.contains(&slot) || !previous.is_some_and(|old| is_same(old, config))
        };
        let guest = |policy: Option<&Policy>, slot, is_same| {
            policy
                .filter(|_| is_new(slot, is_same))
                .map(|policy| Guest::start(policy, slot, host))
                .transpose()
        };
        let chain = |policies: &[Policy], is_same| {
            is_new(Slot::Limit, is_same).then(|| Chain::start(policies, Slot::Limit, host)).transpose()
        };

        // Compiling is most of the time from start-up to the first run.
        let (dedup, limit, backoff) = thread::scope(|scope| {
            let dedup = scope.spawn(|| guest(Some(&config.dedup), Slot::Dedup, |a, b| a.dedup == b.dedup));
            let limit = scope.spawn(|| chain(&config.limit, |a, b| a.limit == b.limit));
            let backoff = guest(Some(&config.backoff), Slot::Backoff, |a, b| a.backoff == b.backoff);
            (joined(dedup), joined(limit), backoff)
        });
        let shadow = &config.shadow;
        let shadows = Shadows {
            dedup: guest(shadow.dedup.as_ref(), Slot::Dedup, |a, b| a.shadow.dedup == b.shadow.dedup)?
                .map(Shadow::new),
            limit: chain(&shadow.limit, |a, b| a.shadow.limit == b.shadow.limit)?
                .filter(|_| !shadow.limit.is_empty())
                .map(Shadow::new),
            backoff: guest(shadow.backoff.as_ref(), Slot::Backoff, |a, b| {
                a.shadow.backoff == b.shadow.backoff
            })?
            .map(Shadow::new),
        };
        Ok(Self {
            config: Arc::new(config.clone()),
            dedup: dedup?,
            limit: limit?,
            backoff: backoff?,
            shadows,
        })
    }

    pub(super) fn into_panel(self) -> Panel {
        let (Some(dedup), Some(limit), Some(backoff)) = (self.dedup, self.limit, self.backoff) else {
            unreachable!("with no previous configuration every slot is new")
        };
        let (holds, limit_fallback, moments) = Default::default();
        Panel { dedup, limit, backoff, shadows: self.shadows, holds, limit_fallback, moments }
    }

    /// The slots whose policies it replaces.
    pub(crate) fn slots(&self) -> Vec<Slot> {
        let (dedup, limit, backoff) = (self.dedup.is_some(), self.limit.is_some(), self.backoff.is_some());
        let slots = [(Slot::Dedup, dedup), (Slot::Limit, limit), (Slot::Backoff, backoff)];
        slots.into_iter().filter_map(|(slot, is_new)| is_new.then_some(slot)).collect()
    }

    pub(super) fn into_backoff(self) -> (Option<Guest>, Duration) {
        (self.backoff, self.config.max_delay)
    }
}

fn joined<T>(thread: thread::ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

impl Engine {
    /// Puts `prepared` in force, in O(1). The keys that it affects follow in `handle_timeout`.
    pub fn swap(&mut self, mut prepared: Prepared) -> Prepared {
        let panel = &mut self.panel;
        let new_max_delay = prepared.config.max_delay != self.config.max_delay;
        self.queue.set_bounds(prepared.config.max_delay, prepared.config.max_keys);
        self.queue.cancel_on(&prepared.config.cancel_on);

        if let Some(dedup) = &mut prepared.dedup {
            dedup.inherit(&mut panel.dedup);
            mem::swap(dedup, &mut panel.dedup);
            self.queue.handle_new_dedup();
        }
        if let Some(limit) = &mut prepared.limit {
            limit.inherit(&mut panel.limit);
            mem::swap(limit, &mut panel.limit);
            panel.moments = 0;
        }
        if let Some(backoff) = &mut prepared.backoff {
            backoff.inherit(&mut panel.backoff);
            mem::swap(backoff, &mut panel.backoff);
        }

        let (wanted, new, old) = (&prepared.config.shadow, &mut prepared.shadows, &mut panel.shadows);
        swap_shadow(wanted.dedup.is_some(), &mut new.dedup, &mut old.dedup);
        swap_shadow(!wanted.limit.is_empty(), &mut new.limit, &mut old.limit);
        swap_shadow(wanted.backoff.is_some(), &mut new.backoff, &mut old.backoff);

        if prepared.limit.is_some() || new_max_delay {
            self.queue.handle_new_limit();
        }
        if prepared.backoff.is_some() || new_max_delay {
            self.queue.handle_new_backoff();
            self.begin(Task::Revisit);
        }
        mem::swap(&mut self.config, &mut prepared.config);
        prepared
    }
}

fn swap_shadow<T>(is_wanted: bool, new: &mut Option<T>, old: &mut Option<T>) {
    if new.is_some() || !is_wanted {
        mem::swap(new, old);
    }
}
