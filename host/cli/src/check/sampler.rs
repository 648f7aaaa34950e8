//! Makes up questions and pools. Each stays within what the WIT allows, however unlikely it is.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use paceline::internals::{Arrival, FinishedRun, Instant, KeyState, Labels, Priority, Start, Trigger};
use paceline::policy::Slot;
use paceline::policy::internals::{Load, MemberInfo, PoolView};
use paceline::{Cause, Event, Outcome};
use serde_json::Value;

use super::question::{Kind, Question};

/// The start of 2030, counted from the Unix epoch.
pub const FIRST_NOW: Duration = Duration::from_secs(1_893_456_000);

const CAUSES: [Cause; 8] = [
    Cause::Listed,
    Cause::Created,
    Cause::Changed,
    Cause::Metadata,
    Cause::Status,
    Cause::Related,
    Cause::Resync,
    Cause::Deleted,
];
const OUTCOMES: [Outcome; 5] =
    [Outcome::Succeeded, Outcome::Waiting, Outcome::Failed, Outcome::Throttled, Outcome::Terminal];
const TRIGGERS: [Trigger; 5] =
    [Trigger::Timer, Trigger::Retry, Trigger::Wait, Trigger::Early, Trigger::Fresh];
const PRIORITIES: [Priority; 3] = [Priority::Low, Priority::Normal, Priority::High];
const EDGE_COUNTS: [u32; 10] = [0, 1, 31, 32, 33, 64, 65, 1025, 1 << 31, u32::MAX];
const EDGE_NANOS: [u64; 6] = [0, 1, 1 << 32, 1 << 62, 1 << 63, u64::MAX];
const ODD_TEXTS: [&str; 9] = ["", "/", " ", "0", "-1", "1e999", "::1", "büro/日本語🦀", "a/b/\0\n\"c"];
const MOST_WORDS: usize = 200;

pub struct Sampler {
    random: Rng,
    now: Instant,
    /// Whether values at the edges of their types are mixed in.
    pub extreme: bool,
    /// The texts in a policy's settings, which are the keys, labels and errors that it is likely to treat apart.
    words: Vec<String>,
}

impl Sampler {
    pub fn new(seed: u64, settings: &Value, defaults: &[&Value]) -> Self {
        let mut words = ["zone", "tier", "gold"].map(String::from).into();
        [settings].iter().chain(defaults).for_each(|value| collect_words(value, &mut words));
        Self { random: Rng::with_seed(seed), now: Instant::MIN + FIRST_NOW, extreme: false, words }
    }

    pub fn seed(&mut self) -> u64 {
        self.random.u64(..)
    }

    pub fn skip_to(&mut self, now: Instant) {
        self.now = self.now.max(now);
    }

    pub fn question(&mut self, slot: Slot, members: usize) -> Question {
        // Bursts fill a limit, and the gaps between let it drain.
        let step = match self.random.u8(..100) {
            0..60 => 0,
            60..99 => self.random.u64(..200),
            _ => self.random.u64(..100_000_000),
        };
        self.now = self.now + Duration::from_millis(step);
        let kind = match slot {
            Slot::Dedup => Kind::Event(self.arrival()),
            Slot::Backoff => Kind::Finish(self.run(slot)),
            Slot::Balance => self.pick(members),
            _ if self.random.u8(..3) == 0 => Kind::Feedback(self.run(slot)),
            _ => Kind::Start(self.start(slot)),
        };
        let has_failed =
            matches!(&kind, Kind::Finish(run) | Kind::Feedback(run) if run.outcome != Outcome::Succeeded);
        let key = match self.random.u8(..8) {
            0 => self.text(),
            _ => format!("tenant-{}/object-{}", self.random.u8(..3), self.random.u8(..4)),
        };
        let error = (has_failed && self.random.bool()).then(|| self.text());
        let state =
            if matches!(slot, Slot::Quota | Slot::Balance) { KeyState::default() } else { self.key_state() };
        Question { now: self.now, key, labels: self.labels(), error, state, kind }
    }

    fn key_state(&mut self) -> KeyState {
        KeyState {
            last_trigger: (self.random.u8(..8) > 0).then(|| self.one_of(&TRIGGERS)),
            starts: self.count() as u16,
            last_priority: self.one_of(&PRIORITIES),
            plan_due: if self.random.bool() { self.earlier() } else { Some(self.now + self.span()) },
            last_outcome: (self.random.u8(..8) > 0).then(|| self.one_of(&OUTCOMES)),
            awaits_budget: self.random.u8(..4) == 0,
            gave_up: self.random.u8(..8) == 0,
        }
    }

    /// With weights from 1 to `heaviest`. Pools of different sizes have members in common.
    pub fn members(&mut self, count: usize, heaviest: u32) -> Arc<[MemberInfo]> {
        let member = |index: usize| {
            let address = match index % 7 {
                5 => format!("[2001:db8::{index:x}]:443"),
                6 => format!("backend-{index}.example"),
                _ => format!("10.0.{}.{}:80", index / 256, index % 256),
            };
            let weight = if index.is_multiple_of(2) { heaviest } else { self.random.u32(1..=heaviest) };
            let labels = if count < 100 { self.labels() } else { Labels::default() };
            MemberInfo { name: address.as_str().into(), address: address.into(), weight, labels }
        };
        (0..count).map(member).collect()
    }

    fn arrival(&mut self) -> Arrival {
        Arrival {
            now: self.now,
            cause: self.one_of(&CAUSES),
            self_caused: self.random.bool(),
            failures: self.count(),
            early_runs: self.count(),
            fresh_runs: self.count(),
            last_run: self.earlier(),
            pending_since: self.earlier(),
        }
    }

    fn start(&mut self, slot: Slot) -> Start {
        let running = self.count();
        Start {
            now: self.now,
            cost: self.cost(slot),
            cause: (slot == Slot::Limit && self.random.bool()).then(|| self.one_of(&CAUSES)),
            priority: self.one_of(&PRIORITIES),
            failures: self.count(),
            last_run: self.earlier(),
            running,
            running_in_group: self.count().min(running),
            live: slot == Slot::Quota || self.random.u8(..8) > 0,
        }
    }

    fn run(&mut self, slot: Slot) -> FinishedRun {
        let outcome = self.one_of(&OUTCOMES);
        let least = u32::from(!self.extreme);
        let failures = if outcome == Outcome::Succeeded { 0 } else { self.count().max(least) };
        FinishedRun {
            ended: self.now,
            took: self.span(),
            outcome,
            cost: self.cost(slot),
            failures,
            attempts: if failures == 0 { 0 } else { self.count().max(failures) },
            last_delay: self.span(),
            hint: (self.random.u8(..4) == 0).then(|| self.span()),
            backoff_left: (self.random.u8(..4) == 0).then(|| self.span()),
            live: self.random.u8(..8) > 0,
            replay: slot == Slot::Backoff && self.random.u8(..8) == 0,
        }
    }

    fn pick(&mut self, members: usize) -> Kind {
        let load = |_| Load { in_flight: self.count(), latency: self.span(), measured: self.earlier() };
        let loads = (0..members).map(load).collect();
        let indexes = 0..members as u32;
        let some_member = (members > 0).then(|| self.random.u32(indexes.clone()));
        let excluded = match self.random.u8(..8) {
            0 => indexes.collect(),
            1 => indexes.filter(|&index| Some(index) != some_member).collect(),
            2 | 3 => indexes.filter(|_| self.random.u8(..3) == 0).collect(),
            _ => Vec::new(),
        };
        let affinity = some_member.filter(|_| self.random.bool());
        Kind::Pick { hashed: self.random.u8(..8) > 0, affinity, pool: PoolView { loads, excluded } }
    }

    fn at_the_edge(&mut self) -> bool {
        self.extreme && self.random.bool()
    }

    fn one_of<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.random.usize(..choices.len())]
    }

    fn count(&mut self) -> u32 {
        if self.at_the_edge() { self.one_of(&EDGE_COUNTS) } else { self.random.u32(..16).saturating_sub(4) }
    }

    fn cost(&mut self, slot: Slot) -> u32 {
        match slot {
            Slot::Quota if self.at_the_edge() => self.one_of(&EDGE_COUNTS),
            Slot::Quota => self.one_of(&[1, 1, 1, 2, 5]),
            _ => 1,
        }
    }

    fn span(&mut self) -> Duration {
        if self.at_the_edge() {
            return Duration::from_nanos(self.one_of(&EDGE_NANOS));
        }
        let scale = self.random.u32(..20);
        Duration::from_millis(self.random.u64(..1 << scale))
    }

    fn earlier(&mut self) -> Option<Instant> {
        (self.random.u8(..4) > 0).then(|| self.now - self.span())
    }

    fn labels(&mut self) -> Labels {
        (0..self.random.u8(..3)).map(|_| (self.word(), self.text())).collect()
    }

    fn word(&mut self) -> String {
        self.words[self.random.usize(..self.words.len())].clone()
    }

    fn text(&mut self) -> String {
        match self.random.u8(..8) {
            0 if self.extreme => "é".repeat(Event::MAX_KEY_BYTES / 2),
            1..4 if self.extreme => self.one_of(&ODD_TEXTS).into(),
            4 => format!("192.0.2.{}", self.random.u8(..)),
            5 => format!("{}/object", self.word()),
            _ => self.word(),
        }
    }
}

fn collect_words(value: &Value, words: &mut Vec<String>) {
    let mut add = |word: &String| {
        if words.len() < MOST_WORDS && word.len() < Event::MAX_KEY_BYTES / 2 && !words.contains(word) {
            words.push(word.clone());
        }
    };
    match value {
        Value::String(word) => add(word),
        Value::Array(items) => items.iter().for_each(|item| collect_words(item, words)),
        Value::Object(table) => {
            table.keys().for_each(add);
            table.values().for_each(|item| collect_words(item, words));
        }
        _ => {}
    }
}
