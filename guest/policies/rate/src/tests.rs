use paceline_policy::testing::{self, at, span};

use super::*;

/// A policy and its memos, which stay when the settings change.
struct Bench {
    policy: Rate,
    cx: Context,
}

impl Bench {
    fn limit(settings: &str) -> Self {
        Self { policy: testing::limit(settings).unwrap(), cx: Context::fake() }
    }

    fn quota(settings: &str) -> Self {
        Self { policy: testing::quota(settings).unwrap(), cx: Context::fake() }
    }

    fn swap(&mut self, settings: &str) {
        self.policy = testing::limit(settings).unwrap();
    }

    fn admit(&mut self, key: &str, start: Start) -> Admission {
        self.policy.admit(&start, self.cx.set_key(key).set_now(start.now()))
    }

    fn ask(&mut self, key: &str, time: &str) -> Admission {
        self.admit(key, Start::new(at(time)))
    }

    /// How many starts it admits in one instant.
    fn drain(&mut self, key: &str, time: &str) -> usize {
        (0..1000).take_while(|_| self.ask(key, time) == Admission::Go).count()
    }

    fn finish(&mut self, key: &str, run: Finished) {
        self.policy.on_finish(&run, self.cx.set_key(key).set_now(run.ended()));
    }
}

fn wait(scope: Scope, time: &str) -> Admission {
    Admission::wait(scope, at(time))
}

#[test]
fn by_default_a_key_gets_fifty_starts_and_then_one_a_second() {
    let mut rate = Bench::limit("{}");
    assert_eq!(rate.drain("a/x", "0s"), 50);
    assert_eq!(rate.ask("a/x", "300ms"), wait(Scope::Key, "1s"));
    assert_eq!(rate.ask("a/y", "300ms"), Admission::Go);
    assert_eq!(rate.drain("a/x", "2.5s"), 2);
    assert_eq!(rate.ask("a/x", "2.5s"), wait(Scope::Key, "3s"));
}

#[test]
fn the_default_costs_two_imports_and_no_feedback() {
    let mut rate = Bench::limit("{}");
    rate.ask("a/x", "0s");
    assert_eq!((rate.cx.imports(), rate.policy.wanted()), (2, false));
}

#[test]
fn a_bucket_that_is_off_costs_nothing() {
    for off in [r#"{ "per_key": {} }"#, r#"{ "per_key": { "every": "0s", "burst": 3 } }"#] {
        let mut rate = Bench::limit(off);
        assert_eq!((rate.drain("a/x", "0s"), rate.cx.imports()), (1000, 0));
    }
    assert_eq!(Bench::quota("{}").drain("", "0s"), 1000);
}

#[test]
fn a_bucket_is_remembered_only_until_it_would_be_full() {
    let mut rate = Bench::limit("{}");
    rate.ask("a/x", "0s");
    rate.ask("a/x", "400ms");
    assert_eq!(rate.cx.remembered_until(Scope::Key), Some(at("2s")));
}

#[test]
fn a_refusal_names_the_widest_scope_and_takes_nothing() {
    let mut rate = Bench::limit(
        r#"{ "overall": { "every": "1s", "burst": 2 }, "per_group": { "every": "10s" }, "per_key": { "every": "1m" } }"#,
    );
    assert_eq!(rate.ask("a/x", "0s"), Admission::Go);
    assert_eq!(rate.ask("a/x", "0s"), wait(Scope::Group, "10s"));
    assert_eq!(rate.ask("b/x", "0s"), Admission::Go);
    assert_eq!(rate.ask("a/x", "0s"), wait(Scope::All, "1s"));
    assert_eq!(rate.ask("a/x", "10s"), wait(Scope::Key, "1m"));
    assert_eq!(rate.ask("a/y", "10s"), Admission::Go);
}

#[test]
fn looser_settings_bring_no_old_debt() {
    let mut rate = Bench::limit(r#"{ "per_key": { "every": "1h", "burst": 50 } }"#);
    rate.drain("a/x", "0s");
    rate.swap(r#"{ "per_key": { "every": "1s", "burst": 50 } }"#);
    assert_eq!(rate.drain("a/x", "10s"), 10);
}

#[test]
fn a_smaller_burst_brings_no_old_debt() {
    let mut rate = Bench::limit("{}");
    rate.drain("a/x", "0s");
    rate.swap(r#"{ "per_key": { "every": "1s", "burst": 2 } }"#);
    assert_eq!(rate.ask("a/x", "0s"), wait(Scope::Key, "1s"));
}

#[test]
fn tighter_settings_bring_no_free_burst() {
    let mut rate = Bench::limit("{}");
    rate.drain("a/x", "0s");
    rate.swap(r#"{ "per_key": { "every": "1h", "burst": 50 } }"#);
    assert_eq!(rate.ask("a/x", "10s"), wait(Scope::Key, "1h"));
    assert_eq!(rate.drain("a/x", "1h"), 1);
}

#[test]
fn rest_counts_from_the_last_finish() {
    let mut rate = Bench::limit(r#"{ "rest": "2s" }"#);
    let after_run = |time| Start::new(at(time)).with_last_run(Some(at("5s")));
    assert_eq!(rate.admit("a/x", after_run("6s")), wait(Scope::Key, "7s"));
    assert_eq!(rate.admit("a/x", after_run("7s")), Admission::Go);
}

#[test]
fn a_full_group_waits_for_a_finish() {
    let mut rate = Bench::limit(r#"{ "max_running_per_group": 2, "rest": "1s" }"#);
    let start = Start::new(at("0s")).with_running(9);
    assert_eq!(rate.admit("a/x", start.with_running_in_group(1)), Admission::Go);
    assert_eq!(
        rate.admit("a/x", start.with_running_in_group(2).with_last_run(Some(at("0s")))),
        Admission::Wait(Pause::new(Scope::Group, Instant::MAX).wake_on_finish()),
    );
}

#[test]
fn a_quota_refuses_a_rest_that_it_could_not_keep() {
    assert!(testing::quota::<Rate>(r#"{ "rest": "1s" }"#).is_err_and(|error| error.contains("`rest`")));
}

#[test]
fn a_quota_charges_the_cost_and_never_admits_one_above_the_burst() {
    let mut rate = Bench::quota(r#"{ "overall": { "every": "1s", "burst": 5 } }"#);
    let call = |cost| Start::new(at("0s")).with_cost(cost);
    assert_eq!(rate.admit("", call(4)), Admission::Go);
    assert_eq!(rate.admit("", call(3)), wait(Scope::All, "2s"));
    assert_eq!(
        rate.admit("", call(6)),
        Admission::Never("a cost of 6 is above the `overall` burst of 5".into())
    );
}

#[test]
fn retry_after_pauses_that_subject_of_a_quota() {
    let mut rate = Bench::quota("{}");
    let call = |outcome, hint| Finished::new(at("1s"), outcome).with_hint(Some(span(hint)));
    rate.finish("alice", call(Outcome::Throttled, "1m"));
    rate.finish("alice", call(Outcome::Throttled, "5s"));
    rate.finish("bob", call(Outcome::Failed, "1m"));
    assert_eq!(rate.ask("alice", "2s"), wait(Scope::Key, "61s"));
    assert_eq!(rate.ask("bob", "2s"), Admission::Go);
    assert_eq!(rate.ask("alice", "61s"), Admission::Go);
}

#[test]
fn only_listed_outcomes_give_tokens_back() {
    let mut rate = Bench::quota(r#"{ "overall": { "every": "1h", "burst": 3 }, "refund_on": ["failed"] }"#);
    rate.drain("", "0s");
    rate.finish("", Finished::new(at("1s"), Outcome::Succeeded));
    assert_eq!(rate.ask("", "1s"), Admission::Wait(Pause::new(Scope::All, at("1h")).wake_on_finish()));
    rate.finish("", Finished::new(at("1s"), Outcome::Failed).with_cost(2));
    assert_eq!(rate.drain("", "1s"), 2);
    rate.finish("", Finished::new(at("1s"), Outcome::Failed).with_cost(u32::MAX));
    assert_eq!(rate.drain("", "1s"), 3);
}

#[test]
fn a_clock_that_lags_the_fleet_refills_nothing_twice() {
    let mut rate = Bench::quota(r#"{ "overall": { "every": "1s", "burst": 2 } }"#);
    assert_eq!(rate.ask("", "10s"), Admission::Go);
    assert_eq!(rate.drain("", "9s"), 1);
    assert_eq!(rate.ask("", "10s"), wait(Scope::All, "11s"));
}

#[test]
fn the_end_of_time_saturates() {
    let mut rate = Bench::limit(r#"{ "per_key": { "every": "182500d" }, "rest": "182500d" }"#);
    let late = Start::new(Instant::MAX - span("1s"));
    assert_eq!(rate.admit("a/x", late), Admission::Go);
    assert_eq!(
        rate.admit("a/x", late.with_last_run(Some(Instant::MAX))),
        Admission::wait(Scope::Key, Instant::MAX)
    );
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (settings, error) in [
        (
            r#"{ "overall": { "every": "1s", "burst": 0 } }"#,
            "`overall.burst`: expected a whole number from 1 to 4294967295, not the number 0",
        ),
        (r#"{ "per_key": { "burst": 10 } }"#, "`per_key`: `burst` does nothing without `every`"),
        (
            r#"{ "per_group": { "every": "109500d", "burst": 2 } }"#,
            "`per_group`: `every` times `burst` must be under 584 years",
        ),
    ] {
        assert_eq!(testing::limit::<Rate>(settings).err().unwrap(), error);
    }
}
