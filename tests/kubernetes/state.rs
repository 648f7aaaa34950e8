//! Saved state in ConfigMaps.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::runtime::watcher::Config;
use kube::{Api, ResourceExt};
use paceline::quota::Quota;
use paceline::{Cause, Done, Event, Run};
use paceline_kube::{Controller, Leases};
use paceline_test_support::{wait_for, wait_until};
use serde_json::json;

use crate::fleet::replica::{Journal, Replica};
use crate::harness::{
    Fault, Gateway, Namespace, RETRY_IN_AN_HOUR, Runs, Widget, block_on, logged, paced, saved_state,
    wait_for_log, widget,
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

    assert_eq!(second.causes("edited"), [Some(Cause::Changed)]);
    assert_eq!(second.causes("replaced"), [Some(Cause::Created)]);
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
fn a_quota_that_only_the_config_map_defines_stays_spent_when_a_replica_is_killed() {
    let namespace = Namespace::new("spent-killed");
    let policies = "[quota.orders]\nsettings.overall = { every = '1h', burst = 3 }";
    namespace.create_json::<ConfigMap>(
        json!({"metadata": {"name": "policies"}, "data": {"paceline.toml": policies}}),
    );
    namespace.create_all((0..8).map(|n| widget(&format!("w{n}"), "ok")));
    let start = || {
        let leases = Leases::shards(2).duration(6 * SECOND);
        let take = async |_, run: Run| Ok(run.take(Quota::named("orders")).map(|_| Done::ok())?);
        Runs::of(controller(&namespace, "widgets", "", HOUR).policies_from("policies").leases(leases), take)
    };
    let deferred = |runs: &Runs| runs.handle().status().keys.deferred;
    let first = start();
    wait_until("the quota to be spent", || deferred(&first) == 5);
    wait_until("the saves that the grants bring forward", || {
        (0..2).all(|shard| saved_state(&namespace, &format!("widgets-state-{shard}")).is_some())
    });
    // The saves of the last grants may be a moment behind the first.
    std::thread::sleep(2 * SECOND);
    drop(first);

    let second = start();
    wait_until("every key to be refused", || deferred(&second) == 8);
}

#[test]
fn a_grant_counts_once_after_a_restart_from_a_file_or_from_several_shards() {
    let (namespace, folder) = (Namespace::new("spent-once"), tempfile::tempdir().unwrap());
    let policies = "[quota.orders]\nsettings.overall = { every = '1h', burst = 11 }";
    namespace.create_json::<ConfigMap>(
        json!({"metadata": {"name": "policies"}, "data": {"paceline.toml": policies}}),
    );
    namespace.create_all((0..8).map(|n| widget(&format!("w{n}"), "ok")));
    let with_file = || {
        let builder = paced("filed", "").state_file(folder.path().join("state"));
        Controller::new(builder, namespace.api(), Config::default())
    };
    let with_shards = || controller(&namespace, "sharded", "", HOUR).leases(Leases::shards(3));
    for saving in [&with_file as &dyn Fn() -> Controller<Widget>, &with_shards] {
        for refused in [0, 5] {
            let take = async |_, run: Run| Ok(run.take(Quota::named("orders")).map(|_| Done::ok())?);
            let runs = Runs::of(saving().policies_from("policies"), take);
            wait_until(&format!("{refused} keys to be refused"), || {
                let keys = runs.handle().status().keys;
                runs.total() >= 8 && (keys.deferred, keys.running) == (refused, 0)
            });
            runs.background.stop();
        }
    }
}

#[test]
fn a_failed_save_is_tried_again_before_the_next_is_due() {
    let namespace = Namespace::new("unsaved");
    let gateway = Gateway::to(&namespace);
    gateway.spoil(&["PUT", "/configmaps/"], Fault::Refuse(500, None));
    let policies = "[quota.orders]\nsettings.overall = { every = '1h', burst = 3 }";
    let api = Api::<Widget>::default_namespaced(gateway.default_client());
    namespace.create(widget("a", "ok"));
    let take = async |_, run: Run| Ok(run.take(Quota::named("orders")).map(|_| Done::ok())?);
    let _runs =
        Runs::of(Controller::new(paced("widgets", policies), api, Config::default()).save_every(HOUR), take);

    wait_until("two attempts", || gateway.faults().len() >= 2);
    gateway.mend();
    wait_until("the save", || saved_state(&namespace, "widgets-state-0").is_some());
}

#[test]
fn a_key_whose_run_kills_each_holder_at_once_comes_to_back_off() {
    let (namespace, journal) = (Namespace::new("deadly"), Journal::new());
    namespace.create(widget("a", "deadly"));
    let replica = Replica { shards: 0, ..journal.replica("deadly", "one", &namespace.kubeconfig, 1) };
    let survives = |_: &u32| {
        let mut process = replica.clone().spawn();
        let has_died = wait_for("a death, or some seconds of life", || {
            let log = process.log();
            (log.contains("dying") || log.matches("one snapshot of").count() > 3)
                .then(|| log.contains("dying"))
        });
        process.kill();
        !has_died
    };
    let deaths = (0..8).find(survives);
    assert!(deaths.is_some_and(|deaths| deaths >= 3), "{deaths:?}");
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
    wait_until("the next save", || {
        saved_state(&namespace, "outgrown-state-0").is_some_and(|state| state.len() == 2)
    });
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
