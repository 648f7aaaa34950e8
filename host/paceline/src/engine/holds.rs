//! Keys that may not start, whatever `limit` says: those that an operator holds, and another shard's.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Engine, Glob};
use crate::model::{Instant, Printable};

const MOST_RULES: usize = 256;

/// Says which keys something is about.
pub type KeyFilter = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Why a hold or a release was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum HoldError {
    /// Put a backslash before a `[`, `{`, `*` or `?` that is part of a key.
    #[error("\"{}\" is no glob: {reason}", Printable(glob))]
    #[non_exhaustive]
    BadGlob {
        /// What was given.
        glob: String,
        /// What is wrong with it.
        reason: String,
    },
    /// Release a hold by the glob that it was made with, or all of them with `*`.
    #[error("there are already {limit} holds and exceptions to them; release some first")]
    #[non_exhaustive]
    TooMany {
        /// How many there may be.
        limit: usize,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rule {
    pub glob: Glob,
    pub until: Instant,
    /// A release of some of the keys that older rules hold.
    pub is_exception: bool,
}

#[derive(Default)]
pub struct Holds {
    /// The newest that matches decides.
    pub rules: Vec<Rule>,
    /// None owns every key.
    pub owned: Option<KeyFilter>,
}

impl Holds {
    pub fn owns(&self, key: &str) -> bool {
        self.owned.as_ref().is_none_or(|owned| owned(key))
    }

    pub fn in_force(&self, now: Instant) -> impl DoubleEndedIterator<Item = &Rule> {
        self.rules.iter().filter(move |rule| rule.until > now)
    }

    pub fn holding(&self, now: Instant, key: &str) -> Option<&Rule> {
        self.in_force(now).rfind(|rule| rule.glob.matches(key)).filter(|rule| !rule.is_exception)
    }

    pub fn held_until(&self, now: Instant, key: &str) -> Option<Instant> {
        if self.owns(key) { self.holding(now, key).map(|rule| rule.until) } else { Some(Instant::MAX) }
    }

    pub fn add(&mut self, now: Instant, rule: Rule) -> Result<(), HoldError> {
        self.make_room(now, &rule.glob)?;
        self.rules.push(rule);
        Ok(())
    }

    /// Heeds no limit: two replicas' rules together may be too many, and to drop one would start held keys.
    pub fn restore(&mut self, now: Instant, rule: Rule) {
        self.remove(now, &rule.glob);
        self.rules.push(rule);
    }

    /// Leaves an exception only if another hold may still apply to these keys.
    pub fn lift(&mut self, now: Instant, glob: &Glob) -> Result<(), HoldError> {
        let room = self.make_room(now, glob);
        let holds = self.rules.iter().filter(|rule| !rule.is_exception && rule.glob.may_overlap(glob));
        let Some(until) = holds.map(|rule| rule.until).max() else { return Ok(()) };
        room.map(|()| self.rules.push(Rule { glob: glob.clone(), until, is_exception: true }))
    }

    /// A rule may always take the place of one with the same glob, so a refusal has changed nothing.
    fn make_room(&mut self, now: Instant, glob: &Glob) -> Result<(), HoldError> {
        let replaces = self.in_force(now).any(|rule| rule.glob.as_str() == glob.as_str());
        self.remove(now, glob);
        let fits = replaces || self.rules.len() < MOST_RULES;
        if fits { Ok(()) } else { Err(HoldError::TooMany { limit: MOST_RULES }) }
    }

    /// Drops the rules that have ended or that `glob` covers, and exceptions that are left with no hold.
    fn remove(&mut self, now: Instant, glob: &Glob) {
        let is_covered = |rule: &Rule| glob.as_str() == "*" || rule.glob.as_str() == glob.as_str();
        self.rules.retain(|rule| rule.until > now && !is_covered(rule));
        let first_hold = self.rules.iter().position(|rule| !rule.is_exception).unwrap_or(self.rules.len());
        self.rules.drain(..first_hold);
    }
}

impl Engine {
    /// Starts none of the keys that match, new ones included, for `span`.
    pub fn hold(&mut self, now: Instant, glob: Glob, span: Duration) -> Result<Instant, HoldError> {
        let until = now + span.min(self.config.max_delay);
        self.panel.holds.add(now, Rule { glob, until, is_exception: false })?;
        // It may shorten an older hold.
        self.queue.handle_new_limit();
        Ok(until)
    }

    /// Drops the events of other keys from now on, and starts none of them. Gives the filter that it replaces.
    pub(crate) fn assign(&mut self, owned: KeyFilter) -> Option<KeyFilter> {
        self.queue.handle_new_limit();
        self.panel.holds.owned.replace(owned)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_that_match_one_key_are_never_taken_to_be_apart() {
        let patterns = "* a a/b a/* a/** **/b a/**/b a/? a/[bc] {a,b}/b a/\\* a* b/* a/b*".split(' ');
        let globs = Vec::from_iter(patterns.map(|pattern| Glob::new(pattern).unwrap()));
        for key in ["a", "b", "a/", "a/b", "a/c", "a/*", "b/b", "a/c/b"] {
            let matching = || globs.iter().filter(|glob| glob.matches(key));
            for (one, other) in matching().flat_map(|one| matching().map(move |other| (one, other))) {
                assert!(one.may_overlap(other), "{} and {} on {key}", one.as_str(), other.as_str());
            }
        }
    }
}
