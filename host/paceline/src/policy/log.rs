//! What guests say: held during a call, then passed to `tracing`, bounded in size and rate.

use std::time::Duration;

use super::bindings::context::Level;
use super::slot::Slot;
use crate::model::{Instant, Printable, truncated};

const LINE_BYTES: usize = 2048;
const BURST: u32 = 20;
const LINE_EVERY: Duration = Duration::from_secs(1);

/// Outside text, cut to the length of a line and made safe for a terminal.
pub(super) fn shown(text: &str) -> String {
    let start = truncated(text, LINE_BYTES);
    format!("{}{}", Printable(start), if start.len() < text.len() { "…" } else { "" })
}

/// What a guest said during one call.
#[derive(Default)]
pub(super) struct Said {
    lines: Vec<(Level, String)>,
    /// Lines and writes that found no room.
    unheard: u64,
    /// The end of its standard output and standard error.
    printed: Vec<u8>,
}

impl Said {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.printed.is_empty()
    }

    pub fn log(&mut self, level: Level, message: &str) {
        if level == Level::Debug && !tracing::enabled!(tracing::Level::DEBUG) {
            return;
        }
        if self.lines.len() == BURST as usize {
            self.unheard += 1;
            // An error may be a panic's message.
            if level != Level::Error {
                return;
            }
            self.lines.pop();
        }
        self.lines.push((level, shown(message)));
    }

    pub fn print(&mut self, bytes: &[u8]) {
        self.unheard += u64::from(self.printed.len() + bytes.len() > LINE_BYTES);
        self.printed.extend(&bytes[bytes.len().saturating_sub(LINE_BYTES)..]);
        self.printed.drain(..self.printed.len().saturating_sub(LINE_BYTES));
    }

    /// Takes what most likely explains a trap: a last line at level `error`, or else what was printed.
    pub fn take_last_words(&mut self) -> Option<String> {
        if let Some((_, line)) = self.lines.pop_if(|(level, _)| *level == Level::Error) {
            return Some(line);
        }
        let printed = std::mem::take(&mut self.printed);
        let printed = String::from_utf8_lossy(&printed);
        // Rust's advice to set RUST_BACKTRACE is of no use without an environment.
        let lines: Vec<_> = printed.lines().filter(|line| !line.contains("RUST_BACKTRACE")).collect();
        Some(shown(lines.join(" ").trim())).filter(|words| !words.is_empty())
    }
}

/// Passes one guest's lines on, so many a second.
#[derive(Default)]
pub(super) struct Throttle {
    /// When the bucket will be full again.
    full_at: Option<Instant>,
    dropped: u64,
    /// Calls that said more than a full bucket takes.
    pub floods: u64,
}

impl Throttle {
    #[cold]
    pub fn pass_on(&mut self, said: Said, now: Instant, slot: Slot, policy: &str) {
        self.dropped += said.unheard;
        self.floods += u64::from(said.unheard > 0);
        let printed = String::from_utf8_lossy(&said.printed);
        let printed = printed.lines().filter(|line| !line.is_empty()).map(|line| (Level::Info, shown(line)));
        for (level, line) in said.lines.into_iter().chain(printed) {
            let full_at = self.full_at.map_or(now, |at| at.max(now));
            if full_at - now >= LINE_EVERY * BURST {
                self.dropped += 1;
                continue;
            }
            self.full_at = Some(full_at + LINE_EVERY);
            let dropped = Some(std::mem::take(&mut self.dropped)).filter(|&lines| lines > 0);
            match level {
                Level::Debug => tracing::debug!(%slot, %policy, dropped, "{line}"),
                Level::Info => tracing::info!(%slot, %policy, dropped, "{line}"),
                Level::Warn => tracing::warn!(%slot, %policy, dropped, "{line}"),
                Level::Error => tracing::error!(%slot, %policy, dropped, "{line}"),
            }
        }
    }
}
