//! The real host, behind `Context` and `Pool`. `testing` has twins of these types.

use super::generated::imports::paceline::policy::{context, pool};
use crate::{GroupUse, Instant, Level, Load, Outcome, Priority, Scope, Span, Trigger};

pub(crate) struct Host;

impl Host {
    pub fn key(&self) -> String {
        context::key()
    }

    pub fn group(&self) -> String {
        context::group()
    }

    pub fn label(&self, name: &str) -> Option<String> {
        context::label(name)
    }

    pub fn host_label(&self, name: &str) -> Option<String> {
        context::host_label(name)
    }

    pub fn error_message(&self) -> Option<String> {
        context::error_message()
    }

    pub fn wall_clock(&self) -> Span {
        Span::from_nanos(context::wall_clock())
    }

    #[inline]
    pub fn random(&mut self) -> u64 {
        context::random()
    }

    #[inline]
    pub fn recall(&self, scope: Scope) -> Option<[u64; 4]> {
        context::recall(scope.into()).map(Into::into)
    }

    #[inline]
    pub fn remember(&mut self, scope: Scope, words: [u64; 4], until: Instant) {
        context::remember(scope.into(), words.into(), until.as_nanos());
    }

    pub fn recall_bytes(&self, scope: Scope) -> Option<Vec<u8>> {
        context::recall_bytes(scope.into())
    }

    pub fn remember_bytes(&mut self, scope: Scope, bytes: &[u8], until: Instant) {
        context::remember_bytes(scope.into(), bytes, until.as_nanos());
    }

    pub fn log(&mut self, level: Level, message: &str) {
        context::log(level.into(), message);
    }

    #[inline]
    pub fn last_trigger(&self) -> Option<Trigger> {
        context::last_trigger().map(Into::into)
    }

    #[inline]
    pub fn starts(&self) -> u16 {
        context::starts()
    }

    #[inline]
    pub fn last_priority(&self) -> Priority {
        context::last_priority().into()
    }

    #[inline]
    pub fn plan_due(&self) -> Option<Instant> {
        context::plan_due().map(Instant::from_nanos)
    }

    #[inline]
    pub fn gave_up(&self) -> bool {
        context::gave_up()
    }

    #[inline]
    pub fn last_outcome(&self) -> Option<Outcome> {
        context::last_outcome().map(Into::into)
    }

    #[inline]
    pub fn awaits_budget(&self) -> bool {
        context::awaits_budget()
    }

    #[inline]
    pub fn hasten(&mut self) {
        context::hasten();
    }

    #[inline]
    pub fn give_up(&mut self) {
        context::give_up();
    }

    #[inline]
    pub fn allow_advance(&mut self, earliest: Span) {
        context::allow_advance(earliest.as_nanos());
    }

    #[inline]
    pub fn advance_retries(&mut self, count: u32) {
        context::advance_retries(count);
    }

    pub fn declare_group_use(&mut self, group_use: GroupUse) {
        context::declare_group_use(group_use.into());
    }
}

pub(crate) struct HostPool {
    pub any_excluded: bool,
}

impl HostPool {
    #[inline]
    pub fn load(&self, index: usize) -> Load {
        let pool::Load { in_flight, latency, age } = pool::load_of(index as u32);
        Load { in_flight, latency: Span::from_nanos(latency), age: Span::from_nanos(age) }
    }

    #[inline]
    pub fn in_flight(&self) -> Vec<u32> {
        pool::in_flight()
    }

    #[inline]
    pub fn excluded(&self) -> Vec<u32> {
        if self.any_excluded { pool::excluded() } else { Vec::new() }
    }
}
