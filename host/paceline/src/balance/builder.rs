use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::Mutex;

use super::affinity::{MIN_SECRET_BYTES, Signer};
use super::balancer::Balancer;
use super::change::Setup;
use super::pool::Shared;
use super::roster::Roster;
use super::status::Part;
use super::{Health, Member, Pool, SetupError, registry};
use crate::config::{Config, ConfigError, Watcher};
use crate::model::{Clock, Printable};
use crate::policy::{Host, Policy};

/// Builds a [`Pool`]. With no settings it has no members, `round-robin` and the default [`Health`].
#[must_use]
pub struct PoolBuilder {
    name: String,
    config: Config,
    file: Option<PathBuf>,
    members: Vec<Member>,
    secret: Option<Vec<u8>>,
}

impl PoolBuilder {
    pub(super) fn new(name: String) -> Self {
        Self { name, config: Config::default(), file: None, members: Vec::new(), secret: None }
    }

    /// The first members.
    pub fn members(mut self, members: impl IntoIterator<Item = Member>) -> Self {
        // One over the limit is enough to be refused.
        self.members = members.into_iter().take(Pool::MAX_MEMBERS + 1).collect();
        self
    }

    /// The policy that picks.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.config.balance = policy;
        self
    }

    /// When members are ejected, and how they return.
    pub fn health(mut self, health: Health) -> Self {
        self.config.health = health;
        self
    }

    /// All that [`Pool::apply`] takes from a config, in place of an earlier policy or health.
    pub fn config(mut self, config: Config) -> Self {
        self.config = config;
        self
    }

    /// Takes all settings from a policy file, in place of those given here, and follows its changes for as
    /// long as the pool lives. A change that is refused is logged and shown in [`Pool::status`].
    pub fn policy_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.file = Some(path.into());
        self
    }

    /// The key of the affinity tokens: 16 bytes or more. Pools with the same name and secret honour each
    /// other's tokens, across replicas and restarts. Without one, tokens are good for this pool only.
    pub fn affinity_secret(mut self, secret: impl Into<Vec<u8>>) -> Self {
        self.secret = Some(secret.into());
        self
    }

    /// Starts the policy. It blocks while that compiles, which happens once per process.
    pub fn build(mut self) -> Result<Pool, SetupError> {
        match self.file.take() {
            None => Ok(Pool { shared: self.start()?, watcher: None }),
            Some(path) => self.start_watching(&path),
        }
    }

    fn start_watching(mut self, path: &Path) -> Result<Pool, SetupError> {
        let built = Arc::new(OnceLock::<Weak<Shared>>::new());
        let pool = Arc::clone(&built);
        // A change to the file waits for the pool, so that one made during the build is not lost.
        let (config, watcher) = Watcher::start(path, move |config| {
            if let Some(pool) = pool.wait().upgrade() {
                follow(&pool, config);
            }
        })?;
        self.config = config;
        let started = self.start();
        built.get_or_init(|| started.as_ref().map(Arc::downgrade).unwrap_or_default());
        Ok(Pool { shared: started?, watcher: Some(Arc::new(watcher)) })
    }

    fn start(self) -> Result<Arc<Shared>, SetupError> {
        self.config.validate()?;
        let signer = match &self.secret {
            None => Signer::with_random_secret(&self.name),
            Some(secret) if secret.len() >= MIN_SECRET_BYTES => Signer::new(&self.name, secret),
            Some(secret) => {
                return Err(SetupError::ShortSecret { bytes: secret.len(), least: MIN_SECRET_BYTES });
            }
        };
        let setup = Setup::new(Arc::new(Roster::new(self.members, &signer)?), &self.config, &Host::live());
        let clock = Clock::start();
        let balancer = Mutex::new(Balancer::start(self.name.as_str().into(), clock.now(), setup)?);
        let shared =
            Arc::new(Shared { name: self.name.into(), clock, signer, balancer, changing: Mutex::new(()) });
        registry::register(&shared);
        Ok(shared)
    }
}

impl fmt::Debug for PoolBuilder {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("PoolBuilder").field("name", &self.name).finish_non_exhaustive()
    }
}

fn follow(pool: &Shared, file: Result<Config, ConfigError>) {
    match file {
        Err(error) => pool.refuse(Part::Settings, &error),
        Ok(config) => {
            if pool.apply(&config).is_ok() {
                let policy = Printable(config.balance.origin());
                tracing::info!(pool = %Printable(&pool.name), %policy, "applied the policy file");
            }
        }
    }
}
