//! The order among priorities, which the queue and the quotas share: higher first, but a level that has
//! somebody waiting gets at least every tenth turn.

use crate::model::Priority;

pub const LOW: usize = Priority::Low as usize;
pub const NORMAL: usize = Priority::Normal as usize;
pub const HIGH: usize = Priority::High as usize;

/// How many turns in a row may go past a level that has somebody waiting.
const MAX_PASSES: u8 = 9;

/// Those who wait at one priority.
pub trait Level {
    fn is_empty(&self) -> bool;
}

/// One list for each priority, and how many turns in a row each has seen go elsewhere.
#[derive(Default)]
pub struct Levels<List> {
    pub lists: [List; 3],
    pub passes: [u8; 3],
}

impl<List: Level> Levels<List> {
    pub fn holds(&self, level: usize) -> bool {
        !self.lists[level].is_empty()
    }

    pub fn highest(&self) -> Option<usize> {
        [HIGH, NORMAL, LOW].into_iter().find(|&level| self.holds(level))
    }

    pub fn has_waited(&self, level: usize, passes: u8) -> bool {
        self.holds(level) && self.passes[level] >= passes
    }

    /// The level that must go before `wanted`. Two cannot share the tenth turn, so one takes the ninth.
    pub fn owed_before(&self, wanted: usize) -> Option<usize> {
        let passes = |level: usize| if self.holds(level) { self.passes[level] } else { 0 };
        let (a, b) = ((wanted + 1) % 3, (wanted + 2) % 3);
        let (longer, shorter) = if (passes(a), a) > (passes(b), b) { (a, b) } else { (b, a) };
        (passes(longer) >= MAX_PASSES || passes(shorter) >= MAX_PASSES - 1).then_some(longer)
    }

    /// Counts a turn that went to the level `at`.
    pub fn count_start(&mut self, at: usize) {
        for level in [LOW, NORMAL, HIGH] {
            let passed = level != at && self.holds(level);
            self.passes[level] = if passed { self.passes[level].saturating_add(1) } else { 0 };
        }
    }
}
