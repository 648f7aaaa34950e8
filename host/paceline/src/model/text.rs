use std::fmt::{self, Write};
use std::time::Duration;

/// Shows text from outside with its control characters escaped, so that a terminal or a log cannot take
/// it for a command or a line of its own.
#[derive(Clone, Copy, Debug)]
pub struct Printable<'a>(pub &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.chars() {
            let reorders = matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
            if character.is_control() || reorders {
                write!(out, "{}", character.escape_default())?;
            } else {
                out.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// Shows a duration to the precision that a person reads: `250ms`, `5.25s`, `1m 30s`, `2h 5m`.
#[derive(Clone, Copy, Debug)]
pub struct Rounded(pub Duration);

impl fmt::Display for Rounded {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let millis = (self.0.as_micros() + 500) / 1000;
        let rounded = |unit: u128| (millis + unit / 2) / unit;
        let pair =
            |small: u128, per_large: u128, units: [&str; 2]| match (small / per_large, small % per_large) {
                (large, 0) => format!("{large}{}", units[0]),
                (large, small) => format!("{large}{} {small}{}", units[0], units[1]),
            };
        out.pad(&match millis {
            0..1000 => format!("{millis}ms"),
            1000..59_995 => format!("{}s", rounded(10) as f64 / 100.0),
            59_995..3_599_500 => pair(rounded(1000), 60, ["m", "s"]),
            3_599_500..86_370_000 => pair(rounded(60_000), 60, ["h", "m"]),
            _ => pair(rounded(3_600_000), 24, ["d", "h"]),
        })
    }
}

/// The longest start of `text` that fits in `bytes`.
pub fn truncated(text: &str, bytes: usize) -> &str {
    &text[..text.floor_char_boundary(bytes)]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escape_sequences_and_line_ends_are_spelled_out() {
        assert_eq!(Printable("é \"a\"\x1b[2J\n\u{202e}").to_string(), r#"é "a"\u{1b}[2J\n\u{202e}"#);
    }

    #[test]
    fn durations_show_two_units_at_most() {
        let shown =
            [250, 5250, 59_999, 90_400, 7_500_000, 604_800_000].map(|ms| Rounded(Duration::from_millis(ms)));
        assert_eq!(shown.map(|span| span.to_string()), ["250ms", "5.25s", "1m", "1m 30s", "2h 5m", "7d"]);
    }

    #[test]
    fn truncation_keeps_characters_whole() {
        assert_eq!(truncated("aé", 2), "a");
        assert_eq!(truncated("aé", 9), "aé");
    }
}
