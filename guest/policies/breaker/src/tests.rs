use paceline_policy::testing::{self, at};

use super::*;

struct Bench(Breaker, Context);

impl Bench {
    fn new(settings: &str) -> Self {
        Self(testing::quota(settings).unwrap(), Context::fake())
    }

    /// Opened at 0s.
    fn open() -> Self {
        let mut bench = Self::new("{}");
        (0..5).for_each(|_| bench.finish("0s", "0s", Outcome::Failed));
        bench
    }

    /// A call of no length for `subject`, if it is admitted. Says whether it was.
    fn call(&mut self, subject: &str, time: &str, outcome: Outcome) -> bool {
        self.1.set_key(subject);
        let is_admitted = self.ask(time) == Admission::Go;
        if is_admitted {
            self.finish(time, time, outcome);
        }
        is_admitted
    }

    /// How many of the tenants `0..tenants` get to make one failing call each.
    fn fail_each(&mut self, tenants: usize, time: &str) -> usize {
        (0..tenants).filter(|tenant| self.call(&format!("{tenant}/x"), time, Outcome::Failed)).count()
    }

    fn ask(&mut self, time: &str) -> Admission {
        self.0.admit(&Start::new(at(time)), self.1.set_now(at(time)))
    }

    fn finish(&mut self, started: &str, ended: &str, outcome: Outcome) {
        let run = Finished::new(at(ended), outcome).with_took(at(ended) - at(started));
        self.0.on_finish(&run, self.1.set_now(at(ended)));
    }
}

#[test]
fn only_failures_in_a_row_open_it() {
    let mut breaker = Bench::new(r#"{"failures": 2}"#);
    for outcome in
        [Outcome::Failed, Outcome::Succeeded, Outcome::Throttled, Outcome::Terminal, Outcome::Failed]
    {
        breaker.finish("0s", "0s", outcome);
        assert_eq!(breaker.ask("0s"), Admission::Go);
    }
    breaker.finish("0s", "1s", Outcome::Failed);
    assert_eq!(breaker.ask("2s"), Admission::wait(Scope::All, at("31s")));
}

#[test]
fn one_probe_goes_at_a_time_and_a_lost_one_is_replaced() {
    let mut breaker = Bench::open();
    assert_eq!(breaker.ask("30s"), Admission::Go);
    assert_eq!(breaker.ask("31s"), Admission::Wait(Pause::new(Scope::All, at("90s")).wake_on_finish()));
    assert_eq!(breaker.ask("90s"), Admission::Go);
}

#[test]
fn a_failed_probe_opens_it_again_and_a_good_one_closes_it() {
    let mut breaker = Bench::open();
    assert_eq!(breaker.ask("30s"), Admission::Go);
    breaker.finish("30s", "31s", Outcome::Failed);
    assert_eq!(breaker.ask("31s"), Admission::wait(Scope::All, at("61s")));
    assert_eq!(breaker.ask("61s"), Admission::Go);
    breaker.finish("61s", "62s", Outcome::Succeeded);
    assert_eq!([breaker.ask("62s"), breaker.ask("62s")], [Admission::Go, Admission::Go]);
    assert!(breaker.1.recall::<Circuit>(Scope::All).is_none());
}

#[test]
fn a_call_that_was_already_out_neither_closes_it_nor_keeps_it_open() {
    let mut breaker = Bench::open();
    breaker.finish("0s", "5s", Outcome::Succeeded);
    breaker.finish("0s", "6s", Outcome::Failed);
    assert_eq!(breaker.ask("7s"), Admission::wait(Scope::All, at("30s")));
}

#[test]
fn the_longest_hint_keeps_one_key_open_and_no_other() {
    let mut breaker = Bench::new(r#"{"failures": 1, "scope": "key"}"#);
    let run = Finished::new(at("0s"), Outcome::Throttled).with_took(Span::MAX).with_hint(Some(Span::MAX));
    breaker.0.on_finish(&run, breaker.1.set_key("a"));
    assert_eq!(breaker.ask("1h"), Admission::wait(Scope::Key, Instant::MAX));
    breaker.1.set_key("b");
    assert_eq!(breaker.ask("1h"), Admission::Go);
}

#[test]
fn one_tenant_opens_only_its_own_breaker() {
    for (broken, other, scope) in [("a/x", "b/x", Scope::Group), ("a", "b", Scope::Key)] {
        for (settings, failures) in [("{}", 5), (r#"{"scope": "all"}"#, 5), (r#"{"failures": 1}"#, 1)] {
            let mut breaker = Bench::new(settings);
            assert_eq!((0..50).filter(|_| breaker.call(broken, "0s", Outcome::Failed)).count(), failures);
            assert_eq!(breaker.ask("1s"), Admission::wait(scope, at("30s")));
            breaker.1.set_key(other);
            assert!((0..50).all(|_| breaker.ask("1s") == Admission::Go));
            assert!(breaker.call(other, "1s", Outcome::Succeeded));
            assert!(!breaker.call(broken, "2s", Outcome::Failed), "another's success closed it");
        }
    }
}

#[test]
fn as_a_limit_the_keys_with_no_group_are_one_tenant() {
    let mut breaker = Bench(testing::limit("{}").unwrap(), Context::fake());
    assert_eq!((0..50).filter(|key| breaker.call(&key.to_string(), "0s", Outcome::Failed)).count(), 5);
    assert!(breaker.call("a/x", "0s", Outcome::Succeeded));
}

#[test]
fn a_healthy_tenants_odd_failure_does_not_add_up_with_a_broken_ones() {
    let mut breaker = Bench::new("{}");
    (0..5).for_each(|_| _ = breaker.call("broken/x", "0s", Outcome::Failed));
    assert!((0..4).all(|_| breaker.call("fine/x", "1s", Outcome::Failed)));
    assert!(breaker.call("fine/x", "1s", Outcome::Succeeded));
}

#[test]
fn an_outage_costs_the_failures_and_as_many_trials_and_then_one_call_a_period() {
    for were_healthy in [false, true] {
        let mut breaker = Bench::new("{}");
        for tenant in (0..100).filter(|_| were_healthy) {
            assert!(breaker.call(&format!("{tenant}/x"), "0s", Outcome::Succeeded));
        }
        let calls = ["1s", "30s", "31030ms", "33s", "61060ms"].map(|time| breaker.fail_each(100, time));
        assert_eq!(calls, [10, 0, 1, 0, 1]);
        assert!(breaker.call("99/x", "92s", Outcome::Succeeded));
        assert!((0..100).all(|tenant| breaker.call(&format!("{tenant}/x"), "92s", Outcome::Succeeded)));
    }
}

#[test]
fn a_tenant_whose_last_call_succeeded_passes_any_number_of_broken_ones() {
    let mut breaker = Bench::new("{}");
    assert!(breaker.call("fine/x", "0s", Outcome::Succeeded));
    breaker.fail_each(100, "1s");
    assert!(!breaker.call("unknown/x", "2s", Outcome::Succeeded));
    assert!(breaker.call("fine/x", "2s", Outcome::Succeeded));
}

#[test]
fn the_probe_goes_first_to_the_tenant_that_has_rested_longest() {
    let mut breaker = Bench::new("{}");
    breaker.fail_each(5, "0s");
    assert!(breaker.call("0/x", "31s", Outcome::Failed));
    assert!(!breaker.call("0/x", "61600ms", Outcome::Failed));
    assert!(breaker.call("4/x", "61600ms", Outcome::Succeeded));
}

#[test]
fn a_tenant_that_the_shared_breaker_refuses_has_not_used_its_own_probe() {
    let mut breaker = Bench::new("{}");
    (0..5).for_each(|_| _ = breaker.call("a/x", "0s", Outcome::Failed));
    breaker.fail_each(3, "20s");
    assert!(!breaker.call("a/x", "35s", Outcome::Succeeded));
    assert!(breaker.call("new/x", "36s", Outcome::Succeeded));
    assert!(breaker.call("a/x", "36s", Outcome::Succeeded));
}

#[test]
fn the_hint_of_an_outage_holds_back_the_trials_too() {
    let mut breaker = Bench::new("{}");
    breaker.fail_each(7, "0s");
    for key in ["a/x", "b/x", "c/x"] {
        breaker.1.set_key(key);
        assert_eq!(breaker.ask("0s"), Admission::Go);
        let run = Finished::new(at("0s"), Outcome::Throttled).with_hint(Some(Span::from_mins(10)));
        breaker.0.on_finish(&run, &mut breaker.1);
    }
    assert_eq!(["9m", "10m"].map(|time| breaker.fail_each(100, time)), [0, 1]);
}

#[test]
fn with_scope_group_no_outage_reaches_another_group() {
    assert_eq!(Bench::new(r#"{"scope": "group"}"#).fail_each(100, "0s"), 100);
}

#[test]
fn a_breaker_that_release_1_left_open_stays_open_until_its_probe() {
    for probing in [false, true] {
        let mut breaker = Bench::new("{}");
        breaker.1.remember(Scope::All, (5_u32, at("0s"), at("30s"), probing), at("1h"));
        breaker.1.set_key("a/x");
        assert_eq!(breaker.ask("1s"), wait(Scope::All, at("30s"), probing));
        assert!(breaker.call("a/x", "30s", Outcome::Failed));
        assert!(breaker.call("b/x", "31s", Outcome::Succeeded));
    }
}

#[test]
fn settings_that_cannot_work_are_named() {
    for (settings, named) in [
        (r#"{"failures": 0}"#, "failures"),
        (r#"{"fail_on": ["succeeded"]}"#, "`fail_on`"),
        (r#"{"open_for": "0s"}"#, "`open_for`"),
    ] {
        assert!(testing::limit::<Breaker>(settings).err().unwrap().contains(named), "{settings}");
    }
}
