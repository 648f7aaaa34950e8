//! The calls that the host leaves out, and those that it must not.

use std::time::Duration;

use paceline::Outcome;
use paceline::internals::FinishedRun;
use paceline::policy::internals::Guest;
use paceline::policy::{Policy, Slot};
use serde_json::{Value, json};

use crate::guests::{bare, rogue};
use crate::questions::*;

fn standard(name: &str, settings: Value) -> Policy {
    Policy::standard(name).unwrap().settings(settings)
}

/// Whether the question reached the guest. Only then does it count as a decision.
fn is_called(guest: &mut Guest, question: impl FnOnce(&mut Guest)) -> bool {
    let before = guest.stats();
    question(guest);
    let is_called = guest.stats().fuel > before.fuel;
    assert_eq!(guest.stats().decisions, before.decisions + u64::from(is_called));
    is_called
}

fn calls_for_events(policy: &Policy) -> [bool; 3] {
    let mut guest = start(policy, Slot::Dedup);
    [("a", 0), ("b", 0), ("c", 1)]
        .map(|(key, millis)| is_called(&mut guest, |guest| ask(guest, Slot::Dedup, key, at(millis)).unwrap()))
}

#[test]
fn a_stateless_verdict_serves_an_equal_event_about_another_key() {
    assert_eq!(calls_for_events(&standard("on-change", json!({}))), [true, false, true]);
    assert_eq!(calls_for_events(&standard("immediate", json!({}))), [true, false, true]);
}

#[test]
fn a_verdict_serves_no_other_key_if_it_used_an_import_or_the_policy_did_not_allow_it() {
    assert_eq!(calls_for_events(&rogue(json!({ "boasts": true }))), [true; 3]);
    assert_eq!(calls_for_events(&bare(&[])), [true; 3]);
}

#[test]
fn only_a_success_with_no_hint_and_no_resync_skips_the_backoff() {
    let success = FinishedRun { outcome: Outcome::Succeeded, failures: 0, attempts: 0, ..failure(at(0)) };
    let hinted = FinishedRun { hint: Some(Duration::ZERO), ..success };
    let policies = [
        (standard("exponential", json!({})), false),
        (standard("exponential", json!({ "resync": "0s" })), false),
        (standard("exponential", json!({ "resync": "1h" })), true),
        (standard("fast-slow", json!({})), false),
        (standard("fast-slow", json!({ "resync": "1h" })), true),
        (standard("client-go", json!({})), false),
        (rogue(json!({})), true),
        (bare(&[]), true),
    ];
    for (policy, hears_of_success) in policies {
        let mut guest = start(&policy, Slot::Backoff);
        let calls = [success, hinted, failure(at(0))].map(|run| {
            is_called(&mut guest, |guest| _ = about("a", |about| guest.after_run(about, &run)).unwrap())
        });
        assert_eq!(calls, [hears_of_success, true, true], "{policy:?}");
    }
}
