//! Keeps a key away from the members on which it keeps failing.
//!
//! When one key alone fails on a member, either may be at fault. So the member keeps its other calls, and the
//! key is diverted to another member. Until the key succeeds somewhere it is a suspect: each member that fails
//! it is passed over too, and is not blamed, or two bad keys would eject every member at which they met.

use std::collections::BTreeMap;

use smol_str::SmolStr;

use super::call::KeyDigest;
use crate::model::Instant;

/// Bounds the memory for keys that fail and never return. The key whose last failure is oldest makes room.
const MAX_KEYS: usize = 1024;
/// Bounds the work of a diverted key's pick. The member that failed it longest ago makes room.
const MAX_MEMBERS_PER_KEY: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Diversions(BTreeMap<KeyDigest, Diversion>);

#[derive(Debug)]
struct Diversion {
    /// Names, since indexes change with an update. The latest to fail is last.
    members: Vec<SmolStr>,
    last_failure: Instant,
    /// None while the key is a suspect, so that no backoff is long enough to outlast the diversion.
    until: Option<Instant>,
}

impl Diversion {
    fn is_over(&self, now: Instant) -> bool {
        self.until.is_some_and(|until| until <= now)
    }
}

impl Diversions {
    /// The names of the members that a call with this key passes over.
    pub fn members(&self, now: Instant, key: Option<KeyDigest>) -> &[SmolStr] {
        let diversion = key.and_then(|key| self.0.get(&key)).filter(|diversion| !diversion.is_over(now));
        diversion.map_or(&[], |diversion| &diversion.members)
    }

    pub fn is_suspect(&self, key: KeyDigest) -> bool {
        self.0.get(&key).is_some_and(|diversion| diversion.until.is_none())
    }

    /// Has `key` pass over `member`, and makes the key a suspect.
    pub fn divert(&mut self, now: Instant, key: KeyDigest, member: &SmolStr) {
        let old = self.0.remove(&key).filter(|diversion| !diversion.is_over(now));
        let mut members = old.map(|diversion| diversion.members).unwrap_or_default();
        members.retain(|other| other != member);
        if members.len() == MAX_MEMBERS_PER_KEY {
            members.remove(0);
        }
        members.push(member.clone());
        if self.0.len() == MAX_KEYS
            && let Some((&oldest, _)) = self.0.iter().min_by_key(|(_, diversion)| diversion.last_failure)
        {
            self.0.remove(&oldest);
        }
        self.0.insert(key, Diversion { members, last_failure: now, until: None });
    }

    /// Notes a success of `key`. If it was a suspect, it no longer is, and its diversion ends at `until`.
    pub fn succeed(&mut self, now: Instant, key: KeyDigest, until: Instant) {
        let Some(diversion) = self.0.get_mut(&key) else { return };
        diversion.until.get_or_insert(until);
        if diversion.is_over(now) {
            self.0.remove(&key);
        }
    }

    /// Lets a key that has failed everywhere go round again, so that it finds the first member to recover.
    pub fn start_over(&mut self, key: KeyDigest) {
        if let Some(diversion) = self.0.get_mut(&key) {
            diversion.members.clear();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balance::Call;

    #[test]
    fn the_oldest_key_and_the_oldest_member_make_room() {
        let key = |number: usize| KeyDigest::of(&Call::new().hash_key(&number.to_string())).unwrap();
        let mut diversions = Diversions::default();
        for number in 0..=MAX_KEYS {
            diversions.divert(Instant::from_nanos(number as u64 + 1), key(number), &"a".into());
        }
        assert_eq!([0, 1, MAX_KEYS].map(|number| diversions.is_suspect(key(number))), [false, true, true]);

        for number in 0..MAX_MEMBERS_PER_KEY {
            diversions.divert(Instant::MIN, key(1), &number.to_string().into());
        }
        let members = diversions.members(Instant::MIN, Some(key(1)));
        assert_eq!((members.len(), &*members[0]), (MAX_MEMBERS_PER_KEY, "0"));
    }
}
