//! Who this process is in the cluster.

mod events;
mod objects;

use kube::Client;
use kube::runtime::events::Reporter;
use paceline::Handle;
use paceline::internals::truncated;
use paceline::throttling::Throttling;

use crate::client::without_retries;
use crate::error::{Error, require};
pub(crate) use objects::{CONTROLLER_LABEL, MAX_CONFLICTS, REQUEST_TIMEOUT};

const MAX_NAME_BYTES: usize = 63;

/// This process, as one of a controller's replicas.
pub(crate) struct Replica {
    pub controller: String,
    pub handle: Handle,
    pub throttling: Throttling,
    pub namespace: String,
    /// Random, so that a restarted pod does not take its predecessor's Leases for its own.
    pub suffix: String,
    /// The pod's name and the suffix.
    pub identity: String,
    client: Client,
    events: events::Publisher,
}

impl Replica {
    /// It must be called within a tokio runtime.
    pub fn new(
        client: Client,
        throttling: Throttling,
        handle: Handle,
        namespace: Option<String>,
        name: Option<String>,
    ) -> Self {
        let (client, controller) = (without_retries(client, throttling.clone()), handle.name());
        let namespace = namespace.unwrap_or_else(|| client.default_namespace().into());
        let name = name.or_else(|| Reporter::from(controller).instance).unwrap_or_else(|| controller.into());
        let suffix = format!("{:012x}", fastrand::u64(..1 << 48));
        Self {
            identity: format!("{}_{suffix}", truncated(&name, MAX_NAME_BYTES)),
            events: events::Publisher::start(&namespace),
            controller: controller.into(),
            handle,
            throttling,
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
