use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;
use std::time::Duration;

use paceline::quota::Quota;
use paceline::status::WaitsFor;
use paceline::{BuildError, Cause, Done, Event, Run, State, StateError};
use paceline_test_support::in_repository;

use crate::harness::*;

const HOUR_BACKOFF: &str = "[backoff]\nsettings = { base = '1h', max = '100h', jitter = 0 }";

/// The wall time between a save and its restore counts, so this allows for a slow machine.
fn minutes_left(live: &Live, key: &str) -> u64 {
    live.handle.explain(key).unwrap().left.unwrap().as_secs().div_ceil(600) * 10
}

#[tokio::test(start_paused = true)]
async fn a_crash_keeps_the_backoff_and_downtime_edits_and_deletions_are_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let builder = || builder(HOUR_BACKOFF).state_file(folder.path().join("state"));
    let list = |live: &Live, key, version| {
        live.handle.send(Event::new(key, Cause::Listed).version(version)).unwrap()
    };

    let live = Live::start(builder(), fail).await;
    ["same", "edited", "deleted"].into_iter().for_each(|key| list(&live, key, "1"));
    live.until(3700).await;
    live.crash().await;

    let live = Live::start(builder(), fail).await;
    list(&live, "same", "1");
    list(&live, "edited", "2");
    live.handle.delete_unlisted();
    live.until(1).await;
    assert_eq!((live.starts("same"), minutes_left(&live, "same")), (vec![], 120));
    let cause = |key| live.handle.explain(key).unwrap().runs[0].cause;
    assert_eq!((cause("edited"), cause("deleted")), (Some(Cause::Changed), Some(Cause::Deleted)));
}

#[tokio::test(start_paused = true)]
async fn a_restart_keeps_memos_and_holds_and_asks_a_different_backoff_again() {
    let limit = "\n[limit]\nsettings = { per_key = { every = '10h' } }";
    let live = Live::start(builder(&format!("{HOUR_BACKOFF}{limit}")), fail).await;
    ["limited", "retimed"].into_iter().for_each(|key| live.send(key, Cause::Created));
    live.handle.hold("held", Duration::from_secs(7200)).await.unwrap();
    live.until(1).await;
    let state = State::from_bytes(&live.stop().await.save().await.to_bytes()).unwrap();

    let live = Live::start(
        builder(&format!("[backoff]\nsettings = {{ base = '30m', max = '1h', jitter = 0 }}{limit}"))
            .state(state),
        fail,
    )
    .await;
    ["limited", "held"].into_iter().for_each(|key| live.send(key, Cause::Changed));
    live.until(1).await;
    let waits_for = |key| live.handle.explain(key).unwrap().waits_for;
    assert_eq!(
        (live.runs(), waits_for("limited"), waits_for("held")),
        (0, WaitsFor::KeyLimit, WaitsFor::Hold)
    );
    assert_eq!(minutes_left(&live, "retimed"), 30);
}

#[tokio::test(start_paused = true)]
async fn an_idle_controller_saves_the_same_state_again() {
    let live = Live::start(builder(HOUR_BACKOFF), fail).await;
    live.send("a", Cause::Created);
    live.until(60).await;
    let first = live.handle.save().await;
    live.until(120).await;
    assert!(live.handle.save().await.same_as(&first));
    live.until(3700).await;
    assert!(!live.handle.save().await.same_as(&first));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_cannot_be_read_is_kept_aside_for_a_cold_start() {
    let live = Live::start(builder(HOUR_BACKOFF), fail).await;
    live.send("a", Cause::Created);
    let good = live.handle.save().await.to_bytes();
    let altered = |place: usize| {
        let mut bytes = good.clone();
        bytes[place] += 1;
        bytes
    };
    for length in 0..good.len() {
        assert!(
            matches!(State::from_bytes(&good[..length]), Err(StateError::Damaged { .. })),
            "cut at {length}"
        );
    }
    let version_place = "paceline state\n".len();
    assert!(matches!(State::from_bytes(&altered(version_place)), Err(StateError::Newer { format: 3, .. })));

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    let mut bad = vec![altered(version_place), altered(good.len() - 9), good[..9].to_vec()];
    for bytes in &bad {
        fs::write(&path, bytes).unwrap();
        assert_eq!(builder("").state_file(&path).build().await.unwrap().handle().status().keys.total, 0);
    }
    let files = fs::read_dir(&folder).unwrap().map(|file| file.unwrap().path());
    let mut kept: Vec<_> = files
        .filter(|file| file.to_string_lossy().contains(".unreadable-"))
        .map(|file| fs::read(file).unwrap())
        .collect();
    kept.sort();
    bad.sort();
    assert_eq!(kept, bad);
}

#[tokio::test]
async fn what_is_no_state_file_fails_the_build_and_stays_as_it_was() {
    let folder = tempfile::tempdir().unwrap();
    let [notes, socket, subfolder] = ["notes.txt", "socket", "folder"].map(|name| folder.path().join(name));
    fs::write(&notes, "buy milk").unwrap();
    let _listener = UnixListener::bind(&socket).unwrap();
    fs::create_dir(&subfolder).unwrap();
    let state = builder("").build().await.unwrap().handle().save().await;

    for path in [&notes, &socket, &subfolder] {
        for builder in [builder(""), builder("").state(state.clone())] {
            let error = builder.state_file(path).build().await.unwrap_err();
            assert!(matches!(error, BuildError::State(StateError::Occupied { .. })), "{error}");
        }
    }
    assert_eq!(fs::read_to_string(&notes).unwrap(), "buy milk");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
}

#[tokio::test]
async fn an_empty_file_becomes_the_state_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    fs::write(&path, "").unwrap();
    Live::start(builder("").state_file(&path), succeed).await.stop().await;
    assert!(State::from_bytes(&fs::read(&path).unwrap()).unwrap().is_empty());
    let names = BTreeSet::from_iter(fs::read_dir(&folder).unwrap().map(|file| file.unwrap().file_name()));
    assert_eq!(names, ["state", "state.lock"].map(Into::into).into());
}

#[tokio::test]
async fn a_state_file_that_cannot_be_written_fails_the_build() {
    let folder = tempfile::tempdir().unwrap();
    let error = builder("").state_file(folder.path().join("missing/state")).build().await.unwrap_err();
    assert!(matches!(error, BuildError::State(_)) && error.to_string().contains("missing/state"), "{error}");
}

/// Never write this file again: it stands for what users have on their disks. Its timers lie a century ahead.
#[tokio::test(start_paused = true)]
async fn state_of_format_1_opens_whole() {
    let policies = "max_delay = '36500d'
        backoff.settings = { base = '36500d', max = '36500d', jitter = 0 }
        limit.settings = { per_key = { every = '36500d' } }
        quota.api.settings = { overall = { every = '36500d' } }";
    let reconcile = async |run: paceline::Run| match run.key() {
        "a/throttled" => Err(paceline::Failure::throttled("429").retry_after(SECOND * u32::MAX)),
        "a/in-flight" => std::future::pending().await,
        "a/calls" => Ok(run.take(Quota::named("api")).map(|_| paceline::Done::ok())?),
        _ => fail(run).await,
    };
    let state =
        State::from_bytes(&fs::read(in_repository("tests/controller/format-1.state")).unwrap()).unwrap();
    let live = Live::start(builder(policies).state(state), reconcile).await;
    live.handle.send(Event::new("a/versioned", Cause::Listed).version("8")).unwrap();
    live.send("held/new", Cause::Created);
    live.until(1).await;

    let explain = |key| live.handle.explain(key).unwrap();
    let keys = ["a/failing", "a/throttled", "a/in-flight", "a/calls", "held/new"];
    assert_eq!(
        keys.map(|key| explain(key).waits_for),
        [WaitsFor::Timer, WaitsFor::RetryAfter, WaitsFor::KeyLimit, WaitsFor::Event, WaitsFor::Hold]
    );
    assert_eq!(
        (explain("a/failing").failures, explain("a/failing").last_error.unwrap()),
        (1, "it broke".into())
    );
    assert_eq!(explain("a/versioned").pending, Some(Cause::Changed));
    assert!(live.handle.quotas().take(Quota::named("api")).unwrap_err().is_refusal());

    let window = "quota.api = { policy = 'window', settings = { count = 2, per = '1h' } }";
    live.handle.apply(config(window), "another policy").await.unwrap();
    assert_eq!((0..9).filter(|_| live.handle.quotas().take(Quota::named("api")).is_ok()).count(), 1);
}

/// The starts of a key with three tokens an hour, which gets back an older memo of its own, is forgotten after an
/// event with the cause `last`, and returns with two events.
async fn starts_of_a_key_that_returns_after(last: Cause) -> Vec<u64> {
    let reconcile =
        async |run: Run| Ok(if run.cause() == Some(Cause::Metadata) { Done::gone() } else { Done::ok() });
    let live = Live::start(builder("limit.settings.per_key = { every = '1h', burst = 3 }"), reconcile).await;
    live.send("a", Cause::Created);
    live.until(1).await;
    live.send("a", Cause::Changed);
    live.until(2).await;
    live.handle.restore(live.handle.save().await).await;
    live.send("a", last);
    live.until(3).await;
    assert_eq!(live.handle.status().keys.total, 0);

    // This takes the place that "a" had in the queue.
    live.send("b", Cause::Created);
    live.send("a", Cause::Changed);
    live.until(4).await;
    live.send("a", Cause::Changed);
    live.until(3700).await;
    assert_eq!(live.starts("b"), [3]);
    live.starts("a")
}

#[tokio::test(start_paused = true)]
async fn a_key_that_is_forgotten_and_returns_finds_its_own_memo_and_not_an_older_saved_one() {
    assert_eq!(starts_of_a_key_that_returns_after(Cause::Metadata).await, [0, 1, 2, 3600]);
}

#[tokio::test(start_paused = true)]
async fn a_key_that_was_deleted_finds_neither_memo() {
    assert_eq!(starts_of_a_key_that_returns_after(Cause::Deleted).await, [0, 1, 2, 3, 4]);
}

#[tokio::test(start_paused = true)]
async fn only_its_owner_can_read_the_keys_and_errors_in_a_state_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("state");
    Live::start(builder("").state_file(&path), fail).await.stop().await;
    assert_eq!(fs::metadata(path).unwrap().mode() & 0o777, 0o600);
}
