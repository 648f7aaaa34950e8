//! Which version of the ConfigMap is in force, and whether the controller may still take it back.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use paceline::Handle;
use paceline::config::Config;
use tokio::time::Instant;

/// A little longer than the controller's own.
pub(crate) const PROBATION: Duration = Duration::from_secs(11 * 60);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
/// More than the controller can undo.
const MOST_REMEMBERED: usize = 32;

pub(super) struct Probation {
    handle: Handle,
    lasts: Duration,
    /// What has been in force since a version last passed, oldest first.
    history: Vec<Applied>,
    until: Option<Instant>,
    rollbacks_seen: u64,
}

struct Applied {
    config: Config,
    /// None for the program's own policies, and for those of an operator's `apply`.
    version: Option<ConfigMap>,
}

pub(super) enum Verdict {
    /// It has been in force for the whole of a probation.
    Passed(Box<ConfigMap>),
    /// The controller took these back, because a policy kept faulting.
    RolledBack { versions: Vec<ConfigMap>, reason: String },
}

impl Probation {
    pub fn new(handle: Handle, lasts: Duration) -> Self {
        Self { handle, lasts, history: Vec::new(), until: None, rollbacks_seen: 0 }
    }

    /// `version`, which loaded as `config`, has just taken the place of `replaced`.
    pub fn begin(&mut self, replaced: Config, config: Config, version: ConfigMap) {
        if self.history.last().is_none_or(|last| last.config != replaced) {
            self.history.push(Applied { config: replaced, version: None });
        }
        self.history.push(Applied { config, version: Some(version) });
        self.history.drain(..self.history.len().saturating_sub(MOST_REMEMBERED));
        self.until = Some(Instant::now() + self.lasts);
    }

    pub fn in_force(&self) -> Option<&ConfigMap> {
        let config = self.handle.config();
        let mut same = self.history.iter().rev().filter(|applied| applied.config == config);
        same.find_map(|applied| applied.version.as_ref())
    }

    /// Forgets every version, once the one in force is known to be bad.
    pub fn clear(&mut self) {
        self.history.clear();
        self.until = None;
    }

    /// It may be cancelled at any point.
    pub async fn verdict(&mut self) -> Verdict {
        while self.until.is_some() {
            match self.look() {
                Some(verdict) => return verdict,
                None => tokio::time::sleep(BETWEEN_LOOKS).await,
            }
        }
        std::future::pending().await
    }

    pub fn look(&mut self) -> Option<Verdict> {
        let (status, now) = (self.handle.status(), Instant::now());
        if std::mem::replace(&mut self.rollbacks_seen, status.automatic_rollbacks)
            < status.automatic_rollbacks
        {
            // One rollback can undo several changes, and the next can undo what that one came back to.
            let config = self.handle.config();
            let back_at = self.history.iter().rposition(|applied| applied.config == config)?;
            let versions = self.history.drain(back_at + 1..).filter_map(|applied| applied.version).collect();
            self.until = Some(now + self.lasts);
            let reason = status.last_rejection.map(|rejection| rejection.reason).unwrap_or_default();
            return Some(Verdict::RolledBack { versions, reason });
        }
        self.until.take_if(|until| *until <= now)?;
        let (passed, config) = (self.in_force()?.clone(), self.handle.config());
        self.history.retain(|applied| applied.config == config);
        Some(Verdict::Passed(Box::new(passed)))
    }
}
