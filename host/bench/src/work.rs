//! The work that every peer is given. `peers/client-go/main.go` is told these figures on its command line.

use std::time::Duration;

pub const WORKERS: usize = 4;
pub const MEMBERS: usize = 16;
pub const PICKS: usize = 5_000_000;
/// How long a queue is left alone before its memory is read.
pub const REST: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Workload {
    /// 1,000,000 keys, once each
    Distinct,
    /// 2,000,000 events on 1,000 keys
    Hot,
    /// 200,000 keys fail three times, from a base of 1 ms
    Retry,
    /// 1,000,000 keys in a one-hour backoff
    Memory,
    /// Round robin over 16 members
    Pick,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub keys: usize,
    pub events: usize,
    /// How often each key fails before it succeeds.
    pub failures: u32,
    pub base: Duration,
}

impl Workload {
    pub fn shape(self) -> Shape {
        let once = |keys| Shape { keys, events: keys, failures: 0, base: Duration::from_millis(1) };
        match self {
            Self::Distinct => once(1_000_000),
            Self::Hot => Shape { events: 2_000_000, ..once(1000) },
            Self::Retry => Shape { failures: 3, ..once(200_000) },
            Self::Memory => Shape { failures: 1, base: Duration::from_secs(3600), ..once(1_000_000) },
            Self::Pick => Shape { events: PICKS, ..once(0) },
        }
    }

    /// What its cost is divided by, and the name of the result.
    pub fn unit(self) -> (usize, &'static str) {
        let shape = self.shape();
        match self {
            Self::Distinct => (shape.keys, "ns a key"),
            Self::Hot => (shape.events, "ns an event"),
            Self::Retry => (shape.keys * (shape.failures as usize + 1), "ns a run"),
            Self::Memory => (shape.keys, "bytes a key"),
            Self::Pick => (shape.events, "ns a pick"),
        }
    }
}

pub fn key(number: usize) -> String {
    format!("ns-{}/object-{number}", number % 100)
}

pub fn keys(count: usize) -> Vec<String> {
    (0..count).map(key).collect()
}
