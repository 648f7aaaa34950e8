//! What an automatic rollback judges, and what a restart makes of one.

use std::fs;
use std::path::Path;

use paceline::policy::Policy;
use paceline::quota::Quotas;
use paceline::status::ChangeKind;
use paceline::{Builder, Cause, Controller};
use paceline_test_support::PATIENCE;

use crate::harness::*;

/// It needs a memo for each key, and so faults on most keys under [`TOO_FEW_MEMOS`].
const LIMIT: &str = "limit.settings.per_key = { every = '1h', burst = 9 }\n";
const TOO_FEW_MEMOS: &str = "sandbox.memos = 2\n";

fn send_many(live: &Live, prefix: &str, count: usize) {
    (0..count).for_each(|number| live.send(&format!("{prefix}/{number}"), Cause::Created));
}

async fn until(what: &str, holds: impl Fn() -> bool) {
    let wait = async {
        while !holds() {
            tokio::time::sleep(SECOND / 100).await;
        }
    };
    tokio::time::timeout(PATIENCE, wait).await.unwrap_or_else(|_| panic!("gave up waiting for {what}"));
}

#[tokio::test(start_paused = true)]
async fn a_harmful_change_is_rolled_back_however_well_its_policy_did_before() {
    let live = Live::start(builder(LIMIT), succeed).await;
    send_many(&live, "old", 500);
    live.until(10).await;
    live.handle.apply(config(&format!("{LIMIT}{TOO_FEW_MEMOS}")), "harmful").await.unwrap();
    send_many(&live, "new", 20);
    live.until(20).await;
    assert_eq!(live.handle.status().automatic_rollbacks, 1);
    assert_eq!(live.handle.config(), config(LIMIT));
}

#[tokio::test(start_paused = true)]
async fn a_fix_is_not_rolled_back_for_the_faults_before_it() {
    let live = Live::start(builder(&format!("{LIMIT}{TOO_FEW_MEMOS}")), succeed).await;
    send_many(&live, "old", 30);
    live.until(10).await;
    assert!(live.handle.status().slots[1].policies[0].fallbacks >= 28);
    live.handle.apply(config(LIMIT), "fix").await.unwrap();
    send_many(&live, "new", 3);
    live.until(20).await;
    assert_eq!((live.runs(), live.handle.status().automatic_rollbacks), (33, 0));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_the_sandbox_that_harms_a_quota_is_rolled_back_too() {
    let quota = "quota.api.settings.per_key = { every = '1h' }\n";
    let live = Live::start(builder(&format!("limit.policy = 'window'\n{quota}")), succeed).await;
    let harmful = config(&format!("limit.policy = 'window'\n{quota}{TOO_FEW_MEMOS}"));
    live.handle.apply(harmful, "harmful").await.unwrap();
    for subject in 0..20 {
        let _ = live.handle.quotas().take(paceline::quota::Quota::named("api").subject(subject.to_string()));
    }
    live.until(2).await;
    assert_eq!(live.handle.status().automatic_rollbacks, 1);
}

fn watching(folder: &Path) -> Builder {
    let builder = Controller::builder("test").quotas(Quotas::new());
    builder.policy_file(folder.join("p.toml")).state_file(folder.join("state"))
}

/// A controller whose file has just gone from a good policy, whose `.wasm` file is now gone, to a harmful one.
async fn after_a_harmful_edit(folder: &Path) -> Live {
    fs::write(folder.join("own.wasm"), Policy::standard("fast-slow").unwrap().bytes()).unwrap();
    fs::write(folder.join("p.toml"), format!("{LIMIT}backoff.policy = './own.wasm'")).unwrap();
    let live = Live::start(watching(folder), succeed).await;
    fs::write(folder.join("p.toml"), format!("{LIMIT}{TOO_FEW_MEMOS}")).unwrap();
    until("the swap", || live.handle.status().swaps == 1).await;
    fs::remove_file(folder.join("own.wasm")).unwrap();
    live
}

async fn provoke_a_rollback(live: &Live) {
    send_many(live, "new", 20);
    until("the rollback", || live.handle.status().automatic_rollbacks == 1).await;
    assert_eq!(live.handle.status().slots[2].policies[0].name, "fast-slow");
}

#[tokio::test]
async fn a_rollback_outlasts_restarts_until_the_file_changes() {
    let folder = tempfile::tempdir().unwrap();
    let mut live = after_a_harmful_edit(folder.path()).await;
    provoke_a_rollback(&live).await;
    let good = live.handle.config();
    for _ in 0..2 {
        live.stop().await;
        live = Live::start(watching(folder.path()), succeed).await;
        let status = live.handle.status();
        assert_eq!(
            (live.handle.config(), status.last_change.kind),
            (good.clone(), ChangeKind::AutomaticRollback)
        );
        assert!(status.last_rejection.unwrap().reason.contains("kept faulting"));
    }

    live.stop().await;
    fs::write(folder.path().join("p.toml"), "workers = 7").unwrap();
    assert_eq!(Live::start(watching(folder.path()), succeed).await.handle.config(), config("workers = 7"));
}

#[tokio::test]
async fn a_crash_ends_no_probation_and_the_rollback_then_undoes_only_the_harmful_change_and_those_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("p.toml");
    fs::write(&file, format!("{LIMIT}workers = 50")).unwrap();
    let live = Live::start(watching(folder.path()).save_every(PATIENCE), succeed).await;
    let edits =
        ["workers = 2".into(), format!("{TOO_FEW_MEMOS}workers = 2"), format!("{TOO_FEW_MEMOS}workers = 3")];
    for (swaps, edit) in (1..).step_by(2).zip(edits) {
        fs::write(&file, format!("{LIMIT}{edit}")).unwrap();
        until("the swap", || live.handle.status().swaps == swaps).await;
        // What is applied by hand ends with the process.
        live.handle.apply(config(&format!("{LIMIT}{edit}\nmax_keys = 999")), "by hand").await.unwrap();
    }
    live.crash().await;

    let live = Live::start(watching(folder.path()), succeed).await;
    send_many(&live, "new", 20);
    until("the rollback", || live.handle.status().automatic_rollbacks == 1).await;
    assert_eq!(live.handle.config(), config(&format!("{LIMIT}workers = 2")));
}

#[tokio::test]
async fn a_harmful_change_made_while_the_process_was_down_is_rolled_back() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("p.toml"), format!("{LIMIT}backoff.policy = 'fast-slow'")).unwrap();
    for _ in 0..2 {
        let unchanged = Live::start(watching(folder.path()), succeed).await.stop().await;
        assert_eq!(unchanged.status().rolls_back_to, None);
    }
    fs::write(folder.path().join("p.toml"), format!("{LIMIT}{TOO_FEW_MEMOS}")).unwrap();
    provoke_a_rollback(&Live::start(watching(folder.path()), succeed).await).await;
}

#[tokio::test]
async fn short_lives_on_a_file_that_keeps_changing_leave_ten_changes_to_roll_back() {
    let folder = tempfile::tempdir().unwrap();
    for workers in 1..14 {
        fs::write(folder.path().join("p.toml"), format!("workers = {workers}")).unwrap();
        drop(watching(folder.path()).build().await.unwrap());
    }
    let controller = watching(folder.path()).build().await.unwrap();
    while controller.handle().rollback().await.is_ok() {}
    assert_eq!(controller.handle().config().workers, 3);
}
