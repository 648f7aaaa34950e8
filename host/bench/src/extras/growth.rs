//! What grows, and what must not.

use std::time::{Duration, Instant};

use paceline::policy::Policy;
use paceline::{Cause, Done, Event};
use serde_json::json;
use tokio::time::sleep;

use crate::meter::{Meter, cpu_time, resident_bytes};
use crate::ours::{self, all_backing_off, config, fail_at_first, runs, send, start};
use crate::work::{self, REST, Shape, Workload};

const HOUR: Duration = Duration::from_secs(3600);

pub async fn scale() -> anyhow::Result<()> {
    for keys in [100_000, 1_000_000, 10_000_000] {
        let sample = ours::drive(Shape { keys, events: keys, ..Workload::Distinct.shape() }, false).await?;
        println!("scale: {keys} keys, {} ns a run", sample.cpu_nanos / sample.runs);
        // Its memos are swept meanwhile, and not at the next one's cost.
        sleep(REST).await;
    }
    beside_paused_groups(100_000).await
}

/// Each group has spent its one token, and has a second key waiting. New groups then run past them.
async fn beside_paused_groups(groups: usize) -> anyhow::Result<()> {
    let mut config = config(HOUR)?;
    config.limit = vec![Policy::standard("rate")?.settings(json!({ "per_group": { "every": "1h" } }))];
    let handle = start(config, |_| Ok(Done::ok())).await?;
    send(&handle, (0..groups * 2).map(|number| format!("paused-{}/object-{number}", number / 2))).await?;
    sleep(REST).await;
    anyhow::ensure!(handle.status().keys.due == groups, "the groups are not paused");

    let keys: Vec<_> = (0..groups).map(|number| format!("ns-{number}/object-1")).collect();
    let meter = Meter::start()?;
    send(&handle, keys.iter()).await?;
    while runs(&handle) < 2 * groups as u64 {
        sleep(Duration::from_millis(10)).await;
    }
    println!("scale: {groups} groups paused, {} ns a run", meter.read(0)?.cpu_nanos / groups as u64);
    Ok(())
}

pub async fn idle() -> anyhow::Result<()> {
    let (keys, span) = (100_000, Duration::from_secs(10));
    let handle = start(config(HOUR)?, |run| fail_at_first(&run, 1)).await?;
    send(&handle, (0..keys).map(work::key)).await?;
    all_backing_off(&handle, keys).await;
    sleep(REST).await;
    let before = cpu_time();
    sleep(span).await;
    println!("idle: {:?} of CPU in {span:?}, with {keys} keys in backoff", cpu_time() - before);
    Ok(())
}

/// 10,000 objects a second are created, fail once, succeed, and are deleted ten seconds later.
pub async fn churn() -> anyhow::Result<()> {
    let (per_tick, alive) = (1000, 100_000);
    let handle = start(config(Duration::from_millis(5))?, |run| fail_at_first(&run, 1)).await?;
    let key = |number: usize| format!("ns-{}/object-with-a-longer-name-{number}", number / 50);
    let (began, mut ticks) = (Instant::now(), tokio::time::interval(Duration::from_millis(100)));
    for tick in 1..=6000 {
        ticks.tick().await;
        for number in (tick - 1) * per_tick..tick * per_tick {
            handle.send(Event::new(key(number), Cause::Created))?;
            if number >= alive {
                handle.send(Event::new(key(number - alive), Cause::Deleted))?;
            }
        }
        if tick % 600 == 0 {
            let (mib, keys) = (resident_bytes()? as f64 / f64::from(1 << 20), handle.status().keys.total);
            println!(
                "churn: {:.0?}, {mib:.1} MiB resident, {keys} keys, {} runs",
                began.elapsed(),
                runs(&handle)
            );
        }
    }
    Ok(())
}
