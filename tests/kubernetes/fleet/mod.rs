//! Leases and shards.

pub mod replica;

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::FutureExt;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use paceline_kube::{Controller, Leases};
use paceline_test_support::{Process, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;
use tokio_util::sync::CancellationToken;

use crate::harness::{
    Namespace, Proxy, RETRY_IN_AN_HOUR, Runs, Widget, paced, saved_state, wait_for_log, widget,
};
use replica::{Journal, Replica};

/// How many shards each replica holds, by its name.
fn holdings(namespace: &Namespace) -> BTreeMap<String, usize> {
    let shards = namespace.list::<Lease>().into_iter().filter(|lease| lease.name_any().contains("-shard-"));
    let mut holdings = BTreeMap::new();
    for holder in shards.filter_map(|lease| lease.spec?.holder_identity) {
        *holdings.entry(holder.split('_').next().unwrap().into()).or_default() += 1;
    }
    holdings
}

#[track_caller]
fn wait_for_holdings(namespace: &Namespace, expected: &[(&str, usize)]) {
    let expected = BTreeMap::from_iter(expected.iter().map(|&(name, count)| (name.into(), count)));
    wait_until(&format!("the holdings {expected:?}"), || {
        std::thread::sleep(Duration::from_millis(100));
        holdings(namespace) == expected
    });
}

fn replicas_alive(namespace: &Namespace) -> usize {
    namespace.list::<Lease>().iter().filter(|lease| lease.name_any().contains("-replica-")).count()
}

fn signal(process: &Process, signal: Signal) {
    kill_process(Pid::from_raw(process.id().try_into().unwrap()).unwrap(), signal).unwrap();
}

#[test]
fn when_one_of_two_replicas_is_killed_every_object_is_reconciled_once_at_a_time_and_backoff_stays() {
    let (namespace, journal) = (Namespace::new("killed"), Journal::new());
    let widgets = |mode: &'static str, count| (0..count).map(move |n| widget(&format!("{mode}-{n}"), mode));
    namespace.create_all(widgets("fail", 50).chain(widgets("endless", 10)).chain(widgets("ok", 740)));
    let mut one = journal.replica("killed", "one", &namespace.kubeconfig, 4).spawn();
    wait_for_holdings(&namespace, &[("one", 4)]);
    let _two = journal.replica("killed", "two", &namespace.kubeconfig, 4).spawn();
    wait_for_holdings(&namespace, &[("one", 2), ("two", 2)]);
    wait_until("the failures and the endless runs to be saved", || {
        let states = (0..4).filter_map(|shard| saved_state(&namespace, &format!("killed-state-{shard}")));
        states.map(|state| state.without_healthy_keys().len()).sum::<usize>() == 60
    });
    let failed_runs = || {
        journal.lines().iter().filter(|line| line.what == "start" && line.object.starts_with("fail")).count()
    };
    let failed_before = failed_runs();

    one.kill();
    namespace.create_all(widgets("later", 200));
    wait_for_holdings(&namespace, &[("two", 4)]);
    wait_until("the survivor to reconcile all but the failing objects", || {
        std::thread::sleep(Duration::from_millis(200));
        journal.started_by("two").iter().filter(|name| !name.starts_with("fail")).count() == 950
    });

    assert_eq!(journal.started_by("one").union(&journal.started_by("two")).count(), 1000);
    journal.assert_no_late("step");
    journal.assert_no_late("end");
    assert_eq!(failed_runs(), failed_before);
    wait_until("the dead replica's Lease to be deleted", || replicas_alive(&namespace) == 1);
}

#[test]
fn a_leader_that_is_cut_off_cancels_its_runs_before_another_starts_them() {
    let (namespace, journal) = (Namespace::new("cut-off"), Journal::new());
    namespace.create(widget("a", "endless"));
    let proxy = Proxy::to(namespace.cluster);
    let _one = journal.replica("cut-off", "one", &namespace.kubeconfig_through(&proxy), 1).start();
    wait_until("the leader's run", || !journal.started_by("one").is_empty());
    let two = journal.replica("cut-off", "two", &namespace.kubeconfig, 1).start();
    wait_until("the standby", || replicas_alive(&namespace) == 2);

    proxy.silence();
    wait_until("the standby's run", || !journal.started_by("two").is_empty());
    wait_for_log(&["WARN", "lost Lease cut-off-shard-0, because it could not be renewed in time"]);
    let ends = || journal.lines().iter().filter(|line| line.what == "end" && line.replica == "one").count();
    assert!(ends() >= 1);
    journal.assert_no_late("end");

    // It has not given up: with its network back, it takes over from a leader that dies.
    proxy.mend();
    drop(two);
    namespace.create(widget("b", "ok"));
    wait_until("the first replica to lead again", || journal.started_by("one").contains("b"));
}

#[test]
fn a_leader_that_was_frozen_does_no_more_work_when_it_wakes() {
    let (namespace, journal) = (Namespace::new("frozen"), Journal::new());
    namespace.create(widget("a", "endless"));
    let one = journal.replica("frozen", "one", &namespace.kubeconfig, 1).spawn();
    wait_until("the leader's run", || !journal.started_by("one").is_empty());
    signal(&one, Signal::STOP);
    namespace.create(widget("b", "ok"));
    let _two = journal.replica("frozen", "two", &namespace.kubeconfig, 1).start();
    wait_until("the new leader's runs", || journal.started_by("two").len() == 2);

    signal(&one, Signal::CONT);
    one.wait_for_log("let go of Lease frozen-shard-0");
    journal.assert_no_late("step");
    assert!(!journal.started_by("one").contains("b"));
}

#[test]
fn shards_spread_over_the_replicas_and_a_shutdown_releases_them() {
    let (namespace, journal) = (Namespace::new("spread"), Journal::new());
    namespace.create_all((0..40).map(|n| widget(&format!("w{n}"), "ok")));
    // No Lease need expire here, so they are long enough for a slow server to answer every request.
    let start = |name| {
        Replica { lease_seconds: 15, ..journal.replica("spread", name, &namespace.kubeconfig, 6) }.start()
    };
    let [one, two, three] = ["one", "two", "three"].map(start);
    wait_for_holdings(&namespace, &[("one", 2), ("two", 2), ("three", 2)]);

    one.stop();
    assert!(!holdings(&namespace).contains_key("one"));
    wait_for_holdings(&namespace, &[("two", 3), ("three", 3)]);
    [two, three].into_iter().for_each(|replica| replica.stop());
    assert_eq!((holdings(&namespace).len(), replicas_alive(&namespace)), (0, 0));
    journal.assert_no_late("end");
}

#[test]
fn a_stopping_replica_keeps_only_the_shard_of_its_slow_run_and_takes_no_other() {
    let (namespace, journal) = (Namespace::new("stopping"), Journal::new());
    namespace.create(widget("slow", "any"));
    let finish = CancellationToken::new();
    let finished = finish.clone();
    let controller =
        Controller::<Widget>::new(paced("stopping", RETRY_IN_AN_HOUR), namespace.api(), Default::default());
    let controller =
        controller.replica_name("one").leases(Leases::shards(4)).save_every(Duration::from_secs(3600));
    let one = Runs::of(controller, move |_, _| {
        finished.clone().cancelled_owned().map(|()| Err("it fails in the end".into()))
    });
    wait_for_holdings(&namespace, &[("one", 4)]);
    one.wait_for_runs("slow", 1);

    one.background.begin_to_stop();
    wait_for_holdings(&namespace, &[("one", 1)]);
    wait_until("its own Lease to go", || replicas_alive(&namespace) == 0);
    let _two =
        Replica { lease_seconds: 15, ..journal.replica("stopping", "two", &namespace.kubeconfig, 4) }.start();
    wait_for_holdings(&namespace, &[("one", 1), ("two", 3)]);
    assert_eq!(one.handle().status().keys.running, 1);

    finish.cancel();
    one.background.stop();
    let states = (0..4).filter_map(|shard| saved_state(&namespace, &format!("stopping-state-{shard}")));
    assert_eq!(states.map(|state| state.without_healthy_keys().len()).sum::<usize>(), 1);
    wait_for_holdings(&namespace, &[("two", 4)]);
    assert!(journal.started_by("two").is_empty());
}

#[test]
fn a_leader_whose_lease_is_taken_stops_at_its_next_renewal() {
    let (namespace, journal) = (Namespace::new("taken"), Journal::new());
    namespace.create(widget("a", "endless"));
    let _one =
        Replica { lease_seconds: 15, ..journal.replica("taken", "one", &namespace.kubeconfig, 1) }.start();
    wait_until("the leader's run", || !journal.started_by("one").is_empty());

    namespace.patch::<Lease>(
        "taken-shard-0",
        json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}}),
    );
    wait_for_log(&["lost Lease taken-shard-0, because somebody took or deleted it"]);
    wait_for_log(&["let go of Lease taken-shard-0"]);
    assert_eq!(journal.lines().pop().unwrap().what, "end");
    assert_eq!(holdings(&namespace), BTreeMap::from([("other".into(), 1)]));
}

#[test]
fn a_replica_with_another_number_of_shards_waits_until_the_old_ones_are_gone() {
    let (namespace, journal) = (Namespace::new("layout"), Journal::new());
    let old = journal.replica("layout", "old", &namespace.kubeconfig, 2).start();
    wait_for_holdings(&namespace, &[("old", 2)]);
    let _new = journal.replica("layout", "new", &namespace.kubeconfig, 5).start();
    wait_for_log(&["replica old_", "has 2 shards and this one has 5"]);
    wait_for_log(&["replica new_", "has 5 shards and this one has 2"]);
    assert!(!holdings(&namespace).contains_key("new"));

    old.stop();
    wait_for_holdings(&namespace, &[("new", 5)]);
    namespace.create(widget("a", "ok"));
    wait_until("a run", || journal.started_by("new").contains("a"));
}

#[test]
fn a_lease_without_the_label_is_named_and_taken_once_it_is_free() {
    let namespace = Namespace::new("unlabelled");
    let held = json!({"holderIdentity": "other", "leaseDurationSeconds": 3600});
    namespace.create_json::<Lease>(json!({"metadata": {"name": "unlabelled-shard-0"}, "spec": held}));
    namespace.create_json::<Lease>(json!({"metadata": {"name": "unlabelled-shard-1"}}));
    let journal = Journal::new();
    let _one = journal.replica("unlabelled", "one", &namespace.kubeconfig, 2).start();
    wait_for_log(&["WARN", "Lease unlabelled-shard-0", "lacks the label", "held by other"]);
    wait_for_holdings(&namespace, &[("one", 1), ("other", 1)]);

    namespace.patch::<Lease>("unlabelled-shard-0", json!({"spec": {"leaseDurationSeconds": 1}}));
    wait_for_holdings(&namespace, &[("one", 2)]);
    assert!(
        namespace.list::<Lease>().iter().all(|lease| lease.labels()["paceline/controller"] == "unlabelled")
    );
}
