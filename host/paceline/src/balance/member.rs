//! One endpoint, as its owner describes it.

use std::fmt;

use serde::{Deserialize, Serialize};
use smol_str::SmolStr;

use crate::model::Labels;

/// What the source of the members says about one. Ejection is apart from this: the pool decides that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemberState {
    /// It takes calls.
    #[default]
    Up,
    /// It is on its way out. It keeps the sessions that have its affinity token, and takes other calls only
    /// while no other member can.
    Draining,
    /// It takes no calls, but keeps its place in hashes, like a server marked `down` in nginx.
    Down,
}

impl MemberState {
    /// The name that files, logs and metrics use.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Up => "up",
            Self::Draining => "draining",
            Self::Down => "down",
        }
    }
}

impl fmt::Display for MemberState {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.pad(self.as_str())
    }
}

/// An endpoint that a pool may pick.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    pub(super) name: SmolStr,
    pub(super) address: SmolStr,
    pub(super) weight: u32,
    pub(super) labels: Labels,
    pub(super) state: MemberState,
}

impl Member {
    /// The most bytes in a name or an address.
    pub const MAX_NAME_BYTES: usize = 2048;
    /// The most bytes in a member's labels, names and values together.
    pub const MAX_LABEL_BYTES: usize = 4096;

    /// A member that is up, weighs 1 and is named after its address. The pool does not parse the address.
    pub fn new(address: impl AsRef<str>) -> Self {
        let address = SmolStr::new(address);
        Self { name: address.clone(), address, weight: 1, labels: Labels::default(), state: MemberState::Up }
    }

    /// Gives it a name that outlives its address. Hashes, affinity tokens, load and health follow the name.
    #[must_use]
    pub fn named(mut self, name: impl AsRef<str>) -> Self {
        self.name = SmolStr::new(name);
        self
    }

    /// Sets its share of the calls, relative to the other members. An update refuses zero.
    #[must_use]
    pub fn with_weight(mut self, weight: u32) -> Self {
        self.weight = weight;
        self
    }

    /// Replaces the labels that the policy sees, such as `zone`.
    #[must_use]
    pub fn with_labels(
        mut self,
        labels: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>,
    ) -> Self {
        self.labels = labels.into_iter().collect();
        self
    }

    /// Marks it up, draining or down.
    #[must_use]
    pub fn with_state(mut self, state: MemberState) -> Self {
        self.state = state;
        self
    }

    /// What identifies it from one update to the next.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Where calls go.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// Its share of the calls, relative to the other members.
    pub fn weight(&self) -> u32 {
        self.weight
    }

    /// The value of the label `name`.
    pub fn label(&self, name: &str) -> Option<&str> {
        self.labels.get(name)
    }

    /// Its labels, in order of name.
    pub fn labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter()
    }

    /// Whether it is up, draining or down.
    pub fn state(&self) -> MemberState {
        self.state
    }
}
