//! How long things wait.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, Instant};

use anyhow::Context;
use futures_util::FutureExt;
use paceline::config::Config;
use paceline::policy::Slot;
use paceline::{Cause, Done, Event, Handle};
use tokio::time::sleep;

use crate::meter::quantile;
use crate::ours::{all_backing_off, config, fail_at_first, send, start};
use crate::work::{self, REST};

const HOUR: Duration = Duration::from_secs(3600);

pub async fn start_up() -> anyhow::Result<()> {
    let (began, (report, first_run)) = (Instant::now(), mpsc::channel());
    let handle =
        start(Config::default(), move |_| Ok(report.send(began.elapsed()).map(|()| Done::ok())?)).await?;
    handle.send(Event::new("first", Cause::Created))?;
    handle.settled().await;
    println!("start-up: {:.0?} to the first run", first_run.try_recv()?);
    Ok(())
}

/// 100,000 keys each ask to be run again in exactly a second, so that 100,000 timers fire a second.
pub async fn lateness() -> anyhow::Result<()> {
    let (keys, delay, span) = (100_000, Duration::from_secs(1), Duration::from_secs(10));
    let seen = Arc::new(Mutex::new((vec![None; keys], Vec::with_capacity(keys * 20))));
    let log = seen.clone();
    let handle = start(Config::default(), move |run| {
        let number: usize = run.key().rsplit('-').next().unwrap_or_default().parse()?;
        let (last_runs, lateness) = &mut *log.lock().map_err(|_| "poisoned")?;
        let now = Instant::now();
        lateness.extend(last_runs[number].replace(now).map(|last| (now - last).saturating_sub(delay)));
        Ok(Done::waiting_for(delay))
    })
    .await?;
    let mut ticks = tokio::time::interval(delay / 1000);
    for batch in work::keys(keys).chunks(keys / 1000) {
        ticks.tick().await;
        send(&handle, batch.iter()).await?;
    }
    sleep(span).await;
    let mut lateness = std::mem::take(&mut seen.lock().ok().context("poisoned")?.1);
    let [median, high, worst] = [0.5, 0.99, 1.0].map(|share| quantile(&mut lateness, share));
    println!(
        "lateness: {} timers, median {median:.2?}, 99th percentile {high:.2?}, worst {worst:.2?}",
        lateness.len()
    );
    Ok(())
}

pub async fn stall() -> anyhow::Result<()> {
    let keys = 1_000_000;
    let reconcile = |run: paceline::Run| fail_at_first(&run, u32::from(!run.key().starts_with("probe")));
    let handle = start(config(HOUR)?, reconcile).await?;
    send(&handle, (0..keys).map(work::key)).await?;
    all_backing_off(&handle, keys).await;
    sleep(REST).await;

    probe("nothing", &handle, sleep(Duration::from_secs(1)).map(Ok)).await?;
    probe("a swap and its replay", &handle, async {
        handle.swap(Slot::Backoff, config(HOUR / 2)?.backoff).await?;
        let replayed = || {
            handle
                .status()
                .slots
                .iter()
                .any(|of| of.slot == Slot::Backoff && of.policies[0].decisions >= keys as u64)
        };
        while !replayed()
            || handle.explain(&work::key(keys - 1)).and_then(|key| key.left) > Some(HOUR * 3 / 4)
        {
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    })
    .await?;
    probe("explain", &handle, async { handle.explain(&work::key(17)).map(drop).context("no such key") })
        .await?;
    probe("top", &handle, async { handle.top(20).keys.first().map(drop).context("no runs") }).await?;
    probe("a save", &handle, handle.save().map(drop).map(Ok)).await
}

/// Sends an event every 200 µs during `work`, and reports the longest that one took to be taken in.
async fn probe(
    name: &str,
    handle: &Handle,
    work: impl Future<Output = anyhow::Result<()>>,
) -> anyhow::Result<()> {
    let is_done = Arc::new(AtomicBool::new(false));
    let (handle, stop) = (handle.clone(), is_done.clone());
    let prober = tokio::task::spawn_blocking(move || {
        let mut longest = Duration::ZERO;
        for number in (0..1000).cycle().take_while(|_| !stop.load(Relaxed)) {
            let (event, began) = (Event::new(format!("probe/{number}"), Cause::Changed), Instant::now());
            handle.send(event)?;
            // `send` may leave its event in the inbox. This waits for the lock, and for the event to be in.
            std::hint::black_box(handle.status());
            longest = longest.max(began.elapsed());
            std::thread::sleep(Duration::from_micros(200));
        }
        anyhow::Ok(longest)
    });
    sleep(Duration::from_millis(10)).await;
    let began = Instant::now();
    let result = work.await;
    let took = began.elapsed();
    is_done.store(true, Relaxed);
    println!("stall: {name} took {took:.2?}, and held an event up for {:.2?} at most", prober.await??);
    result
}
