use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

/// Names and values that a policy may ask about. Cheap to clone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "BTreeMap<SmolStr, SmolStr>", into = "BTreeMap<SmolStr, SmolStr>")]
pub struct Labels(Option<Arc<[(SmolStr, SmolStr)]>>);

impl Labels {
    /// No labels.
    pub const NONE: &'static Self = &Self(None);

    /// The value of the label `name`.
    pub fn get(&self, name: &str) -> Option<&str> {
        let pairs = self.0.as_deref()?;
        let index = pairs.binary_search_by(|(other, _)| other.as_str().cmp(name)).ok()?;
        Some(&pairs[index].1)
    }

    /// The pairs, in order of name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().flat_map(|pairs| pairs.iter()).map(|(name, value)| (name.as_str(), value.as_str()))
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

impl From<BTreeMap<SmolStr, SmolStr>> for Labels {
    fn from(sorted: BTreeMap<SmolStr, SmolStr>) -> Self {
        Self((!sorted.is_empty()).then(|| sorted.into_iter().collect()))
    }
}

impl From<Labels> for BTreeMap<SmolStr, SmolStr> {
    fn from(labels: Labels) -> Self {
        labels.iter().map(|(name, value)| (name.into(), value.into())).collect()
    }
}

impl<Name: AsRef<str>, Value: AsRef<str>> FromIterator<(Name, Value)> for Labels {
    fn from_iter<Pairs: IntoIterator<Item = (Name, Value)>>(pairs: Pairs) -> Self {
        let pairs = pairs.into_iter().map(|(name, value)| (SmolStr::new(name), SmolStr::new(value)));
        pairs.collect::<BTreeMap<_, _>>().into()
    }
}
