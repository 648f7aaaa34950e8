//! Numbers, times and keys as people read them.

use std::fmt::Write;
use std::time::Duration;

use paceline::config::Config;
use paceline::internals::{Printable, Rounded};
use paceline::policy::Policy;

use crate::tally::Counts;

/// A time to the nanosecond, in a form that a scenario accepts: `21m17.25s`.
pub fn exact(time: Duration) -> String {
    if time.is_zero() {
        return "0s".into();
    }
    if time < Duration::from_secs(1) {
        return format!("{}ms", f64::from(time.subsec_nanos()) / 1e6);
    }
    let (mut text, mut seconds) = (String::new(), time.as_secs());
    for (unit, size) in [("d", 86_400), ("h", 3600), ("m", 60)] {
        if seconds >= size {
            let _ = write!(text, "{}{unit}", seconds / size);
            seconds %= size;
        }
    }
    let rest = Duration::new(seconds, time.subsec_nanos());
    if !rest.is_zero() {
        let _ = write!(text, "{}s", rest.as_nanos() as f64 / 1e9);
    }
    text
}

/// A time to about three digits: `21m 17s`.
pub fn rough(time: Duration) -> String {
    if time.is_zero() { "0s".into() } else { Rounded(time).to_string() }
}

/// `1,234,567`.
pub fn number(count: u64) -> String {
    match count {
        ..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// `1 key`, `2 keys`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `9 failed, 1 succeeded`, the most common first.
pub fn outcomes(counts: &Counts) -> String {
    let mut parts: Vec<_> = counts.iter().collect();
    parts.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    parts
        .iter()
        .map(|(outcome, count)| format!("{} {outcome}", number(*count)))
        .collect::<Vec<_>>()
        .join(", ")
}

/// `4 workers, dedup on-change, limit rate, backoff exponential`.
pub fn policies(config: &Config, has_pool: bool) -> String {
    let chain = |policies: &[Policy]| policies.iter().map(Policy::origin).collect::<Vec<_>>().join(" + ");
    let mut parts = vec![
        counted(paceline::config::internals::worker_limit(config, 0) as u64, "worker"),
        format!("dedup {}", config.dedup.origin()),
        format!("limit {}", chain(&config.limit)),
        format!("backoff {}", config.backoff.origin()),
    ];
    parts.extend(has_pool.then(|| format!("balance {}", config.balance.origin())));
    if config.quotas.len() > 3 {
        parts.push(counted(config.quotas.len() as u64, "quota"));
    } else {
        parts.extend(
            config.quotas.iter().map(|(name, quota)| format!("quota.{name} {}", chain(&quota.policies))),
        );
    }
    parts.join(", ")
}

/// Text from outside, escaped, and with its middle left out if it has more than `width` characters.
pub fn shortened(text: &str, width: usize) -> String {
    let characters: Vec<char> = Printable(text).to_string().chars().collect();
    if characters.len() <= width {
        return characters.into_iter().collect();
    }
    let tail = &characters[characters.len() - (width - 1) / 2..];
    characters[..width / 2].iter().chain(&['…']).chain(tail).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_exact_time_reads_back_as_itself() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let time = Duration::from_nanos(random.u64(..) >> random.u32(8..64));
            assert_eq!(humantime::parse_duration(&exact(time)), Ok(time), "{}", exact(time));
        }
    }

    #[test]
    fn numbers_and_keys_are_made_readable() {
        assert_eq!([number(999), number(1_002_003)], ["999", "1,002,003"]);
        assert_eq!(shortened("shop/a-long-name-17", 10), "shop/…e-17");
    }
}
