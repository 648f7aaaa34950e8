//! Recognises the HTTP answers by which a server asks its caller to slow down.
//!
//! The quota layer, the pool's service, `paceline run --http` and the Kubernetes crate all ask a
//! [`Throttling`], so they agree. These answers are throttling:
//!
//! | status | when |
//! | --- | --- |
//! | 429 | Always. |
//! | 503 | It has `Retry-After`. |
//! | 403 | It has `Retry-After`, or `x-ratelimit-remaining: 0`. |
//!
//! The wait is the longer of `Retry-After` and, if nothing remains, `x-ratelimit-reset`. The prefixes
//! `x-rate-limit-` and `ratelimit-` are read too. A point in time is counted from the answer's own `Date`, so
//! the two clocks need not agree.
//!
//! ```
//! use paceline::throttling::{Throttled, Throttling};
//!
//! // AWS throttles with 400.
//! let throttling = Throttling::default().rule(|status, headers| {
//!     let kind = headers.get("x-amzn-errortype")?.to_str().ok()?;
//!     (status == 400 && kind.starts_with("Throttling")).then(Throttled::new)
//! });
//!
//! let answer = http::Response::builder().status(400).header("x-amzn-errortype", "ThrottlingException").body(())?;
//! assert!(throttling.recognize(answer.status(), answer.headers()).is_some());
//! # Ok::<(), http::Error>(())
//! ```

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::header::{AsHeaderName, DATE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};

/// Each spelling of the header that says how many calls are left, with the one that says when more are given.
const RATE_LIMIT_HEADERS: [(&str, &str); 3] = [
    ("x-ratelimit-remaining", "x-ratelimit-reset"),
    ("x-rate-limit-remaining", "x-rate-limit-reset"),
    ("ratelimit-remaining", "ratelimit-reset"),
];

/// Servers give a reset as seconds to wait, as Unix seconds or as Unix milliseconds, and only its size tells
/// which. Both of these are in 2001, and as a wait the first would be 31 years.
const MIN_UNIX_SECONDS: Duration = Duration::from_secs(1_000_000_000);
const MIN_UNIX_MILLISECONDS: Duration = Duration::from_secs(1_000_000_000_000);

type Rule = dyn Fn(StatusCode, &HeaderMap) -> Option<Throttled> + Send + Sync;

/// The [standard rules](self), and any that the caller has added.
#[derive(Clone, Default)]
pub struct Throttling {
    rules: Vec<Arc<Rule>>,
}

impl Throttling {
    /// Adds a rule, for a server that throttles in a way of its own.
    ///
    /// Rules are asked in the order in which they were added, before the standard ones. If the rule that
    /// matches names no wait, the standard headers give it.
    #[must_use]
    pub fn rule(
        mut self,
        rule: impl Fn(StatusCode, &HeaderMap) -> Option<Throttled> + Send + Sync + 'static,
    ) -> Self {
        self.rules.push(Arc::new(rule));
        self
    }

    /// Says whether an answer is throttling, and if so for how long.
    pub fn recognize(&self, status: StatusCode, headers: &HeaderMap) -> Option<Throttled> {
        let by_rule = self.rules.iter().find_map(|rule| rule(status, headers));
        let throttled = by_rule.or_else(|| is_standard(status, headers).then(Throttled::new))?;
        let retry_after = throttled.retry_after.or_else(|| retry_after(headers).max(until_reset(headers)));
        Some(Throttled { retry_after })
    }

    /// What a response says about its call, with the wait if it was throttled.
    #[cfg(feature = "tower")]
    pub(crate) fn outcome<B>(&self, response: &http::Response<B>) -> (crate::Outcome, Option<Duration>) {
        let marked = response.extensions().get::<Throttled>().copied();
        match marked.or_else(|| self.recognize(response.status(), response.headers())) {
            Some(throttled) => {
                (crate::Outcome::Throttled, throttled.retry_after.or_else(|| retry_after(response.headers())))
            }
            None if response.status().is_server_error() => (crate::Outcome::Failed, None),
            None => (crate::Outcome::Succeeded, None),
        }
    }
}

impl fmt::Debug for Throttling {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Throttling").field("rules", &self.rules.len()).finish()
    }
}

/// An answer that asks the caller to slow down.
///
/// Where only the body tells, as with Route 53, a client can read it and put this in the response's
/// extensions. The quota layer and the pool's service look for it there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Throttled {
    retry_after: Option<Duration>,
}

impl Throttled {
    /// Throttling that names no wait.
    pub fn new() -> Self {
        Self::default()
    }

    /// Throttling that asks for this wait.
    pub fn after(wait: Duration) -> Self {
        Self { retry_after: Some(wait) }
    }

    /// The wait that the server asked for. It can be absurdly long: controllers, quotas and pools cut it.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }
}

/// The wait that `Retry-After` asks for, on an answer of any status: seconds, with or without a fraction, or a
/// date. A date in the past is no wait, and a value that cannot be read is ignored.
pub fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    values(headers, RETRY_AFTER)
        .filter_map(|text| parse_seconds(text).or_else(|| Some(until(parse_date(text)?, headers))))
        .max()
}

fn is_standard(status: StatusCode, headers: &HeaderMap) -> bool {
    // The header marks the answer as throttling even if its value cannot be read.
    let has_retry_after = || values(headers, RETRY_AFTER).any(|text| !text.is_empty());
    match status {
        StatusCode::TOO_MANY_REQUESTS => true,
        StatusCode::SERVICE_UNAVAILABLE => has_retry_after(),
        StatusCode::FORBIDDEN => has_retry_after() || spent_limits(headers).next().is_some(),
        _ => false,
    }
}

/// The name of the reset header of each limit of which nothing remains.
fn spent_limits(headers: &HeaderMap) -> impl Iterator<Item = &'static str> {
    RATE_LIMIT_HEADERS
        .into_iter()
        .filter(|(remaining, _)| {
            values(headers, *remaining).any(|text| parse_seconds(text) == Some(Duration::ZERO))
        })
        .map(|(_, reset)| reset)
}

/// The wait until a spent limit is renewed. A reset that has passed says nothing, since the call was refused
/// all the same.
fn until_reset(headers: &HeaderMap) -> Option<Duration> {
    let wait = |text| match parse_seconds(text) {
        Some(number) if number >= MIN_UNIX_MILLISECONDS => Some(until(number / 1000, headers)),
        Some(number) if number >= MIN_UNIX_SECONDS => Some(until(number, headers)),
        Some(seconds) => Some(seconds),
        None => Some(until(parse_date(text)?, headers)),
    };
    spent_limits(headers)
        .flat_map(|reset| values(headers, reset))
        .filter_map(wait)
        .filter(|wait| !wait.is_zero())
        .max()
}

/// The wait from the answer's `Date`, or from now if it has none, until a time since the Unix epoch.
fn until(time: Duration, headers: &HeaderMap) -> Duration {
    let sent = values(headers, DATE).find_map(parse_date).unwrap_or_else(|| since_epoch(SystemTime::now()));
    time.saturating_sub(sent)
}

fn values(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &str> {
    headers.get_all(name).into_iter().filter_map(|value| Some(value.to_str().ok()?.trim()))
}

/// Takes plain decimals only, since Rust would also read `NaN`, `inf` and `-1`.
fn parse_seconds(text: &str) -> Option<Duration> {
    if !text.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    Some(Duration::try_from_secs_f64(text.parse().ok()?).unwrap_or(Duration::MAX))
}

/// Reads an HTTP date or an RFC 3339 time, as the time since the Unix epoch.
fn parse_date(text: &str) -> Option<Duration> {
    let time = httpdate::parse_http_date(text).ok();
    time.or_else(|| Some(text.parse::<jiff::Timestamp>().ok()?.into())).map(since_epoch)
}

fn since_epoch(time: SystemTime) -> Duration {
    time.duration_since(UNIX_EPOCH).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 1,700,000,000 in Unix seconds.
    const SENT: (&str, &str) = ("date", "Tue, 14 Nov 2023 22:13:20 GMT");
    const SPENT: (&str, &str) = ("x-ratelimit-remaining", "0");

    /// None if the answer is not throttling, else its wait in seconds.
    fn judge(throttling: &Throttling, status: u16, headers: &[(&str, &str)]) -> Option<Option<f64>> {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
        let throttled = throttling.recognize(status.try_into().unwrap(), &headers.collect())?;
        Some(throttled.retry_after().map(|wait| wait.as_secs_f64()))
    }

    fn standard(status: u16, headers: &[(&str, &str)]) -> Option<Option<f64>> {
        judge(&Throttling::default(), status, headers)
    }

    #[test]
    fn the_status_and_the_headers_together_say_what_is_throttling() {
        let retry = ("retry-after", "7");
        assert_eq!(standard(429, &[]), Some(None));
        for status in [429, 503, 403] {
            assert_eq!(standard(status, &[retry]), Some(Some(7.0)), "{status}");
        }
        assert_eq!(standard(403, &[SPENT]), Some(None));
        assert_eq!(standard(403, &[("x-ratelimit-remaining", "12"), ("x-ratelimit-reset", "60")]), None);
        assert_eq!((standard(403, &[]), standard(503, &[]), standard(503, &[SPENT])), (None, None, None));
        for status in [200, 202, 301, 400, 404, 500] {
            assert_eq!(standard(status, &[retry, SPENT]), None, "{status}");
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_on_the_servers_clock() {
        for (text, wait) in [
            ("0", Some(0.0)),
            (" 30.5 ", Some(30.5)),
            (".25", Some(0.25)),
            (&"9".repeat(400), Some(Duration::MAX.as_secs_f64())),
            ("Tue, 14 Nov 2023 22:14:20 GMT", Some(60.0)),
            ("Tuesday, 14-Nov-23 22:14:20 GMT", Some(60.0)),
            ("2023-11-14T23:14:20+01:00", Some(60.0)),
            ("Tue, 14 Nov 2023 22:00:00 GMT", Some(0.0)),
            ("-009000-01-01T00:00:00Z", Some(0.0)),
            ("NaN", None),
            ("inf", None),
            ("-5", None),
            ("1.2.3", None),
            ("soon", None),
        ] {
            assert_eq!(standard(403, &[SENT, ("retry-after", text)]), Some(wait), "{text}");
        }
    }

    #[test]
    fn a_reset_is_a_wait_or_a_time_on_the_servers_clock() {
        for (text, wait) in [
            ("120", Some(120.0)),
            ("1700000120", Some(120.0)),
            ("1700000120.5", Some(120.5)),
            ("1700000120000", Some(120.0)),
            ("2023-11-14T22:15:20Z", Some(120.0)),
            ("1699999999", None),
            ("-1", None),
        ] {
            for (remaining, reset) in RATE_LIMIT_HEADERS {
                assert_eq!(
                    standard(403, &[SENT, (remaining, "0"), (reset, text)]),
                    Some(wait),
                    "{reset}: {text}"
                );
            }
        }
    }

    #[test]
    fn without_a_readable_date_a_time_counts_from_now() {
        let reset = (since_epoch(SystemTime::now()).as_secs() + 3600).to_string();
        let wait =
            standard(429, &[("date", "today"), SPENT, ("x-ratelimit-reset", &reset)]).flatten().unwrap();
        assert!((3000.0..=3600.0).contains(&wait), "{wait}");
    }

    #[test]
    fn the_longest_wait_binds_but_only_a_spent_limit_has_one() {
        let (retry, reset) = (("retry-after", "5"), ("x-ratelimit-reset", "60"));
        assert_eq!(standard(429, &[retry, ("retry-after", "9")]), Some(Some(9.0)));
        assert_eq!(standard(429, &[retry, SPENT, reset]), Some(Some(60.0)));
        assert_eq!(standard(403, &[retry, ("x-ratelimit-remaining", "4000"), reset]), Some(Some(5.0)));
    }

    #[test]
    fn a_callers_rule_adds_to_the_standard_ones() {
        let throttling = Throttling::default()
            .rule(|status, _| (status == 400).then(Throttled::new))
            .rule(|status, _| (status == 420).then(|| Throttled::after(Duration::from_secs(2))));
        let retry = [("retry-after", "7")];
        assert_eq!(judge(&throttling, 400, &[]), Some(None));
        assert_eq!(judge(&throttling, 400, &retry), Some(Some(7.0)));
        assert_eq!(judge(&throttling, 420, &retry), Some(Some(2.0)));
        assert_eq!(judge(&throttling, 429, &retry), Some(Some(7.0)));
        assert_eq!(judge(&throttling, 404, &retry), None);
    }
}
