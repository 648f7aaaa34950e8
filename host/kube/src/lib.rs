//! Kubernetes controllers on paceline, built the way that kube-rs builds them.
//!
//! ```no_run
//! use std::sync::Arc;
//!
//! use k8s_openapi::api::{apps::v1::Deployment, core::v1::Service};
//! use kube::{Api, Client, runtime::watcher};
//! use paceline::{Done, Run};
//! use paceline_kube::{Connector, Controller, Leases};
//!
//! async fn reconcile(_: Arc<Deployment>, _: Arc<Client>, _: Run) -> Result<Done, kube::Error> {
//!     Ok(Done::ok())
//! }
//!
//! # async fn example() -> Result<(), paceline_kube::Error> {
//! let client = Connector::new().connect().await?;
//! Controller::new("exposer", Api::<Deployment>::all(client.clone()), watcher::Config::default())
//!     .owns(Api::<Service>::all(client.clone()), watcher::Config::default())
//!     .policies_from("exposer-policies")
//!     .leases(Leases::shards(8))
//!     .shutdown_on_signal()
//!     .run(reconcile, |_, error, _| error.into(), Arc::new(client))
//!     .await
//! # }
//! ```
//!
//! [`Controller`] is the whole of it. [`Source`] alone feeds a [`paceline::Controller`] that you run
//! yourself, and [`Endpoints`] feeds a pool. [`Connector`] makes the client.

mod client;
mod controller;
mod endpoints;
mod error;
mod finalizer;
mod fleet;
mod groups;
mod policies;
mod problem;
mod replica;
mod retry;
mod source;
mod throttling;
mod watch;

pub use client::Connector;
pub use controller::Controller;
pub use endpoints::Endpoints;
pub use error::Error;
pub use finalizer::finalizer;
pub use fleet::Leases;
pub use source::{Object, Source};

// Their types are in this crate's signatures, so a user needs these very versions.
pub use {k8s_openapi, kube, paceline};

/// What paceline's own crates share. It may change in any release.
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals {
    pub use crate::client::load_config;
    pub use crate::fleet::unpack;
    pub use crate::groups::is_built_in;
    pub use crate::problem::{Problem, call, describe};
    pub use crate::retry::Retry;
    pub use crate::source::{key_of, object_ref};
    use crate::{Controller, Object};

    /// For tests, which cannot wait as long as a version must be in force to become the last good one.
    pub fn shorten_probation<K: Object>(controller: &mut Controller<K>, probation: std::time::Duration) {
        controller.probation = probation;
    }
}
