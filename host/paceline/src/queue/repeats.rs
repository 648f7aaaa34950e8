//! The kinds of event that would add nothing to a key's plan, as its `dedup` policy has said.

use crate::model::Cause;

const EPOCH_SHIFT: u32 = 24;

/// Two bits for each cause, for events that are self-caused and those that are not. The top byte is the epoch of
/// the `dedup` policy that set them.
#[derive(Clone, Copy, Default)]
pub struct Repeats(u32);

impl Repeats {
    #[inline]
    pub fn contains(self, epoch: u8, cause: Cause, self_caused: bool) -> bool {
        self.epoch() == epoch && self.0 & bit(cause, self_caused) != 0
    }

    /// Drops what a policy of another epoch said.
    pub fn insert(&mut self, epoch: u8, cause: Cause, self_caused: bool) {
        if self.epoch() != epoch {
            self.0 = u32::from(epoch) << EPOCH_SHIFT;
        }
        self.0 |= bit(cause, self_caused);
    }

    pub fn clear(&mut self) {
        self.0 = 0;
    }

    fn epoch(self) -> u8 {
        (self.0 >> EPOCH_SHIFT) as u8
    }
}

/// There is room for twelve causes. Any beyond them has no bit, so the policy is asked about each of its events.
#[inline]
fn bit(cause: Cause, self_caused: bool) -> u32 {
    let index = cause as u32 * 2 + u32::from(self_caused);
    if index < EPOCH_SHIFT { 1 << index } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_a_repeat_only_of_itself_and_only_under_the_policy_that_said_so() {
        use Cause::*;
        let causes = [Listed, Created, Changed, Metadata, Status, Related, Resync, Deleted];
        let kinds = || causes.into_iter().flat_map(|cause| [(cause, false), (cause, true)]);
        for kind in kinds() {
            let mut repeats = Repeats::default();
            repeats.insert(254, Resync, true);
            repeats.insert(255, kind.0, kind.1);
            assert!(kinds().all(|other| repeats.contains(255, other.0, other.1) == (other == kind)));
            assert!(!repeats.contains(254, kind.0, kind.1));
        }
    }
}
