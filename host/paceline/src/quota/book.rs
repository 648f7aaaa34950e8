//! One named quota: its policies, what is set aside, and what is out.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use smol_str::SmolStr;

use super::history::History;
use super::judge::Judge;
use super::ledger::{AccountId, Report};
use super::line::{Closure, Gate, Ticket};
use super::out::Out;
use super::rules::Rules;
use super::store::{Lease, Remote};
use super::{Quota, QuotaStatus};
use crate::model::{Admission, Instant, Pause, Scope};
use crate::status::{Comparison, PolicyStatus, ShadowStatus};

/// The most grants set aside at once. Each answer replays them, so they bound its cost.
const MOST_HELD: usize = 256;
/// The same with a store, where the whole fleet reads them.
const MOST_LEASED: usize = 16;
/// The fewest and the most questions that one exchange with a store has room for.
const MIN_ASKED: usize = 2;
const MAX_ASKED: usize = 8;
/// How often a take that is too large for the local share is looked at again.
const TOO_LARGE_FOR_SHARE: Duration = Duration::from_secs(30);

/// Who decides now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Mode {
    Local,
    Store,
    /// The store is away, and the local share decides.
    Share,
    /// The store is away, and there is no share.
    Shut,
}

/// A grant that is set aside. It is not charged, but every answer takes it for used at that moment.
pub(super) struct Hold {
    pub ticket: Ticket,
    pub want: Quota,
    pub backing: Backing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Backing {
    Local,
    /// The store will be asked when the waiter's earlier quotas have answered.
    Queued,
    Asked,
    Leased(Lease),
}

impl Hold {
    pub fn lease(&self) -> Option<Lease> {
        if let Backing::Leased(lease) = self.backing { Some(lease) } else { None }
    }

    /// A question that the store has not answered is in nobody's way.
    pub fn is_granted(&self) -> bool {
        matches!(self.backing, Backing::Local | Backing::Leased(_))
    }
}

pub(super) struct Book {
    /// Tells it from an earlier quota of the same name.
    pub id: u64,
    pub rules: Rules,
    /// Whose policy file `rules` came from. None once that controller is gone.
    pub owner: Option<AccountId>,
    /// What other policy files say, the latest last.
    pub standby: Vec<(AccountId, Rules)>,
    pub remote: Option<Remote>,
    /// In the order in which they were made.
    pub holds: Vec<Hold>,
    /// How many questions the next exchange with its store has room for.
    ask_limit: usize,
    /// When the judge's trial was begun, and how many of `holds` it has charged.
    trial: (Instant, usize),
    pub last_grant: Instant,
    /// The largest cost that is known to fit.
    pub vetted_cost: u32,
    /// Whether its timeline has been set from a saved state.
    pub restored: bool,
    pub history: History,
    /// When a take last named it, whatever the answer.
    pub last_wanted: Option<Instant>,
    pub out: Out,
    pub counts: QuotaStatus,
    pub comparison: Comparison,
}

impl Book {
    pub fn new(name: &SmolStr, owner: AccountId, rules: Rules) -> Self {
        static IDS: AtomicU64 = AtomicU64::new(0);
        Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            remote: rules.store.as_ref().map(Remote::new),
            rules,
            owner: Some(owner),
            standby: Vec::new(),
            holds: Vec::new(),
            ask_limit: MIN_ASKED,
            trial: (Instant::MIN, 0),
            last_grant: Instant::MIN,
            vetted_cost: 1,
            restored: false,
            history: History::default(),
            last_wanted: None,
            out: Out::default(),
            counts: QuotaStatus { name: name.to_string(), ..QuotaStatus::default() },
            comparison: Comparison::default(),
        }
    }

    pub fn mode(&self) -> Mode {
        match &self.remote {
            None => Mode::Local,
            Some(remote) if remote.in_force() => Mode::Store,
            Some(_) if self.rules.fallback.is_some() => Mode::Share,
            Some(_) => Mode::Shut,
        }
    }

    /// The judge whose memos are in this process.
    pub fn local_judge(&mut self) -> &mut Judge {
        local_judge(&mut self.rules)
    }

    /// Would `wants` be admitted after all that is set aside? Charges nothing.
    pub fn ask(&mut self, now: Instant, wants: &[Quota]) -> Result<(), (Quota, Admission)> {
        let judge = local_judge(&mut self.rules);
        if !judge.on_trial() || self.trial.0 != now {
            judge.roll_back();
            self.trial = (now, 0);
        }
        let held = |count: usize| self.holds[..count].iter().map(|hold| &hold.want);
        for (index, hold) in self.holds.iter().enumerate().skip(self.trial.1) {
            judge.charge_on_trial(now, &hold.want, self.out.with(&hold.want, held(index)));
        }
        self.trial.1 = self.holds.len();
        let refusal = wants.iter().enumerate().find_map(|(index, want)| {
            let running = self.out.with(want, held(self.holds.len()).chain(&wants[..index]));
            let answer = match wants.len() {
                1 => judge.ask(now, want, running),
                _ => judge.charge_on_trial(now, want, running),
            };
            (answer != Admission::Go).then(|| (want.clone(), answer))
        });
        if wants.len() > 1 {
            judge.roll_back();
        }
        refusal.map_or(Ok(()), |(want, answer)| Err((want, self.softened(now, answer))))
    }

    /// What does not fit the local share may well fit when the store is back.
    pub fn softened(&self, now: Instant, answer: Admission) -> Admission {
        match answer {
            Admission::Never(_) if self.mode() == Mode::Share => {
                Admission::Wait(Pause::new(Scope::Key, now + TOO_LARGE_FOR_SHARE))
            }
            answer => answer,
        }
    }

    /// Finds a take that can never fit, which a pause would hide until its turn had come.
    pub fn vet(&mut self, now: Instant, wants: &[Quota]) -> Option<(Quota, String)> {
        if matches!(wants, [want] if want.takes == 1 && want.cost <= self.vetted_cost) {
            return None;
        }
        let unfit = self.rules.judge.never_fits(now, wants);
        if let ([want], None) = (wants, &unfit) {
            self.vetted_cost = self.vetted_cost.max(want.cost);
        }
        unfit
    }

    /// The gate that `pause` closes, and for how long.
    pub fn closure(&self, now: Instant, want: &Quota, pause: Pause) -> (Gate, Closure) {
        let gate = Gate::of(want, pause.scope);
        let on_release =
            self.holds.iter().any(|hold| hold.is_granted() && hold.want.shares(pause.scope, want));
        // Grants that nobody comes for would be taken for used again and again, so ask less and less often.
        let patient = if on_release { now + (now - self.last_grant) } else { now };
        let until = pause.until.max(patient).min(now + self.rules.max_delay.max(Duration::from_millis(1)));
        let on_use = patient > pause.until;
        let on_finish = pause.wake_on_finish;
        (gate, Closure { since: now, until: Some(until), on_finish, on_release, on_use, cost: want.cost })
    }

    pub fn hold(&mut self, now: Instant, ticket: Ticket, want: &Quota, backing: Backing) {
        self.holds.push(Hold { ticket, want: want.clone(), backing });
        self.last_grant = now;
    }

    pub fn remove_hold(&mut self, index: usize) -> Hold {
        self.local_judge().roll_back();
        self.holds.remove(index)
    }

    /// Uses the hold at `index` for `want`. What its run's later takes need stays set aside.
    pub fn spend_hold(&mut self, now: Instant, index: usize, want: &Quota) {
        let hold = self.remove_hold(index);
        let rest = hold.want.after(want);
        if let (Some(lease), Some(remote)) = (hold.lease(), &mut self.remote) {
            remote.spend(now, lease, want, rest.as_ref().map(|rest| rest.cost));
        }
        if let Some(want) = rest {
            self.holds.insert(index, Hold { want, ..hold });
        }
    }

    /// Whether to stop setting grants aside. None is for "as before": starting again only when half have
    /// gone lets one replay serve many waiters.
    pub fn is_full(&self) -> Option<bool> {
        let held = self.holds.len();
        match self.mode() {
            Mode::Shut => Some(true),
            Mode::Store => {
                let asked = self.holds.iter().filter(|hold| !hold.is_granted());
                Some(held >= MOST_LEASED || asked.count() >= self.ask_limit)
            }
            Mode::Local | Mode::Share if held >= MOST_HELD => Some(true),
            Mode::Local | Mode::Share => (held <= MOST_HELD / 2).then_some(false),
        }
    }

    /// Fits the next exchange to how many questions of the last one were granted. A waiter that the store
    /// refuses stays at the front of its level, so asking for more than the store grants would fix the order
    /// long before later groups have arrived.
    pub fn note_leased(&mut self, leased: usize) {
        self.ask_limit = (2 * leased).clamp(MIN_ASKED, MAX_ASKED);
    }

    pub fn hear(&mut self, now: Instant, want: &Quota, taken: (Instant, Mode), report: &Report) {
        let took = now - taken.0;
        self.counts.throttled += u64::from(report.outcome == crate::Outcome::Throttled);
        match &mut self.remote {
            Some(remote) if taken.1 == Mode::Store => {
                if self.rules.judge.chain().wants_feedback() {
                    remote.report(now, want, taken.0, report);
                }
            }
            _ => self.local_judge().hear(now, want, took, report),
        }
        if let Some(shadow) = &mut self.rules.shadow {
            shadow.hear(now, want, took, report);
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        let judges = [Some(&self.rules.judge), self.rules.fallback.as_ref(), self.rules.shadow.as_ref()];
        judges.into_iter().flatten().filter_map(Judge::next_sweep).min()
    }

    pub fn status(&self, waiting: usize) -> QuotaStatus {
        let policies = |judge: &Judge| PolicyStatus::of_each(judge.chain().links());
        let fallback = self.rules.fallback.as_ref().map(policies).unwrap_or_default();
        let shadow = |judge| ShadowStatus { policies: policies(judge), comparison: self.comparison.clone() };
        QuotaStatus {
            policies: policies(&self.rules.judge),
            waiting,
            held: self.holds.len(),
            in_use: self.out.all,
            store: self.remote.as_ref().map(|remote| remote.status(fallback)),
            shadow: self.rules.shadow.as_ref().map(shadow),
            ..self.counts.clone()
        }
    }
}

fn local_judge(rules: &mut Rules) -> &mut Judge {
    match &mut rules.fallback {
        Some(share) if rules.store.is_some() => share,
        _ => &mut rules.judge,
    }
}
