//! Turns a command's output into text that a terminal can only display.

use std::fmt::Write;

use paceline::internals::Printable;

/// Spells out bytes that are not UTF-8, and every control character but tabs and line ends.
///
/// Each character is judged alone, so it makes no difference where a sequence was split.
pub fn printable(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for part in chunk.valid().split_inclusive(['\n', '\t']) {
            let content = ["\r\n", "\n", "\t"].iter().find_map(|end| part.strip_suffix(end)).unwrap_or(part);
            if content.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
                text.push_str(part);
            } else {
                let _ = write!(text, "{}{}", Printable(content), &part[content.len()..]);
            }
        }
        let _ = write!(text, "{}", chunk.invalid().escape_ascii());
    }
    text
}

/// The length of `bytes` without a last UTF-8 character that may be incomplete.
pub fn whole_characters(bytes: &[u8]) -> usize {
    let mut last_three = bytes.len().saturating_sub(3)..bytes.len();
    last_three.rfind(|at| bytes[*at] >= 0xc0).unwrap_or(bytes.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_and_controls_are_spelled_out() {
        let cases: [(&[u8], &str); 7] = [
            ("é\t漢 \\n \"q\"\r\nb\n".as_bytes(), "é\t漢 \\n \"q\"\r\nb\n"),
            (b"\x1b]0;title\x07\n", "\\u{1b}]0;title\\u{7}\n"),
            ("\u{9b}2J".as_bytes(), "\\u{9b}2J"),
            (b"\x9b2J caf\xe9", "\\x9b2J caf\\xe9"),
            (b"failed\rfine\n", "failed\\rfine\n"),
            (b"a\x08\x0c\x7f", "a\\u{8}\\u{c}\\u{7f}"),
            ("a\u{202e}b".as_bytes(), "a\\u{202e}b"),
        ];
        for (bytes, shown) in cases {
            assert_eq!(printable(bytes), shown);
        }
    }

    #[test]
    fn no_bytes_leave_a_control_character_however_they_are_split() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let bytes = Vec::from_iter((0..12).map(|_| random.choice(*b"\x1b\xc2\x9b\x9d\r\n[Ja").unwrap()));
            let (first, second) = bytes.split_at(random.usize(..=bytes.len()));
            let shown = (printable(first) + &printable(second)).replace("\r\n", "").replace('\n', "");
            assert!(!shown.contains(char::is_control), "{bytes:?}");
        }
    }
}
