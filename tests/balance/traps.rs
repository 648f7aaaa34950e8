//! The mistakes that are easy to make when balancing moves into a reloadable script.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use paceline::Outcome;
use paceline::balance::{Call, Member, Pool, UpdateError};
use paceline_test_support::{PATIENCE, wait_until};
use serde_json::json;

use crate::support::{Rig, in_order, member, named, numbered, picks, policy, pool, with_log};

#[test]
fn state_is_kept_per_backend_and_not_per_host_name() {
    let members = || vec![Member::new("web:80"), Member::new("web:81"), Member::new("web:80").named("twin")];
    let (shop, blog) = (pool(in_order(), members()), pool(in_order(), members()));
    for _ in 0..5 {
        for name in ["web:80", "web:81", "twin"] {
            let (to_shop, to_blog) = (shop.pick().unwrap(), blog.pick().unwrap());
            assert_eq!((to_shop.member().name(), to_blog.member().name()), (name, name));
            to_shop.finish(if name == "twin" { Outcome::Failed } else { Outcome::Succeeded });
        }
    }
    assert_eq!(picks(&shop, 4), "web:80web:81web:80web:81");
    assert_eq!(picks(&blog, 3), "web:80web:81twin");
}

#[test]
fn neither_time_nor_a_periodic_sync_resets_the_rotation_or_the_load() {
    let members = |sync: usize| -> Vec<_> {
        // Every other sync changes a label, which starts the policy anew.
        let member = |(name, weight)| {
            Member::new(name).with_weight(weight).with_labels([("sync", (sync / 2).to_string())])
        };
        [("a", 5), ("b", 1), ("c", 1)].map(member).into()
    };
    let mut rig = Rig::with_policy(in_order(), members(0));
    let (mut names, mut open) = (String::new(), Vec::new());
    for sync in 0..21 {
        rig.wait(86_400);
        rig.update(members(sync));
        let ticket = rig.start("");
        names += ticket.member().name();
        open.push(ticket);
    }
    assert_eq!(names, "aabacaa".repeat(3));
    assert_eq!(member(rig.status(), "a").in_flight, 15);
}

#[test]
fn threads_that_race_with_updates_and_swaps_share_one_exact_rotation() {
    let (pool, done) = (pool(in_order(), named("abcd")), AtomicBool::new(false));
    let served: String = thread::scope(|scope| {
        let pick_until_done = || {
            let mut names = String::new();
            while !done.load(Ordering::Relaxed) {
                names += &picks(&pool, 4);
            }
            names
        };
        let pickers: Vec<_> = (0..4).map(|_| scope.spawn(pick_until_done)).collect();
        let swapper = scope.spawn(|| {
            (0..20).for_each(|swap| {
                pool.swap(policy("round-robin", json!({ "random_start": swap % 2 == 0 }))).unwrap()
            });
        });
        for update in 0..50 {
            pool.update(named(["abcdx", "ycadb", "dcba"][update % 3])).unwrap();
        }
        swapper.join().unwrap();
        wait_until("some picks", || pool.status().picks > 1000);
        done.store(true, Ordering::Relaxed);
        pickers.into_iter().map(|picker| picker.join().unwrap()).collect()
    });
    let counts = ['a', 'b', 'c', 'd'].map(|name| served.matches(name).count());
    assert!(counts.iter().max().unwrap() - counts.iter().min().unwrap() <= 1, "{counts:?}");
    let status = pool.status();
    assert_eq!((status.picks, status.in_flight, status.changes), (served.len() as u64, 0, 70));
}

/// Starts an update to the member `new`, and runs `meanwhile` while the policy is starting on it.
fn during_an_update(pool: &Pool, meanwhile: impl FnOnce()) {
    let ((arrive, arrived), (go_on, told_to_go_on)) = (mpsc::channel(), mpsc::channel::<()>());
    let told_to_go_on = Arc::new(Mutex::new(told_to_go_on));
    // This weight makes ketama log a warning as it starts, and the log holds it there.
    let hold = move |line: &str| {
        if line.contains("too great for a full ring") {
            arrive.send(()).unwrap();
            told_to_go_on.lock().unwrap().recv_timeout(PATIENCE).expect("the update stalled the pool");
        }
    };
    thread::scope(|scope| {
        scope.spawn(|| with_log(hold, || pool.update([Member::new("new").with_weight(20_001)]).unwrap()));
        arrived.recv_timeout(PATIENCE).unwrap();
        meanwhile();
        go_on.send(()).unwrap();
    });
}

#[test]
fn a_slow_start_of_the_policy_stalls_no_pick() {
    let pool = pool(policy("ketama", json!({})), named("ab"));
    during_an_update(&pool, || assert_eq!(picks(&pool, 4), "abab"));
    assert_eq!(picks(&pool, 1), "new");
}

#[test]
fn a_swap_during_an_update_undoes_neither() {
    let pool = pool(policy("ketama", json!({})), named("ab"));
    thread::scope(|scope| {
        during_an_update(&pool, || {
            scope.spawn(|| pool.swap(in_order()).unwrap());
            // Time for a swap that did not wait its turn to get ahead. A correct one passes however long this is.
            thread::sleep(std::time::Duration::from_millis(500));
        });
    });
    assert_eq!((&*picks(&pool, 1), &*pool.status().policy.origin), ("new", "round-robin"));
}

#[test]
fn a_pick_parses_no_settings_and_reads_no_members() {
    let fuel_per_pick = |settings, count| {
        let pool = pool(policy("ketama", settings), numbered(count));
        (0..100)
            .for_each(|key| drop(pool.pick_for(&mut Call::new().hash_key(&format!("{key:03}"))).unwrap()));
        pool.status().policy.fuel / 100
    };
    let bare = fuel_per_pick(json!({}), 2);
    assert_eq!(fuel_per_pick(json!({ "ring": "nginx" }), 2), bare);
    // Only the binary search grows.
    assert!((bare..2 * bare).contains(&fuel_per_pick(json!({}), 2000)), "{bare}");
}

#[test]
fn a_failed_update_or_swap_is_reported_as_one_and_changes_nothing() {
    let pool = pool(policy("maglev", json!({ "table_size": 3 })), named("ab"));
    assert_eq!(picks(&pool, 1), "a");
    let error = pool.update(named("wxyz")).unwrap_err();
    assert!(matches!(error, UpdateError::Policy(_)) && error.to_string().contains("too small for 4 members"));
    let refused = pool.swap(policy("ewma", json!({ "decay": "0s" }))).unwrap_err();
    assert!(refused.to_string().contains("decay must be longer than 0s"));

    let status = pool.status();
    assert_eq!((status.changes, status.rejections, &*status.policy.origin), (0, 2, "maglev"));
    assert_eq!(
        (status.members_error, status.settings_error),
        (Some(error.to_string()), Some(refused.to_string()))
    );
    assert_eq!((picks(&pool, 3), pool.members()), ("bab".into(), named("ab")));

    pool.update(named("xyz")).unwrap();
    assert!(pool.status().members_error.is_none() && pool.status().settings_error.is_some());
}

#[test]
fn a_broken_policy_file_is_reported_and_the_next_good_one_applies() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pool.toml");
    assert!(Pool::builder("test").policy_file(&file).build().unwrap_err().to_string().contains("pool.toml"));
    fs::write(&file, "balance.policy = 'ketama'").unwrap();
    let pool = Pool::builder("test").policy_file(&file).members(named("ab")).build().unwrap();

    fs::write(&file, "balance.policy = 'katama'").unwrap();
    wait_until("the error", || pool.status().settings_error.is_some_and(|error| error.contains("katama")));
    assert_eq!((&*pool.status().policy.origin, &*picks(&pool, 2)), ("ketama", "ab"));

    fs::write(&file, "\u{feff}[balance]\r\npolicy = 'ewma'\r\n").unwrap();
    wait_until("the new policy", || pool.status().policy.origin == "ewma");
    assert_eq!((pool.status().settings_error, pool.members()), (None, named("ab")));
}
