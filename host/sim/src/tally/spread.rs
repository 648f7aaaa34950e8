//! Percentiles of durations, in bounded memory.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline::internals::nanos;

/// Counts samples by their first three digits, so a percentile is at most 1% short. The worst is exact.
#[derive(Clone, Debug, Default)]
pub struct Spread {
    counts: BTreeMap<u64, Bucket>,
    samples: u64,
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    samples: u64,
    least: Duration,
    most: Duration,
}

impl Spread {
    pub fn add(&mut self, sample: Duration) {
        let value = nanos(sample);
        let unit = 10_u64.pow(value.max(1).ilog10().saturating_sub(2));
        let empty = Bucket { samples: 0, least: sample, most: sample };
        let bucket = self.counts.entry(value / unit * unit).or_insert(empty);
        bucket.samples += 1;
        bucket.least = bucket.least.min(sample);
        bucket.most = bucket.most.max(sample);
        self.samples += 1;
    }

    /// By nearest rank.
    pub fn percentile(&self, percent: u64) -> Option<Duration> {
        let rank = (self.samples * percent).div_ceil(100);
        let mut seen = 0;
        let bucket = self.counts.values().find(|bucket| {
            seen += bucket.samples;
            seen >= rank
        })?;
        Some(if seen == rank { bucket.most } else { bucket.least })
    }

    pub fn worst(&self) -> Option<Duration> {
        self.percentile(100)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_hundredth_and_the_worst_is_exact() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut samples: Vec<_> = (0..10_000).map(|_| Duration::from_nanos(random.u64(..1 << 40))).collect();
        let mut spread = Spread::default();
        assert_eq!(spread.worst(), None);
        samples.iter().for_each(|sample| spread.add(*sample));
        samples.sort();
        for percent in 1..100 {
            let (exact, found) = (samples[percent * 100 - 1], spread.percentile(percent as u64).unwrap());
            assert!(found <= exact && found >= exact.mul_f64(0.99), "{percent}: {found:?} for {exact:?}");
        }
        assert_eq!(spread.worst(), samples.last().copied());
    }
}
