//! A checked list of members, with all that can be worked out before the pool is locked.

use std::collections::HashMap;
use std::sync::Arc;

use smol_str::SmolStr;

use super::affinity::Signer;
use super::{Member, UpdateError};
use crate::model::truncated;
use crate::policy::MemberInfo;

pub(super) const MAX_MEMBERS: usize = 10_000;

/// A member and its affinity token.
#[derive(Debug)]
pub(super) struct Entry {
    pub member: Member,
    pub token: SmolStr,
}

#[derive(Default)]
pub(super) struct Roster {
    /// In the order given, which is the order of the policy's indexes.
    pub entries: Vec<Arc<Entry>>,
    by_name: HashMap<SmolStr, u32>,
    by_token: HashMap<SmolStr, u32>,
}

impl Roster {
    pub fn new(members: impl IntoIterator<Item = Member>, signer: &Signer) -> Result<Self, UpdateError> {
        let mut roster = Self::default();
        for (index, member) in members.into_iter().enumerate() {
            if index == MAX_MEMBERS {
                return Err(UpdateError::TooMany { limit: MAX_MEMBERS });
            }
            if let Some(problem) = problem_with(&member) {
                return Err(UpdateError::Invalid {
                    index,
                    name: truncated(&member.name, 60).into(),
                    problem,
                });
            }
            if roster.by_name.insert(member.name.clone(), index as u32).is_some() {
                return Err(UpdateError::Duplicate { name: member.name.into() });
            }
            let token = signer.token(&member.name);
            roster.by_token.insert(token.clone(), index as u32);
            roster.entries.push(Arc::new(Entry { member, token }));
        }
        Ok(roster)
    }

    pub fn members(&self) -> impl Iterator<Item = &Member> {
        self.entries.iter().map(|entry| &entry.member)
    }

    pub fn index_of_name(&self, name: &str) -> Option<u32> {
        self.by_name.get(name).copied()
    }

    pub fn index_of_token(&self, token: &str) -> Option<u32> {
        self.by_token.get(token).copied()
    }

    /// Whether a policy could not tell the two apart. It is not told the members' states.
    pub fn looks_like(&self, other: &Self) -> bool {
        let alike = |(one, other): (&Member, &Member)| {
            (&one.name, &one.address, one.weight, &one.labels)
                == (&other.name, &other.address, other.weight, &other.labels)
        };
        self.entries.len() == other.entries.len() && self.members().zip(other.members()).all(alike)
    }

    pub fn for_policy(&self) -> Arc<[MemberInfo]> {
        let info = |member: &Member| MemberInfo {
            name: member.name.clone(),
            address: member.address.clone(),
            weight: member.weight,
            labels: member.labels.clone(),
        };
        self.members().map(info).collect()
    }
}

fn problem_with(member: &Member) -> Option<String> {
    let label_bytes = member.labels().map(|(name, value)| name.len() + value.len()).sum();
    let sizes = [
        ("address", member.address.len(), Member::MAX_NAME_BYTES),
        ("name", member.name.len(), Member::MAX_NAME_BYTES),
        ("labels", label_bytes, Member::MAX_LABEL_BYTES),
    ];
    if let Some((part, bytes, limit)) = sizes.into_iter().find(|(_, bytes, limit)| bytes > limit) {
        Some(format!("has {bytes} bytes of {part}; the limit is {limit}"))
    } else if member.address.is_empty() {
        Some("has an empty address".into())
    } else if member.name.is_empty() {
        Some("has an empty name".into())
    } else if member.weight == 0 {
        Some("has weight 0; to send it no calls, mark it down".into())
    } else {
        None
    }
}
