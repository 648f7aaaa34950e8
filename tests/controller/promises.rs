//! The six promises over random events, outcomes, swaps and restarts, with real policies, one of which traps.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use paceline::policy::{Policy, Slot};
use paceline::{Cause, Done, Failure, Run};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::harness::*;

const BOUNDS: &str = "max_delay = '10m'\ntimeout = '20s'\n";
const MAX_DELAY: Duration = Duration::from_secs(600);
const KEYS: usize = 6;

const DEDUPS: [&str; 3] = ["", "policy = 'immediate'", "settings = { quiet = '1h' }"];
const LIMITS: [&str; 4] = [
    "",
    "settings = { per_key = {} }",
    "settings = { overall = { every = '5s' }, max_running_per_group = 1 }",
    "settings = { per_group = { every = '20s' }, rest = '30s' }",
];
const BACKOFFS: [&str; 3] =
    ["settings = { base = '1s' }", "settings = { base = '30d', max = '90d' }", "policy = 'client-go'"];

fn policy_file(random: &mut Rng) -> String {
    let (dedup, limit, backoff) = (random.choice(DEDUPS), random.choice(LIMITS), random.choice(BACKOFFS));
    let [dedup, limit, backoff] = [dedup, limit, backoff].map(Option::unwrap);
    format!("{BOUNDS}workers = {}\n[dedup]\n{dedup}\n[limit]\n{limit}\n[backoff]\n{backoff}", random.u8(1..4))
}

#[derive(Default)]
struct Witness {
    running: BTreeSet<String>,
    last_starts: BTreeMap<String, Instant>,
    owed: BTreeSet<String>,
    is_calm: bool,
    /// A panic in a run would only count as its failure.
    broken: Vec<String>,
}

/// Lives for as long as a run's work does, which may be past its timeout.
struct Work(Arc<Mutex<Witness>>, Run);

impl Drop for Work {
    fn drop(&mut self) {
        self.0.lock().running.remove(self.1.key());
    }
}

async fn start(builder: paceline::Builder, witness: &Arc<Mutex<Witness>>, random: &mut Rng) -> Live {
    let (witness, random) = (witness.clone(), Mutex::new(random.fork()));
    let reconcile = move |run: Run| {
        let (mut seen, key, now) = (witness.lock(), run.key().to_owned(), Instant::now());
        if !seen.running.insert(key.clone()) {
            seen.broken.push(format!("{key} ran twice at once"));
        }
        if seen.last_starts.insert(key.clone(), now).is_some_and(|last| now - last < Duration::from_millis(1))
        {
            seen.broken.push(format!("{key} started twice within 1 ms"));
        }
        seen.owed.remove(&key);
        let mut random = random.lock();
        let (takes, verdict) =
            if seen.is_calm { (0, 0) } else { (random.choice([0, 0, 3, 30]).unwrap(), random.u8(..6)) };
        let work = Work(witness.clone(), run);
        async move {
            tokio::spawn(async move { (sleep(SECOND * takes).await, drop(work)) }).await?;
            match verdict {
                0 => Ok(Done::ok()),
                1 => Ok(Done::again_in(Duration::ZERO)),
                2 => Ok(Done::waiting()),
                3 => Err(Failure::throttled("429").retry_after(Duration::MAX)),
                4 => Err(Failure::terminal("never")),
                _ => Err("no".into()),
            }
        }
    };
    Live::start(builder, reconcile).await
}

fn key(number: usize) -> String {
    format!("{}/{number}", number % 2)
}

#[tokio::test(start_paused = true)]
async fn the_promises_hold_over_random_events_outcomes_swaps_and_restarts() {
    let bare = include_str!("../guests/bare.wat").replace("(; IN_DECISION ;)", "unreachable");
    let trapping = Policy::from_bytes(wat::parse_str(bare).unwrap()).unwrap();
    for seed in 0..12 {
        let (random, witness) = (&mut Rng::with_seed(seed), Arc::<Mutex<Witness>>::default());
        let mut live = start(builder(&policy_file(random)), &witness, random).await;
        for _ in 0..150 {
            match random.u8(..20) {
                0 => live.handle.apply(config(&policy_file(random)), "swap").await.unwrap(),
                1 => {
                    let config = live.handle.config();
                    let stopped = live.stop().await;
                    let counts = |handle: &paceline::Handle| -> Vec<_> {
                        let live = (0..KEYS)
                            .filter_map(|number| handle.explain(&key(number)))
                            .filter(|key| key.live);
                        live.map(|key| (key.key, key.failures)).collect()
                    };
                    let restarted = builder("").config(config).state(stopped.save().await).wait_for_sync();
                    // A process takes longer than this to come back.
                    sleep(SECOND).await;
                    live = start(restarted, &witness, random).await;
                    assert_eq!(counts(&live.handle), counts(&stopped), "seed {seed}");
                    live.handle.synced();
                }
                2 => {
                    let slot = random.choice([Slot::Dedup, Slot::Limit, Slot::Backoff]).unwrap();
                    live.handle.swap(slot, trapping.clone()).await.unwrap();
                }
                3..10 => sleep(SECOND * random.u32(..40)).await,
                _ => {
                    let causes =
                        [Cause::Created, Cause::Changed, Cause::Status, Cause::Related, Cause::Deleted];
                    let key = key(random.usize(..KEYS));
                    live.send(&key, random.choice(causes).unwrap());
                    witness.lock().owed.insert(key);
                }
            }
        }

        // A run in flight, then the longest delay, then each key's turn under the slowest limit.
        witness.lock().is_calm = true;
        sleep(SECOND * 30 + MAX_DELAY + SECOND * 30 * KEYS as u32).await;
        assert_eq!(witness.lock().owed, BTreeSet::new(), "seed {seed}");
        (0..KEYS).for_each(|number| live.send(&key(number), Cause::Deleted));
        sleep(MAX_DELAY * 2).await;
        assert_eq!((live.handle.status().keys.total, &witness.lock().broken), (0, &vec![]), "seed {seed}");
    }
}
