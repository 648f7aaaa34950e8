//! Puts questions to a quota's policies, for real or on trial.

use std::time::Duration;

use smol_str::SmolStr;

use super::Quota;
use super::ledger::Report;
use super::out::{Out, Running};
use crate::model::{About, Admission, FinishedRun, Instant, Pause, Priority, Scope, Start};
use crate::policy::{Chain, Guest, Host, Memo, Policy, ScopedMemos};

/// While a policy faults, a subject waits as long as the faults have lasted, within these bounds.
const FAULT_PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(30));

/// A chain of policies on a timeline of its own. Instants go in and come out on the caller's.
pub(super) struct Judge {
    chain: Chain,
    policies: Vec<Policy>,
    link_ids: Vec<u64>,
    host: Host,
    /// One moment, on the caller's timeline and on that of the memos. They differ after a restore.
    anchor: (Instant, Instant),
    /// The memos as they were before each step of the trial in hand, oldest first.
    undo: Vec<Undo>,
    faulting_since: Option<Instant>,
}

struct Undo {
    subject: SmolStr,
    group: SmolStr,
    memos: Vec<ScopedMemos>,
}

impl Judge {
    pub fn new(chain: Chain, policies: &[Policy], host: &Host) -> Self {
        Self {
            link_ids: link_ids(&chain),
            chain,
            policies: policies.to_vec(),
            host: host.clone(),
            anchor: (Instant::MIN, Instant::MIN),
            undo: Vec::new(),
            faulting_since: None,
        }
    }

    pub fn same_policies(&self, other: &Self) -> bool {
        self.chain.runs(&other.policies, &other.host)
    }

    /// For each link, a number that changes with its code, its settings, or the memos that it is matched with.
    pub fn link_ids(&self) -> &[u64] {
        &self.link_ids
    }

    /// The indices of the links whose ids are not among `known`.
    pub fn links_other_than(&self, known: &[u64]) -> Vec<usize> {
        (0..self.link_ids.len()).filter(|&link| !known.contains(&self.link_ids[link])).collect()
    }

    pub fn anchor(&self) -> (Instant, Instant) {
        self.anchor
    }

    pub fn chain(&self) -> &Chain {
        &self.chain
    }

    /// The chain, with no trial's writes in it.
    pub fn chain_mut(&mut self) -> &mut Chain {
        self.roll_back();
        &mut self.chain
    }

    pub fn inherit(&mut self, old: &mut Self) {
        self.anchor = old.anchor;
        self.chain_mut().inherit(old.chain_mut());
    }

    /// From now on, the memos' timeline reads `reads` at the caller's `now`.
    pub fn set_time(&mut self, now: Instant, reads: Instant) {
        self.anchor = (now, reads);
    }

    pub fn time(&self, now: Instant) -> Instant {
        translate(now, self.anchor.0, self.anchor.1)
    }

    /// Would it admit `want`? Charges nothing. A fault is a refusal.
    pub fn ask(&mut self, now: Instant, want: &Quota, running: Running) -> Admission {
        if !self.undo.is_empty() {
            self.note(now, want);
        }
        self.admit(now, want, running, false)
    }

    /// Charges `want` if it is admitted.
    pub fn charge(&mut self, now: Instant, want: &Quota, running: Running) -> Admission {
        self.roll_back();
        self.admit(now, want, running, true)
    }

    /// Charges `want` if it is admitted, until [`Judge::roll_back`] or [`Judge::keep`].
    pub fn charge_on_trial(&mut self, now: Instant, want: &Quota, running: Running) -> Admission {
        self.note(now, want);
        self.admit(now, want, running, true)
    }

    /// Charges a call that can no longer be stopped to each link, whatever the others say. True if all said go.
    pub fn impose(&mut self, now: Instant, want: &Quota, running: Running) -> bool {
        self.roll_back();
        let admitted = self.impose_on_trial(now, want, running);
        self.keep();
        admitted
    }

    /// [`Judge::impose`], until [`Judge::roll_back`] or [`Judge::keep`].
    pub fn impose_on_trial(&mut self, now: Instant, want: &Quota, running: Running) -> bool {
        self.note(now, want);
        let (start, group) = (self.start(now, want, running), want.group());
        let about = About::new(&want.subject, &group);
        let mut admitted = true;
        for index in 0..self.chain.links().len() {
            let answer = self.chain.charge_link(index, about, &start);
            admitted &= matches!(answer, Ok(Admission::Go));
            if let Ok(Admission::Wait(pause)) = answer {
                // A link that pauses one scope may count in the others, as `rate` does during a Retry-After.
                let paused = self.replace_memo(index, about, pause.scope, None);
                let _ = self.chain.charge_link(index, about, &start);
                self.replace_memo(index, about, pause.scope, paused);
            }
        }
        admitted
    }

    fn replace_memo(
        &mut self,
        index: usize,
        about: About<'_>,
        scope: Scope,
        memo: Option<Memo>,
    ) -> Option<Memo> {
        let link = &mut self.chain.links_mut()[index];
        let mut memos = link.memos_of(about, Instant::MIN);
        let old = std::mem::replace(&mut memos[scope as usize], memo);
        link.set_memos_of(about, &memos);
        old
    }

    /// Which of `wants` would not fit even if nothing had been used, and why.
    pub fn never_fits(&mut self, now: Instant, wants: &[Quota]) -> Option<(Quota, String)> {
        let alone: Vec<_> = wants.iter().map(|want| self.ask_afresh(now, &[want.at_once()])).collect();
        for (want, answer) in wants.iter().zip(&alone) {
            if let Admission::Never(reason) = answer {
                return Some((want.clone(), reason.clone()));
            }
        }
        let last = wants.last()?;
        let parts = match wants.iter().map(|want| want.takes as usize).sum() {
            1 => return None,
            takes if takes > wants.len() => format!("the {takes} takes"),
            subjects => format!("the {subjects} subjects of this take"),
        };
        let clash = alone.iter().all(|answer| *answer == Admission::Go)
            && self.ask_afresh(now, wants) != Admission::Go;
        clash.then(|| (last.clone(), format!("{parts} do not fit together")))
    }

    fn ask_afresh(&mut self, now: Instant, wants: &[Quota]) -> Admission {
        self.roll_back();
        for want in wants {
            self.note(now, want);
            let group = want.group();
            for link in self.chain.links_mut() {
                link.set_memos_of(About::new(&want.subject, &group), &ScopedMemos::default());
            }
        }
        let mut answers = wants.iter().enumerate().map(|(index, want)| {
            self.admit(now, want, Out::default().with(want, wants[..index].iter()), true)
        });
        let answer = answers.find(|answer| *answer != Admission::Go).unwrap_or(Admission::Go);
        self.roll_back();
        answer
    }

    /// Whether the last answer was the fallback's.
    pub fn is_faulting(&self) -> bool {
        self.faulting_since.is_some()
    }

    pub fn on_trial(&self) -> bool {
        !self.undo.is_empty()
    }

    pub fn keep(&mut self) {
        self.undo.clear();
    }

    pub fn roll_back(&mut self) {
        while self.on_trial() {
            self.undo_step();
        }
    }

    fn undo_step(&mut self) {
        let Some(step) = self.undo.pop() else { return };
        for (link, memos) in self.chain.links_mut().iter_mut().zip(&step.memos) {
            link.set_memos_of(About::new(&step.subject, &step.group), memos);
        }
    }

    /// Tells the policies how a call went.
    pub fn hear(&mut self, now: Instant, want: &Quota, took: Duration, report: &Report) {
        if !self.chain.wants_feedback() {
            return;
        }
        let (call, group) = (self.finished_call(now, want.cost, took, report), want.group());
        let about = About { error: report.error.as_ref(), ..About::new(&want.subject, &group) };
        self.chain_mut().on_finish(about, &call);
    }

    /// A call that ends now, as a policy is told of it.
    pub fn finished_call(&self, now: Instant, cost: u32, took: Duration, report: &Report) -> FinishedRun {
        let unsuccessful = u32::from(report.outcome != crate::Outcome::Succeeded);
        FinishedRun {
            ended: self.time(now),
            took,
            outcome: report.outcome,
            cost,
            failures: unsuccessful,
            attempts: unsuccessful,
            last_delay: Duration::ZERO,
            hint: report.hint,
            backoff_left: None,
            live: true,
            replay: false,
        }
    }

    pub fn next_sweep(&self) -> Option<Instant> {
        self.chain.next_sweep().map(|at| translate(at, self.anchor.1, self.anchor.0))
    }

    pub fn sweep(&mut self, now: Instant) {
        if self.next_sweep().is_some_and(|due| due <= now) {
            let now = self.time(now);
            self.chain_mut().sweep(now);
        }
    }

    fn note(&mut self, now: Instant, want: &Quota) {
        let (now, group) = (self.time(now), want.group());
        let about = About::new(&want.subject, &group);
        let memos = self.chain.links().iter().map(|link| link.memos_of(about, now)).collect();
        self.undo.push(Undo { subject: want.subject.clone(), group, memos });
    }

    /// The question about a take of `cost` while no other call is out.
    pub fn start_alone(&self, now: Instant, cost: u32) -> Start {
        self.start(now, &Quota::named("").cost(cost), Running::default())
    }

    fn start(&self, now: Instant, want: &Quota, running: Running) -> Start {
        Start {
            now: self.time(now),
            cost: want.cost,
            cause: None,
            priority: Priority::Normal,
            failures: 0,
            last_run: None,
            running: running.all.saturating_add(want.takes - 1),
            running_in_group: running.in_group.saturating_add(want.takes - 1),
            live: true,
        }
    }

    fn admit(&mut self, now: Instant, want: &Quota, running: Running, commit: bool) -> Admission {
        if want.takes > 1
            && let Some(pause) = self.pause_between_takes(now, want, running)
        {
            return Admission::Wait(pause);
        }
        self.admit_whole(now, want, running, commit)
    }

    /// A policy that spaces calls admits any cost at once, and would then refuse the run's next take.
    fn pause_between_takes(&mut self, now: Instant, want: &Quota, running: Running) -> Option<Pause> {
        if self.admit_whole(now, want, running, false) != Admission::Go {
            return None;
        }
        let last = want.at_once().cost(want.cost.min(1));
        self.note(now, want);
        self.admit_whole(now, &want.at_once().cost(want.cost - last.cost), running, true);
        let answer = self.admit_whole(now, &last, running, false);
        self.undo_step();
        match answer {
            // The run's own earlier call may end such a pause, as a breaker's probe does.
            Admission::Wait(pause) if !pause.wake_on_finish => Some(pause),
            _ => None,
        }
    }

    fn admit_whole(&mut self, now: Instant, want: &Quota, running: Running, commit: bool) -> Admission {
        let start = self.start(now, want, running);
        let Ok(answer) = self.chain.admit(About::new(&want.subject, &want.group()), &start) else {
            // The subject alone waits, since it may be what the policy cannot stomach.
            let lasted = now - *self.faulting_since.get_or_insert(now);
            return Admission::Wait(Pause::new(Scope::Key, now + lasted.clamp(FAULT_PAUSE.0, FAULT_PAUSE.1)));
        };
        self.faulting_since = None;
        match answer {
            Admission::Go if commit => self.chain.commit(),
            Admission::Go => self.chain.discard(),
            Admission::Wait(pause) => {
                return Admission::Wait(Pause { until: now + (pause.until - start.now), ..pause });
            }
            Admission::Never(_) => {}
        }
        answer
    }
}

fn link_ids(chain: &Chain) -> Vec<u64> {
    let id = |(index, link): (usize, &Guest)| {
        let fingerprint =
            u64::from_str_radix(&link.policy().fingerprint(), 16).expect("it is 16 hexadecimal digits");
        fingerprint.wrapping_add(chain.namesakes(index) as u64)
    };
    chain.links().iter().enumerate().map(id).collect()
}

/// `at`, on a timeline that reads `to` when its own reads `from`.
pub(super) fn translate(at: Instant, from: Instant, to: Instant) -> Instant {
    if at >= from { to + (at - from) } else { to - (from - at) }
}
