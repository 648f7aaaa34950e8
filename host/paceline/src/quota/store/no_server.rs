//! Without the `redis` feature, every store is away.

use std::time::Duration;

use super::RemoteId;
use super::record::{Place, Snapshot, Writes};
use crate::config::StoreUrl;

const PROBLEM: &str = "paceline was built without its `redis` feature";

pub(super) struct Server;

impl Server {
    pub fn new(_: &StoreUrl, _: &str) -> Self {
        Self
    }

    pub fn is_connected(&self) -> bool {
        false
    }

    pub fn read(&mut self, _: &[Place]) -> Result<Snapshot, String> {
        Err(PROBLEM.into())
    }

    pub fn commit(&mut self, _: &Snapshot, _: &Writes, _: RemoteId, _: Duration) -> Result<bool, String> {
        Err(PROBLEM.into())
    }
}
