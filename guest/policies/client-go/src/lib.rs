//! The `client-go` backoff policy: `DefaultControllerRateLimiter`, as controller-runtime drives it.

use paceline_policy::{Backoff, Context, Finished, Instant, Outcome, Scope, Span, Timer, export};
use schemars::JsonSchema;
use serde::Deserialize;

const BASE: Span = Span::from_millis(5);
const MAX: Span = Span::from_secs(1000);
const TOKEN_EVERY: Span = Span::from_millis(100);
const BURST: u32 = 100;

#[derive(Deserialize, JsonSchema)]
struct ClientGo {}

impl Backoff for ClientGo {
    fn ignores_plain_success(&self) -> bool {
        true
    }

    fn after_run(&self, run: &Finished, cx: &mut Context) -> Option<Timer> {
        let after = match run.outcome() {
            Outcome::Succeeded => run.hint()?,
            Outcome::Terminal => return None,
            Outcome::Waiting | Outcome::Failed | Outcome::Throttled => {
                let per_key = BASE.doubled(run.attempts().saturating_sub(1)).min(MAX);
                let shared = match run.replay() {
                    false => reserve_token(run.ended(), cx),
                    true if cx.awaits_budget() => run.last_delay(),
                    true => Span::ZERO,
                };
                // It advances none itself, but a policy that takes over then knows to keep the retry's place.
                if shared > per_key {
                    cx.allow_advance(per_key);
                }
                per_key.max(shared)
            }
        };
        Some(Timer::after(after).priority(cx.follow_up_priority()))
    }
}

/// Takes a token, on credit if there is none, and says how long until it is there.
fn reserve_token(now: Instant, cx: &mut Context) -> Span {
    let full_at = cx.recall(Scope::All).unwrap_or(now).max(now) + TOKEN_EVERY;
    cx.remember(Scope::All, full_at, full_at);
    (full_at - now) - TOKEN_EVERY * BURST
}

export!(ClientGo: backoff);

#[cfg(test)]
mod tests {
    use paceline_policy::testing::{START, at, span};

    use super::*;

    fn delay(run: Finished, cx: &mut Context) -> Option<Span> {
        ClientGo {}.after_run(&run, cx.set_now(run.ended())).map(|timer| timer.after)
    }

    fn failure() -> Finished {
        Finished::new(START, Outcome::Failed)
    }

    #[test]
    fn every_attempt_doubles_the_delay_even_an_early_one() {
        for (attempts, expected) in
            [(1, "5ms"), (2, "10ms"), (18, "655.36s"), (19, "1000s"), (u32::MAX, "1000s")]
        {
            let early = failure().with_attempts(attempts).with_backoff_left(Some(span("1s")));
            assert_eq!(delay(early, &mut Context::fake()), Some(span(expected)));
        }
    }

    #[test]
    fn past_a_hundred_failures_the_shared_bucket_spaces_retries() {
        let mut cx = Context::fake();
        let delays: Vec<_> = (0..102).filter_map(|_| delay(failure(), &mut cx)).collect();
        assert_eq!(delays[99..], ["5ms", "100ms", "200ms"].map(span));
        assert_eq!(delay(failure().with_ended(at("250ms")), &mut cx), Some(span("50ms")));
    }

    #[test]
    fn a_hint_counts_only_after_success() {
        let hinted =
            |outcome| delay(Finished::new(START, outcome).with_hint(Some(span("1m"))), &mut Context::fake());
        assert_eq!(hinted(Outcome::Succeeded), Some(span("1m")));
        assert_eq!(hinted(Outcome::Throttled), Some(BASE));
        assert_eq!(hinted(Outcome::Waiting), Some(BASE));
        assert_eq!(hinted(Outcome::Terminal), None);
    }

    #[test]
    fn a_replay_takes_no_token() {
        let mut cx = Context::fake();
        assert_eq!(delay(failure().with_replay(true), &mut cx), Some(BASE));
        assert_eq!(cx.remembered_until(Scope::All), None);
    }
}
