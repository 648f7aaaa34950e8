use crate::config::ConfigError;
use crate::model::Printable;
use crate::policy::PolicyError;

/// Why a call got no member.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum PickError {
    /// Try again after an update.
    #[error("the pool has no members")]
    Empty,
    /// Try again later.
    #[error("every member of the pool is down or ejected")]
    Unavailable,
    /// Give up, or start again with a new [`Call`](super::Call).
    #[error("this call has tried every usable member of the pool")]
    Exhausted,
    /// The standard policies never decline.
    #[error("the pool's policy chose none of the usable members")]
    Declined,
    /// Pass a part of the key, or a hash of it.
    #[error("the hash key has {bytes} bytes; the limit is {limit}")]
    #[non_exhaustive]
    KeyTooLong {
        /// Its size.
        bytes: usize,
        /// The most that is allowed.
        limit: usize,
    },
}

/// Why a list of members was refused. The pool is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum UpdateError {
    /// Give each client a subset of the endpoints.
    #[error("a pool holds at most {limit} members")]
    #[non_exhaustive]
    TooMany {
        /// The most that are allowed.
        limit: usize,
    },
    /// List it once with a greater weight, or give each its own name.
    #[error("two members are named \"{}\"", Printable(name))]
    #[non_exhaustive]
    Duplicate {
        /// The name that they share.
        name: String,
    },
    /// Correct the member.
    #[error("member {} (\"{}\") {problem}", index + 1, Printable(name))]
    #[non_exhaustive]
    Invalid {
        /// Its place in the list, from 0.
        index: usize,
        /// The start of its name.
        name: String,
        /// What is wrong with it.
        problem: String,
    },
    /// The policy refused the members, or broke a limit of the sandbox over them.
    #[error(transparent)]
    Policy(#[from] PolicyError),
}

/// Why a pool could not be built, or could not take new settings. A pool that exists is as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum SetupError {
    /// Correct the policy file, or the [`Config`](crate::config::Config).
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// The policy did not start.
    #[error(transparent)]
    Policy(#[from] PolicyError),
    /// Correct the first members.
    #[error(transparent)]
    Members(#[from] UpdateError),
    /// Use random bytes, such as the output of `openssl rand -hex 16`.
    #[error("the affinity secret has {bytes} bytes; it needs at least {least}")]
    #[non_exhaustive]
    ShortSecret {
        /// Its size.
        bytes: usize,
        /// The least that is allowed.
        least: usize,
    },
}
