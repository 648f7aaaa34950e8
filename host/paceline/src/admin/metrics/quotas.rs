use super::page::Page;
use super::policies::Seat;
use crate::policy::Slot;
use crate::quota::QuotaStatus;

pub fn write(page: &mut Page, quota: &QuotaStatus) {
    let mut series = page.series([("quota", &quota.name)]);
    series.counter("paceline_quota_granted", "Takes that the quota admitted.", quota.granted);
    series.counter("paceline_quota_cost", "The costs of the takes that it admitted.", quota.cost);
    series.counter("paceline_quota_refused", "Takes that it turned away or made wait.", quota.refused);
    series.counter("paceline_quota_throttled", "Calls that were reported as throttled.", quota.throttled);
    series.counter("paceline_quota_lapsed", "Grants whose caller did not come in time.", quota.lapsed);
    series.seconds_counter(
        "paceline_quota_wait_seconds",
        "The time that admitted callers spent in line.",
        quota.waited_seconds,
    );
    series.gauge("paceline_quota_waiting", "Callers in line.", quota.waiting);
    series.gauge("paceline_quota_in_use", "Permits that are out.", quota.in_use as usize);
    if let Some(store) = &quota.store {
        series.gauge(
            "paceline_quota_store_up",
            "1 while the fleet's budget is in force.",
            store.healthy.into(),
        );
        series.counter("paceline_quota_store_errors", "Exchanges with the store that failed.", store.errors);
        series.counter(
            "paceline_quota_store_conflicts",
            "Commits that were tried again because another process came first.",
            store.conflicts,
        );
    }

    let seat = Seat { owner: &quota.name, slot: Slot::Quota };
    seat.write(page, "active", &quota.policies);
    seat.write(page, "local", quota.store.as_ref().map_or(&[], |store| &store.fallback));
    seat.write_shadow(page, quota.shadow.as_ref());
}
