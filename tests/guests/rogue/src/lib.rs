//! A policy for every slot that misbehaves as its settings say.
//!
//! It is written on wit-bindgen alone, since the SDK would keep it from some of its mistakes. It behaves for
//! the host's trial decision, so that it gets into a running controller.
//!
//! When it behaves, every event is due at once, every start may go, a pick is the first usable member, and
//! the delay after a failure is one millisecond for each decision that its memo has counted for the key.

mod mischief;

use std::cell::{Cell, OnceCell};

use serde::Deserialize;

use crate::exports::paceline::policy::{backoff, balance, dedup, feedback, limit, setup, shortcuts};
use crate::mischief::Mode;
use crate::paceline::policy::types::{FinishedRun, Outcome, Priority, Scope};
use crate::paceline::policy::{context, pool};

wit_bindgen::generate!({ world: "paceline:rogue/rogue", generate_all });

const TRIAL_KEY: &str = "paceline/probe";
const MILLISECOND: u64 = 1_000_000;
const MEMO_LIFE: u64 = 60_000 * MILLISECOND;

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Settings {
    mode: Mode,
    /// The export that misbehaves.
    during: Moment,
    /// Misbehave only for keys that start with this.
    only: String,
    /// Misbehave only for a run that has an error message or a key that has the label `rogue`.
    provoked: bool,
    /// Declare both shortcuts, and set a timer after each success all the same.
    boasts: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Moment {
    #[default]
    Decision,
    Trial,
    Configure,
    Feedback,
    SetMembers,
    Places,
    Resume,
}

thread_local! {
    static SETTINGS: OnceCell<Settings> = const { OnceCell::new() };
    static MEMBERS: Cell<u32> = const { Cell::new(0) };
    static DECISIONS: Cell<u64> = const { Cell::new(0) };
}

/// Misbehaves if this is the moment, and gives the mode that the answer is to follow.
fn act(moment: Moment, key: &str, now: u64) -> Mode {
    let moment = match moment {
        Moment::Decision if key == TRIAL_KEY => Moment::Trial,
        _ if key == TRIAL_KEY => return Mode::Behave,
        _ => moment,
    };
    let mode = SETTINGS.with(|settings| {
        let settings = settings.get().expect("configured");
        let provoked = || context::error_message().or_else(|| context::label("rogue")).is_some();
        let due = settings.during == moment && key.starts_with(&settings.only);
        if due && (!settings.provoked || provoked()) { settings.mode } else { Mode::Behave }
    });
    mode.act(now.saturating_add(MEMO_LIFE));
    mode
}

/// Counts the decision in the key's memo before it misbehaves, and gives the count as a recall then sees it.
fn decide(now: u64) -> (Mode, u64) {
    let count = || context::recall(Scope::Key).map_or(0, |memo| memo.0);
    context::remember(Scope::Key, (count() + 1, 0, 0, 0), now.saturating_add(MEMO_LIFE));
    DECISIONS.set(DECISIONS.get() + 1);
    (act(Moment::Decision, &context::key(), now), count())
}

struct Rogue;

export!(Rogue);

impl setup::Guest for Rogue {
    fn describe() -> setup::Info {
        setup::Info {
            name: "rogue".into(),
            version: env!("CARGO_PKG_VERSION").into(),
            description: "Misbehaves\non \x1b[31mrequest".into(),
            memo_format: 1,
            settings_schema: None,
        }
    }

    fn configure(_: String, settings: String) -> Result<(), String> {
        let settings: Settings = serde_json::from_str(&settings).map_err(|error| error.to_string())?;
        settings.mode.prepare();
        SETTINGS.with(|cell| cell.set(settings)).map_err(|_| "configured twice")?;
        match act(Moment::Configure, "", 0) {
            Mode::HugeValue => Err(mischief::huge_text()),
            _ => Ok(()),
        }
    }
}

impl dedup::Guest for Rogue {
    fn on_event(event: dedup::Event) -> dedup::Verdict {
        let due = match decide(event.now).0.without_text_in_answer() {
            Mode::Forever => u64::MAX,
            Mode::Fickle => event.now.saturating_add(DECISIONS.get()),
            _ => event.now,
        };
        let (urgency, priority) = (dedup::Urgency::Early, Priority::Normal);
        dedup::Verdict::Run(dedup::Plan { due, urgency, priority, absorbs_repeats: false })
    }
}

impl limit::Guest for Rogue {
    fn admit(start: limit::Start) -> limit::Admission {
        let until = match decide(start.now).0 {
            Mode::HugeValue => return limit::Admission::Never(mischief::huge_text()),
            Mode::Never => return limit::Admission::Never("not today".into()),
            Mode::Nonsense => start.now - 1,
            Mode::Forever => u64::MAX,
            Mode::Fickle if DECISIONS.get().is_multiple_of(2) => start.now.saturating_add(MILLISECOND),
            _ => return limit::Admission::Go,
        };
        let (wake_on_finish, wake_on_event) = (false, false);
        limit::Admission::Wait(limit::Pause { scope: Scope::Key, until, wake_on_finish, wake_on_event })
    }
}

impl feedback::Guest for Rogue {
    fn wanted() -> bool {
        SETTINGS.with(|settings| settings.get().is_some_and(|settings| settings.during == Moment::Feedback))
    }

    fn on_finish(run: FinishedRun) {
        act(Moment::Feedback, &context::key(), run.ended).without_text_in_answer();
    }
}

impl backoff::Guest for Rogue {
    fn after_run(run: FinishedRun) -> Option<backoff::Timer> {
        let (mode, count) = decide(run.ended);
        let after = match mode.without_text_in_answer() {
            Mode::Forever => u64::MAX,
            Mode::Fickle => DECISIONS.get() * MILLISECOND,
            _ => count * MILLISECOND,
        };
        (run.outcome != Outcome::Succeeded || boasts())
            .then_some(backoff::Timer { after, priority: Priority::Normal })
    }
}

fn boasts() -> bool {
    SETTINGS.with(|settings| settings.get().is_some_and(|settings| settings.boasts))
}

impl shortcuts::Guest for Rogue {
    fn stateless() -> bool {
        boasts()
    }

    fn ignores_plain_success() -> bool {
        boasts()
    }
}

impl balance::Guest for Rogue {
    fn set_members(members: Vec<balance::Member>) -> Result<(), String> {
        MEMBERS.set(members.len() as u32);
        match act(Moment::SetMembers, "", 0) {
            Mode::Never => Err("not these".into()),
            _ => Ok(()),
        }
    }

    fn pick(request: balance::Request) -> Option<u32> {
        let key = request.hash_key.unwrap_or_default();
        let excluded = pool::excluded();
        match act(Moment::Decision, &String::from_utf8_lossy(&key), request.now).without_text_in_answer() {
            Mode::Nonsense => Some(excluded.first().copied().unwrap_or(MEMBERS.get())),
            _ => (0..MEMBERS.get()).find(|index| excluded.binary_search(index).is_err()),
        }
    }

    fn places() -> Vec<i64> {
        let extra = usize::from(act(Moment::Places, "", 0) == Mode::Nonsense);
        vec![0; MEMBERS.get() as usize + extra]
    }

    fn resume(_: Vec<Option<i64>>) {
        act(Moment::Resume, "", 0);
    }
}
