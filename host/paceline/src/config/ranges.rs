//! The bounds on a config's numbers, whether it came from a file or was made in code.

use std::time::Duration;

use super::{Config, ConfigError};

const MAX_WORKERS: usize = 1_000_000;
const MAX_KEYS: usize = 1_000_000_000;
const MAX_QUOTAS: usize = 1024;
const MAX_QUOTA_NAME_BYTES: usize = 128;
const MAX_LINKS: usize = 16;
const SHORTEST: Duration = Duration::from_millis(1);
const LONGEST: Duration = Duration::from_secs(36_500 * 24 * 60 * 60);

/// A value that is out of range.
pub(super) struct OutOfRange<'a> {
    /// The keys that lead to it in a policy file.
    pub path: Vec<&'a str>,
    pub problem: String,
}

impl Config {
    /// Checks the ranges of a config that was made in code. Its policies are checked when they start.
    pub fn validate(&self) -> Result<(), ConfigError> {
        self.check_ranges()
            .map_err(|error| ConfigError::new(format!("{}: {}", error.path.join("."), error.problem)))
    }

    pub(super) fn check_ranges(&self) -> Result<(), OutOfRange<'_>> {
        if self.workers != 0 {
            check(&["workers"], workers(self.workers))?;
        }
        check(&["max_keys"], count(self.max_keys, MAX_KEYS))?;
        check(&["max_delay"], duration(self.max_delay, ""))?;
        if let Some(timeout) = self.timeout {
            check(&["timeout"], duration(timeout, "; leave it out for no timeout"))?;
        }
        check(&["health"], self.health.validate())?;
        check(&["limit"], links(self.limit.len()))?;
        if !self.shadow.limit.is_empty() {
            check(&["shadow", "limit"], links(self.shadow.limit.len()))?;
        }
        self.check_quotas()
    }

    fn check_quotas(&self) -> Result<(), OutOfRange<'_>> {
        if self.quotas.len() > MAX_QUOTAS {
            check(&["quota"], Err(format!("{} quotas; the limit is {MAX_QUOTAS}", self.quotas.len())))?;
        }
        for (name, quota) in &self.quotas {
            let path = ["quota", name];
            if !(1..=MAX_QUOTA_NAME_BYTES).contains(&name.len()) {
                check(&path, Err(format!("a quota's name has 1 to {MAX_QUOTA_NAME_BYTES} bytes")))?;
            }
            check(&path, links(quota.policies.len()))?;
            if !quota.fallback.is_empty() {
                check(&["quota", name, "fallback"], links(quota.fallback.len()))?;
                if quota.store.is_none() {
                    let problem = "a fallback decides while the store is away, and this quota has no `store`";
                    check(&["quota", name, "fallback"], Err(problem.into()))?;
                }
            }
            if quota.store.is_some() && !cfg!(feature = "redis") {
                check(&["quota", name, "store"], Err("needs paceline's cargo feature `redis`".into()))?;
            }
        }
        for (name, policies) in &self.shadow.quotas {
            let path = ["shadow", "quota", name];
            check(&path, links(policies.len()))?;
            if !self.quotas.contains_key(name) {
                let known = self.quota_names();
                check(&path, Err(format!("there is no such quota to shadow; the quotas are: {known}")))?;
            }
        }
        Ok(())
    }

    pub(crate) fn check_defines_quota(&self, name: &str) -> Result<(), ConfigError> {
        if self.quotas.contains_key(name) {
            return Ok(());
        }
        let known = self.quota_names();
        Err(ConfigError::new(format!(
            "the policy file has no [quota.{name}], which runs take from; its quotas are: {known}"
        )))
    }

    fn quota_names(&self) -> String {
        let names: Vec<_> = self.quotas.keys().map(String::as_str).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    }
}

fn check<'a>(path: &[&'a str], result: Result<(), String>) -> Result<(), OutOfRange<'a>> {
    result.map_err(|problem| OutOfRange { path: path.to_vec(), problem })
}

pub(super) fn workers(workers: usize) -> Result<(), String> {
    count(workers, MAX_WORKERS)
}

fn count(count: usize, most: usize) -> Result<(), String> {
    if (1..=most).contains(&count) { Ok(()) } else { Err(format!("must be from 1 to {most}, not {count}")) }
}

fn duration(duration: Duration, advice: &str) -> Result<(), String> {
    if (SHORTEST..=LONGEST).contains(&duration) {
        return Ok(());
    }
    Err(format!("must be from 1ms to 36500d, not {}{advice}", humantime::format_duration(duration)))
}

pub(super) fn links(links: usize) -> Result<(), String> {
    if (1..=MAX_LINKS).contains(&links) {
        return Ok(());
    }
    Err(format!("takes from 1 to {MAX_LINKS} policies, not {links}"))
}
