use std::path::PathBuf;
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use super::last_good::WatchedFile;
use super::lock::Lock;
use super::program::Program;
use super::shared::{Core, OrphanTime, Services, Shared};
use super::state_file::StateFile;
use super::swaps::Swaps;
use super::{Controller, off_thread, registry};
use crate::balance::Pool;
use crate::config::{Config, ConfigError, Watcher};
use crate::engine::{Engine, State, StateError};
use crate::model::{Clock, Instant};
use crate::policy::{Host, PolicyError};
use crate::queue::Grouping;
use crate::quota::{Quotas, Source};
use crate::status::{ChangeKind, Phase};
use crate::trace::Recorder;

/// The options of a [`Controller`]. With none, it runs the standard policies on four workers.
#[must_use]
pub struct Builder {
    name: String,
    policies: Policies,
    state: Option<State>,
    state_file: Option<PathBuf>,
    save_gap: Duration,
    waits_for_sync: bool,
    grouping: Option<Grouping>,
    quotas: Option<Quotas>,
    needed_quotas: Vec<String>,
    pool: Option<Pool>,
    recorder: Option<Recorder>,
    program: Program,
    orphan_time: Option<OrphanTime>,
}

enum Policies {
    Given(Box<Config>),
    File(PathBuf),
}

/// Why a controller could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The policy file is missing or wrong; the message says where.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A policy did not start.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// The state file cannot be read or written, is in use, or something else is in its place.
    #[error(transparent)]
    State(#[from] StateError),
}

impl Builder {
    pub(super) fn new(name: String) -> Self {
        Self {
            name,
            policies: Policies::Given(Box::default()),
            state: None,
            state_file: None,
            save_gap: Duration::from_secs(1),
            waits_for_sync: false,
            grouping: None,
            quotas: None,
            needed_quotas: Vec::new(),
            pool: None,
            recorder: None,
            program: Program::default(),
            orphan_time: None,
        }
    }

    /// The controller's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Takes its policies from this file, and applies each change to it or to the `.wasm` files that it
    /// names. A bad change is logged once, and changes nothing.
    pub fn policy_file(self, path: impl Into<PathBuf>) -> Self {
        Self { policies: Policies::File(path.into()), ..self }
    }

    /// Takes its policies from code, in place of a file.
    pub fn config(self, config: Config) -> Self {
        Self { policies: Policies::Given(Box::new(config)), ..self }
    }

    /// Resumes from this file, and saves to it after changes and at shutdown. State that is damaged, or
    /// from a later release, is kept under another name, and the controller starts cold. If the path holds
    /// anything but saved state or an empty file, or another controller is using it, the build fails.
    pub fn state_file(self, path: impl Into<PathBuf>) -> Self {
        Self { state_file: Some(path.into()), ..self }
    }

    /// The least time between two saves to the state file, and so about what a crash loses of timers and counts.
    /// One second unless set, and longer by itself when there is much to save.
    pub fn save_every(self, gap: Duration) -> Self {
        Self { save_gap: gap, ..self }
    }

    /// Resumes from state that [`Handle::save`](super::Handle::save) gave, and not from the state file.
    pub fn state(self, state: State) -> Self {
        Self { state: Some(state), ..self }
    }

    /// Identifies the reconciler, in place of the contents of the running executable. If saved state was written
    /// under another, each failing key gets one early run at low priority, since the fix may have come.
    pub fn program(self, identity: impl AsRef<[u8]>) -> Self {
        Self { program: Program::named(identity.as_ref()), ..self }
    }

    /// Starts no run until [`Handle::synced`](super::Handle::synced), so that none sees a cache half full.
    pub fn wait_for_sync(self) -> Self {
        Self { waits_for_sync: true, ..self }
    }

    /// Says which group a key is in. Groups take turns, and can have limits of their own. Unless set, a
    /// key's group is the text before its first `/`.
    pub fn group_by(self, group_of: impl Fn(&str) -> &str + Send + Sync + 'static) -> Self {
        Self { grouping: Some(Arc::new(group_of)), ..self }
    }

    /// Defines its quotas in `quotas`, and not in [`Quotas::shared`] with the process's other controllers.
    pub fn quotas(self, quotas: Quotas) -> Self {
        Self { quotas: Some(quotas), ..self }
    }

    /// Fails the build, before any file is written, unless its policies define these quotas. A change
    /// that drops one is refused.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn needs_quotas(self, names: Vec<String>) -> Self {
        Self { needed_quotas: names, ..self }
    }

    /// For runs whose work is done by a server, which goes on with it when this process dies. With a state file, a
    /// key whose run the last process died in does not start until `wait` after the restart.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn runs_outlive_process(self, wait: impl Fn(&Config) -> Duration + Send + Sync + 'static) -> Self {
        Self { orphan_time: Some(Box::new(wait)), ..self }
    }

    /// Gives `pool` the `balance` policy and the health settings of this controller, and each change to them.
    pub fn pool(self, pool: Pool) -> Self {
        Self { pool: Some(pool), ..self }
    }

    /// Records events and runs, for `paceline replay`.
    pub fn recorder(self, recorder: Recorder) -> Self {
        Self { recorder: Some(recorder), ..self }
    }

    /// Compiles the policies and loads the state, off the async threads.
    pub async fn build(self) -> Result<Controller, BuildError> {
        let _building = registry::Building::begin();
        off_thread(|| self.build_blocking()).await
    }

    fn build_blocking(self) -> Result<Controller, BuildError> {
        let target = Arc::new(OnceLock::new());
        let (config, watcher, policy_file) = match self.policies {
            Policies::Given(config) => (config.validate().map(|()| *config)?, None, None),
            Policies::File(path) => {
                let (config, watcher) =
                    Watcher::start(&path, on_change(path.display().to_string(), target.clone()))?;
                (config, Some(watcher), Some(path))
            }
        };
        // Declared after the watcher, so that a failed build frees the watcher's thread before it is joined.
        let filler = Filler(target);
        self.needed_quotas.iter().try_for_each(|name| config.check_defines_quota(name))?;

        let opened = self.state_file.map(|path| StateFile::open(path, self.save_gap)).transpose()?;
        let (state_file, mut journaled) =
            opened.map_or((None, Vec::new()), |(file, left)| (Some(Arc::new(file)), left));
        let is_from_file = self.state.is_none();
        let state = match (self.state, &state_file) {
            (None, Some(file)) => file.load(&journaled)?,
            (state, _) => state,
        };
        // A journal means nothing without the state that it continues.
        if !is_from_file || state.is_none() {
            journaled.clear();
        }

        let clock = state
            .as_ref()
            .map_or_else(Clock::start, |state| Clock::starting_at(state.resumes_at(SystemTime::now())));
        let (config, file, earlier) = if policy_file.is_some() {
            let last_good = state.as_ref().and_then(State::last_good);
            let (file, earlier) = WatchedFile::resume(config, last_good, &self.needed_quotas, clock.now());
            (Config::clone(&file.good), Some(file), earlier)
        } else {
            (config, None, Vec::new())
        };
        let host = Host::live();
        let mut engine = Engine::new(&config, &host)?;
        self.grouping.into_iter().for_each(|grouping| engine.group_by(grouping));

        let quotas = self.quotas.unwrap_or_else(Quotas::shared);
        let source = policy_file
            .as_ref()
            .map_or_else(|| "the program's own policies".into(), |path| path.display().to_string());
        let shared = Arc::new_cyclic(|shared: &Weak<Shared>| {
            let (to_wake, to_tell) = (shared.clone(), shared.clone());
            let wake = move |key: &str| {
                if let Some(shared) = to_wake.upgrade() {
                    shared.update(|core, now| core.engine.resume(now, key));
                }
            };
            let account = quotas.account(wake, move |grants| {
                if let Some(shared) = to_tell.upgrade() {
                    shared.note_grants(grants);
                }
            });
            Shared {
                name: self.name,
                core: Lock::new(Core {
                    engine,
                    crew: Default::default(),
                    collected: Vec::new(),
                    phase: Phase::Built,
                    synced: !self.waits_for_sync,
                    driver_wakes: Instant::MIN,
                    awaits_settling: false,
                    told: Default::default(),
                    starved_keys: 0,
                }),
                services: Arc::new(Services {
                    clock,
                    account,
                    recorder: self.recorder,
                    journal: state_file.as_ref().map(|file| file.journal()),
                }),
                inbox: Default::default(),
                swaps: Swaps::new(source, file),
                host,
                quotas,
                pool: self.pool,
                policy_file,
                wake_driver: Default::default(),
                driver_wakes: Default::default(),
                progress: Default::default(),
                activity: Default::default(),
                has_unsaved_grants: Default::default(),
                quota_charged: Default::default(),
                sources: Default::default(),
                program: self.program,
                orphan_time: self.orphan_time,
                state_file: state_file.as_ref().map(Arc::downgrade).unwrap_or_default(),
                needed_quotas: self.needed_quotas,
            }
        });
        shared.install_services(&config)?;
        state.into_iter().for_each(|state| shared.restore_in_place(state, Source::OwnPast));
        shared.resend(journaled);
        shared.resume_changes(&earlier);
        // A folder that cannot be written is better found now than at shutdown.
        state_file.iter().try_for_each(|file| file.save(&shared))?;

        if let Some(recorder) = &shared.services.recorder {
            recorder.begin(clock.now(), &config);
            if !self.waits_for_sync {
                recorder.synced(clock.now());
            }
        }
        registry::register(&shared);
        filler.0.get_or_init(|| Arc::downgrade(&shared));
        Ok(Controller { shared, state_file, _watcher: watcher })
    }
}

/// Where the watcher finds the controller. A change that comes during the build waits for it.
type Target = Arc<OnceLock<Weak<Shared>>>;

/// Ends that wait when the build fails.
struct Filler(Target);

impl Drop for Filler {
    fn drop(&mut self) {
        self.0.get_or_init(Weak::new);
    }
}

fn on_change(source: String, target: Target) -> impl FnMut(Result<Config, ConfigError>) + Send + 'static {
    let runtime = tokio::runtime::Handle::current();
    move |loaded| {
        let Some(shared) = target.wait().upgrade() else { return };
        let _runtime = runtime.enter();
        match loaded {
            // `change` reports its own refusals.
            Ok(config) => drop(shared.change(ChangeKind::File, &source, |old| *old = config)),
            Err(error) => shared.reject(&source, &error),
        }
    }
}

impl From<&str> for Builder {
    fn from(name: &str) -> Self {
        Self::new(name.into())
    }
}

impl From<String> for Builder {
    fn from(name: String) -> Self {
        Self::new(name)
    }
}

impl std::fmt::Debug for Builder {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Builder").field("name", &self.name).finish_non_exhaustive()
    }
}
