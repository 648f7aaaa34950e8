//! The quotas and pools in `paceline status`.

use std::slice;

use paceline::balance::{MemberState, MemberStatus, PoolStatus};
use paceline::quota::QuotaStatus;

use super::status::Policies;
use super::text::{Facts, Page, counted, nonzero, seconds, with_detail};

const MOST_MEMBERS: usize = 10;

pub fn quota(page: &mut Page, quota: &QuotaStatus) {
    page.gap();
    page.line(format!("quota {}: {} waiting, {} in use", quota.name, quota.waiting, quota.in_use));

    let (mut facts, mut policies) = (Facts::default(), Policies::default());
    let QuotaStatus { granted, refused, throttled, .. } = quota;
    let waited = seconds(quota.waited_seconds);
    facts.add(
        "takes",
        format!("{granted} granted, {refused} refused, {throttled} throttled, {waited} spent in line"),
    );
    policies.add(&mut facts, "quota", &quota.policies);
    if let Some(store) = &quota.store {
        let label = if store.healthy { "store" } else { "STORE AWAY" };
        facts.add(label, with_detail(&store.url, store.problem.as_deref().unwrap_or_default()));
        policies.add(&mut facts, "local share", &store.fallback);
    }
    policies.add_shadow(&mut facts, "quota", quota.shadow.as_ref());
    page.table(facts.0);
    policies.show(page);
}

pub fn pool(page: &mut Page, pool: &PoolStatus) {
    let listed = pool.members.iter().filter(|member| !member.removed).count();
    page.gap();
    page.line(format!(
        "pool {}: {} of {} usable, {} in flight",
        pool.name,
        pool.usable,
        counted(listed, "member"),
        pool.in_flight
    ));

    let (mut facts, mut policies) = (Facts::default(), Policies::default());
    let troubles = nonzero([(pool.unserved, "found no member"), (pool.ejections, "ended in an ejection")]);
    facts.add("calls", with_detail(format!("{} in all", pool.picks + pool.unserved), &troubles));
    facts.add_some("PANIC", pool.panic.then_some("too few members are healthy, so ejected ones get calls"));
    facts.add_some("REJECTED", pool.members_error.as_ref());
    facts.add_some("REJECTED", pool.settings_error.as_ref());
    policies.add(&mut facts, "balance", slice::from_ref(&pool.policy));
    policies.add_shadow(&mut facts, "balance", pool.shadow.as_ref());
    page.table(facts.0);
    policies.show(page);

    let mut members: Vec<_> = pool.members.iter().collect();
    members.sort_by_key(|member| {
        (member.ejected_seconds.is_none(), member.state == MemberState::Up, member.resting_seconds.is_none())
    });
    let rows = members.iter().take(MOST_MEMBERS).map(|member| member_row(member));
    page.headed(["MEMBER", "STATE", "IN FLIGHT", "CALLS", "FAILED", "LATENCY"], rows);
    if members.len() > MOST_MEMBERS {
        page.line(format!("  and {} more, which --format json lists", members.len() - MOST_MEMBERS));
    }
}

fn member_row(member: &MemberStatus) -> [String; 6] {
    let state = match (member.ejected_seconds, member.resting_seconds) {
        _ if member.removed => "removed".into(),
        (Some(left), _) => format!("EJECTED for {}", seconds(left)),
        (_, Some(left)) if member.state == MemberState::Up => format!("resting for {}", seconds(left)),
        _ => member.state.as_str().into(),
    };
    [
        member.name.clone(),
        state,
        member.in_flight.to_string(),
        member.picks.to_string(),
        member.failed_calls.to_string(),
        member.latency_seconds.map(|latency| seconds(latency).to_string()).unwrap_or_default(),
    ]
}
