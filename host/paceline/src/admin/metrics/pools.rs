use std::slice;

use super::page::Page;
use super::policies::Seat;
use crate::balance::{MemberState, MemberStatus, PoolStatus};
use crate::policy::Slot;

pub fn write(page: &mut Page, pool: &PoolStatus) {
    let mut series = page.series([("pool", &pool.name)]);
    for state in ["up", "resting", "ejected", "draining", "down", "removed"] {
        let members = pool.members.iter().filter(|member| state_of(member) == state).count();
        series.with("state", state).gauge("paceline_pool_members", "Members in each state.", members);
    }
    series.gauge("paceline_pool_usable_members", "Members that a new call could be given.", pool.usable);
    series.gauge("paceline_pool_panic", "1 while ejected members are in use.", pool.panic.into());
    series.gauge("paceline_pool_in_flight", "Calls that have not ended.", pool.in_flight as usize);
    series.counter("paceline_pool_picks", "Picks that gave a member.", pool.picks);
    series.counter("paceline_pool_unserved", "Picks that gave an error.", pool.unserved);
    series.counter("paceline_pool_ejections", "Ejections of members.", pool.ejections);
    series.counter("paceline_pool_changes", "Updates and swaps that took effect.", pool.changes);
    series.counter("paceline_pool_rejections", "Updates and swaps that were refused.", pool.rejections);

    let seat = Seat { owner: &pool.name, slot: Slot::Balance };
    seat.write(page, "active", slice::from_ref(&pool.policy));
    seat.write_shadow(page, pool.shadow.as_ref());
}

fn state_of(member: &MemberStatus) -> &'static str {
    match member {
        MemberStatus { removed: true, .. } => "removed",
        MemberStatus { ejected_seconds: Some(_), .. } => "ejected",
        MemberStatus { resting_seconds: Some(_), state: MemberState::Up, .. } => "resting",
        _ => member.state.as_str(),
    }
}
