//! What the handles, the workers and the driver share, and the one lock over it.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::MutexGuard;
use tokio::sync::Notify;

use super::crew::Crew;
use super::desk::Desk;
use super::inbox::Inbox;
use super::journal::Journal;
use super::lock::Lock;
use super::program::Program;
use super::sources::Sources;
use super::state_file::StateFile;
use super::swaps::Swaps;
use crate::balance::Pool;
use crate::config::Config;
use crate::engine::Engine;
use crate::model::{Clock, Event, Instant};
use crate::policy::Host;
use crate::quota::{Account, Quotas};
use crate::status::Phase;
use crate::trace::Recorder;

pub struct Shared {
    pub name: String,
    /// Taken through [`Shared::core`], and never held across an await.
    pub core: Lock<Core>,
    pub inbox: Inbox,
    pub services: Arc<Services>,
    pub swaps: Swaps,
    pub host: Host,
    pub quotas: Quotas,
    pub pool: Option<Pool>,
    pub policy_file: Option<PathBuf>,
    pub wake_driver: Notify,
    /// A copy of [`Core::driver_wakes`], which the driver can read without getting in a worker's way.
    pub driver_wakes: AtomicU64,
    /// For those who wait until the controller has settled, or until a cancelled run has ended.
    pub progress: Notify,
    /// Indexed by [`Sleeper`].
    pub activity: [Notify; SLEEPERS],
    pub has_unsaved_grants: AtomicBool,
    /// For those who wait until that is set.
    pub quota_charged: Notify,
    pub sources: Sources,
    pub program: Program,
    pub orphan_time: Option<OrphanTime>,
    /// The [`Controller`](super::Controller) owns it, so that a handle does not keep the file locked.
    pub state_file: Weak<StateFile>,
    /// The quotas that its runs are known to take, so that no change may drop them.
    pub needed_quotas: Vec<String>,
}

/// How long a run's work may go on elsewhere after the process has died.
pub type OrphanTime = Box<dyn Fn(&Config) -> Duration + Send + Sync>;

/// What a run may use.
pub struct Services {
    pub clock: Clock,
    pub account: Account,
    pub recorder: Option<Recorder>,
    pub journal: Option<Arc<Journal>>,
}

pub struct Core {
    pub engine: Engine,
    pub crew: Crew,
    /// Empty; it is the inbox's next buffer.
    pub collected: Vec<Event>,
    /// Never [`Phase::Syncing`]: `synced` tells that.
    pub phase: Phase,
    pub synced: bool,
    /// The driver will wake by itself no later than this.
    pub driver_wakes: Instant,
    pub awaits_settling: bool,
    /// Whether each [`Sleeper`] has been told of activity since it last looked.
    pub told: [bool; SLEEPERS],
    /// As the monitor last counted them.
    pub starved_keys: usize,
}

/// A task that has nothing to do while the controller is idle.
#[derive(Clone, Copy)]
pub enum Sleeper {
    Saver,
    Probation,
    Monitor,
}

const SLEEPERS: usize = 3;

impl Core {
    pub fn may_start(&self) -> bool {
        self.phase == Phase::Running && self.synced
    }

    #[inline]
    pub fn has_room(&self) -> bool {
        self.crew.has_room(self.engine.config())
    }

    pub fn is_stopping(&self) -> bool {
        matches!(self.phase, Phase::Stopping | Phase::Stopped)
    }
}

impl Shared {
    /// Takes the lock. Every event that has been sent is then in the engine.
    pub fn core(&self) -> MutexGuard<'_, Core> {
        let mut core = self.core.lock();
        self.empty_inbox(&mut core);
        core
    }

    /// Whether [`Shared::core`] is likely to take a while.
    pub fn is_contended(&self) -> bool {
        self.inbox.has_events() || self.core.is_locked()
    }

    pub fn empty_inbox(&self, core: &mut Core) {
        if !self.inbox.has_events() {
            return;
        }
        self.inbox.collect(&mut core.collected);
        let now = self.services.clock.now();
        if let Some(recorder) = &self.services.recorder {
            core.collected.iter().for_each(|event| recorder.event(now, event));
        }
        core.engine.handle_accepted(now, &mut core.collected);
        self.follow_up(core, now);
    }

    /// The clock is read under the lock, so that the engine never sees it go back.
    pub fn lock(&self) -> (MutexGuard<'_, Core>, Instant) {
        let core = self.core();
        (core, self.services.clock.now())
    }

    /// Changes the engine, and wakes whoever then has work.
    pub fn update<T>(&self, change: impl FnOnce(&mut Core, Instant) -> T) -> T {
        let (mut core, now) = self.lock();
        let result = change(&mut core, now);
        self.follow_up(&mut core, now);
        result
    }

    /// Repeats `step` until it says false, and lets everybody who waits for the lock go between steps.
    pub fn in_steps(&self, mut step: impl FnMut(&mut Engine, Instant) -> bool) {
        loop {
            let (mut core, now) = self.lock();
            let more = step(&mut core.engine, now);
            self.wake_for_work(&mut core, now);
            self.core.give_way(core);
            if !more {
                return;
            }
        }
    }

    pub fn follow_up(&self, core: &mut Core, now: Instant) {
        self.wake_for_work(core, now);
        if core.told != [true; SLEEPERS] {
            let untold = self.activity.iter().zip(core.told).filter(|(_, told)| !told);
            untold.for_each(|(sleeper, _)| sleeper.notify_one());
            core.told = [true; SLEEPERS];
        }
    }

    fn wake_for_work(&self, core: &mut Core, now: Instant) {
        while let Some(key) = core.engine.poll_cancel() {
            core.crew
                .runs()
                .filter(|(_, run)| run.key == key)
                .for_each(|(desk, run)| desk.cancel(run.serial));
        }
        self.inbox.set_room(core.engine.room());
        let deadline = self.next_deadline(core, now);
        if deadline < core.driver_wakes {
            self.set_driver_wakes(core, deadline);
            self.wake_driver.notify_one();
        } else if self.inbox.is_attended() {
            self.set_driver_wakes(core, deadline);
        }
    }

    fn set_driver_wakes(&self, core: &mut Core, at: Instant) {
        core.driver_wakes = at;
        self.driver_wakes.store(at.as_nanos(), Relaxed);
    }

    /// Wakes a worker if one is needed, and says when the driver is.
    fn next_deadline(&self, core: &mut Core, now: Instant) -> Instant {
        if core.awaits_settling && core.engine.is_settled() {
            core.awaits_settling = false;
            self.progress.notify_waiters();
        }
        let has_work = core.may_start() && core.engine.has_candidate() && core.has_room();
        let look_again = if has_work { core.crew.rouse(now) } else { Instant::MAX };
        // A pacer fires the timers and empties the inbox on its way. The driver would only take its lock.
        let is_paced = look_again != Instant::MAX;
        if self.inbox.set_attended(is_paced) {
            return Instant::MIN;
        }
        let timeout = if is_paced { core.engine.poll_background() } else { core.engine.poll_timeout() };
        timeout.map_or(look_again, |timeout| timeout.min(look_again))
    }

    /// One round of the driver. Gives when to come back, and the desks that need a new worker.
    pub fn drive(&self) -> (Instant, Vec<Arc<Desk>>) {
        let (mut core, now) = self.lock();
        core.engine.handle_timeout(now);
        let workers = if core.is_stopping() { 0 } else { core.crew.limit(core.engine.config()) };
        let new_desks = core.crew.resize(workers, &self.services);
        let deadline =
            Some(self.next_deadline(&mut core, now)).filter(|&at| at > now).unwrap_or(Instant::MIN);
        self.set_driver_wakes(&mut core, deadline);
        self.core.give_way(core);
        (deadline, new_desks)
    }

    /// The driver's sleep, which goes on for as long as a pacer puts its end off.
    pub async fn doze(&self, mut deadline: Instant) {
        loop {
            self.sleep_until(deadline).await;
            deadline = Instant::from_nanos(self.driver_wakes.load(Relaxed));
            if deadline <= self.services.clock.now() {
                return;
            }
        }
    }

    pub async fn sleep_until(&self, deadline: Instant) {
        match deadline {
            Instant::MAX => std::future::pending().await,
            // A timer would round up to the next millisecond, between every two batches.
            Instant::MIN => tokio::task::yield_now().await,
            _ => tokio::time::sleep_until(self.services.clock.deadline(deadline)).await,
        }
    }

    /// Waits until something has happened since the last call, and then for `delay` more.
    pub async fn activity(&self, sleeper: Sleeper, delay: Duration) {
        self.activity[sleeper as usize].notified().await;
        tokio::time::sleep(delay).await;
        self.core().told[sleeper as usize] = false;
    }

    /// Has the state file saved although the engine has not changed.
    pub fn save_soon(&self) {
        self.activity[Sleeper::Saver as usize].notify_one();
    }

    /// Saves to the state file, if there is one. It blocks, and leaves a failure to the saver to report and retry.
    pub fn save_now(&self) {
        if self.state_file.upgrade().is_some_and(|file| file.save(self).is_err()) {
            self.save_soon();
        }
    }

    pub fn set_phase(&self, phase: Phase) {
        self.update(|core, _| core.phase = phase);
    }
}
