//! Who this process is in the cluster.

mod events;
mod objects;

use kube::Client;
use kube::runtime::events::Reporter;
use paceline::internals::truncated;
use parking_lot::Mutex;

use crate::error::{Error, require};
use crate::retry::Retry;
pub(crate) use objects::{CONTROLLER_LABEL, REQUEST_TIMEOUT};

const MAX_NAME_BYTES: usize = 63;

/// This process, as one of a controller's replicas.
pub(crate) struct Replica {
    pub controller: String,
    pub namespace: String,
    /// Random, so that a restarted pod does not take its predecessor's Leases for its own.
    pub suffix: String,
    /// The pod's name and the suffix.
    pub identity: String,
    client: Client,
    event_problems: Mutex<Retry>,
}

impl Replica {
    pub fn new(client: Client, controller: &str, namespace: Option<String>, name: Option<String>) -> Self {
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
        let name = name.or_else(|| Reporter::from(controller).instance).unwrap_or_else(|| controller.into());
        let suffix = format!("{:012x}", fastrand::u64(..1 << 48));
        Self {
            identity: format!("{}_{suffix}", truncated(&name, MAX_NAME_BYTES)),
            event_problems: Mutex::new(Retry::new(format!("events.events.k8s.io in namespace {namespace}"))),
            controller: controller.into(),
            namespace,
            suffix,
            client,
        }
    }

    /// The controller's name goes into the names and labels of objects.
    pub fn check_name(&self) -> Result<(), Error> {
        let name = &self.controller;
        let is_word = |word: &str| word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'));
        let valid = (1..=MAX_NAME_BYTES).contains(&name.len())
            && name.split('-').all(is_word)
            && name.trim_matches('-') == name;
        let expected = "a DNS label: up to 63 lower-case letters, digits and inner hyphens";
        require(valid, "the controller's name", expected, name)
    }
}
