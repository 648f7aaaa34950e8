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
    assert!(breaker.1.recall::<Trouble>(Scope::All).is_none());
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
fn settings_that_cannot_work_are_named() {
    for (settings, named) in [
        (r#"{"failures": 0}"#, "failures"),
        (r#"{"fail_on": ["succeeded"]}"#, "`fail_on`"),
        (r#"{"open_for": "0s"}"#, "`open_for`"),
    ] {
        assert!(testing::limit::<Breaker>(settings).err().unwrap().contains(named), "{settings}");
    }
}
