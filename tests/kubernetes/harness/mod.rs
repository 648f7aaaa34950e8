//! The tests are plain functions that poll. Controllers and clients share one runtime behind them.

mod cluster;
mod gateway;
mod logs;
mod namespace;
mod proxy;
mod runs;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::CustomResource;
use paceline::State;
use paceline::config::Config;
use paceline::quota::Quotas;
use paceline_test_support::wait_until;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::runtime::Runtime;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub use cluster::{Cluster, client_from};
pub use gateway::{Fault, Gateway};
pub use logs::{ECHO_VARIABLE, logged, wait_for_log};
pub use namespace::Namespace;
pub use proxy::Proxy;
pub use runs::Runs;

/// A retry that no test lives to see, so that a failing key runs only for an event.
pub const RETRY_IN_AN_HOUR: &str =
    "[backoff]\npolicy = 'exponential'\nsettings = { base = '1h', max = '2h' }\n";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    logs::capture();
    tokio::runtime::Builder::new_multi_thread().worker_threads(4).enable_all().build().unwrap()
});

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize, JsonSchema)]
#[kube(
    group = "example.com",
    version = "v1",
    kind = "Widget",
    namespaced,
    status = "WidgetStatus",
    shortname = "wd"
)]
pub struct WidgetSpec {
    /// What the reconciler is to do with it.
    pub mode: String,
}

#[derive(Clone, Debug, Deserialize, Serialize, JsonSchema)]
pub struct WidgetStatus {
    pub note: String,
}

pub fn widget(name: &str, mode: &str) -> Widget {
    Widget::new(name, WidgetSpec { mode: mode.into() })
}

pub fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}

pub fn config(policies: &str) -> Config {
    Config::parse("paceline.toml", policies.as_bytes(), &BTreeMap::new()).unwrap()
}

/// A builder that shares no quota with another test.
pub fn paced(name: &str, policies: &str) -> paceline::Builder {
    paceline::Controller::builder(name).config(config(policies)).quotas(Quotas::new())
}

/// A task that ends when this is dropped.
pub struct Background {
    task: JoinHandle<()>,
    shutdown: CancellationToken,
}

impl Background {
    pub fn start(work: impl Future<Output: Send> + Send + 'static) -> Self {
        Self::with_shutdown(|_| work)
    }

    /// `work` is given the token that [`Background::stop`] cancels.
    pub fn with_shutdown<Work>(work: impl FnOnce(CancellationToken) -> Work) -> Self
    where
        Work: Future<Output: Send> + Send + 'static,
    {
        let shutdown = CancellationToken::new();
        let work = work(shutdown.clone());
        Self { task: RUNTIME.spawn(async move { drop(work.await) }), shutdown }
    }

    pub fn begin_to_stop(&self) {
        self.shutdown.cancel();
    }

    pub fn stop(mut self) {
        self.begin_to_stop();
        wait_until("a graceful shutdown", || self.task.is_finished());
        block_on(&mut self.task).unwrap();
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// The state in a ConfigMap, once there is one.
pub fn saved_state(namespace: &Namespace, name: &str) -> Option<State> {
    let packed = namespace.get::<ConfigMap>(name)?.binary_data?.remove("state.gz")?;
    Some(paceline_kube::internals::unpack(&packed.0).unwrap())
}
