use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::de::{Error, Visitor};
use serde::{Deserialize, Deserializer};

/// Months and years have no fixed length, and `1M` is mostly a slip for a minute.
const CALENDAR_UNITS: [&str; 8] = ["M", "month", "months", "y", "yr", "yrs", "year", "years"];

/// A duration as people write it: `250ms`, `5.25s`, `1h30m`, `7d`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Duration);

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        span.0
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut units = text.split(|character: char| !character.is_alphabetic());
        let problem = match humantime::parse_duration(text) {
            _ if units.any(|unit| CALENDAR_UNITS.contains(&unit)) => {
                r#"a minute is "1m"; write months and years in days, such as "30d""#.into()
            }
            Ok(duration) => return Ok(Self(duration)),
            // Its own list has months and years.
            Err(humantime::DurationError::UnknownUnit { .. }) => {
                "each number needs one of the units ns, us, ms, s, m, h, d and w".into()
            }
            Err(error) => error.to_string(),
        };
        Err(format!(r#"{text:?} is not a duration such as "250ms", "5s" or "1h30m": {problem}"#))
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(SpanVisitor)
    }
}

struct SpanVisitor;

impl Visitor<'_> for SpanVisitor {
    type Value = Span;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(r#"a duration such as "250ms", "5s" or "1h30m""#)
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Span, E> {
        text.parse().map_err(E::custom)
    }

    fn visit_i64<E: Error>(self, number: i64) -> Result<Span, E> {
        Err(needs_unit(number))
    }

    fn visit_u64<E: Error>(self, number: u64) -> Result<Span, E> {
        Err(needs_unit(number))
    }

    fn visit_f64<E: Error>(self, number: f64) -> Result<Span, E> {
        Err(needs_unit(number))
    }
}

fn needs_unit<E: Error>(number: impl fmt::Display) -> E {
    E::custom(format!(r#"a duration needs a unit and quotes, such as "{number}s" or "{number}ms""#))
}
