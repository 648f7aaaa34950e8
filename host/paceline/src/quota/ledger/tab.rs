//! What a run has taken so far. If it is deferred it starts again from its top, and needs all of that again.

use std::sync::Arc;

use crate::quota::Quota;
use crate::quota::request::sort;

#[derive(Default)]
pub(super) struct Tab {
    /// One sum for each quota and subject. It stops growing once it is too long to wait for.
    taken: Vec<Quota>,
    /// What the key was woken for, once the run has begun to use that.
    pub woken_for: Option<Arc<[Quota]>>,
}

impl Tab {
    pub fn add(&mut self, wants: &[Quota]) {
        for want in wants {
            let has_room = self.taken.len() < Quota::MAX_PER_TAKE;
            match self.taken.iter_mut().find(|sum| sum.same_budget(want)) {
                Some(sum) => sum.add(want),
                None if has_room => self.taken.push(want.clone()),
                None => {}
            }
        }
    }

    /// Whether the run has taken from any quota of `wants`.
    pub fn repeats_a_quota(&self, wants: &[Quota]) -> bool {
        self.earlier(wants).next().is_some()
    }

    /// A `refused` take together with the earlier ones from its quotas.
    pub fn with_earlier(&self, refused: &[Quota]) -> Vec<Quota> {
        let mut sums = refused.to_vec();
        for earlier in self.earlier(refused) {
            match sums.iter_mut().find(|sum| sum.same_budget(earlier)) {
                Some(sum) => sum.add(earlier),
                None => sums.push(earlier.clone()),
            }
        }
        sort(&mut sums);
        sums
    }

    fn earlier(&self, wants: &[Quota]) -> impl Iterator<Item = &Quota> {
        self.taken.iter().filter(|sum| wants.iter().any(|want| want.name == sum.name))
    }
}
