use smol_str::SmolStr;

use super::TakeError;
use crate::model::{Scope, truncated};

/// What a call draws from one quota. A take accepts one of these, or any collection of them.
///
/// ```
/// # use paceline::quota::Quota;
/// let order = Quota::named("orders").subject("account-1");
/// let changes = Quota::named("changes").subject("zone-7").cost(20);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quota {
    pub(crate) name: SmolStr,
    pub(crate) subject: SmolStr,
    pub(crate) cost: u32,
    /// Above 1 only in a line, for a key whose run spends the cost in so many takes.
    pub(super) takes: u32,
    pub(super) tenant: Tenant,
}

/// Whose take it is, for a quota whose policies tell tenants apart.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Tenant {
    /// The subject alone gives the group.
    None,
    /// The group of the run that asks. The ledger turns it into one of the other two.
    RunGroup(SmolStr),
    /// The group that the policies see.
    Group(SmolStr),
}

impl Quota {
    /// The most bytes in a subject.
    pub const MAX_SUBJECT_BYTES: usize = 4096;
    /// The most quotas in one take.
    pub const MAX_PER_TAKE: usize = 256;

    /// One unit of the quota that a policy file calls `[quota.NAME]`, with the empty subject.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self {
            name: SmolStr::new(name),
            subject: SmolStr::default(),
            cost: 1,
            takes: 1,
            tenant: Tenant::None,
        }
    }

    /// Whose budget it is: an account, a zone, a domain. The policy sees it as its key, and the text
    /// before its first `/` as its group.
    #[must_use]
    pub fn subject(mut self, subject: impl AsRef<str>) -> Self {
        self.subject = SmolStr::new(subject);
        self
    }

    /// How many units the call uses.
    #[must_use]
    pub fn cost(mut self, cost: u32) -> Self {
        self.cost = cost;
        self
    }

    /// The name, the subject and the cost.
    #[cfg(feature = "internals")]
    #[doc(hidden)]
    pub fn parts(&self) -> (&str, &str, u32) {
        (&self.name, &self.subject, self.cost)
    }

    /// Settles the group of a run's take. `by_tenant` is its quota's
    /// [`groups_by_tenant`](super::rules::Rules::groups_by_tenant).
    pub(super) fn settle_group(&mut self, by_tenant: bool) {
        self.tenant = match &self.tenant {
            Tenant::RunGroup(group) if by_tenant && !group.is_empty() => Tenant::Group(group.clone()),
            // No group of keys or of subjects has this name, and with none the take would count for every tenant.
            Tenant::RunGroup(_) if by_tenant && self.subject.is_empty() => Tenant::Group("/".into()),
            _ => Tenant::None,
        };
    }

    pub(super) fn has_tenant(&self) -> bool {
        self.tenant != Tenant::None
    }

    /// The same take in the group of its subject.
    pub(super) fn without_tenant(&self) -> Self {
        Self { tenant: Tenant::None, ..self.clone() }
    }

    pub(super) fn group(&self) -> SmolStr {
        SmolStr::new(self.group_name())
    }

    pub(super) fn group_name(&self) -> &str {
        match &self.tenant {
            Tenant::Group(group) => group,
            Tenant::None | Tenant::RunGroup(_) => self.subject_group(),
        }
    }

    pub(super) fn subject_group(&self) -> &str {
        self.subject.split_once('/').map_or("", |(group, _)| group)
    }

    /// Whether both are in one `scope` of their quota.
    pub(super) fn shares(&self, scope: Scope, other: &Self) -> bool {
        match scope {
            Scope::Key => self.subject == other.subject,
            Scope::Group => self.group_name() == other.group_name(),
            Scope::All => true,
        }
    }

    /// Whether a grant for this is good for `other`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.same_budget(other) && self.cost >= other.cost
    }

    /// Adds a later take from the same budget.
    pub(super) fn add(&mut self, later: &Self) {
        self.cost = self.cost.saturating_add(later.cost);
        self.takes = self.takes.saturating_add(later.takes);
    }

    /// What is left of a grant for this after the take `used`, if more takes are to come.
    pub(super) fn after(&self, used: &Self) -> Option<Self> {
        (self.takes > 1 && self.covers(used)).then(|| Self {
            cost: self.cost - used.cost,
            takes: self.takes - 1,
            ..self.clone()
        })
    }

    /// The same cost in one take.
    pub(super) fn at_once(&self) -> Self {
        Self { takes: 1, ..self.clone() }
    }

    pub(super) fn same_budget(&self, other: &Self) -> bool {
        self.name == other.name && self.subject == other.subject
    }
}

impl IntoIterator for Quota {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}

/// What one take asks for, in order of name and subject, with repeats added up.
pub(super) fn wants(quotas: impl IntoIterator<Item = Quota>) -> Result<Vec<Quota>, TakeError> {
    let mut wants: Vec<_> = quotas.into_iter().take(Quota::MAX_PER_TAKE + 1).collect();
    if wants.len() > Quota::MAX_PER_TAKE {
        return Err(TakeError::TooMany { limit: Quota::MAX_PER_TAKE });
    }
    if let Some(want) = wants.iter().find(|want| want.subject.len() > Quota::MAX_SUBJECT_BYTES) {
        return Err(TakeError::SubjectTooLong {
            quota: truncated(&want.name, 200).into(),
            bytes: want.subject.len(),
            limit: Quota::MAX_SUBJECT_BYTES,
        });
    }
    sort(&mut wants);
    wants.dedup_by(|repeat, first| {
        let same = repeat.same_budget(first);
        if same {
            first.cost = first.cost.saturating_add(repeat.cost);
        }
        same
    });
    Ok(wants)
}

pub(super) fn sort(wants: &mut [Quota]) {
    wants.sort_by(|a, b| (&a.name, &a.subject).cmp(&(&b.name, &b.subject)));
}

/// Sorted wants, one quota's at a time.
pub(super) fn by_quota(wants: &[Quota]) -> impl Iterator<Item = &[Quota]> {
    wants.chunk_by(|a, b| a.name == b.name)
}
