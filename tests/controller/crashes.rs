//! What a restart makes of deaths, new programs and changes that came while the process was down.

use std::fs;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use paceline::quota::Quota;
use paceline::status::WaitsFor;
use paceline::{BuildError, Cause, Done, Event, Failure, Run, State, StateError, Why};
use paceline_test_support::in_repository;
use tokio::sync::Notify;

use crate::harness::*;

const HOUR_BACKOFF: &str = "[backoff]\nsettings = { base = '1h', max = '100h', jitter = 0 }\n";

async fn give_up(_: Run) -> Verdict {
    Err(Failure::terminal("it cannot work"))
}

#[tokio::test]
async fn a_second_controller_on_one_state_file_is_refused_until_the_first_has_ended() {
    let folder = tempfile::tempdir().unwrap();
    let builder = || builder(HOUR_BACKOFF).state_file(folder.path().join("state"));
    let first = Live::start(builder(), give_up).await;
    first.send("a", Cause::Created);
    let error = builder().build().await.unwrap_err();
    assert!(matches!(error, BuildError::State(StateError::InUse { .. })), "{error}");

    let _handle = first.stop().await;
    assert_eq!(builder().build().await.unwrap().handle().status().keys.gave_up, 1);
}

#[tokio::test(start_paused = true)]
async fn a_save_that_failed_is_made_when_it_can_be_with_no_further_change() {
    let folder = tempfile::tempdir().unwrap();
    let (volume, away) = (folder.path().join("volume"), folder.path().join("away"));
    fs::create_dir(&volume).unwrap();
    let live = Live::start(builder("").state_file(volume.join("state")), give_up).await;
    fs::rename(&volume, &away).unwrap();
    live.send("a", Cause::Created);
    live.until(60).await;
    fs::rename(&away, &volume).unwrap();
    let saved_keys = || State::from_bytes(&fs::read(volume.join("state")).unwrap()).unwrap().len();
    assert_eq!(saved_keys(), 0);
    live.until(63).await;
    assert_eq!(saved_keys(), 1);
}

/// In each life, `poison` kills the process a second into its run, and `innocent` needs two seconds. The next life
/// has the files as they were at that moment. Gives whether the process died, and whether `innocent` got done.
async fn lives(policy_file: &str, poison: impl Fn(usize) -> Event) -> Vec<(bool, bool)> {
    let (mut folder, mut lives) = (tempfile::tempdir().unwrap(), Vec::new());
    for life in 0..6 {
        let (died, done) = (Arc::new(Notify::new()), Arc::new(AtomicBool::new(false)));
        let (die, finish) = (died.clone(), done.clone());
        let reconcile = move |run: Run| {
            let (die, finish) = (die.clone(), finish.clone());
            async move {
                tokio::time::sleep(SECOND).await;
                if run.key() == "poison" && life > 0 {
                    die.notify_one();
                    return pending().await;
                }
                tokio::time::sleep(SECOND).await;
                finish.fetch_or(run.key() == "innocent", SeqCst);
                Ok(Done::ok())
            }
        };
        let builder = builder(policy_file).state_file(folder.path().join("state")).save_every(SECOND * 600);
        let live = Live::start(builder.wait_for_sync(), reconcile).await;
        live.handle.send(poison(life)).unwrap();
        live.send("innocent", Cause::Listed);
        live.handle.synced();
        let died = tokio::time::timeout(SECOND * 5, died.notified()).await.is_ok();
        lives.push((died, done.load(SeqCst)));
        if !died {
            tokio::time::timeout(SECOND * 5, live.stop()).await.expect("no run is in flight");
            continue;
        }
        let next = tempfile::tempdir().unwrap();
        for file in fs::read_dir(&folder).unwrap().map(Result::unwrap) {
            fs::copy(file.path(), next.path().join(file.file_name())).unwrap();
        }
        live.crash().await;
        folder = next;
    }
    lives
}

#[tokio::test(start_paused = true)]
async fn a_key_in_whose_runs_the_process_keeps_dying_backs_off_and_the_one_beside_it_does_not() {
    let edited_once = |life: usize| Event::new("poison", Cause::Listed).version(life.min(1).to_string());
    let sent_each_time = |_| Event::new("poison", Cause::Changed);
    for lives in [lives(HOUR_BACKOFF, edited_once).await, lives("", sent_each_time).await] {
        let (died, done): (Vec<_>, Vec<_>) = lives.into_iter().unzip();
        assert_eq!(died, [false, true, true, true, true, false]);
        assert!(done[5]);
    }
}

#[tokio::test]
async fn a_state_file_is_guarded_under_another_name_and_after_its_folder_was_made_anew() {
    let folder = tempfile::tempdir().unwrap();
    let (volume, link) = (folder.path().join("volume"), folder.path().join("link"));
    fs::create_dir(&volume).unwrap();
    let first = Live::start(builder("").state_file(volume.join("state")), give_up).await;
    fs::remove_dir_all(&volume).unwrap();
    fs::create_dir(&volume).unwrap();
    first.handle.save_state_file().unwrap();

    std::os::unix::fs::symlink(volume.join("state"), &link).unwrap();
    let error = builder("").state_file(link).build().await.unwrap_err();
    assert!(matches!(error, BuildError::State(StateError::InUse { .. })), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_run_that_ends_clears_its_key_of_the_deaths_before_it() {
    let mut state = builder("").build().await.unwrap().handle().save().await;
    for life in 0..8 {
        let reconcile =
            move |run: Run| async move { if life % 3 == 2 { succeed(run).await } else { pending().await } };
        let live = Live::start(builder(HOUR_BACKOFF).state(state), reconcile).await;
        live.send("a", Cause::Listed);
        live.until(1).await;
        assert_eq!(live.runs(), 1, "life {life}");
        state = live.handle.save().await;
    }
}

#[tokio::test(start_paused = true)]
async fn another_program_gives_each_failing_key_one_early_run_after_other_work_and_after_a_retry_after() {
    let reconcile = async |run: Run| match run.key() {
        "terminal" => give_up(run).await,
        "throttled" => Err(Failure::throttled("429").retry_after(SECOND * 1800)),
        "failing" => fail(run).await,
        _ => succeed(run).await,
    };
    let keys = ["terminal", "throttled", "failing", "healthy"];
    let builder = |program| builder(&format!("workers = 1\n{HOUR_BACKOFF}")).program(program);
    let live = Live::start(builder("first"), reconcile).await;
    keys.into_iter().for_each(|key| live.send(key, Cause::Created));
    live.until(1).await;
    let state = live.stop().await.save().await;

    let same = Live::start(builder("first").state(state.clone()), reconcile).await;
    same.until(60).await;
    assert_eq!(same.runs(), 0);

    let order = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let log = order.clone();
    let logged = move |run: Run| {
        log.lock().push((run.key().to_owned(), run.why()));
        reconcile(run)
    };
    let live = Live::start(builder("second").state(state).wait_for_sync(), logged).await;
    live.send("edited", Cause::Changed);
    live.handle.synced();
    live.until(60).await;
    assert_eq!(order.lock()[0], ("edited".into(), Why::Event));
    assert_eq!(keys.map(|key| live.starts(key).len()), [1, 0, 1, 0]);
    assert_eq!(live.handle.explain("failing").unwrap().failures, 1);
    assert_eq!(live.handle.explain("throttled").unwrap().waits_for, WaitsFor::RetryAfter);

    let third = Live::start(builder("second").state(live.handle.save().await), reconcile).await;
    third.until(60).await;
    assert_eq!(third.runs(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_listed_object_arrives_as_what_changed_while_the_process_was_down() {
    let listed = |key, [version, metadata, related]: [&str; 3]| {
        Event::new(key, Cause::Listed).version(version).metadata_version(metadata).related_version(related)
    };
    let later = [
        ("same", ["1", "1", "1"], None),
        ("edited", ["2", "2", "2"], Some(Cause::Changed)),
        ("labelled", ["1", "2", "2"], Some(Cause::Metadata)),
        ("related", ["1", "1", "2"], Some(Cause::Related)),
        ("heard", ["1", "1", "2"], None),
    ];
    let live = Live::start(builder(""), give_up).await;
    later.iter().for_each(|(key, ..)| live.handle.send(listed(key, ["1"; 3])).unwrap());
    live.handle.send(Event::new("heard", Cause::Related).related_version("2")).unwrap();
    live.until(60).await;

    let live = Live::start(builder("").state(live.stop().await.save().await), give_up).await;
    later.iter().for_each(|(key, versions, _)| live.handle.send(listed(key, *versions)).unwrap());
    live.handle.delete_unlisted();
    live.until(60).await;
    for (key, _, cause) in later {
        let explanation = live.handle.explain(key).unwrap();
        assert_eq!((explanation.runs[0].cause, explanation.live), (cause, true), "{key}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_version_of_format_1_that_its_source_has_added_to_is_no_edit_until_that_part_changes() {
    let bytes = fs::read(in_repository("tests/controller/format-1.state")).unwrap();
    let state = State::from_bytes(&State::from_bytes(&bytes).unwrap().to_bytes()).unwrap();
    let controller = builder("").state(state).build().await.unwrap();
    let (handle, version) = (controller.handle(), controller.handle().version_of("a/versioned").unwrap());
    let list = |addition| {
        let event = Event::new("a/versioned", Cause::Listed).version(format!("{version}\0{addition}"));
        handle.send(event.metadata_version("unknown to format 1")).unwrap();
        handle.explain("a/versioned").unwrap().pending
    };
    assert_eq!([list("a"), list("b")], [Some(Cause::Listed), Some(Cause::Changed)]);
}

#[tokio::test(start_paused = true)]
async fn a_store_of_ones_own_is_told_of_a_grant_and_a_change_may_not_drop_a_quota_in_use() {
    let reconcile = async |run: Run| Ok(run.take(Quota::named("api")).map(|_| Done::ok())?);
    let live = Live::start(builder("[quota.api]\n[quota.spare]"), reconcile).await;
    let is_told = async || tokio::time::timeout(SECOND, live.handle.quota_charged()).await.is_ok();
    assert!(!is_told().await);
    live.send("a", Cause::Created);
    assert!(is_told().await);
    live.handle.save().await;
    assert!(!is_told().await);

    let error = live.handle.apply(config("[quota.spare]"), "without").await.unwrap_err();
    assert!(error.to_string().contains("no [quota.api], which runs take from"), "{error}");
    assert!(live.handle.dry_run(config("")).await.is_err());
    live.handle.apply(config("[quota.api]"), "without the spare").await.unwrap();
}
