//! Saved state in ConfigMaps.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube::runtime::watcher::Config;
use paceline::quota::Quota;
use paceline::{Cause, Done, Event, Run};
use paceline_kube::{Controller, Leases};
use paceline_test_support::{wait_for, wait_until};
use serde_json::json;

use crate::harness::{
    Namespace, RETRY_IN_AN_HOUR, Runs, Widget, block_on, logged, paced, saved_state, wait_for_log, widget,
};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

fn controller(namespace: &Namespace, name: &str, policies: &str, save_every: Duration) -> Controller<Widget> {
    Controller::new(paced(name, policies), namespace.api(), Config::default()).save_every(save_every)
}

fn wait_until_failing(runs: &Runs, count: usize) {
    wait_until("the failures", || runs.handle().status().keys.backing_off == count);
}

#[test]
fn backoff_survives_a_restart_and_an_edit_made_meanwhile_runs_at_once() {
    let namespace = Namespace::new("downtime");
    namespace.create_all(["same", "edited", "replaced", "removed"].map(|name| widget(name, "fail")));
    let start = || Runs::of_widgets(controller(&namespace, "widgets", RETRY_IN_AN_HOUR, HOUR));
    let first = start();
    wait_until_failing(&first, 4);
    first.background.stop();

    namespace.patch::<Widget>("same", json!({"status": {"note": "no edit"}}));
    namespace.patch::<Widget>("edited", json!({"spec": {"mode": "ok"}}));
    namespace.delete::<Widget>("removed");
    namespace.delete::<Widget>("replaced");
    namespace.create(widget("replaced", "ok"));
    let second = start();
    second.wait_for_runs("edited", 1);
    second.wait_for_runs("replaced", 1);

    assert_eq!([second.causes("edited"), second.causes("replaced")], [[Some(Cause::Changed)]; 2]);
    let same = second.handle().explain(&namespace.key("same")).unwrap();
    assert_eq!((same.failures, second.causes("same")), (1, vec![]));
    assert!(same.left.unwrap() > HOUR / 2);
    assert!(second.handle().explain(&namespace.key("removed")).is_none());
}

#[test]
fn a_spent_quota_stays_spent_after_a_restart() {
    let namespace = Namespace::new("spent");
    let policies = "[quota.orders]\npolicy = 'rate'\nsettings.overall = { every = '1h', burst = 3 }";
    let take = async |_, run: Run| Ok(run.take(Quota::named("orders")).map(|_| Done::ok())?);
    let start = || Runs::of(controller(&namespace, "widgets", policies, HOUR), take);
    namespace.create_all([widget("a", "ok"), widget("b", "ok")]);
    let first = start();
    wait_until("two runs", || first.total() == 2);
    first.background.stop();

    let second = start();
    wait_until("one of the two to be refused", || second.handle().status().keys.deferred == 1);
}

#[test]
fn state_is_written_only_when_it_changes_and_never_by_a_former_holder() {
    let namespace = Namespace::new("claims");
    namespace.create(widget("a", "fail"));
    // With no limit there is no memo, whose expiry would be a change.
    let policies = format!("{RETRY_IN_AN_HOUR}[limit]\npolicy = 'rate'\nsettings.per_key = {{}}");
    let old = Runs::of_widgets(controller(&namespace, "claims", &policies, SECOND));
    let failing =
        || saved_state(&namespace, "claims-state-0").map(|state| state.without_healthy_keys().len());
    let version = || namespace.get::<ConfigMap>("claims-state-0").unwrap().resource_version();
    wait_until("a save", || failing() == Some(1));
    let saved = version();
    std::thread::sleep(3 * SECOND);
    assert_eq!(version(), saved);

    let new = Runs::of_widgets(controller(&namespace, "claims", &policies, HOUR));
    wait_until_failing(&new, 1);
    let claimed = version();
    namespace.create(widget("b", "fail"));
    wait_for_log(&["another replica has claimed ConfigMap claims-state-0"]);
    old.background.stop();
    assert_eq!((version(), failing()), (claimed, Some(1)));
}

#[test]
fn all_the_shards_are_saved_from_one_snapshot() {
    let namespace = Namespace::new("snapshot");
    namespace.create_all((0..40).map(|n| widget(&format!("w{n}"), "ok")));
    let _runs = Runs::of_widgets(controller(&namespace, "divided", "", SECOND).leases(Leases::shards(8)));
    wait_for_log(&["one snapshot of divided serves 8 shards"]);
    wait_until("each key to be saved once", || {
        let states = (0..8).filter_map(|shard| saved_state(&namespace, &format!("divided-state-{shard}")));
        states.map(|state| state.len()).sum::<usize>() == 40
    });
}

#[test]
fn state_that_outgrows_its_config_map_says_so_once_and_keeps_the_failing_keys() {
    let namespace = Namespace::new("outgrown");
    namespace.create(widget("a", "fail"));
    let runs = Runs::of_widgets(controller(&namespace, "outgrown", RETRY_IN_AN_HOUR, SECOND));
    wait_until_failing(&runs, 1);

    // Long random names, which no compression shrinks. The hold keeps them from being found gone.
    let (handle, mut random) = (runs.handle(), fastrand::Rng::with_seed(1));
    block_on(handle.hold("large/*", HOUR)).unwrap();
    for _ in 0..400 {
        let name = String::from_iter((0..4000).map(|_| random.alphanumeric()));
        handle.send(Event::new(format!("large/{name}"), Cause::Created)).unwrap();
    }
    let note = wait_for("the warning", || namespace.events("StateTooLarge").pop());
    assert!(note.contains("no healthy key is saved, and 1 of the 1 others are"), "{note}");

    namespace.create(widget("b", "fail"));
    wait_until_failing(&runs, 2);
    wait_until("the next save", || saved_state(&namespace, "outgrown-state-0").unwrap().len() == 2);
    assert_eq!(logged(&["WARN", "has outgrown ConfigMap outgrown-state-0"]).len(), 1);
}

#[test]
fn damaged_state_is_kept_aside_and_gives_a_cold_start() {
    let namespace = Namespace::new("damaged");
    namespace.create(widget("a", "ok"));
    let damaged: ConfigMap = namespace
        .create_json(json!({"metadata": {"name": "widgets-state-0"}, "binaryData": {"state.gz": "AAAA"}}));
    let runs = Runs::of_widgets(controller(&namespace, "widgets", "", HOUR));
    runs.wait_for_runs("a", 1);
    runs.background.stop();

    assert_eq!(namespace.events("StateUnreadable").len(), 1);
    assert_eq!(
        namespace.get::<ConfigMap>("widgets-state-0-unreadable").unwrap().binary_data,
        damaged.binary_data
    );
    assert_eq!(saved_state(&namespace, "widgets-state-0").unwrap().len(), 1);
}
