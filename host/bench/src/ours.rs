//! paceline, through its public API, with the default Wasm policies.

use std::hint::black_box;
use std::time::Duration;

use paceline::balance::{Member, Pool};
use paceline::config::Config;
use paceline::internals::Measurements;
use paceline::policy::Policy;
use paceline::{Cause, Controller, Done, Event, Failure, Handle, Run};
use serde_json::json;
use tokio::time::sleep;

use crate::meter::{Meter, Sample};
use crate::work::{self, MEMBERS, PICKS, REST, Shape, WORKERS, Workload};

pub async fn measure(workload: Workload) -> anyhow::Result<Sample> {
    match workload {
        Workload::Pick => pick(),
        _ => drive(workload.shape(), workload == Workload::Memory).await,
    }
}

/// With `stays_in_backoff` it ends when each key has failed once, and otherwise when all have succeeded.
pub async fn drive(shape: Shape, stays_in_backoff: bool) -> anyhow::Result<Sample> {
    let keys = work::keys(shape.keys);
    let handle = start(config(shape.base)?, move |run| fail_at_first(&run, shape.failures)).await?;
    let meter = Meter::start()?;
    // A loop that never yields, as the peers' sources are.
    let mut events = keys.iter().cycle().take(shape.events).map(|key| Event::new(key, Cause::Changed));
    tokio::task::block_in_place(|| events.try_for_each(|event| handle.send(event)))?;
    if stays_in_backoff {
        all_backing_off(&handle, shape.keys).await;
        sleep(REST).await;
    } else {
        handle.settled().await;
    }
    meter.read(runs(&handle))
}

pub fn config(base: Duration) -> anyhow::Result<Config> {
    let mut config = Config::default();
    // The peers are measured with no shared retry budget either.
    let base = format!("{}ms", base.as_millis());
    let settings = json!({ "base": base, "max": "2h", "retry_budget": { "every": "0s" } });
    (config.workers, config.backoff) = (WORKERS, Policy::standard("exponential")?.settings(settings));
    Ok(config)
}

pub fn fail_at_first(run: &Run, failures: u32) -> Result<Done, Failure> {
    if run.failures() < failures { Err(std::fmt::Error.into()) } else { Ok(Done::ok()) }
}

/// It runs until the process ends.
pub async fn start(
    config: Config,
    reconcile: impl Fn(Run) -> Result<Done, Failure> + Send + Sync + 'static,
) -> anyhow::Result<Handle> {
    let controller = Controller::builder("bench").config(config).build().await?;
    let handle = controller.handle();
    tokio::spawn(controller.run(move |run| std::future::ready(reconcile(run)), std::future::pending::<()>()));
    Ok(handle)
}

/// Yields now and then, as a source that reads from a socket does.
pub async fn send(handle: &Handle, keys: impl Iterator<Item = impl AsRef<str>>) -> anyhow::Result<()> {
    for key in keys {
        handle.send(Event::new(key, Cause::Changed))?;
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

pub async fn all_backing_off(handle: &Handle, keys: usize) {
    while handle.status().keys.backing_off < keys {
        sleep(Duration::from_millis(50)).await;
    }
}

pub fn runs(handle: &Handle) -> u64 {
    Measurements::of(handle).tallies.starts
}

fn pick() -> anyhow::Result<Sample> {
    let members = (0..MEMBERS).map(|number| Member::new(format!("127.0.0.1:{}", 9000 + number)));
    let pool = Pool::builder("bench").members(members).build()?;
    let meter = Meter::start()?;
    for _ in 0..PICKS {
        black_box(pool.pick()?.member());
    }
    meter.read(PICKS as u64)
}
