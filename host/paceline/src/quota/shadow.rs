//! Holds a quota's shadow against what really happened.

use super::Quota;
use super::book::Book;
use crate::model::{Admission, Instant};
use crate::status::Disagreement;

impl Book {
    /// Asks the shadow about a take that was `admitted` or not. It is charged only for calls that are made.
    pub fn compare(&mut self, now: Instant, want: &Quota, admitted: bool) {
        let Some(shadow) = &mut self.rules.shadow else { return };
        let running = self.out.with(want, std::iter::empty());
        let answer =
            if admitted { shadow.charge(now, want, running) } else { shadow.ask(now, want, running) };
        let comparison = &mut self.comparison;
        comparison.asked += 1;
        let count = match (shadow.is_faulting(), admitted, answer == Admission::Go) {
            (true, ..) => return comparison.unanswered += 1,
            (_, true, true) | (_, false, false) => return comparison.agreed += 1,
            (_, true, false) => &mut comparison.later,
            (_, false, true) => &mut comparison.sooner,
        };
        *count += 1;
        let word = |go| if go { "go" } else { "wait" }.to_owned();
        let key = want.subject.to_string();
        comparison.last = Some(Disagreement { key, real: word(admitted), shadow: word(!admitted) });
    }
}
