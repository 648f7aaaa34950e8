//! kube-runtime with no API server: the parts that `Controller::run` joins, fed from memory.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::{fmt, io};

use anyhow::Context;
use futures_util::{FutureExt, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::ObjectMeta;
use kube::runtime::controller::{Action, Config, applier};
use kube::runtime::reflector::{self, ObjectRef};
use kube::runtime::scheduler::ScheduleRequest;
use kube::runtime::watcher;
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout};

use crate::meter::{Meter, Sample};
use crate::work::{self, REST, Shape, WORKERS, Workload};

/// One event for each key in turn, and then silence.
fn events(shape: Shape, keys: &[String]) -> impl stream::Stream<Item = ObjectRef<ConfigMap>> {
    let references = keys.iter().cycle().take(shape.events).filter_map(|key| key.split_once('/'));
    let references = references.map(|(namespace, name)| ObjectRef::new(name).within(namespace));
    stream::iter(references).chain(stream::pending())
}

/// An object's number rides in its generation, so that counting its failures costs the peer no look-up.
fn number_of(object: &ConfigMap) -> usize {
    object.metadata.generation.unwrap_or_default() as usize
}

/// How many runs there are unless events merge, which only `hot`'s do. Then each key runs once at least.
fn least_runs(workload: Workload) -> u64 {
    let shape = workload.shape();
    shape.keys as u64 * if workload == Workload::Memory { 1 } else { u64::from(shape.failures) + 1 }
}

/// Takes runs until the work is done, and for `memory` rests as the others do.
async fn count_runs<Run>(
    workload: Workload,
    runs: impl stream::Stream<Item = Run>,
    mut each: impl FnMut(Run) -> anyhow::Result<()>,
) -> anyhow::Result<Sample> {
    let (meter, mut runs, mut count) = (Meter::start()?, pin!(runs), 0);
    while count < least_runs(workload) {
        each(runs.next().await.context("the runs ended")?)?;
        count += 1;
    }
    let quiet = if workload == Workload::Memory { REST } else { REST / 20 };
    while let Ok(Some(run)) = timeout(quiet, runs.next()).await {
        each(run)?;
        count += 1;
    }
    meter.read(count)
}

/// The objects are in the store before the meter starts, since the other peers are not charged for a cache.
pub async fn controller(workload: Workload) -> anyhow::Result<Sample> {
    let shape = workload.shape();
    let keys = work::keys(shape.keys);
    let (store, mut writer) = reflector::store();
    writer.apply_watcher_event(&watcher::Event::InitDone);
    for (number, (namespace, name)) in (0..).zip(keys.iter().filter_map(|key| key.split_once('/'))) {
        let (namespace, name, generation) = (Some(namespace.into()), Some(name.into()), Some(number));
        let metadata = ObjectMeta { namespace, name, generation, ..ObjectMeta::default() };
        writer.apply_watcher_event(&watcher::Event::Apply(ConfigMap { metadata, ..ConfigMap::default() }));
    }
    let failures: Arc<Vec<AtomicU32>> = Arc::new(keys.iter().map(|_| AtomicU32::new(0)).collect());

    let reconcile = move |object: Arc<ConfigMap>, failures: Arc<Vec<AtomicU32>>| {
        let fails = move || failures[number_of(&object)].load(Relaxed) < shape.failures;
        let task =
            tokio::spawn(async move { if fails() { Err(fmt::Error) } else { Ok(Action::await_change()) } });
        task.map(|joined| joined.unwrap_or(Err(fmt::Error)))
    };
    let back_off = move |object: Arc<ConfigMap>, _: &fmt::Error, failures: Arc<Vec<AtomicU32>>| {
        Action::requeue(shape.base * (1 << failures[number_of(&object)].fetch_add(1, Relaxed)))
    };
    let queue = events(shape, &keys).map(Ok::<_, io::Error>);
    let runs =
        applier(reconcile, back_off, failures, store, queue, Config::default().concurrency(WORKERS as u16));
    count_runs(workload, runs, |_| Ok(())).await
}

pub async fn scheduler(workload: Workload) -> anyhow::Result<Sample> {
    let shape = workload.shape();
    let keys = work::keys(shape.keys);
    let (retry, mut retries) = mpsc::unbounded_channel();
    let fresh = events(shape, &keys).map(|message| ScheduleRequest { message, run_at: Instant::now() });
    let runs =
        kube::runtime::scheduler(stream::select(fresh, stream::poll_fn(move |cx| retries.poll_recv(cx))));
    let mut failures = vec![0; shape.keys];
    count_runs(workload, runs, |message: ObjectRef<ConfigMap>| {
        let number: usize = message.name.trim_start_matches("object-").parse()?;
        if failures[number] < shape.failures {
            let run_at = Instant::now() + shape.base * (1 << failures[number]);
            failures[number] += 1;
            retry.send(ScheduleRequest { message, run_at }).ok().context("the scheduler is gone")?;
        }
        Ok(())
    })
    .await
}
