//! Runs by outcome.

use paceline::Outcome;

/// From the least to the most alarming, which decides the one shown where several share a spot.
pub const OUTCOMES: [Outcome; 7] = [
    Outcome::Deferred,
    Outcome::Succeeded,
    Outcome::Cancelled,
    Outcome::Waiting,
    Outcome::Throttled,
    Outcome::Failed,
    Outcome::Terminal,
];

/// An outcome's place in [`OUTCOMES`].
pub fn rank(outcome: Outcome) -> u8 {
    OUTCOMES.iter().position(|known| *known == outcome).expect("every outcome is listed") as u8
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Counts([u32; OUTCOMES.len()]);

impl Counts {
    pub fn add(&mut self, outcome: Outcome) {
        self.0[usize::from(rank(outcome))] += 1;
    }

    pub fn of(&self, outcome: Outcome) -> u64 {
        self.0[usize::from(rank(outcome))].into()
    }

    pub fn total(&self) -> u64 {
        self.0.iter().copied().map(u64::from).sum()
    }

    /// The outcomes that happened, in the order of [`OUTCOMES`].
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = (Outcome, u64)> + use<> {
        OUTCOMES.into_iter().zip(self.0.map(u64::from)).filter(|(_, count)| *count > 0)
    }

    pub fn absorb(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(count, more)| *count += more);
    }
}
