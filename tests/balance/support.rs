use std::collections::BTreeMap;
use std::io;
use std::time::{Duration, SystemTime};

use paceline::Outcome;
use paceline::balance::internals::{Balancer, Ticket};
use paceline::balance::{Call, Member, MemberStatus, Pool, PoolStatus};
use paceline::config::Config;
use paceline::internals::Instant;
use paceline::policy::Policy;
use paceline::policy::internals::Host;
use serde_json::{Value, json};

pub const POLICIES: [&str; 7] =
    ["round-robin", "least-conn", "ketama", "ip-hash", "ewma", "maglev", "sticky"];

pub fn policy(name: &str, settings: Value) -> Policy {
    Policy::standard(name).unwrap().settings(settings)
}

/// A round robin that starts with the first member.
pub fn in_order() -> Policy {
    policy("round-robin", json!({ "random_start": false }))
}

/// One member for each letter.
pub fn named(letters: &str) -> Vec<Member> {
    letters.chars().map(|letter| Member::new(letter.to_string())).collect()
}

pub fn numbered(count: usize) -> Vec<Member> {
    (0..count).map(|index| Member::new(format!("10.0.{}.{}:8080", index / 250, index % 250 + 1))).collect()
}

pub fn pool(policy: Policy, members: Vec<Member>) -> Pool {
    Pool::builder("test").policy(policy).members(members).build().unwrap()
}

/// The names of the next picks, run together.
pub fn picks(pool: &Pool, count: usize) -> String {
    (0..count).map(|_| pool.pick().unwrap().member().name().to_owned()).collect()
}

pub fn config(toml: &str) -> Config {
    Config::parse("test.toml", toml.as_bytes(), &BTreeMap::new()).unwrap()
}

pub fn member(status: PoolStatus, name: &str) -> MemberStatus {
    status.members.into_iter().find(|member| member.name == name).expect("a member of that name")
}

/// Runs `work`, and gives `on_line` each line that this thread logs meanwhile.
pub fn with_log<T>(on_line: impl Fn(&str) + Clone + Send + Sync + 'static, work: impl FnOnce() -> T) -> T {
    struct Lines<F>(F);
    impl<F: Fn(&str)> io::Write for Lines<F> {
        fn write(&mut self, line: &[u8]) -> io::Result<usize> {
            self.0(&String::from_utf8_lossy(line));
            Ok(line.len())
        }
        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }
    // With one subscriber in the process, tracing caches another thread's lack of one for all threads.
    let _second = tracing::Dispatch::new(tracing_subscriber::registry());
    let log = tracing_subscriber::fmt().with_max_level(tracing::Level::DEBUG).with_ansi(false);
    tracing::subscriber::with_default(log.with_writer(move || Lines(on_line.clone())).finish(), work)
}

/// A balancer on a virtual clock.
pub struct Rig {
    pub balancer: Balancer,
    pub now: Instant,
    host: Host,
}

impl Rig {
    pub fn new(config: &Config, members: Vec<Member>) -> Self {
        let now = Instant::from_nanos(1 << 60);
        let host = Host::simulated(7, SystemTime::UNIX_EPOCH, now);
        let mut rig = Self { balancer: Balancer::new(config, &host).unwrap(), now, host };
        rig.update(members);
        rig
    }

    pub fn with_policy(policy: Policy, members: Vec<Member>) -> Self {
        let mut config = Config::default();
        config.balance = policy;
        Self::new(&config, members)
    }

    pub fn update(&mut self, members: Vec<Member>) {
        self.balancer.update(self.now, members).unwrap();
    }

    pub fn swap(&mut self, config: &Config) {
        self.balancer.swap(self.now, config, &self.host).unwrap();
    }

    pub fn wait(&mut self, seconds: u64) {
        self.now = self.now + Duration::from_secs(seconds);
    }

    pub fn start(&mut self, key: &str) -> Ticket {
        self.balancer.pick(self.now, &mut Call::new().hash_key(key)).unwrap()
    }

    pub fn finish(&mut self, ticket: Ticket, outcome: Outcome) {
        self.balancer.finish(self.now, ticket, Some(outcome));
    }

    /// The name of the member that serves one successful call.
    pub fn call(&mut self, key: &str) -> String {
        self.call_failing_on(key, "")
    }

    /// Makes a call that fails on the members named in `broken`, and gives its member's name.
    pub fn call_failing_on(&mut self, key: &str, broken: &str) -> String {
        let ticket = self.start(key);
        let name = ticket.member().name().to_owned();
        self.finish(ticket, if broken.contains(&name) { Outcome::Failed } else { Outcome::Succeeded });
        name
    }

    /// Makes calls with no key that fail on the members named in `broken`, and gives the names of all, run
    /// together.
    pub fn calls(&mut self, count: usize, broken: &str) -> String {
        (0..count).map(|_| self.call_failing_on("", broken)).collect()
    }

    pub fn status(&mut self) -> PoolStatus {
        self.balancer.status(self.now)
    }

    #[track_caller]
    pub fn assert_no_fallbacks(&mut self) {
        let policy = self.status().policy;
        assert_eq!((policy.faults, policy.fallbacks), (0, 0), "{policy:?}");
    }
}
