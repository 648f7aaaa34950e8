//! A question for any slot, its answer, and how both read in a report.

use std::fmt::{self, Debug, Display, Formatter};
use std::time::Duration;

use paceline::internals::{
    About, Admission, Arrival, FinishedRun, Instant, KeyState, Labels, Plan, Printable, Start, Timer,
    truncated,
};
use paceline::policy::internals::{Fault, Guest, PoolView};

pub struct Question {
    pub now: Instant,
    pub key: String,
    pub labels: Labels,
    pub error: Option<String>,
    pub state: KeyState,
    pub kind: Kind,
}

pub enum Kind {
    Event(Arrival),
    Start(Start),
    Feedback(FinishedRun),
    Finish(FinishedRun),
    Pick { hashed: bool, affinity: Option<u32>, pool: PoolView },
}

#[derive(PartialEq)]
pub enum Answer {
    Plan(Option<Plan>),
    Admission(Admission),
    Heard,
    Timer(Option<Timer>),
    Member(Option<u32>),
}

impl Question {
    pub fn with_about<T>(&self, use_it: impl FnOnce(About<'_>) -> T) -> T {
        let group = self.key.split_once('/').map_or("", |(group, _)| group);
        let (key, group, error) =
            (self.key.as_str().into(), group.into(), self.error.as_deref().map(Into::into));
        use_it(About {
            labels: &self.labels,
            error: error.as_ref(),
            state: self.state,
            ..About::new(&key, &group)
        })
    }

    /// Also gives the time that the guest took.
    pub fn put_to(&self, guest: &mut Guest) -> (Result<Answer, Fault>, Duration) {
        let mut view =
            if let Kind::Pick { pool, .. } = &self.kind { pool.clone() } else { PoolView::default() };
        self.with_about(|about| {
            let began = std::time::Instant::now();
            let answer = match &self.kind {
                Kind::Event(arrival) => guest.on_event(about, arrival).map(Answer::Plan),
                Kind::Start(start) => guest.admit_alone(about, start).map(Answer::Admission),
                Kind::Feedback(run) => guest.tell_alone(about, run).unwrap_or(Ok(())).map(|()| Answer::Heard),
                Kind::Finish(run) => guest.after_any_run(about, run).map(Answer::Timer),
                Kind::Pick { hashed, affinity, .. } => {
                    let hash_key = hashed.then_some(self.key.as_bytes());
                    guest.pick(self.now, hash_key, *affinity, &mut view).map(Answer::Member)
                }
            };
            (answer, began.elapsed())
        })
    }
}

impl Answer {
    /// How long it puts the key off, unless something other than time can end the wait.
    pub fn delay(&self, now: Instant) -> Option<Duration> {
        match self {
            Self::Plan(Some(plan)) => Some(plan.due - now),
            Self::Admission(Admission::Wait(pause)) if !pause.wake_on_finish && !pause.wake_on_event => {
                Some(pause.until - now)
            }
            Self::Timer(Some(timer)) => Some(timer.after),
            _ => None,
        }
    }

    pub fn describe(&self, now: Instant) -> String {
        match self {
            Self::Plan(None) => "ignore".into(),
            Self::Plan(Some(plan)) => format!(
                "run in {:?} ({}, {}, absorbs-repeats = {})",
                plan.due - now,
                lower(plan.urgency),
                lower(plan.priority),
                plan.absorbs_repeats
            ),
            Self::Admission(Admission::Go) => "go".into(),
            Self::Admission(Admission::Wait(pause)) => format!(
                "pause {} for {:?} (wake-on-finish = {}, wake-on-event = {})",
                lower(pause.scope),
                pause.until - now,
                pause.wake_on_finish,
                pause.wake_on_event
            ),
            Self::Admission(Admission::Never(why)) => format!("never: {why}"),
            Self::Heard => "nothing".into(),
            Self::Timer(None) => "no timer".into(),
            Self::Timer(Some(timer)) => format!("a timer in {:?} ({})", timer.after, lower(timer.priority)),
            Self::Member(member) => format!("member {}", or_none(member.as_ref())),
        }
    }
}

/// In the WIT's words, with instants in nanoseconds.
impl Display for Question {
    fn fmt(&self, out: &mut Formatter<'_>) -> fmt::Result {
        let now = self.now.as_nanos();
        let instant = |at: Option<Instant>| or_none(at.map(Instant::as_nanos));
        match &self.kind {
            Kind::Event(event) => write!(
                out,
                "on-event: now = {now}, cause = {}, self-caused = {}, failures = {}, early-runs = {}, \
                 fresh-runs = {}, last-run = {}, pending-since = {}",
                event.cause,
                event.self_caused,
                event.failures,
                event.early_runs,
                event.fresh_runs,
                instant(event.last_run),
                instant(event.pending_since)
            ),
            Kind::Start(start) => write!(
                out,
                "admit: now = {now}, cost = {}, cause = {}, priority = {}, failures = {}, last-run = {}, \
                 running = {}, running-in-group = {}, live = {}",
                start.cost,
                or_none(start.cause),
                lower(start.priority),
                start.failures,
                instant(start.last_run),
                start.running,
                start.running_in_group,
                start.live
            ),
            Kind::Feedback(run) => write_run(out, "on-finish", run),
            Kind::Finish(run) => write_run(out, "after-run", run),
            Kind::Pick { hashed, affinity, pool } => {
                let (members, excluded) = (pool.loads.len(), pool.excluded.len());
                return write!(
                    out,
                    "pick: now = {now}, hash-key = {}, affinity = {}; {members} members, {excluded} excluded \
                     {}, in flight {}, latency {}",
                    or_none(hashed.then(|| quoted(&self.key))),
                    or_none(*affinity),
                    first_few(pool.excluded.iter()),
                    first_few(pool.loads.iter().map(|load| load.in_flight)),
                    first_few(pool.loads.iter().map(|load| load.latency))
                );
            }
        }?;
        write!(out, "; key = {}", quoted(&self.key))?;
        for (name, value) in self.labels.iter() {
            write!(out, ", label {} = {}", quoted(name), quoted(value))?;
        }
        if self.state != KeyState::default() {
            let KeyState {
                last_trigger,
                starts,
                last_priority,
                last_outcome,
                plan_due,
                gave_up,
                awaits_budget,
            } = self.state;
            write!(
                out,
                ", last-trigger = {}, starts = {starts}, last-priority = {}, last-outcome = {}, \
                 plan-due = {}, gave-up = {gave_up}, awaits-budget = {awaits_budget}",
                or_none(last_trigger.map(lower)),
                lower(last_priority),
                or_none(last_outcome),
                instant(plan_due)
            )?;
        }
        self.error.iter().try_for_each(|error| write!(out, ", error-message = {}", quoted(error)))
    }
}

fn write_run(out: &mut Formatter<'_>, function: &str, run: &FinishedRun) -> fmt::Result {
    let span = |span: Option<Duration>| or_none(span.map(|span| format!("{span:?}")));
    write!(
        out,
        "{function}: ended = {}, took = {:?}, outcome = {}, cost = {}, failures = {}, attempts = {}, \
         last-delay = {:?}, hint = {}, backoff-left = {}, live = {}, replay = {}",
        run.ended.as_nanos(),
        run.took,
        run.outcome,
        run.cost,
        run.failures,
        run.attempts,
        run.last_delay,
        span(run.hint),
        span(run.backoff_left),
        run.live,
        run.replay
    )
}

fn or_none(value: Option<impl Display>) -> String {
    value.map_or_else(|| "none".into(), |value| value.to_string())
}

fn lower(case: impl Debug) -> String {
    format!("{case:?}").to_lowercase()
}

fn quoted(text: &str) -> String {
    match truncated(text, 60) {
        start if start.len() < text.len() => format!("\"{}…\" ({} bytes)", Printable(start), text.len()),
        _ => format!("\"{}\"", Printable(text)),
    }
}

pub fn first_few(items: impl ExactSizeIterator<Item = impl Debug>) -> String {
    const FEW: usize = 8;
    let more = if items.len() > FEW { ", …" } else { "" };
    format!("[{}{more}]", items.take(FEW).map(|item| format!("{item:?}")).collect::<Vec<_>>().join(", "))
}
