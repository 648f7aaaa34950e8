use std::cell::Cell;
use std::collections::BTreeMap;

use super::START;
use crate::{Context, GroupUse, Instant, Level, Outcome, Priority, Scope, Span, Trigger};

/// What a test can do with a fake. These methods exist only in native builds.
impl Context {
    /// A context at [`START`], with an empty key, no memos and a fixed seed. It keeps every memo that the
    /// policy writes, as if the host accepted each answer.
    pub fn fake() -> Self {
        Self {
            host: Host {
                now: START,
                key: String::new(),
                labels: BTreeMap::new(),
                host_labels: BTreeMap::new(),
                error: None,
                wall_clock: Span::ZERO,
                random: fastrand::Rng::with_seed(0),
                memos: BTreeMap::new(),
                logs: Vec::new(),
                last_trigger: None,
                starts: 0,
                last_priority: Priority::Normal,
                last_outcome: None,
                plan_due: None,
                awaits_budget: false,
                hastened: false,
                gave_up: false,
                allowed_advance: None,
                advanced_retries: 0,
                imports: Cell::new(0),
            },
        }
    }

    /// Sets the time by which memos expire.
    pub fn set_now(&mut self, now: Instant) -> &mut Self {
        self.host.now = now;
        self
    }

    /// Sets the key, and so the group: the text before its first `/`.
    pub fn set_key(&mut self, key: &str) -> &mut Self {
        self.host.key = key.into();
        self
    }

    /// Sets a label of the current key.
    pub fn set_label(&mut self, name: &str, value: &str) -> &mut Self {
        self.host.labels.insert((self.host.key.clone(), name.into()), value.into());
        self
    }

    /// Sets a label of the process.
    pub fn set_host_label(&mut self, name: &str, value: &str) -> &mut Self {
        self.host.host_labels.insert(name.into(), value.into());
        self
    }

    /// Sets the text of the run's error.
    pub fn set_error_message(&mut self, message: Option<&str>) -> &mut Self {
        self.host.error = message.map(Into::into);
        self
    }

    /// Sets the time since the Unix epoch.
    pub fn set_wall_clock(&mut self, since_epoch: Span) -> &mut Self {
        self.host.wall_clock = since_epoch;
        self
    }

    /// Seeds the random numbers.
    pub fn set_seed(&mut self, seed: u64) -> &mut Self {
        self.host.random.seed(seed);
        self
    }

    /// Counts a start, and sets what triggered it. The run serves the pending plan, and the last answer's
    /// [`give_up`](Self::give_up) and [`allow_advance`](Self::allow_advance) are forgotten.
    pub fn start_run(&mut self, trigger: Trigger) -> &mut Self {
        let host = &mut self.host;
        (host.last_trigger, host.starts) = (Some(trigger), host.starts.wrapping_add(1));
        (host.plan_due, host.gave_up, host.allowed_advance) = (None, false, None);
        self
    }

    /// Sets the priority of the latest run, which is normal at first.
    pub fn set_last_priority(&mut self, priority: Priority) -> &mut Self {
        self.host.last_priority = priority;
        self
    }

    /// Sets how the latest run went.
    pub fn set_last_outcome(&mut self, outcome: Option<Outcome>) -> &mut Self {
        self.host.last_outcome = outcome;
        self
    }

    /// Sets whether the key's timer waits for a shared budget.
    pub fn set_awaits_budget(&mut self, awaits_budget: bool) -> &mut Self {
        self.host.awaits_budget = awaits_budget;
        self
    }

    /// Whether the policy has called [`hasten`](Self::hasten).
    pub fn hastened(&self) -> bool {
        self.host.hastened
    }

    /// Sets when the pending plan is due.
    pub fn set_plan_due(&mut self, due: Option<Instant>) -> &mut Self {
        self.host.plan_due = due;
        self
    }

    /// Sets whether the key has given up, as the policy does with [`give_up`](Self::give_up).
    pub fn set_gave_up(&mut self, gave_up: bool) -> &mut Self {
        self.host.gave_up = gave_up;
        self
    }

    /// What the policy last passed to [`allow_advance`](Self::allow_advance).
    pub fn allowed_advance(&self) -> Option<Span> {
        self.host.allowed_advance
    }

    /// The sum of what the policy has passed to [`advance_retries`](Self::advance_retries).
    pub fn advanced_retries(&self) -> u32 {
        self.host.advanced_retries
    }

    /// When the current key's memo in `scope` expires, if it has one.
    pub fn remembered_until(&self, scope: Scope) -> Option<Instant> {
        self.host.memo(scope).map(|(_, until)| *until)
    }

    /// What the policy has logged.
    pub fn logs(&self) -> &[(Level, String)] {
        &self.host.logs
    }

    /// How many calls to the host the policy has made.
    pub fn imports(&self) -> u32 {
        self.host.imports.get()
    }
}

pub(crate) struct Host {
    now: Instant,
    key: String,
    /// By key and name.
    labels: BTreeMap<(String, String), String>,
    host_labels: BTreeMap<String, String>,
    error: Option<String>,
    wall_clock: Span,
    random: fastrand::Rng,
    memos: BTreeMap<(Scope, String), (Kept, Instant)>,
    logs: Vec<(Level, String)>,
    last_trigger: Option<Trigger>,
    starts: u16,
    last_priority: Priority,
    last_outcome: Option<Outcome>,
    plan_due: Option<Instant>,
    awaits_budget: bool,
    hastened: bool,
    gave_up: bool,
    allowed_advance: Option<Span>,
    advanced_retries: u32,
    imports: Cell<u32>,
}

enum Kept {
    Words([u64; 4]),
    Bytes(Vec<u8>),
}

impl Host {
    pub fn key(&self) -> String {
        self.counted(self.key.clone())
    }

    pub fn group(&self) -> String {
        self.counted(self.owner(Scope::Group))
    }

    pub fn label(&self, name: &str) -> Option<String> {
        self.counted(self.labels.get(&(self.key.clone(), name.into())).cloned())
    }

    pub fn host_label(&self, name: &str) -> Option<String> {
        self.counted(self.host_labels.get(name).cloned())
    }

    pub fn error_message(&self) -> Option<String> {
        self.counted(self.error.clone())
    }

    pub fn wall_clock(&self) -> Span {
        self.counted(self.wall_clock)
    }

    pub fn random(&mut self) -> u64 {
        let bits = self.random.u64(..);
        self.counted(bits)
    }

    pub fn recall(&self, scope: Scope) -> Option<[u64; 4]> {
        match self.counted(self.memo(scope))? {
            (Kept::Words(words), _) => Some(*words),
            (Kept::Bytes(_), _) => None,
        }
    }

    pub fn remember(&mut self, scope: Scope, words: [u64; 4], until: Instant) {
        self.keep(scope, Kept::Words(words), until);
    }

    pub fn recall_bytes(&self, scope: Scope) -> Option<Vec<u8>> {
        match self.counted(self.memo(scope))? {
            (Kept::Words(_), _) => None,
            (Kept::Bytes(bytes), _) => Some(bytes.clone()),
        }
    }

    pub fn remember_bytes(&mut self, scope: Scope, bytes: &[u8], until: Instant) {
        self.keep(scope, Kept::Bytes(bytes.into()), until);
    }

    pub fn log(&mut self, level: Level, message: &str) {
        self.logs.push(self.counted((level, message.into())));
    }

    pub fn last_trigger(&self) -> Option<Trigger> {
        self.counted(self.last_trigger)
    }

    pub fn starts(&self) -> u16 {
        self.counted(self.starts)
    }

    pub fn last_priority(&self) -> Priority {
        self.counted(self.last_priority)
    }

    pub fn plan_due(&self) -> Option<Instant> {
        self.counted(self.plan_due)
    }

    pub fn gave_up(&self) -> bool {
        self.counted(self.gave_up)
    }

    pub fn last_outcome(&self) -> Option<Outcome> {
        self.counted(self.last_outcome)
    }

    pub fn awaits_budget(&self) -> bool {
        self.counted(self.awaits_budget)
    }

    pub fn hasten(&mut self) {
        self.hastened = self.counted(true);
    }

    pub fn give_up(&mut self) {
        self.gave_up = self.counted(true);
    }

    pub fn allow_advance(&mut self, earliest: Span) {
        self.allowed_advance = self.counted(Some(earliest));
    }

    pub fn advance_retries(&mut self, count: u32) {
        self.advanced_retries = self.counted(self.advanced_retries.saturating_add(count));
    }

    pub fn declare_group_use(&mut self, _: GroupUse) {
        self.counted(());
    }

    fn counted<T>(&self, answer: T) -> T {
        self.imports.set(self.imports.get().saturating_add(1));
        answer
    }

    fn owner(&self, scope: Scope) -> String {
        match scope {
            Scope::Key => self.key.clone(),
            Scope::Group => self.key.split_once('/').map_or("", |(group, _)| group).into(),
            Scope::All => String::new(),
        }
    }

    fn memo(&self, scope: Scope) -> Option<&(Kept, Instant)> {
        self.memos.get(&(scope, self.owner(scope))).filter(|(_, until)| self.now < *until)
    }

    fn keep(&mut self, scope: Scope, memo: Kept, until: Instant) {
        self.memos.insert(self.counted((scope, self.owner(scope))), (memo, until));
    }
}
