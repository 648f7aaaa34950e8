//! Ways to find the members that are not excluded.

use paceline_policy::Excluded;

/// Says whether each member is usable, in constant time. Ask about every index, in rising order.
#[inline]
pub fn in_order(excluded: &Excluded) -> impl FnMut(usize) -> bool {
    let mut rest = excluded.iter();
    let mut next = rest.next();
    move |index| {
        let usable = next != Some(index);
        if !usable {
            next = rest.next();
        }
        usable
    }
}

/// The index of the usable member that has `rank` usable members before it.
pub fn nth_usable(rank: usize, excluded: &Excluded) -> usize {
    excluded.iter().fold(rank, |index, skipped| index + usize::from(skipped <= index))
}

/// For a search that has gone on too long: a member that `hash` keeps while the exclusions stay the same.
pub fn usable_by_hash(hash: u32, members: usize, excluded: &Excluded) -> Option<usize> {
    let rank = (hash as usize).checked_rem(members.saturating_sub(excluded.len()))?;
    Some(nth_usable(rank, excluded))
}

#[cfg(test)]
mod tests {
    use paceline_policy::Pool;

    use super::*;

    #[test]
    fn all_three_skip_the_excluded() {
        let excluded = Pool::fake(7).set_excluded([0, 2, 3, 6]).excluded();
        let mut usable = in_order(&excluded);
        assert_eq!((0..7).filter(|&index| usable(index)).collect::<Vec<_>>(), [1, 4, 5]);
        assert_eq!([0, 1, 2].map(|rank| nth_usable(rank, &excluded)), [1, 4, 5]);
        assert_eq!(usable_by_hash(4, 7, &excluded), Some(4));
        assert_eq!(usable_by_hash(4, 2, &Pool::fake(2).set_excluded([0, 1]).excluded()), None);
    }
}
