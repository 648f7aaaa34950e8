//! Runs a policy natively, under plain `cargo test`, with [`Context::fake`] and [`Pool::fake`].
//!
//! ```
//! # use paceline_policy::*;
//! # #[derive(serde::Deserialize, schemars::JsonSchema)]
//! # struct Linear { step: Span }
//! # impl Backoff for Linear {
//! #     fn after_run(&self, run: &Finished, _: &mut Context) -> Option<Timer> {
//! #         Some(Timer::after(self.step * run.failures()))
//! #     }
//! # }
//! let policy: Linear = testing::backoff(r#"{ "step": "2s" }"#).unwrap();
//! let third = Finished::new(testing::at("0s"), Outcome::Failed).with_failures(3);
//! assert_eq!(policy.after_run(&third, &mut Context::fake()), Some(Timer::after(testing::span("6s"))));
//! ```

mod context;
mod pool;

pub(crate) use self::context::Host;
pub(crate) use self::pool::HostPool;
#[cfg(doc)]
use crate::Pool;
use crate::{Backoff, Balance, Context, Dedup, Instant, Limit, Settings, Slot, Span, settings};

/// Where a test's timeline starts: far above zero, as a host's does.
pub const START: Instant = Instant::from_nanos(1_000_000_000_000_000_000);

/// The span that `text` spells, such as `1h30m`.
#[track_caller]
pub fn span(text: &str) -> Span {
    humantime::parse_duration(text).expect("a duration such as 1h30m").into()
}

/// The instant that long after [`START`].
#[track_caller]
pub fn at(text: &str) -> Instant {
    START + span(text)
}

/// A dedup policy with these settings, or the error that an operator would see.
pub fn dedup<P: Dedup>(json: &str) -> Result<P, String> {
    configured(json, Slot::Dedup, P::configure)
}

/// A limit policy with these settings, or the error that an operator would see.
pub fn limit<P: Limit>(json: &str) -> Result<P, String> {
    configured(json, Slot::Limit, P::configure)
}

/// A limit policy that serves as a quota with these settings, or the error that an operator would see.
pub fn quota<P: Limit>(json: &str) -> Result<P, String> {
    configured(json, Slot::Quota, P::configure)
}

/// A backoff policy with these settings, or the error that an operator would see.
pub fn backoff<P: Backoff>(json: &str) -> Result<P, String> {
    configured(json, Slot::Backoff, P::configure)
}

/// A balance policy with these settings and no members yet, or the error that an operator would see.
pub fn balance<P: Balance>(json: &str) -> Result<P, String> {
    configured(json, Slot::Balance, P::configure)
}

fn configured<P: Settings>(
    json: &str,
    slot: Slot,
    configure: fn(&mut P, Slot, &mut Context) -> Result<(), String>,
) -> Result<P, String> {
    let mut policy = settings::parse(json)?;
    configure(&mut policy, slot, &mut Context::fake())?;
    Ok(policy)
}
