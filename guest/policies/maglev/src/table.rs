//! Maglev's table. Members take turns to claim the free slot that they like best.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use paceline_policy::Member;

const FREE: u32 = u32::MAX;
/// A member's turns are this far apart, divided by its weight. A million of them fit in 64 bits.
const LAP: u64 = 1 << 43;

/// FNV-1a, then SplitMix64's finaliser to spread its weak low bits. Replicas must agree, so it never changes.
pub fn hash(bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, step);
    let hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    hash ^ (hash >> 31)
}

/// One member's walk over the slots. The size is prime, so any stride visits all of them.
struct Claimant {
    owner: u32,
    slot: u32,
    stride: u32,
    between_turns: u64,
}

/// The owner of each slot. It depends on names and weights, and not on the order of `members`.
pub fn fill(members: &[Member], size: u32) -> Vec<u32> {
    if members.is_empty() {
        return Vec::new();
    }
    let by_name: BinaryHeap<_> = members.iter().map(|member| member.name.as_str()).zip(0_u32..).collect();
    let claimant = |(name, owner): (&str, u32)| {
        let hash = hash(name.as_bytes());
        let between_turns = LAP / u64::from(members[owner as usize].weight.max(1));
        Claimant {
            owner,
            slot: hash as u32 % size,
            stride: (hash >> 32) as u32 % (size - 1) + 1,
            between_turns,
        }
    };
    let mut claimants: Vec<_> = by_name.into_sorted_vec().into_iter().map(claimant).collect();

    // Everyone's first turn comes first, so that the lightest member has a slot too.
    let mut turns: BinaryHeap<_> = (0..claimants.len()).map(|rank| Reverse((0_u64, rank))).collect();
    let mut table = vec![FREE; size as usize];
    for _ in 0..size {
        let Some(mut turn) = turns.peek_mut() else { break };
        let Reverse((when, rank)) = &mut *turn;
        let claimant = &mut claimants[*rank];
        while table[claimant.slot as usize] != FREE {
            claimant.slot = (claimant.slot + claimant.stride) % size;
        }
        table[claimant.slot as usize] = claimant.owner;
        *when += claimant.between_turns;
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    fn slots(weights: &[u32], size: u32) -> Vec<usize> {
        let member = |(index, &weight)| Member::new(&format!("web-{index}")).with_weight(weight);
        let table = fill(&weights.iter().enumerate().map(member).collect::<Vec<_>>(), size);
        (0..weights.len() as u32).map(|index| table.iter().filter(|&&owner| owner == index).count()).collect()
    }

    #[test]
    fn slots_follow_weights_and_everyone_has_one() {
        assert_eq!(slots(&[1, 2, 4], 701), [101, 200, 400]);
        assert_eq!(slots(&[1, u32::MAX], 701), [1, 700]);
        assert_eq!(slots(&[1, 1], 2), [1, 1]);
    }

    #[test]
    fn the_order_of_the_members_does_not_matter() {
        let names = |order: [&'static str; 3]| -> Vec<_> {
            fill(&order.map(Member::new), 101).into_iter().map(|owner| order[owner as usize]).collect()
        };
        assert_eq!(names(["a", "b", "c"]), names(["c", "a", "b"]));
    }
}
