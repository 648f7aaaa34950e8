//! Puts questions to one policy in one slot, and notes what is wrong with the answers.

use std::fmt::Display;
use std::time::Duration;

use paceline::internals::Instant;
use paceline::policy::internals::{Fault, Guest, Host};
use paceline::policy::{Info, Policy, PolicyError, PolicyErrorKind, Slot};

use super::question::{Answer, Kind, Question, first_few};
use super::sampler::Sampler;
use crate::list::schema;

/// A policy that fails this often has shown enough, and each failure may burn all of its fuel.
const MOST_FAILURES: u64 = 20;
/// Half of all that a duration can hold: more is an overflow or a "forever".
const ABSURD_DELAY: Duration = Duration::from_nanos(1 << 63);
/// The members and the greatest weight of each pool, and whether its questions are extreme.
const POOLS: [(usize, u32, bool); 7] = [
    (3, 1, false),
    (8, 5, false),
    (1, 1, false),
    (0, 1, false),
    (5000, 1, false),
    (9, 100, true),
    (4, u32::MAX, true),
];
/// A large pool gets no more questions than make this many members in all.
const MEMBERS_PER_POOL: usize = 200_000;
/// A leak of 16 bytes a decision fills more than a page in each round.
const SOAK_ROUND: u64 = 5000;
const SOAK_ROUND_FUEL: u64 = 500_000_000;

#[derive(Clone, Copy, PartialEq)]
enum Problem {
    Fault(Fault),
    Start,
    Handover,
    Differs,
    Forever,
    FalseShortcut,
    LogFlood,
    Leak,
}

/// The first case of one kind of problem.
pub struct Finding {
    problem: Problem,
    /// Completes "it …".
    pub what: String,
    pub input: String,
    pub times: u64,
}

#[derive(Default)]
pub struct Results {
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// Of each decision that was answered.
    pub fuel: Vec<u64>,
    pub time: Vec<Duration>,
    pub memory_bytes: usize,
}

pub struct Exam<'a> {
    policy: &'a Policy,
    slot: Slot,
    host: &'a Host,
    sampler: Sampler,
    results: Results,
}

impl<'a> Exam<'a> {
    pub fn new(policy: &'a Policy, slot: Slot, host: &'a Host, info: &Info, seed: u64) -> Self {
        let settings = info.schema.as_ref().map(schema::settings).unwrap_or_default();
        let defaults: Vec<_> = settings.iter().filter_map(|setting| setting.default).collect();
        let sampler = Sampler::new(seed, policy.given_settings(), &defaults);
        Self { policy, slot, host, sampler, results: Results::default() }
    }

    pub fn run(mut self, questions: u32) -> Results {
        if self.slot == Slot::Balance {
            self.examine_balancer(questions as usize);
        } else if let Some(mut guest) = self.start() {
            self.examine(&mut guest, questions.div_ceil(3));
        }
        self.results.fuel.sort_unstable();
        self.results.time.sort_unstable();
        self.results
    }

    fn examine(&mut self, guest: &mut Guest, third: u32) {
        self.cross_examine(guest, third);
        self.soak(guest, 0);
        self.sampler.extreme = true;
        self.cross_examine(guest, third);
        for nanos in [1 << 63, u64::MAX - (1 << 56)] {
            self.sampler.skip_to(Instant::from_nanos(nanos));
            self.cross_examine(guest, third.div_ceil(2));
        }
    }

    /// Now and then, a younger instance is asked too, with the same memos and random numbers.
    fn cross_examine(&mut self, guest: &mut Guest, questions: u32) {
        let mut witness = None;
        for index in 0..questions {
            if self.has_seen_enough() {
                return;
            }
            if index % 100 == 0 {
                witness = self.start();
            }
            let (question, seed) = (self.sampler.question(self.slot, 0), self.sampler.seed());
            let memos = question.with_about(|about| guest.memos_of(about, question.now));
            guest.reseed(seed);
            let Some(answer) = self.ask(guest, &question) else { continue };
            let Some(witness) = witness.as_mut().filter(|_| seed % 3 == 0) else { continue };
            question.with_about(|about| witness.set_memos_of(about, &memos));
            witness.reseed(seed);
            if let Some(other) = self.ask(witness, &question).filter(|other| *other != answer) {
                let what = format!(
                    "gave two answers to one question with the same memos and random numbers: {}, and {}; \
                     keep state in memos, since an instance may be replaced at any time",
                    answer.describe(question.now),
                    other.describe(question.now)
                );
                self.find(Problem::Differs, what, &question);
            }
        }
    }

    /// A balancer keeps its rotation in its own memory, so its answers are not compared.
    fn examine_balancer(&mut self, questions: usize) {
        let mut last: Option<Guest> = None;
        for (index, (count, heaviest, extreme)) in POOLS.into_iter().enumerate() {
            if self.has_seen_enough() {
                return;
            }
            self.sampler.extreme = extreme;
            if index == POOLS.len() - 1 {
                self.sampler.skip_to(Instant::from_nanos(u64::MAX - (1 << 56)));
            }
            let members = self.sampler.members(count, heaviest);
            let pool = format!(
                "{count} members with weights {}",
                first_few(members.iter().map(|member| member.weight))
            );
            let started = Guest::start_balancer(self.policy, self.host, members);
            let Some(mut guest) = self.started(started, &format!("set-members: {pool}")) else { continue };
            if let Some(mut last) = last.take() {
                self.hand_over(&mut last, &mut guest, &pool);
            }
            for _ in 0..questions.div_ceil(POOLS.len()).min(MEMBERS_PER_POOL / count.max(1)) {
                let question = self.sampler.question(self.slot, count);
                if self.ask(&mut guest, &question).is_none() && self.has_seen_enough() {
                    return;
                }
            }
            if index == 0 {
                self.soak(&mut guest, count);
            }
            last = Some(guest);
        }
    }

    fn hand_over(&mut self, old: &mut Guest, new: &mut Guest, pool: &str) {
        let faults = old.stats().faults;
        new.inherit(old);
        // The new guest carries the old one's counters on.
        let stats = new.stats();
        if let Some(what) = stats.last_fault.filter(|_| stats.faults > faults) {
            self.find(
                Problem::Handover,
                what,
                format_args!("places, then resume: a change of the pool to {pool}"),
            );
        }
        new.pardon();
    }

    /// With no memos and ever new keys each round is like the last, so memory has no reason to go on growing.
    fn soak(&mut self, guest: &mut Guest, members: usize) {
        if !self.results.findings.is_empty() {
            return;
        }
        let mean_fuel = self.results.fuel.iter().sum::<u64>() / self.results.fuel.len().max(1) as u64;
        let round = (SOAK_ROUND_FUEL / mean_fuel.max(1)).clamp(1, SOAK_ROUND);
        let mut sizes = vec![guest.memory_bytes()];
        while sizes.len() <= 3 {
            for _ in 0..round {
                let mut question = self.sampler.question(self.slot, members);
                question.key = format!("tenant-0/object-{:x}", self.sampler.seed());
                if self.ask(guest, &question).is_none() {
                    return;
                }
                question.with_about(|about| guest.set_memos_of(about, &Default::default()));
            }
            sizes.push(guest.memory_bytes());
        }
        // Two rounds count as one, since a table that doubles grows less and less often.
        if sizes[3] > sizes[1] && sizes[1] > sizes[0] {
            let what = format!(
                "keeps growing, from {} KiB to {} KiB, and will be restarted each time it reaches its limit; \
                 keep what belongs to a key in a memo",
                sizes[0] / 1024,
                sizes[3] / 1024
            );
            self.find(
                Problem::Leak,
                what,
                format_args!("{} ordinary questions, each about a new key", 3 * round),
            );
        }
    }

    fn ask(&mut self, guest: &mut Guest, question: &Question) -> Option<Answer> {
        let (before, floods) = (guest.stats(), guest.log_floods());
        let (answer, took) = question.put_to(guest);
        let after = guest.stats();
        self.results.memory_bytes = self.results.memory_bytes.max(guest.memory_bytes());
        let answer = match answer {
            Ok(answer) => answer,
            Err(fault) => {
                self.find(
                    Problem::Fault(fault),
                    after.last_fault.unwrap_or_else(|| fault.to_string()),
                    question,
                );
                guest.pardon();
                return None;
            }
        };
        // It may not have wanted the feedback.
        if after.decisions > before.decisions {
            self.results.fuel.push(after.fuel - before.fuel);
            self.results.time.push(took);
        }
        if guest.log_floods() > floods {
            self.find(Problem::LogFlood, "said more in one decision than the log takes".into(), question);
        }
        if let (Kind::Finish(run), Answer::Timer(Some(_))) = (&question.kind, &answer)
            && guest.ignores(run)
        {
            let what = "says that it ignores a success with no hint, yet set a timer for one; the host will \
                        not ask, and the timer will never be set";
            self.find(Problem::FalseShortcut, what.into(), question);
        }
        if !self.sampler.extreme && answer.delay(question.now).is_some_and(|delay| delay >= ABSURD_DELAY) {
            let instead = match question.kind {
                Kind::Event(_) => "ignore the event",
                Kind::Finish(_) => "set no timer",
                _ => "say what wakes the pause",
            };
            let what = format!(
                "asked for a delay of centuries, which the host cuts to max_delay; name a real time, or {instead}"
            );
            self.find(Problem::Forever, what, question);
        }
        Some(answer)
    }

    fn start(&mut self) -> Option<Guest> {
        self.started(Guest::start(self.policy, self.slot, self.host), "its settings")
    }

    fn started(&mut self, started: Result<Guest, PolicyError>, input: &str) -> Option<Guest> {
        let error = match started {
            Ok(guest) => return Some(guest),
            Err(error) => error,
        };
        if error.kind() == PolicyErrorKind::Members {
            self.results.notes.push(format!("{input}: {}", error.reason()));
        } else {
            self.find(Problem::Start, format!("did not start: {}", error.reason()), input);
        }
        None
    }

    fn find(&mut self, problem: Problem, what: String, input: impl Display) {
        match self.results.findings.iter_mut().find(|finding| finding.problem == problem) {
            Some(finding) => finding.times += 1,
            None => self.results.findings.push(Finding { problem, what, input: input.to_string(), times: 1 }),
        }
    }

    fn has_seen_enough(&self) -> bool {
        self.results.findings.iter().map(|finding| finding.times).sum::<u64>() >= MOST_FAILURES
    }
}
