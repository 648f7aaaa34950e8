//! Swaps, several policy files, restarts, shadows and policies that fault.

use paceline::config::{Config, QuotaConfig};
use paceline::internals::Instant;
use paceline::policy::Policy;

use crate::bench::{Bench, FIRST, SECOND_ACCOUNT, caller, wall};
use crate::support::{SECOND, api, assert_says, bucket, config, table};

fn window(count: u32) -> String {
    table("api", "window", &format!("count = {count}, per = '1h'"))
}

#[test]
fn a_swap_keeps_what_was_used() {
    let mut bench = Bench::new(&window(3));
    assert_eq!(bench.drain(&api()), 3);
    bench.apply(FIRST, &window(5));
    assert_eq!(bench.drain(&api()), 2);
}

#[test]
fn of_two_files_the_latest_change_holds_and_the_other_takes_over_from_it() {
    let mut bench = Bench::new(&window(10));
    bench.apply(SECOND_ACCOUNT, &window(2));
    assert_eq!(bench.drain(&api()), 2);
    bench.apply(FIRST, &window(10));
    assert_eq!(bench.drain(&api()), 0, "a file that has not changed says nothing new");
    bench.apply(FIRST, &window(5));
    assert_eq!(bench.drain(&api()), 3);
    bench.apply(SECOND_ACCOUNT, &window(6));
    bench.apply(FIRST, &window(7));
    bench.apply(FIRST, "");
    assert_eq!(bench.drain(&api()), 1);
}

#[test]
fn when_no_file_names_a_quota_its_line_is_woken_to_hear_so() {
    let mut bench = Bench::new(&window(1));
    ["a", "b"].iter().for_each(|key| _ = bench.run(key, api()));
    bench.apply(FIRST, &bucket("dns", "1s", 1));
    assert_eq!(bench.stall_until(0.0), ["b"]);
    let error = bench.ledger.take(bench.now, Some(&caller("b")), api()).unwrap_err();
    assert_eq!(error.to_string(), r#"there is no quota "api"; the quotas are dns"#);
}

#[test]
fn a_controller_that_ends_leaves_its_line_and_gives_its_successor_no_fresh_budget() {
    let mut bench = Bench::new(&window(1));
    ["a", "b"].iter().for_each(|key| _ = bench.run(key, api()));
    bench.ledger.close_account(bench.now, FIRST);
    bench.apply(SECOND_ACCOUNT, &window(1));
    assert_eq!((bench.status().waiting, bench.drain(&api())), (0, 0));
}

#[test]
fn saved_memos_resume_after_the_wall_time_that_has_passed_on_any_timeline() {
    let mut old = Bench::new(&window(1));
    old.run("a", api());
    old.run_until(600.0);
    let saved = old.ledger.save(old.now, wall(600));
    // A wall clock that has gone back counts as no time.
    for (wall_now, left) in [(1800, 1800), (0, 3000)] {
        for timeline in [1 << 50, 1 << 62] {
            let mut new = Bench::starting_at(Instant::from_nanos(timeline), &config(&window(1)));
            new.ledger.restore(new.now, wall(wall_now), &saved);
            new.run("b", api());
            new.run_until(4000.0);
            assert_eq!(new.story(), format!("b@{left}"));
        }
    }
}

#[test]
fn a_save_changes_only_with_the_memos_and_an_old_one_undoes_nothing() {
    let mut bench = Bench::new(&window(2));
    bench.run("a", api());
    let first = bench.ledger.save(bench.now, wall(0));
    bench.run_until(10.0);
    assert!(bench.ledger.save(bench.now, wall(10)).same_as(&first));
    bench.run("b", api());
    assert!(!bench.ledger.save(bench.now, wall(10)).same_as(&first));
    bench.ledger.restore(bench.now, wall(10), &first);
    assert_eq!(bench.drain(&api()), 0);
}

#[test]
fn a_shadow_is_asked_with_its_own_memos_and_never_obeyed() {
    let shadowed = |real, shadow| {
        let mut bench = Bench::new(&(window(real) + &window(shadow).replace("[quota", "[shadow.quota")));
        assert_eq!(bench.drain(&api()), real as usize);
        let comparison = bench.status().shadow.unwrap().comparison;
        (comparison.asked, comparison.agreed, comparison.sooner, comparison.later)
    };
    assert_eq!(shadowed(5, 2), (6, 3, 0, 3));
    assert_eq!(shadowed(2, 5), (3, 2, 1, 0));
}

/// A policy that passes its trial, and then traps on every subject whose first byte is `!`.
fn trapping() -> Config {
    let mut config = Config::default();
    let settings = serde_json::json!({ "mode": "panic", "only": "!" });
    let policy = Policy::from_file(crate::support::rogue()).unwrap().settings(settings);
    config.quotas.insert("api".into(), QuotaConfig::new([policy]));
    config
}

#[test]
fn a_policy_that_faults_refuses_and_is_asked_less_and_less() {
    let mut bench = Bench::starting_at(Instant::from_wall(wall(0)), &trapping());
    assert!(!bench.run("bad", api().subject("!")));
    assert!(bench.run("good", api()));
    bench.run_until(3600.0);
    assert_eq!(bench.story(), "good@0");
    assert!(bench.policy_calls() < 140, "{}", bench.policy_calls());
    assert_says(bench.status().policies[0].last_fault.as_ref().unwrap(), "the rogue gives up");

    bench.apply(FIRST, &window(1));
    bench.run_until(3600.0);
    assert_eq!(bench.served[1], ("bad".into(), SECOND * 3600));
}
