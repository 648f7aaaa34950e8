use paceline::policy::{Policy, Slot};
use paceline::status::ChangeKind;
use paceline::{Cause, SwapError};
use serde_json::json;

use crate::harness::*;

fn capped(max: &str) -> Policy {
    let settings = json!({ "base": "10s", "max": max, "jitter": 0, "retry_budget": { "every": "0s" } });
    Policy::standard("exponential").unwrap().settings(settings)
}

#[tokio::test(start_paused = true)]
async fn a_swap_retimes_every_failing_key_and_a_rollback_undoes_it() {
    let mut policies = config("");
    policies.backoff = capped("1h");
    let live = Live::start(builder("").config(policies), fail).await;
    (0..600).for_each(|n| live.send(&n.to_string(), Cause::Created));
    live.until(75).await;
    live.handle.swap(Slot::Backoff, capped("20s")).await.unwrap();
    live.until(95).await;
    assert_eq!(live.handle.rollback().await.unwrap(), "the program's own policies");
    live.until(200).await;
    // The fifth failure would wait 160 s, but a delay grows to four times the last at most.
    (0..600).for_each(|n| assert_eq!(live.starts(&n.to_string()), [0, 10, 30, 70, 90, 170]));
    assert!(matches!(live.handle.rollback().await, Err(SwapError::NothingToRollBack)));
}

#[tokio::test(start_paused = true)]
async fn a_change_with_one_bad_part_changes_nothing_and_is_reported() {
    let live = Live::start(builder(TEN_SECOND_BACKOFF), fail).await;
    live.send("a", Cause::Created);
    live.until(35).await;
    let before = live.handle.config();
    let mut config = before.clone();
    (config.workers, config.backoff) = (9, capped("10s"));
    config.dedup = Policy::standard("on-change").unwrap().settings(json!({ "qiet": "1s" }));
    let error = live.handle.apply(config, "typo.toml").await.unwrap_err().to_string();
    assert!(error.contains("qiet"), "{error}");

    live.until(100).await;
    assert_eq!((live.starts("a"), live.handle.config()), (vec![0, 10, 30, 70], before));
    let status = live.handle.status();
    assert_eq!((status.last_change.kind, status.swaps, status.rejections), (ChangeKind::Start, 0, 1));
    assert_eq!(status.last_rejection.unwrap().source, "typo.toml");
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_counts_what_would_move_and_moves_nothing() {
    let live = Live::start(builder(TEN_SECOND_BACKOFF), fail).await;
    live.send("old", Cause::Created);
    live.until(65).await;
    live.send("middle", Cause::Created);
    live.until(94).await;
    live.send("new", Cause::Created);
    live.until(96).await;

    let mut config = live.handle.config();
    config.backoff = capped("15s");
    let would = live.handle.dry_run(config).await.unwrap();
    assert_eq!(would.slots, [Slot::Backoff]);
    assert_eq!((would.failing, would.sooner, would.later, would.fall_due), (3, 2, 0, 1));
    live.until(151).await;
    assert_eq!(live.starts("old"), [0, 10, 30, 70, 150]);
}

#[tokio::test(start_paused = true)]
async fn a_smaller_max_delay_cuts_the_timers_that_are_already_set() {
    let poll = async |_| Ok(paceline::Done::again_in(SECOND * 5000));
    let live = Live::start(builder(TEN_SECOND_BACKOFF), poll).await;
    live.send("a", Cause::Created);
    live.until(10).await;
    live.handle.apply(config(&format!("max_delay = '1m'\n{TEN_SECOND_BACKOFF}")), "test").await.unwrap();
    live.until(130).await;
    assert_eq!(live.starts("a"), [0, 60, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_shadow_is_compared_and_never_obeyed() {
    let shadow = "[shadow.backoff]\nsettings = { base = '10s', max = '20s', jitter = 0 }";
    let live = Live::start(builder(&format!("{TEN_SECOND_BACKOFF}{shadow}")), fail).await;
    live.send("a", Cause::Created);
    live.until(100).await;
    assert_eq!(live.starts("a"), [0, 10, 30, 70]);
    let comparison = live.handle.status().slots.pop().unwrap().shadow.unwrap().comparison;
    assert_eq!((comparison.asked, comparison.agreed, comparison.sooner), (4, 2, 2));
    let last = comparison.last.unwrap();
    assert_eq!((last.real.as_str(), last.shadow.as_str()), ("run in 1m 20s", "run in 20s"));
}
