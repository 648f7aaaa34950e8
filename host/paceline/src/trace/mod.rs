//! Records a controller's traffic, so that `paceline replay` can run it again under other policies.
//!
//! A trace holds keys, labels and error messages. On Unix only its owner may read it.

mod file;
mod format;
#[cfg(any(test, feature = "internals"))]
mod reader;
mod recorder;
mod spool;
#[cfg(test)]
mod tests;

pub use file::RecordError;
pub use recorder::{Recorder, RecorderBuilder};

/// The trace's records, and their reader.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use super::format::{Call, Record, Setup, Stop, VERSION};
    pub use super::reader::{ReadError, read};

    /// Adds a record, as a controller does.
    pub fn append(recorder: &super::Recorder, record: &Record) {
        recorder.append(record);
    }
}
