//! Replays of what a real controller recorded on tokio's paused clock, where there is no noise.

use std::fs;
use std::ops::ControlFlow;
use std::time::Duration;

use paceline::config::Config;
use paceline::quota::{Quota, Quotas};
use paceline::trace::Recorder;
use paceline::trace::internals::{Record, Setup, append};
use paceline::{Cause, Controller, Done, Event, Failure, Handle, Outcome, Run};
use paceline_sim::internals::{Contender, Options, Recording};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::support::Desk;

const SECONDS: fn(u64) -> Duration = Duration::from_secs;
const NO_JITTER: &str = r#"backoff = { policy = "exponential", settings = { base = "1s", jitter = 0 } }"#;

/// Records to `trace` under `a.toml` for as long as `traffic` takes. `reconcile` is told when its run started.
fn record<R: Future<Output = Result<Done, Failure>> + Send + 'static>(
    policies: &str,
    reconcile: fn(Run, Duration, Handle) -> R,
    traffic: impl AsyncFnOnce(Handle),
) -> Desk {
    let desk = Desk::new();
    desk.write("a.toml", policies);
    let builder = Controller::builder("recorded").config(Config::load(desk.path("a.toml")).unwrap());
    let builder =
        builder.quotas(Quotas::new()).wait_for_sync().recorder(Recorder::create(desk.path("trace")).unwrap());
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build().unwrap();
    runtime.block_on(async {
        let controller = builder.build().await.unwrap();
        let (began, handle) = (Instant::now(), controller.handle());
        let traffic = traffic(handle.clone());
        controller.run(move |run| reconcile(run, began.elapsed(), handle.clone()), traffic).await.unwrap();
    });
    desk
}

type Runs = Vec<(Duration, String, Duration, Outcome)>;

/// The recorded runs, those under `a.toml`, and the summary with `b` as the other side.
fn replay(desk: &Desk, b: &str, options: &Options) -> (Runs, Runs, Value) {
    desk.write("b.toml", b);
    let [a, b] = ["a.toml", "b.toml"].map(|name| Contender::load(Some(&desk.path(name))).unwrap());
    let mut runs = [Runs::new(), Runs::new(), Runs::new()];
    let keep = |side: &str, run: &paceline_sim::Run| {
        let side = ["recorded", "config", "against"].iter().position(|name| *name == side).unwrap();
        runs[side].push((run.start(), run.key().into(), run.end(), run.outcome()));
        ControlFlow::Continue(())
    };
    let comparison =
        Recording::read(&desk.path("trace"), false).unwrap().compare((&a, Some(&b)), options, keep);
    let mut summary = Vec::new();
    comparison.unwrap().write_summary(&mut summary).unwrap();
    runs.iter_mut().for_each(|runs| runs.sort_by_key(|(start, key, ..)| (*start, key.clone())));
    let [recorded, replayed, _] = runs;
    (recorded, replayed, serde_json::from_slice(&summary).unwrap())
}

/// One key fails from 0s until 20s, in runs of no length: at 0, 1, 3, 7 and 15, and it succeeds at 31.
fn outage() -> Desk {
    let reconcile =
        |_, at, _| async move { if at < SECONDS(20) { Err("down".into()) } else { Ok(Done::ok()) } };
    record(NO_JITTER, reconcile, async |handle| {
        handle.send(Event::new("a/x", Cause::Created)).unwrap();
        handle.synced();
        sleep(SECONDS(40)).await;
    })
}

#[test]
fn the_policies_that_recorded_a_trace_give_its_runs_exactly() {
    let policies = format!(
        r#"{NO_JITTER}
        workers = 16
        timeout = "9s"
        quota.api = {{ policy = "rate", settings = {{ overall = {{ every = "2s" }} }} }}
        quota.slow = {{ policy = "rate", settings = {{ overall = {{ every = "3s" }} }} }}"#
    );
    let reconcile = |run: Run, at, handle: Handle| async move {
        sleep(Duration::from_millis(250)).await;
        match run.key() {
            "broken" => {
                handle.send(Event::new("broken", Cause::Status).self_caused(true))?;
                Err("broken".into())
            }
            "throttled" if at < SECONDS(10) => Err(Failure::throttled("429").retry_after(SECONDS(20))),
            "polling" => Ok(Done::again_in(SECONDS(7))),
            "hanging" if at < SECONDS(15) => std::future::pending().await,
            "patient" => {
                drop(run.wait_for(Quota::named("slow")).await?);
                drop(run.wait_for(Quota::named("slow")).await?);
                Ok(Done::ok())
            }
            key if key.starts_with("caller") => run.take(Quota::named("api")).map(|_| Ok(Done::ok()))?,
            _ => Ok(Done::ok()),
        }
    };
    let desk = record(&policies, reconcile, async |handle| {
        for key in ["broken", "throttled", "polling", "hanging", "patient"] {
            handle.send(Event::new(key, Cause::Listed)).unwrap();
        }
        sleep(SECONDS(1)).await;
        handle.synced();
        for key in ["caller-1", "caller-2", "caller-3"] {
            sleep(Duration::from_millis(100)).await;
            handle.send(Event::new(key, Cause::Created)).unwrap();
        }
        sleep(SECONDS(40)).await;
        handle.release("broken").await.unwrap();
        sleep(Duration::from_millis(13_500)).await;
    });
    let (recorded, replayed, summary) = replay(&desk, "", &Options::default());
    assert!(recorded.len() > 25 && recorded.iter().any(|run| run.3 == Outcome::Deferred), "{recorded:#?}");
    assert_eq!(replayed, recorded);
    assert_eq!(summary["config"], summary["recorded"]);
    assert_eq!(summary["config"]["quota_units"], json!({ "api": 3, "slow": 2 }));
    assert_eq!(summary["warnings"][0], r#"B has no quota "api", so nothing limits those calls"#);
}

#[test]
fn a_cancelled_run_is_recorded_and_replayed_as_one() {
    let reconcile = |_, at, _| async move {
        sleep(if at < SECONDS(5) { SECONDS(600) } else { SECONDS(1) }).await;
        Ok(Done::ok())
    };
    let desk = record("cancel_on = ['changed']", reconcile, async |handle| {
        handle.send(Event::new("a/x", Cause::Created)).unwrap();
        handle.synced();
        sleep(SECONDS(10)).await;
        handle.send(Event::new("a/x", Cause::Changed)).unwrap();
        sleep(SECONDS(10)).await;
    });
    let (recorded, replayed, summary) = replay(&desk, "", &Options::default());
    let run = |start, end, outcome| (SECONDS(start), "a/x".to_owned(), SECONDS(end), outcome);
    assert_eq!(recorded, [run(0, 10, Outcome::Cancelled), run(10, 11, Outcome::Succeeded)]);
    assert_eq!(replayed, recorded);
    assert_eq!(summary["config"]["outcomes"]["cancelled"], 1);
}

#[test]
fn a_faster_backoff_recovers_sooner_and_costs_more_runs() {
    let every_two_seconds = r#"backoff = { settings = { base = "2s", max = "2s", jitter = 0 } }"#;
    let (.., summary) = replay(&outage(), every_two_seconds, &Options::default());
    let figures = |side: &str| json!([summary[side]["runs"], summary[side]["recovery"]["worst"]]);
    // The outage is taken to end at 23s, halfway between the last failure and the success.
    assert_eq!([figures("config"), figures("against")], [json!([6, 31.0]), json!([13, 24.0])]);
}

#[test]
fn a_slower_backoff_is_still_failing_at_the_end_unless_the_replay_is_extended() {
    let (desk, slow) = (outage(), r#"backoff = { settings = { base = "1m", jitter = 0 } }"#);
    let figures = |extend| {
        let (.., summary) = replay(&desk, slow, &Options { extend, ..Options::default() });
        json!([summary["against"]["failing_keys"], summary["against"]["recovery"]["worst"]])
    };
    assert_eq!([figures(SECONDS(0)), figures(SECONDS(30))], [json!([1, null]), json!([0, 60.0])]);
}

#[test]
fn a_quota_can_be_tried_on_a_trace_that_had_none() {
    let quota = format!("{NO_JITTER}\nquota.api = {{ settings = {{ overall = {{ every = '10s' }} }} }}");
    let (.., summary) =
        replay(&outage(), &quota, &Options { take: vec!["api".into()], ..Options::default() });
    assert_eq!(json!([summary["config"]["calls"], summary["against"]["calls"]]), json!([6, 4]));
}

#[test]
fn a_controllers_own_events_go_away_with_the_runs_that_caused_them() {
    let reconcile = |_, _, handle: Handle| async move {
        sleep(Duration::from_millis(500)).await;
        handle.send(Event::new("a/x", Cause::Status).self_caused(true))?;
        Err("down".into())
    };
    let desk = record(r#"dedup = { policy = "immediate" }"#, reconcile, async |handle| {
        handle.send(Event::new("a/x", Cause::Created)).unwrap();
        handle.synced();
        sleep(Duration::from_millis(19_900)).await;
    });
    let (.., summary) = replay(&desk, NO_JITTER, &Options::default());
    let figures = |side: &str| json!([summary[side]["runs"], summary[side]["events"]]);
    assert_eq!([figures("recorded"), figures("against")], [json!([40, 41]), json!([5, 6])]);
}

#[test]
fn the_command_compares_two_files_and_says_what_it_assumes() {
    let desk = outage();
    desk.write("b.toml", r#"backoff = { settings = { base = "2s", max = "2s", jitter = 0 } }"#);
    let done = desk.paceline("replay trace --config a.toml --against b.toml --html page.html");
    assert_eq!((done.code, done.stderr.as_str()), (0, ""));
    let text = done.stdout.split_whitespace().collect::<Vec<_>>().join(" ");
    let wanted =
        ["A a.toml (as recorded):", "B b.toml:", "runs 6 6 13 ×2.2", "median 31s 31s 24s -23%", "assumes:"];
    assert!(wanted.iter().all(|words| text.contains(words)), "{}", done.stdout);
    let page = fs::read_to_string(desk.path("page.html")).unwrap();
    assert!(
        page.contains("<td>6</td><td>6</td><td>13</td>") && page.contains("<b>a/x</b><small>down</small>")
    );
}

#[test]
fn a_trace_that_cannot_be_trusted_is_refused_and_no_page_is_written() {
    let desk = Desk::new();
    let recorder = Recorder::builder(desk.path("trace")).max_bytes(4096).create().unwrap();
    append(&recorder, &Record::Begin { wall: std::time::UNIX_EPOCH, setup: Setup::of(&Config::default()) });
    for at in (0..1000).map(SECONDS) {
        append(
            &recorder,
            &Record::Event { at, key: "a/x", cause: Cause::Changed, self_caused: false, labels: None },
        );
    }
    recorder.flush();
    let whole = fs::read(desk.path("trace")).unwrap();
    let changed_at = |index: usize| [&whole[..index], &[whole[index] ^ 1], &whole[index + 1..]].concat();
    desk.write("cut", &whole[..2000])
        .write("damaged", changed_at(2000))
        .write("newer", changed_at(16))
        .write("text", "x");
    for (name, problem) in [
        ("cut", "it is truncated"),
        ("damaged", "it is damaged at byte"),
        ("newer", "it is a version 3 trace"),
        ("text", "it is not a trace"),
        ("missing", "No such file"),
    ] {
        desk.paceline(&format!("replay {name} --html page.html"))
            .assert_refused(&format!("replay {name}: {problem}"));
    }
    assert!(!desk.path("page.html").exists());

    let [full, partial] =
        ["trace", "cut --partial"].map(|name| desk.paceline(&format!("replay --format json {name}")));
    let runs = |done: &crate::support::Outputs| done.json_lines()[0]["config"]["runs"].as_u64().unwrap();
    assert!(full.stdout.contains("stopped early, at its size limit"), "{}", full.stdout);
    assert!(partial.stdout.contains("only the start of the trace"), "{}", partial.stdout);
    assert!((100..runs(&full)).contains(&runs(&partial)));
}
