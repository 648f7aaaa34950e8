//! What a long line for one quota costs.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use paceline::Outcome;
use paceline::config::Config;
use paceline::internals::Instant;
use paceline::policy::internals::Host;
use paceline::quota::Quota;
use paceline::quota::internals::{AccountId, Caller, Ledger, Prepared, Report};

const POLICY_FILE: &str = "[quota.api]\npolicy = 'rate'\nsettings = { overall = { every = '1s' } }\n";

/// The time to refuse `keys` keys, each with a subject of its own, and then to serve them all. The quota's
/// clock is virtual, so none of it is waiting.
pub fn measure(keys: usize) -> anyhow::Result<Duration> {
    let config = Config::parse("bench.toml", POLICY_FILE.as_bytes(), &BTreeMap::new())?;
    let (mut ledger, mut now) = (Ledger::new(), Instant::from_wall(SystemTime::now()));
    ledger.apply(now, AccountId(0), Prepared::new(&config, &Host::live())?);

    let (started, mut runs, mut served) = (std::time::Instant::now(), 0, 0);
    let mut unseen = (0..keys).map(|key| Caller::Key(AccountId(0), format!("zone-{key}").into()));
    while served < keys {
        let Some(caller) = unseen.next().or_else(|| ledger.poll_wake()) else {
            now = ledger.poll_timeout().context("the line is stuck")?;
            ledger.handle_timeout(now);
            continue;
        };
        runs += 1;
        served += usize::from(run(&mut ledger, now, &caller));
    }
    let took = started.elapsed();
    ensure!(runs <= 2 * keys, "{keys} keys took {runs} runs");
    Ok(took)
}

/// True if it was admitted.
fn run(ledger: &mut Ledger, now: Instant, caller: &Caller) -> bool {
    let Caller::Key(_, key) = caller else { return false };
    let taken = ledger.take(now, Some(caller), Quota::named("api").subject(key));
    let admitted = taken.is_ok();
    if let Ok(pass) = taken {
        ledger.report(now, pass, Some(&Report { outcome: Outcome::Succeeded, hint: None, error: None }));
    }
    ledger.settle(now, caller, !admitted);
    admitted
}
