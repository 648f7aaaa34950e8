//! What the whole process has spent.

use std::time::Duration;

use anyhow::Context;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

/// One measurement, as each peer prints it.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Sample {
    pub cpu_nanos: u64,
    /// The growth of resident memory.
    pub bytes: u64,
    pub runs: u64,
}

pub struct Meter {
    cpu: Duration,
    resident: u64,
}

impl Meter {
    pub fn start() -> anyhow::Result<Self> {
        Ok(Self { resident: resident_bytes()?, cpu: cpu_time() })
    }

    pub fn read(&self, runs: u64) -> anyhow::Result<Sample> {
        let cpu_nanos = (cpu_time() - self.cpu).as_nanos().try_into()?;
        Ok(Sample { cpu_nanos, bytes: resident_bytes()?.saturating_sub(self.resident), runs })
    }
}

/// User and system time of all threads.
pub fn cpu_time() -> Duration {
    let time = clock_gettime(ClockId::ProcessCPUTime);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

pub fn resident_bytes() -> anyhow::Result<u64> {
    let fields = std::fs::read_to_string("/proc/self/statm").context("cannot read /proc/self/statm")?;
    let pages: u64 = fields.split(' ').nth(1).context("/proc/self/statm is too short")?.parse()?;
    Ok(pages * rustix::param::page_size() as u64)
}

/// The value that `share` of `values` do not exceed.
pub fn quantile<T: PartialOrd + Copy>(values: &mut [T], share: f64) -> T {
    values.sort_by(|a, b| a.partial_cmp(b).expect("no measurement is NaN"));
    values[((values.len() - 1) as f64 * share).round() as usize]
}
