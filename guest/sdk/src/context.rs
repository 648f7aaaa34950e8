#[cfg(target_family = "wasm")]
use crate::bindings::Host;
#[cfg(not(target_family = "wasm"))]
use crate::testing::Host;
use crate::{Instant, Memo, Outcome, Priority, Scope, Span};

/// How much a log line matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// For the policy's author.
    Debug,
    /// Worth knowing.
    Info,
    /// Something looks wrong.
    Warn,
    /// Something is wrong.
    Error,
}

/// What started a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    /// A healthy key's timer, with no event to serve.
    Timer,
    /// A failing key's timer.
    Retry,
    /// Events that were planned as [`Urgency::Wait`](crate::Urgency::Wait).
    Wait,
    /// An event that was planned as [`Urgency::Early`](crate::Urgency::Early).
    Early,
    /// An event that was planned as [`Urgency::Fresh`](crate::Urgency::Fresh), or an operator's release.
    Fresh,
}

/// What a quota's policy does with groups.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupUse {
    /// No answer depends on the group.
    Unused,
    /// Groups stand for tenants, whom it must tell apart whatever subjects their calls have.
    Tenants,
}

/// What a policy may ask about the decision in hand. Each method is a call to the host, so ask only for
/// what you need.
///
/// In `configure` and in a balancer, the key and the group are empty and only [`Scope::All`] has memos.
pub struct Context {
    pub(crate) host: Host,
}

impl Context {
    /// The object's key, or a quota's subject.
    pub fn key(&self) -> String {
        self.host.key()
    }

    /// The tenant that the key belongs to.
    pub fn group(&self) -> String {
        self.host.group()
    }

    /// A label of the object.
    pub fn label(&self, name: &str) -> Option<String> {
        self.host.label(name)
    }

    /// A label of this process, such as its zone.
    pub fn host_label(&self, name: &str) -> Option<String> {
        self.host.host_label(name)
    }

    /// The text of the run's error.
    pub fn error_message(&self) -> Option<String> {
        self.host.error_message()
    }

    /// The time since the Unix epoch. It may jump.
    pub fn wall_clock(&self) -> Span {
        self.host.wall_clock()
    }

    /// Writes to the host's log.
    pub fn log(&mut self, level: Level, message: &str) {
        self.host.log(level, message);
    }

    /// What started the key's latest run, which may still be going. A restart forgets it.
    #[inline]
    pub fn last_trigger(&self) -> Option<Trigger> {
        self.host.last_trigger()
    }

    /// Counts the key's runs as they start, leaving out those that were deferred or cancelled. It wraps, and a
    /// restart zeroes it, so only the difference between two readings has a meaning.
    #[inline]
    pub fn starts(&self) -> u16 {
        self.host.starts()
    }

    /// The priority of the key's latest run. One that cut into a retry's timer has at least that timer's.
    #[inline]
    pub fn last_priority(&self) -> Priority {
        self.host.last_priority()
    }

    /// The priority for a retry, a poll or anything else that follows from the key's latest run: low work stays
    /// low, and high falls to normal.
    #[inline]
    pub fn follow_up_priority(&self) -> Priority {
        self.last_priority().min(Priority::Normal)
    }

    /// How the key's latest run that has ended went.
    #[inline]
    pub fn last_outcome(&self) -> Option<Outcome> {
        self.host.last_outcome()
    }

    /// When the key's pending plan is due. While the key is failing, a plan that waits for the retry does not count.
    #[inline]
    pub fn plan_due(&self) -> Option<Instant> {
        self.host.plan_due()
    }

    /// Whether the key is failing, and has no retry to come.
    #[inline]
    pub fn gave_up(&self) -> bool {
        self.host.gave_up()
    }

    /// Whether the key's timer was set with [`allow_advance`](Self::allow_advance). For a backoff policy, that is
    /// the timer from before the run.
    #[inline]
    pub fn awaits_budget(&self) -> bool {
        self.host.awaits_budget()
    }

    /// For a dedup policy: if the plan in this answer is due sooner than a more urgent one that is pending, its
    /// time holds.
    #[inline]
    pub fn hasten(&mut self) {
        self.host.hasten();
    }

    /// For a backoff policy: the timer in this answer is no retry but a resync, and the key has given up.
    #[inline]
    pub fn give_up(&mut self) {
        self.host.give_up();
    }

    /// For a backoff policy: the timer in this answer waits for a shared budget, and
    /// [`advance_retries`](Self::advance_retries) may bring it forward to as little as `earliest` after the run's end.
    /// A restart asks about such a key again, as a replay.
    #[inline]
    pub fn allow_advance(&mut self, earliest: Span) {
        self.host.allow_advance(earliest);
    }

    /// For a backoff policy: brings forward the next `count` timers that [allow it](Self::allow_advance), up to
    /// 256. A replay advances none.
    #[inline]
    pub fn advance_retries(&mut self, count: u32) {
        self.host.advance_retries(count);
    }

    /// For a quota's policy, in `configure`. A run's take is in the run's group, and not its subject's, if
    /// each policy of the quota has declared its use and one has said [`GroupUse::Tenants`].
    pub fn declare_group_use(&mut self, group_use: GroupUse) {
        self.host.declare_group_use(group_use);
    }

    /// The memo in `scope`, unless it has expired.
    #[inline]
    pub fn recall<M: Memo>(&self, scope: Scope) -> Option<M> {
        self.host.recall(scope).map(M::unpack)
    }

    /// Keeps `memo` until `until`, if the host accepts this call's answer.
    #[inline]
    pub fn remember(&mut self, scope: Scope, memo: impl Memo, until: Instant) {
        self.host.remember(scope, memo.pack(), until);
    }

    /// Drops the memo in `scope`.
    pub fn forget(&mut self, scope: Scope) {
        self.remember(scope, 0_u64, Instant::MIN);
    }

    /// As [`recall`](Self::recall), for what does not fit in four words. A scope has one memo, in
    /// either form.
    pub fn recall_bytes(&self, scope: Scope) -> Option<Vec<u8>> {
        self.host.recall_bytes(scope)
    }

    /// As [`remember`](Self::remember), for what does not fit in four words.
    pub fn remember_bytes(&mut self, scope: Scope, memo: &[u8], until: Instant) {
        self.host.remember_bytes(scope, memo, until);
    }

    /// 64 bits from the host's seeded generator.
    #[inline]
    pub fn random(&mut self) -> u64 {
        self.host.random()
    }

    /// A number below `bound`, or zero. It draws nothing if there is no choice.
    #[inline]
    pub fn random_below(&mut self, bound: u64) -> u64 {
        if bound <= 1 { 0 } else { ((u128::from(self.random()) * u128::from(bound)) >> 64) as u64 }
    }

    /// A span from `low` to `high`, evenly spread. `low` wins if they cross.
    #[inline]
    pub fn between(&mut self, low: Span, high: Span) -> Span {
        low + Span::from_nanos(self.random_below((high - low).as_nanos().saturating_add(1)))
    }

    /// `span`, give or take up to `fraction` of it. A fraction of zero is exact, and draws nothing.
    pub fn jitter(&mut self, span: Span, fraction: f64) -> Span {
        let spread = span.mul_f64(fraction);
        self.between(span - spread, span + spread)
    }

    /// `span`, plus up to `fraction` of it: for a wait that must not be cut short.
    pub fn jitter_up(&mut self, span: Span, fraction: f64) -> Span {
        self.between(span, span + span.mul_f64(fraction))
    }

    /// `span`, less up to `fraction` of it: for a deadline that must not be missed.
    pub fn jitter_down(&mut self, span: Span, fraction: f64) -> Span {
        self.between(span - span.mul_f64(fraction), span)
    }
}
