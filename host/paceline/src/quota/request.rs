use smol_str::SmolStr;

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
}

impl Quota {
    /// One unit of the quota that a policy file calls `[quota.NAME]`, with the empty subject.
    pub fn named(name: impl AsRef<str>) -> Self {
        Self { name: SmolStr::new(name), subject: SmolStr::default(), cost: 1 }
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
}

impl IntoIterator for Quota {
    type Item = Self;
    type IntoIter = std::iter::Once<Self>;

    fn into_iter(self) -> Self::IntoIter {
        std::iter::once(self)
    }
}
