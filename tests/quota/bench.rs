//! A ledger with real policies, on a clock that the test moves.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use paceline::Outcome;
use paceline::config::Config;
use paceline::internals::{Instant, Priority};
use paceline::policy::internals::Host;
use paceline::quota::internals::{AccountId, Caller, Ledger, Pass, Prepared, Rank, Report};
use paceline::quota::{Quota, QuotaStatus, TakeError};

use crate::support::config;

pub const FIRST: AccountId = AccountId(1);
pub const SECOND_ACCOUNT: AccountId = AccountId(2);

pub struct Bench {
    pub ledger: Ledger,
    pub now: Instant,
    start: Instant,
    wants: HashMap<String, Vec<Quota>>,
    ranks: HashMap<String, Rank>,
    /// The keys that were admitted, and when.
    pub served: Vec<(String, Duration)>,
    pub runs: usize,
}

pub fn wall(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(1_800_000_000 + seconds)
}

/// Keys that start with `2/` are the second controller's.
pub fn caller(key: &str) -> Caller {
    Caller::Key(if key.starts_with("2/") { SECOND_ACCOUNT } else { FIRST }, key.into())
}

impl Bench {
    pub fn new(policy_file: &str) -> Self {
        Self::starting_at(Instant::from_wall(wall(0)), &config(policy_file))
    }

    pub fn starting_at(now: Instant, config: &Config) -> Self {
        let mut bench = Self {
            ledger: Ledger::new(),
            now,
            start: now,
            wants: HashMap::new(),
            ranks: HashMap::new(),
            served: Vec::new(),
            runs: 0,
        };
        bench.apply_config(FIRST, config);
        bench
    }

    pub fn apply(&mut self, account: AccountId, policy_file: &str) {
        self.apply_config(account, &config(policy_file));
    }

    fn apply_config(&mut self, account: AccountId, config: &Config) {
        let prepared = Prepared::new(config, &Host::simulated(1, wall(0), self.start)).unwrap();
        self.ledger.apply(self.now, account, prepared);
    }

    /// A take by somebody who will not wait.
    pub fn take(&mut self, quotas: impl IntoIterator<Item = Quota>) -> Result<Pass, TakeError> {
        self.ledger.take(self.now, None, quotas)
    }

    /// How many such takes are admitted at once.
    pub fn drain(&mut self, quota: &Quota) -> usize {
        (0..10_000).take_while(|_| self.take(quota.clone()).is_ok()).count()
    }

    pub fn report(&mut self, pass: Pass, outcome: Outcome, hint: Option<Duration>) {
        self.ledger.report(self.now, pass, Some(&Report { outcome, hint, error: None }));
    }

    /// A run of no length that makes one take. True if it was admitted.
    pub fn run(&mut self, key: &str, quotas: impl IntoIterator<Item = Quota>) -> bool {
        self.wants.insert(key.into(), quotas.into_iter().collect());
        self.run_again(key)
    }

    /// As [`Bench::run`], at this priority and in the key's group.
    pub fn run_at(&mut self, priority: Priority, key: &str, quotas: impl IntoIterator<Item = Quota>) -> bool {
        let group = key.split_once('/').map_or("", |(group, _)| group).into();
        self.ranks.insert(key.into(), Rank { priority, group });
        self.run(key, quotas)
    }

    pub fn run_again(&mut self, key: &str) -> bool {
        self.runs += 1;
        let admitted = match self.ledger.take(self.now, Some(&caller(key)), self.wants[key].clone()) {
            Ok(pass) => {
                self.served.push((key.into(), self.now - self.start));
                self.report(pass, Outcome::Succeeded, None);
                true
            }
            Err(error) if error.is_refusal() => false,
            Err(error) => panic!("{key}: {error}"),
        };
        if let Some(rank) = self.ranks.get(key) {
            self.ledger.set_rank(&caller(key), rank);
        }
        self.ledger.settle(self.now, &caller(key), !admitted);
        admitted
    }

    /// Moves the clock to this second, running each key as soon as it is woken.
    pub fn run_until(&mut self, second: f64) {
        self.advance(second, |_| true);
    }

    /// Moves the clock to this second with no key running. Gives those that were woken.
    pub fn stall_until(&mut self, second: f64) -> Vec<String> {
        self.advance(second, |_| false)
    }

    /// Gives the woken keys that `has_worker` did not let run.
    pub fn advance(&mut self, second: f64, has_worker: impl Fn(&str) -> bool) -> Vec<String> {
        let (end, mut left) = (self.start + Duration::from_secs_f64(second), Vec::new());
        loop {
            while let Some(Caller::Key(_, key)) = self.ledger.poll_wake() {
                if has_worker(&key) {
                    self.run_again(&key);
                } else {
                    left.push(key.into());
                }
            }
            let Some(next) = self.ledger.poll_timeout().filter(|next| *next <= end) else { break };
            self.now = self.now.max(next);
            self.ledger.handle_timeout(self.now);
        }
        self.now = end;
        left
    }

    /// `key@second` for each key that was admitted.
    pub fn story(&self) -> String {
        let lines = self.served.iter().map(|(key, at)| format!("{key}@{}", at.as_secs_f64()));
        lines.collect::<Vec<_>>().join(" ")
    }

    pub fn status(&self) -> QuotaStatus {
        self.ledger.status().remove(0)
    }

    /// Of all quotas together.
    pub fn policy_calls(&self) -> u64 {
        self.ledger.status().iter().flat_map(|quota| &quota.policies).map(|policy| policy.decisions).sum()
    }
}
