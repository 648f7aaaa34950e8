//! How soon events may run a key that could be feeding itself.
//!
//! Both functions take `wanted`, the time that the event would get undamped, and give one that is no sooner. Neither
//! puts off a plan that is pending, which may be for news.

use paceline_policy::{Context, Event, Instant, Memo, Outcome, Scope, Span, Trigger};

/// A failing key's allowance of early runs. The burst and an hour's refill make 120 runs, which leaves a key whose
/// echo is slow enough to pass for news under 150 an hour with its retries.
const ALLOWANCE_BURST: u32 = 20;
const ALLOWANCE_EVERY: Span = Span::from_secs(36);
/// Echoes stop at half the allowance, so that news finds the other half.
const ECHO_BURST: u32 = ALLOWANCE_BURST / 2;
/// A key whose failed runs wait for the shared retry budget is one of many, and their allowances add up.
const OUTAGE_BURST: u32 = 5;

/// The gaps between a failing key's runs for echoes grow fourfold.
const FIRST_FAILING_GAP: Span = Span::from_secs(1);
const MAX_FAILING_GAP: Span = Span::from_secs(1000);

/// A healthy key gets this many runs for echoes with no gap, since some reconcilers take a step with each write.
const FREE_ECHO_RUNS: u32 = 5;
/// The gaps after those double.
const FIRST_HEALTHY_GAP: Span = Span::from_millis(250);
const MAX_HEALTHY_GAP: Span = Span::from_mins(5);

/// How long a memo outlasts the run that it planned, which may wait for a worker and be slow.
const MEMO_MARGIN: Span = Span::from_mins(10);

/// A key's memo. Runs are known by their [`Context::starts`].
#[derive(Clone, Copy, PartialEq)]
struct Recent {
    /// When the allowance will be full again.
    full_at: Instant,
    /// The run that the latest news followed, while the key was failing.
    news_after: Option<u16>,
    /// The run that the latest echo followed, while the key was healthy.
    echo_after: u16,
    /// How many runs in a row, up to that one, served only echoes.
    echo_runs: u32,
}

impl Memo for Recent {
    fn pack(self) -> [u64; 4] {
        let news_after = self.news_after.map_or(u32::MAX, u32::from);
        (self.full_at, news_after, u32::from(self.echo_after), self.echo_runs).pack()
    }

    fn unpack(words: [u64; 4]) -> Self {
        let (full_at, news_after, echo_after, echo_runs): (_, u32, u32, _) = Memo::unpack(words);
        Self { full_at, news_after: news_after.try_into().ok(), echo_after: echo_after as u16, echo_runs }
    }
}

impl Recent {
    const NONE: Self = Self { full_at: Instant::MIN, news_after: None, echo_after: 0, echo_runs: 0 };

    fn remember(self, due: Instant, cx: &mut Context) {
        cx.remember(Scope::Key, self, self.full_at.max(due) + MEMO_MARGIN);
    }
}

/// When an event may run a failing key before its retry.
pub fn early_run_due(event: &Event, is_echo: bool, wanted: Instant, cx: &mut Context) -> Instant {
    let (now, starts) = (event.now(), cx.starts());
    let mut recent = cx.recall(Scope::Key).unwrap_or(Recent::NONE);
    let (mut earliest, mut burst) = (wanted, ALLOWANCE_BURST);
    if is_echo {
        // The runs that news earned are no sign of a loop, and children often change in quick succession.
        let since_news = recent.news_after.map(|run| starts.wrapping_sub(run).saturating_sub(1));
        if since_news != Some(0) {
            burst = ECHO_BURST;
        }
        let echo_runs = event.early_runs().min(since_news.map_or(u32::MAX, u32::from));
        if let (Some(gaps), Some(ended)) = (echo_runs.checked_sub(1), event.last_run()) {
            let gap = FIRST_FAILING_GAP.doubled(gaps.saturating_mul(2)).min(MAX_FAILING_GAP);
            earliest = earliest.max(ended + gap);
        }
    } else {
        recent.news_after = Some(starts);
        if cx.awaits_budget() && cx.last_outcome() != Some(Outcome::Waiting) {
            burst = OUTAGE_BURST;
        }
    }

    // At most one run is taken on credit. If a retry serves its event first, the next event has its place.
    let capacity = ALLOWANCE_EVERY * burst;
    let mut full_at = recent.full_at.max(now);
    if full_at - capacity <= now {
        full_at += ALLOWANCE_EVERY;
    }
    let due = earliest.max(full_at - capacity);
    let due = match cx.plan_due().filter(|&pending| pending <= due.max(now)) {
        Some(pending) => pending.max(wanted),
        None => {
            recent.full_at = full_at;
            due
        }
    };
    recent.remember(due, cx);
    due
}

/// When an echo may run a healthy key.
pub fn healthy_echo_due(event: &Event, wanted: Instant, cx: &mut Context) -> Instant {
    // Most echoes follow a run for an edit or a timer, and need no memo.
    let Some(ended) = event.last_run().filter(|_| cx.last_trigger() == Some(Trigger::Wait)) else {
        return wanted;
    };
    let starts = cx.starts();
    let recent = cx.recall(Scope::Key).unwrap_or(Recent::NONE);
    let echo_runs = match starts.wrapping_sub(recent.echo_after) {
        0 => recent.echo_runs.max(1),
        1 => recent.echo_runs.saturating_add(1),
        _ => 1,
    };
    let due = echo_runs.checked_sub(FREE_ECHO_RUNS).map_or(wanted, |gaps| {
        let spaced = ended + FIRST_HEALTHY_GAP.doubled(gaps).min(MAX_HEALTHY_GAP);
        spaced.min(cx.plan_due().unwrap_or(spaced)).max(wanted)
    });
    Recent { echo_after: starts, echo_runs, ..recent }.remember(due.max(event.now()), cx);
    due
}
