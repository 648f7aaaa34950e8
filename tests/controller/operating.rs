use paceline::status::WaitsFor;
use paceline::{Cause, Done, Failure, HoldError, Run, Why};

use crate::harness::*;

#[tokio::test(start_paused = true)]
async fn a_hold_stops_old_and_new_keys_until_it_ends_or_they_are_released() {
    let live = Live::start(builder(TEN_SECOND_BACKOFF), fail).await;
    live.send("a/old", Cause::Created);
    live.until(1).await;
    assert_eq!(live.handle.hold("a/*", SECOND * 99).await, Ok(1));
    ["a/new/deep", "b/free"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(50).await;
    let held = live.handle.explain("a/old").unwrap();
    assert_eq!((held.waits_for, held.decided_by.as_deref()), (WaitsFor::Hold, Some("a/*")));

    assert_eq!(live.handle.release("a/old").await, Ok(1));
    live.until(105).await;
    assert_eq!(live.starts("a/old"), [0, 50, 60, 80]);
    assert_eq!((live.starts("a/new/deep"), live.starts("b/free")), (vec![100], vec![1, 11, 31, 71]));
    assert_eq!(live.handle.status().holds, []);
    assert!(matches!(live.handle.release("a/[").await, Err(HoldError::BadGlob { .. })));
}

#[tokio::test(start_paused = true)]
async fn exceptions_count_against_the_limit_on_holds_and_a_release_makes_room() {
    let live = Live::start(builder(""), succeed).await;
    for glob in ["a/*", "b/*"] {
        live.handle.hold(glob, SECOND * 99).await.unwrap();
    }
    for number in 0..254 {
        live.handle.release(&format!("a/{number}")).await.unwrap();
    }
    assert!(matches!(live.handle.release("a/more").await, Err(HoldError::TooMany { limit: 256, .. })));
    assert!(matches!(live.handle.hold("c/*", SECOND).await, Err(HoldError::TooMany { .. })));
    live.until(1).await;
    ["a/253", "a/more"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(2).await;
    assert_eq!((live.starts("a/253"), live.starts("a/more")), (vec![1], vec![]));

    // No other hold covers these, so they need no exception.
    for glob in ["c/key", "c/*", "b/*"] {
        live.handle.release(glob).await.unwrap();
    }
    assert_eq!(live.handle.release("a/more").await, Ok(1));
    live.until(3).await;
    assert_eq!(live.starts("a/more"), [2]);
}

#[tokio::test(start_paused = true)]
async fn a_restore_keeps_every_hold_even_past_the_limit() {
    let (first, second) = (Live::start(builder(""), succeed).await, Live::start(builder(""), succeed).await);
    for number in 0..200 {
        first.handle.hold(&format!("first/{number}"), SECOND * 3600).await.unwrap();
        second.handle.hold(&format!("second/{number}"), SECOND * 3600).await.unwrap();
    }
    second.handle.restore(first.handle.save().await).await;
    assert_eq!(second.handle.status().holds.len(), 400);
    assert!(matches!(second.handle.hold("more", SECOND).await, Err(HoldError::TooMany { .. })));
    second.handle.release("first/199").await.unwrap();
    assert_eq!(second.handle.status().holds.len(), 399);
}

#[tokio::test(start_paused = true)]
async fn explain_names_what_each_key_waits_for_and_who_said_so() {
    let limit = "[limit]\nsettings = { per_key = { every = '1h' } }";
    let reconcile = async |run: Run| match run.key() {
        "failing" => Err("no".into()),
        "throttled" => Err(Failure::throttled("429").retry_after(SECOND * 600)),
        _ => Ok(Done::ok()),
    };
    let live = Live::start(builder(&format!("{TEN_SECOND_BACKOFF}{limit}")), reconcile).await;
    let keys = ["failing", "throttled", "limited", "fine"];
    keys.into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(1).await;
    live.send("limited", Cause::Changed);
    live.until(4).await;

    let explained = keys.map(|key| live.handle.explain(key).unwrap());
    let seconds = |left: std::time::Duration| left.as_secs_f64().round() as u64;
    assert_eq!(
        explained.each_ref().map(|key| (key.waits_for, key.left.map(seconds), key.decided_by.as_deref())),
        [
            (WaitsFor::Timer, Some(6), Some("exponential")),
            (WaitsFor::RetryAfter, Some(596), None),
            (WaitsFor::KeyLimit, Some(3596), Some("rate")),
            (WaitsFor::Event, None, None),
        ]
    );
    assert_eq!(live.handle.explain("unknown"), None);
}

#[tokio::test(start_paused = true)]
async fn top_finds_a_hot_loop_that_never_fails() {
    let reconcile = async |run: Run| match run.key() {
        "hot" => Ok(Done::again_in(SECOND)),
        _ => Err("no".into()),
    };
    let live = Live::start(builder(TEN_SECOND_BACKOFF), reconcile).await;
    ["failing", "hot"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(60).await;
    let top = live.handle.top(5);
    let rows: Vec<_> =
        top.keys.iter().map(|key| (key.key.as_str(), key.why, key.last_error.as_deref())).collect();
    assert_eq!(rows, [("hot", Why::Timer, None), ("failing", Why::Retry, Some("no"))]);
    assert_eq!(top.runs, live.runs());
}
