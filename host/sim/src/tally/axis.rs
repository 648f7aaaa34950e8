//! Cuts a span of time into a few round steps, so that a picture of it has a fixed size.

use std::time::Duration;

use paceline::internals::nanos;

const MAX_BINS: u64 = 60;
/// A key's timeline is this much finer than the rate.
pub const COLUMNS_PER_BIN: usize = 12;

const MS: u64 = 1_000_000;
const SECOND: u64 = 1000 * MS;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;
const ROUND_STEPS: [(u64, &[u64]); 5] = [
    (MS, &[1, 2, 5, 10, 20, 50, 100, 200, 500]),
    (SECOND, &[1, 2, 3, 5, 10, 15, 20, 30]),
    (MINUTE, &[1, 2, 3, 5, 10, 15, 20, 30]),
    (HOUR, &[1, 2, 3, 6, 12]),
    (DAY, &[1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000]),
];

#[derive(Clone, Copy, Debug)]
pub struct Axis {
    step: u64,
    pub bins: usize,
}

impl Axis {
    pub fn covering(span: Duration) -> Self {
        let span = nanos(span).max(1);
        let step = round_steps().find(|step| span.div_ceil(*step) <= MAX_BINS).unwrap_or(span);
        Self { step, bins: span.div_ceil(step) as usize }
    }

    pub fn step(self) -> Duration {
        Duration::from_nanos(self.step)
    }

    pub fn columns(self) -> usize {
        self.bins * COLUMNS_PER_BIN
    }

    /// A time past the end falls in the last column.
    pub fn column(self, at: Duration) -> u16 {
        let column = at.as_nanos() * COLUMNS_PER_BIN as u128 / u128::from(self.step);
        column.min(self.columns() as u128 - 1) as u16
    }

    pub fn bin(self, at: Duration) -> usize {
        usize::from(self.column(at)) / COLUMNS_PER_BIN
    }

    /// The bins that get a label, at least eight bins apart, and their times.
    pub fn ticks(self) -> impl Iterator<Item = (usize, Duration)> {
        let gap = round_steps().find(|gap| *gap >= 8 * self.step && gap % self.step == 0);
        let stride = gap.map_or(10, |gap| gap / self.step) as usize;
        (0..self.bins).step_by(stride).map(move |bin| (bin, self.step() * bin as u32))
    }
}

fn round_steps() -> impl Iterator<Item = u64> {
    ROUND_STEPS.into_iter().flat_map(|(unit, counts)| counts.iter().map(move |count| unit * count))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_is_sixty_minutes_with_a_label_every_ten() {
        let axis = Axis::covering(Duration::from_hours(1));
        assert_eq!((axis.step(), axis.bins), (Duration::from_mins(1), 60));
        assert_eq!(axis.ticks().nth(1), Some((10, Duration::from_mins(10))));
        assert_eq!([59, 60, 9000].map(|seconds| axis.bin(Duration::from_secs(seconds))), [0, 1, 59]);
    }
}
