//! From the command's argument to the policies that are to be examined.

use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::SystemTime;

use anyhow::{Result, ensure};
use paceline::config::internals::{Document, host_for};
use paceline::config::{Config, ConfigError};
use paceline::internals::{Instant, Printable};
use paceline::policy::internals::{Guest, Host};
use paceline::policy::{Info, Policy, PolicyError, PolicyErrorKind, Slot};
use serde::de::IgnoredAny;

use super::Args;
use super::sampler::FIRST_NOW;
use crate::list::schema;

const SCENARIO_KEYS: [&str; 8] =
    ["duration", "seed", "start_time", "events", "reconciler", "endpoints", "actions", "expect"];

pub struct Target {
    pub host: Host,
    pub candidates: Vec<Candidate>,
    pub notes: Vec<String>,
}

/// One component, with each slot and settings that it is used with.
pub struct Candidate {
    pub info: Info,
    pub uses: Vec<(Slot, Policy)>,
}

/// `pulled` is the policy that the argument refers to, if that is in a registry.
pub fn load(args: &Args, pulled: Option<Policy>) -> Result<Target> {
    let host = Host::simulated(args.seed, SystemTime::UNIX_EPOCH + FIRST_NOW, Instant::MIN + FIRST_NOW);
    let (path, name) = (&args.target, args.target.to_string_lossy());
    if let Some(policy) = pulled {
        single(policy, args, host)
    } else if !path.is_file() && !name.contains(['.', '/', '\\']) {
        single(Policy::standard(&name)?, args, host)
    } else if is_wasm(path) {
        single(Policy::from_file(path)?, args, host)
    } else {
        let single_only = args.slot.is_some() || args.settings.is_some();
        ensure!(
            !single_only,
            "--slot and --settings are for a single policy, and a policy file gives its own"
        );
        policy_file(path, &host)
    }
}

/// Whether a policy misbehaved, which fails the check, as against bad input.
pub fn is_fault(error: &anyhow::Error) -> bool {
    let in_file = || error.downcast_ref::<ConfigError>()?.policy_error_kind();
    error.downcast_ref().map(PolicyError::kind).or_else(in_file) == Some(PolicyErrorKind::Faulted)
}

fn is_wasm(path: &Path) -> bool {
    let mut magic = [0; 4];
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wasm"))
        || path.is_file()
            && File::open(path).and_then(|mut file| file.read_exact(&mut magic)).is_ok()
            && magic == *b"\0asm"
}

fn single(policy: Policy, args: &Args, host: Host) -> Result<Target> {
    let info = policy.info()?;
    let mut notes = Vec::new();
    let required = info.schema.as_ref().and_then(schema::required_example);
    let is_made_up = args.settings.is_none() && required.is_some();
    if is_made_up {
        notes.push(
            "Its required settings are made up from its schema; give real ones with --settings.".into(),
        );
    }
    let policy = policy.settings(args.settings.clone().or(required).unwrap_or_default());

    // A policy may export `limit` and serve only as a limit, or only as a quota.
    let (mut uses, mut refusals) = (Vec::new(), Vec::new());
    for slot in args.slot.map_or_else(|| info.slots.clone(), |slot| vec![slot]) {
        match Guest::start(&policy, slot, &host) {
            Err(error) if error.kind() == PolicyErrorKind::Settings => refusals.push((slot, error)),
            Err(error) if error.kind() != PolicyErrorKind::Members => return Err(error.into()),
            _ => uses.push((slot, policy.clone())),
        }
    }
    if let (true, Some((_, error))) = (uses.is_empty(), refusals.first()) {
        let advice = if args.settings.is_some() { "" } else { "; give settings with --settings" };
        anyhow::bail!("{error}{advice}");
    }
    notes.extend(refusals.iter().map(|(slot, error)| format!("Not checked as {slot}: {}", error.reason())));
    Ok(Target { host, candidates: vec![Candidate { info, uses }], notes })
}

fn policy_file(path: &Path, host: &Host) -> Result<Target> {
    let name = path.to_string_lossy();
    let mut document = Document::read(path)?;
    let mut is_scenario = false;
    for key in SCENARIO_KEYS {
        is_scenario |= document.take::<IgnoredAny>(key)?.is_some();
    }
    let (config, note) = if is_scenario {
        paceline_sim::Scenario::load(path)?;
        let config = document.config()?;
        (config, "a valid scenario. These are the policies that it starts with; `paceline simulate` runs it")
    } else {
        (Config::load(path)?, "a valid policy file")
    };

    let host = host_for(&config, host);
    let mut candidates: Vec<Candidate> = Vec::new();
    for (slot, policy) in uses(&config) {
        let known = candidates.iter_mut().find(|candidate| candidate.uses[0].1.digest() == policy.digest());
        let usage = (slot, policy.clone());
        match known {
            Some(candidate) if candidate.uses.contains(&usage) => {}
            Some(candidate) => candidate.uses.push(usage),
            None => candidates.push(Candidate {
                info: Guest::start(policy, slot, &host)?.info().clone(),
                uses: vec![usage],
            }),
        }
    }
    Ok(Target { host, candidates, notes: vec![format!("{} is {note}.", Printable(&name))] })
}

fn uses(config: &Config) -> impl Iterator<Item = (Slot, &Policy)> {
    let shadow = &config.shadow;
    let quotas = config.quotas.values().flat_map(|quota| quota.policies.iter().chain(&quota.fallback));
    let by_slot: [(Slot, Vec<&Policy>); 5] = [
        (Slot::Dedup, [&config.dedup].into_iter().chain(&shadow.dedup).collect()),
        (Slot::Limit, config.limit.iter().chain(&shadow.limit).collect()),
        (Slot::Quota, quotas.chain(shadow.quotas.values().flatten()).collect()),
        (Slot::Backoff, [&config.backoff].into_iter().chain(&shadow.backoff).collect()),
        (Slot::Balance, [&config.balance].into_iter().chain(&shadow.balance).collect()),
    ];
    by_slot.into_iter().flat_map(|(slot, policies)| policies.into_iter().map(move |policy| (slot, policy)))
}
