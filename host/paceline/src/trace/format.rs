//! The bytes of a trace, as `docs/replay.md` describes them. Any change here needs a new [`VERSION`].

use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::model::{Cause, Labels, Outcome};
use crate::policy::Policy;

/// The version that this build writes. It reads version 1 too, which lacks only [`Outcome::Cancelled`].
pub const VERSION: u32 = 2;
pub(super) const MAGIC: &[u8; 16] = b"paceline trace\n\0";
/// Where the header keeps the number of bytes that are whole. The writer raises it after each block, which
/// is what tells a file that was cut short from one that is still growing.
pub(super) const LENGTH_OFFSET: u64 = 20;
pub(super) const HEADER_BYTES: u64 = 28;
/// A block's length and checksum.
pub(super) const FRAME_BYTES: u64 = 8;
pub(super) const MAX_BLOCK_BYTES: usize = 1 << 20;

/// One thing that happened. Times count from [`Record::Begin`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "the fields are those of the recorder's methods")]
pub enum Record<'a> {
    /// The controller started.
    Begin { wall: SystemTime, setup: Setup },
    /// An event arrived.
    Event { at: Duration, key: &'a str, cause: Cause, self_caused: bool, labels: Option<Labels> },
    /// The key's run in progress asked for quota, whatever the answer. One that waits in place says how long.
    Calls { at: Duration, key: &'a str, calls: Vec<Call<'a>>, waited: Option<Duration> },
    /// A run ended.
    Run {
        started: Duration,
        took: Duration,
        key: &'a str,
        outcome: Outcome,
        hint: Option<Duration>,
        error: Option<&'a str>,
        gone: bool,
    },
    /// The sources had listed everything.
    Synced { at: Duration },
    /// An operator released keys.
    Release { at: Duration, glob: &'a str },
    /// The policies changed.
    Swap { at: Duration, setup: Setup },
    /// The buffer was full, and this many records are missing here.
    Lost { records: u64 },
    /// The recording ended.
    End { stop: Stop },
}

/// Why a recording ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stop {
    /// The controller shut down at this time.
    Shutdown(Duration),
    /// The file reached its size limit.
    Full,
}

/// One quota of a take.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call<'a> {
    /// Its name.
    pub quota: &'a str,
    /// Empty if none was given.
    pub subject: &'a str,
    /// The tokens asked for.
    pub cost: u32,
}

/// Enough of a policy file to tell whether another paces runs the same way. It holds no settings and no
/// addresses, which may be secret.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Setup([u8; 32]);

impl Setup {
    /// A digest of the workers, the bounds on time, `cancel_on`, and every policy that decides when runs start.
    pub fn of(config: &Config) -> Self {
        use sha2::Digest;
        let chain = |policies: &[Policy]| policies.iter().map(Policy::fingerprint).collect::<Vec<_>>();
        let quotas: Vec<_> =
            config.quotas.iter().map(|(name, quota)| (name, chain(&quota.policies))).collect();
        let slots = (config.dedup.fingerprint(), chain(&config.limit), config.backoff.fingerprint(), quotas);
        let parts = (crate::config::worker_limit(config, 0), config.max_delay, config.timeout, slots);
        let mut digest = sha2::Sha256::new_with_prefix(postcard::to_stdvec(&parts).expect("plain data"));
        config.cancel_on.iter().for_each(|cause| digest.update(cause.as_str()));
        Self(digest.finalize().into())
    }
}

impl Record<'_> {
    pub(super) fn encode_onto(&self, bytes: &mut Vec<u8>) {
        postcard::to_io(self, bytes).expect("a record is plain data, and a vector takes it all");
    }
}
