//! Time in whole nanoseconds. All arithmetic saturates, so no input makes a policy panic.

use std::borrow::Cow;
use std::fmt;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A length of time, up to 584 years. In settings it is text such as `250ms`, `5.25s` or `1h30m`.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span(u64);

impl Span {
    /// No time.
    pub const ZERO: Self = Self(0);
    /// The longest span. The host cuts it to its `max_delay`.
    pub const MAX: Self = Self(u64::MAX);

    /// So many nanoseconds.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// So many milliseconds.
    pub const fn from_millis(millis: u64) -> Self {
        Self(millis.saturating_mul(1_000_000))
    }

    /// So many seconds.
    pub const fn from_secs(secs: u64) -> Self {
        Self(secs.saturating_mul(1_000_000_000))
    }

    /// So many minutes.
    pub const fn from_mins(mins: u64) -> Self {
        Self::from_secs(mins.saturating_mul(60))
    }

    /// So many hours.
    pub const fn from_hours(hours: u64) -> Self {
        Self::from_secs(hours.saturating_mul(3600))
    }

    /// So many seconds. A negative number or NaN gives zero.
    pub const fn from_secs_f64(secs: f64) -> Self {
        Self((secs * 1e9) as u64)
    }

    /// In nanoseconds.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }

    /// In whole seconds.
    pub const fn as_secs(self) -> u64 {
        self.0 / 1_000_000_000
    }

    /// In seconds.
    pub const fn as_secs_f64(self) -> f64 {
        self.0 as f64 / 1e9
    }

    /// Whether it is no time.
    pub const fn is_zero(self) -> bool {
        self.0 == 0
    }

    /// Scaled by `factor`. A negative factor or NaN gives zero.
    pub const fn mul_f64(self, factor: f64) -> Self {
        Self((self.0 as f64 * factor) as u64)
    }

    /// Doubled `times` times.
    pub const fn doubled(self, times: u32) -> Self {
        match self.0 {
            0 => Self::ZERO,
            nanos if times > nanos.leading_zeros() => Self::MAX,
            nanos => Self(nanos << times),
        }
    }
}

/// A point on the host's timeline, which never goes back. It is not the time of day: for that, see
/// [`Context::wall_clock`](crate::Context::wall_clock).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(u64);

impl Instant {
    /// Before everything.
    pub const MIN: Self = Self(0);
    /// After everything.
    pub const MAX: Self = Self(u64::MAX);

    /// So many nanoseconds along the timeline.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds along the timeline.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

macro_rules! saturating {
    ($( $left:ty, $trait:ident, $method:ident, $right:ty => $output:ident, $operation:ident; )*) => {$(
        impl $trait<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$operation(other.0))
            }
        }
    )*};
}

saturating! {
    Span, Add, add, Span => Span, saturating_add;
    Span, Sub, sub, Span => Span, saturating_sub;
    Instant, Add, add, Span => Instant, saturating_add;
    Instant, Sub, sub, Span => Instant, saturating_sub;
    Instant, Sub, sub, Instant => Span, saturating_sub;
}

impl AddAssign for Span {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl SubAssign for Span {
    fn sub_assign(&mut self, other: Self) {
        *self = *self - other;
    }
}

impl AddAssign<Span> for Instant {
    fn add_assign(&mut self, span: Span) {
        *self = *self + span;
    }
}

impl Mul<u32> for Span {
    type Output = Self;

    #[inline]
    fn mul(self, times: u32) -> Self {
        Self(self.0.saturating_mul(times.into()))
    }
}

/// Division by zero gives [`Span::MAX`].
impl Div<u32> for Span {
    type Output = Self;

    #[inline]
    fn div(self, parts: u32) -> Self {
        self.0.checked_div(parts.into()).map_or(Self::MAX, Self)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self::from_secs(duration.as_secs()) + Self(duration.subsec_nanos().into())
    }
}

impl From<Span> for Duration {
    fn from(span: Span) -> Self {
        Self::from_nanos(span.0)
    }
}

impl fmt::Display for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        // humantime would count many days in months, which a setting may not.
        const DAY: u64 = 86_400_000_000_000;
        let rest = humantime::format_duration(Self::from_nanos(self.as_nanos() % DAY).into());
        match self.as_nanos() / DAY {
            0 => rest.fmt(out),
            days if rest.get_ref().is_zero() => write!(out, "{days}d"),
            days => write!(out, "{days}d {rest}"),
        }
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(SpanText)
    }
}

struct SpanText;

impl de::Visitor<'_> for SpanText {
    type Value = Span;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(r#"a duration with a unit, in quotes, such as "250ms", "5s" or "1h30m""#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Span, E> {
        let mut units = text.split(|character: char| !character.is_ascii_alphabetic());
        if units.any(|unit| unit == "M" || unit.starts_with("month") || unit.starts_with('y')) {
            let expected = r#"a duration in days at most, such as "30d"; a minute is "1m""#;
            return Err(E::invalid_value(de::Unexpected::Str(text), &expected));
        }
        humantime::parse_duration(text)
            .map(Span::from)
            .map_err(|_| E::invalid_value(de::Unexpected::Str(text), &self))
    }
}

impl JsonSchema for Span {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Span".into()
    }

    // Not the format `duration`, which means ISO 8601.
    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "string", "format": "span" })
    }
}
