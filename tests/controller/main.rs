//! The live controller with the standard policies, as an embedder uses it. Time is tokio's paused clock
//! wherever it can be, so the tests assert exact times and never wait for them.

mod cancelling;
mod crashes;
mod harness;
mod incidents;
mod operating;
mod promises;
mod rollbacks;
mod runs;
mod shards;
mod stalls;
mod state;
mod swaps;
