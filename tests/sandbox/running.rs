//! A running controller under each misbehaving guest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline::balance::{Member, Pool};
use paceline::config::{Config, QuotaConfig};
use paceline::policy::{Policy, Slot};
use paceline::quota::{Quota, Quotas};
use paceline::{Cause, Controller, Done, Event, Failure, Handle, Run};
use parking_lot::Mutex;
use serde_json::json;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use crate::guests::{Misdeed, assert_says, misdeeds, rogue};
use crate::logs;

const KEYS: usize = 8;
const MAX_DELAY: Duration = Duration::from_secs(10);
const WATCHED: Duration = Duration::from_secs(60);

/// A controller whose every run takes from the quota `api` and picks a member. A key's first run to get that
/// far fails, and its second ends it.
pub struct Rig {
    pub handle: Handle,
    quotas: Quotas,
    pool: Pool,
    tally: Arc<Mutex<Tally>>,
    task: JoinHandle<()>,
}

#[derive(Default)]
struct Tally {
    runs: usize,
    /// By key, the runs that got past the quota.
    attempts: BTreeMap<String, usize>,
}

pub fn config_with(slot: Slot, policy: Policy) -> Config {
    let mut config = Config::default();
    config.max_delay = MAX_DELAY;
    config.quotas.insert("api".into(), QuotaConfig::new([Policy::standard("rate").unwrap()]));
    match slot {
        Slot::Dedup => config.dedup = policy,
        Slot::Limit => config.limit = vec![policy],
        Slot::Quota => config.quotas.get_mut("api").unwrap().policies = vec![policy],
        Slot::Backoff => config.backoff = policy,
        _ => config.balance = policy,
    }
    config
}

impl Rig {
    pub async fn start(config: Config) -> Self {
        let quotas = Quotas::new();
        let pool = Pool::builder("pool").members(["a:80", "b:80"].map(Member::new)).build().unwrap();
        let builder = Controller::builder("rig").config(config).quotas(quotas.clone()).pool(pool.clone());
        let controller = builder.build().await.unwrap();
        let (handle, tally) = (controller.handle(), Arc::<Mutex<Tally>>::default());
        let (runs_pool, runs_tally) = (pool.clone(), tally.clone());
        let reconcile =
            move |run: Run| std::future::ready(reconcile(&run, &runs_pool, &mut runs_tally.lock()));
        let task =
            tokio::spawn(async { controller.run(reconcile, std::future::pending::<()>()).await.unwrap() });
        Self { handle, quotas, pool, tally, task }
    }

    pub fn send(&self, prefix: &str, keys: usize) {
        (0..keys).for_each(|index| {
            self.handle.send(Event::new(format!("{prefix}-{index}"), Cause::Changed)).unwrap()
        });
    }

    pub fn finished(&self) -> usize {
        self.tally.lock().attempts.values().filter(|&&attempts| attempts >= 2).count()
    }

    /// The slot's decisions, and how many of them fell to the fallback.
    pub fn decisions(&self, slot: Slot) -> (u64, u64) {
        match slot {
            Slot::Quota => {
                let policy = &self.quotas.status()[0].policies[0];
                (policy.decisions, policy.fallbacks)
            }
            Slot::Balance => {
                let policy = self.pool.status().policy;
                (policy.decisions, policy.fallbacks)
            }
            _ => {
                let slots = self.handle.status().slots;
                let policy = &slots.iter().find(|status| status.slot == slot).unwrap().policies[0];
                (policy.decisions, policy.fallbacks)
            }
        }
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        self.task.abort();
    }
}

fn reconcile(run: &Run, pool: &Pool, tally: &mut Tally) -> Result<Done, Failure> {
    tally.runs += 1;
    run.take(Quota::named("api").subject(run.key()))?;
    let _member = pool.pick().expect("the fallback picks if the policy cannot");
    let attempts = tally.attempts.entry(run.key().into()).or_default();
    *attempts += 1;
    if *attempts == 1 { Err(Failure::new("the first attempt fails")) } else { Ok(Done::gone()) }
}

/// For tests on the real clock.
pub async fn until(what: &str, holds: impl Fn() -> bool) {
    let deadline = Instant::now() + paceline_test_support::PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        sleep(Duration::from_millis(5)).await;
    }
}

/// Gives the rig a minute of virtual time, and checks that it made no hot loop and no noise.
async fn endure(misdeed: &Misdeed, slot: Slot) -> Rig {
    let case = format!("{} as {slot}", misdeed.name);
    logs::take();
    let rig = Rig::start(config_with(slot, misdeed.policy.clone())).await;
    rig.send("key", KEYS);
    sleep(WATCHED).await;

    let (runs, (decisions, fallbacks)) = (rig.tally.lock().runs, rig.decisions(slot));
    // A key that a quota turns away runs again after `max_delay`.
    assert!(runs <= KEYS * (2 + WATCHED.div_duration_f64(MAX_DELAY) as usize), "{case}: {runs} runs");
    assert!(decisions <= 2 * KEYS as u64 * WATCHED.as_secs(), "{case}: {decisions} decisions");
    assert_eq!(fallbacks, if misdeed.fault.is_some() { decisions } else { 0 }, "{case}");

    let log = logs::take();
    let reports: Vec<_> = log.lines().filter(|line| line.contains("The fallback decides")).collect();
    assert_eq!(reports.len(), usize::from(misdeed.fault.is_some()), "{case}: {log}");
    reports.iter().for_each(|report| assert_says(report, misdeed.words));
    assert!(log.lines().count() < 100 && !log.contains('\x1b'), "{case}: {log}");
    rig
}

async fn every_event_is_served_under_each_misdeed(slot: Slot) {
    // A limit may say no for ever; the test after these is about that.
    let refuses = |misdeed: &Misdeed| slot == Slot::Limit && misdeed.name == "forever";
    for misdeed in misdeeds().iter().filter(|misdeed| misdeed.slots.contains(&slot) && !refuses(misdeed)) {
        assert_eq!(endure(misdeed, slot).await.finished(), KEYS, "{} as {slot}", misdeed.name);
    }
}

#[tokio::test(start_paused = true)]
async fn every_event_is_served_under_each_bad_dedup() {
    every_event_is_served_under_each_misdeed(Slot::Dedup).await;
}

#[tokio::test(start_paused = true)]
async fn every_event_is_served_under_each_bad_limit() {
    every_event_is_served_under_each_misdeed(Slot::Limit).await;
}

#[tokio::test(start_paused = true)]
async fn every_event_is_served_under_each_bad_backoff() {
    every_event_is_served_under_each_misdeed(Slot::Backoff).await;
}

#[tokio::test(start_paused = true)]
async fn every_event_is_served_under_each_bad_balancer() {
    every_event_is_served_under_each_misdeed(Slot::Balance).await;
}

#[tokio::test(start_paused = true)]
async fn a_limit_that_pauses_for_ever_is_asked_again_at_max_delay_and_its_successor_serves_every_key() {
    let rig = Rig::start(config_with(Slot::Limit, rogue(json!({ "mode": "forever" })))).await;
    rig.send("key", KEYS);
    sleep(MAX_DELAY * 5 / 2).await;
    assert_eq!(rig.decisions(Slot::Limit), (3 * KEYS as u64, 0));
    rig.handle.swap(Slot::Limit, rogue(json!({}))).await.unwrap();
    sleep(Duration::from_secs(1)).await;
    assert_eq!(rig.finished(), KEYS);
}

#[tokio::test(start_paused = true)]
async fn a_bad_quota_lets_no_call_out_and_its_successor_serves_every_key() {
    // The fickle one lets every other call out, after a valid pause of a millisecond.
    let is_bad = |misdeed: &&Misdeed| misdeed.slots.contains(&Slot::Quota) && misdeed.name != "fickle";
    for misdeed in misdeeds().iter().filter(is_bad) {
        let rig = endure(misdeed, Slot::Quota).await;
        if misdeed.fault.is_some() {
            assert!(rig.tally.lock().attempts.is_empty(), "{}", misdeed.name);
        }
        rig.handle.apply(config_with(Slot::Quota, rogue(json!({}))), "the fix").await.unwrap();
        sleep(Duration::from_secs(1)).await;
        assert_eq!(rig.finished(), KEYS, "{}", misdeed.name);
    }
}

#[tokio::test]
async fn a_fault_on_one_key_leaves_the_policy_deciding_for_the_others() {
    for slot in [Slot::Dedup, Slot::Limit, Slot::Quota, Slot::Backoff] {
        let rig = Rig::start(config_with(slot, rogue(json!({ "mode": "loop", "only": "bad" })))).await;
        rig.send("bad", 1);
        until("the trap", || rig.decisions(slot).1 > 0).await;
        rig.send("good", 300);
        until("the good keys", || rig.finished() >= 300).await;
        let (decisions, fallbacks) = rig.decisions(slot);
        assert!(decisions - fallbacks >= 300, "{slot}: {fallbacks} of {decisions} fell back");
    }
}
