//! Slow and failing backends, on a virtual clock.

use std::collections::BTreeMap;
use std::time::Duration;

use paceline::Outcome;

use crate::support::{Rig, config, named};

const CALLS: u32 = 5000;

struct Traffic {
    mean_latency: Duration,
    /// Of the calls, those that went to the member `a`.
    odd_share: f64,
}

/// `clients` make one call after another to five members. Four take about 10 ms, and `a` does as it is told.
fn traffic(settings: &str, clients: usize, odd: (Duration, Outcome)) -> Traffic {
    let mut rig = Rig::new(&config(settings), named("abcde"));
    let (mut open, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(3));
    let (mut total, mut odd_calls) = (Duration::ZERO, 0);
    for number in 0..CALLS {
        if open.len() == clients {
            let ((ends, _), (ticket, outcome)) = open.pop_first().unwrap();
            rig.now = ends;
            rig.finish(ticket, outcome);
        }
        let ticket = rig.start("");
        let is_odd = ticket.member().name() == "a";
        let (usual, outcome) = if is_odd { odd } else { (Duration::from_millis(10), Outcome::Succeeded) };
        let takes = usual.mul_f64(0.8 + 0.4 * random.f64());
        open.insert((rig.now + takes, number), (ticket, outcome));
        total += takes;
        odd_calls += u32::from(is_odd);
    }
    rig.assert_no_fallbacks();
    Traffic { mean_latency: total / CALLS, odd_share: f64::from(odd_calls) / f64::from(CALLS) }
}

#[test]
fn with_one_of_five_ten_times_slower_ewma_has_under_half_the_latency_of_round_robin() {
    for clients in [1, 10, 100] {
        let slow = (Duration::from_millis(100), Outcome::Succeeded);
        let round_robin = traffic("balance.policy = 'round-robin'", clients, slow).mean_latency;
        let ewma = traffic("balance.policy = 'ewma'", clients, slow).mean_latency;
        println!("{clients} clients: round-robin {round_robin:?}, ewma {ewma:?}");
        assert!(ewma < round_robin / 2);
    }
}

#[test]
fn under_ewma_a_backend_that_fails_fast_attracts_no_traffic_even_if_never_ejected() {
    for outcome in [Outcome::Failed, Outcome::Throttled] {
        for clients in [1, 10, 200] {
            let settings = "balance.policy = 'ewma'\nhealth.failures = 0";
            let share = traffic(settings, clients, (Duration::from_micros(100), outcome)).odd_share;
            println!("{clients} clients, {outcome}: {share}");
            assert!(share < 0.05);
        }
    }
}

#[test]
fn under_ewma_a_backend_that_succeeds_fast_does_attract_traffic() {
    let fast = (Duration::from_micros(100), Outcome::Succeeded);
    assert!(traffic("balance.policy = 'ewma'", 10, fast).odd_share > 0.35);
}

#[test]
fn under_least_conn_ejection_stops_a_backend_that_fails_fast() {
    let failing = (Duration::from_micros(100), Outcome::Failed);
    assert!(traffic("balance.policy = 'least-conn'", 10, failing).odd_share < 0.01);
}
