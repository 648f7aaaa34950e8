//! All that it takes to make another instance of a guest.

use std::sync::Arc;
use std::time::Duration;

use smol_str::SmolStr;

use super::blank::Blank;
use super::error::{PolicyErrorKind, Refusal};
use super::fault::Mishap;
use super::host::Host;
use super::info::Info;
use super::instance::Instance;
use super::limits::MIB;
use super::log::Said;
use super::pool::{MemberInfo, PoolView};
use super::slot::Slot;
use super::source::Policy;
use crate::model::{About, Arrival, Cause, FinishedRun, Instant, Outcome, Priority, Start};

const SETTINGS_BYTES: usize = 4 * MIB;
const PROBE_GROUP: SmolStr = SmolStr::new_static("paceline");
const PROBE_KEY: SmolStr = SmolStr::new_static("paceline/probe");

pub(super) struct Recipe {
    pub policy: Policy,
    pub slot: Slot,
    pub host: Host,
    /// Empty but for a balancer.
    pub members: Arc<[MemberInfo]>,
}

impl Recipe {
    pub fn build(&self) -> Result<Instance, Refusal> {
        self.configure(self.blank()?)
    }

    /// Builds an instance, and tries it on one ordinary decision.
    pub fn build_and_probe(&self) -> Result<(Instance, Info), Refusal> {
        let mut blank = self.blank()?;
        let info = blank.describe()?;
        let mut instance = self.configure(blank)?;
        self.probe(&mut instance).map_err(|mishap| {
            PolicyErrorKind::Faulted.because(format!(
                "on a trial decision for the key \"{PROBE_KEY}\", which has no labels, it {mishap}"
            ))
        })?;
        instance.frame_mut().said = Said::default();
        Ok((instance, info))
    }

    fn blank(&self) -> Result<Blank<'_>, Refusal> {
        let compiled = self.policy.code.compiled()?;
        compiled.check_fills(self.slot)?;
        Blank::new(compiled, &self.host)
    }

    fn configure(&self, blank: Blank<'_>) -> Result<Instance, Refusal> {
        let settings = self.policy.given_settings();
        let json = settings.to_string();
        if !settings.is_object() || json.len() > SETTINGS_BYTES {
            let reason =
                format!("the settings must be a table, of at most {} MiB as JSON", SETTINGS_BYTES / MIB);
            return Err(PolicyErrorKind::Settings.because(reason));
        }
        blank.configure(self.slot, &json, &self.members)
    }

    fn probe(&self, instance: &mut Instance) -> Result<(), Mishap> {
        let (key, group) = (PROBE_KEY, PROBE_GROUP);
        let about = About::new(&key, &group);
        let now = self.host.wall.some_instant();
        match self.slot {
            Slot::Dedup => instance.on_event(about, &first_event(now)).map(drop),
            Slot::Limit | Slot::Quota => {
                instance.admit(about, &first_start(now, self.slot))?;
                instance.on_finish(about, &first_failure(now))
            }
            Slot::Backoff => instance.after_run(about, &first_failure(now)).map(drop),
            Slot::Balance if self.members.is_empty() => Ok(()),
            Slot::Balance => instance
                .pick(now, Some(key.as_bytes()), None, &mut PoolView::idle(self.members.len()))
                .map(drop),
        }
    }
}

fn first_event(now: Instant) -> Arrival {
    Arrival {
        now,
        cause: Cause::Created,
        self_caused: false,
        failures: 0,
        early_runs: 0,
        fresh_runs: 0,
        last_run: None,
        pending_since: None,
    }
}

fn first_start(now: Instant, slot: Slot) -> Start {
    Start {
        now,
        cost: 1,
        cause: (slot == Slot::Limit).then_some(Cause::Created),
        priority: Priority::Normal,
        failures: 0,
        last_run: None,
        running: 0,
        running_in_group: 0,
        live: true,
    }
}

fn first_failure(ended: Instant) -> FinishedRun {
    FinishedRun {
        ended,
        took: Duration::from_millis(100),
        outcome: Outcome::Failed,
        cost: 1,
        failures: 1,
        attempts: 1,
        last_delay: Duration::ZERO,
        hint: None,
        backoff_left: None,
        live: true,
        replay: false,
    }
}
