//! `paceline status`. What is wrong has a label in capitals.

use paceline::admin::internals::Overview;
use paceline::internals::Rounded;
use paceline::status::{ChangeKind, Phase, PolicyStatus, ShadowStatus, Status};

use super::services;
use super::text::{Facts, Page, ago, counted, nonzero, with_detail};

/// The most stuck runs that are named.
const MAX_STUCK_RUNS: usize = 5;

pub fn overview(overview: &Overview) -> Page {
    let mut page = Page::default();
    overview.controllers.iter().for_each(|status| controller(&mut page, status));
    overview.quotas.iter().for_each(|quota| services::quota(&mut page, quota));
    overview.pools.iter().for_each(|pool| services::pool(&mut page, pool));
    if overview.controllers.is_empty() {
        page.gap();
        page.line("The process has no controller.");
    }
    page
}

fn controller(page: &mut Page, status: &Status) {
    let phase = match status.phase {
        Phase::Running => "running",
        Phase::Built => "NOT STARTED",
        Phase::Syncing => "WAITING for its sources to sync",
        _ => "STOPPING",
    };
    let keys = &status.keys;
    page.gap();
    page.line(format!(
        "controller {}: {phase}, {} of {} busy",
        status.name,
        keys.running,
        counted(status.workers, "worker")
    ));

    let mut facts = Facts::default();
    let states = nonzero([
        (keys.running, "running"),
        (keys.due, "due"),
        (keys.pending, "owed a run"),
        (keys.backing_off, "backing off"),
        (keys.gave_up, "gave up"),
        (keys.paused, "paused"),
        (keys.deferred, "waiting for a quota"),
    ]);
    facts.add("keys", with_detail(format!("{} in all", keys.total), &states));
    troubles(&mut facts, status);
    for hold in &status.holds {
        let label = if hold.is_exception { "released" } else { "HELD" };
        facts.add(label, format!("{} for {} more", hold.glob, Rounded(hold.left)));
    }
    changes(&mut facts, status);

    let mut policies = Policies::default();
    for slot in &status.slots {
        policies.add(&mut facts, slot.slot.as_str(), &slot.policies);
        policies.add_shadow(&mut facts, slot.slot.as_str(), slot.shadow.as_ref());
    }
    page.table(facts.0);
    policies.show(page);
}

/// What keeps the controller from its work.
fn troubles(facts: &mut Facts, status: &Status) {
    for source in &status.sources {
        let (Some(since), Some(problem)) = (source.failing_for, &source.problem) else { continue };
        let label = if source.is_blind() { "BLIND" } else { "reconnecting" };
        facts.add(label, format!("{}, for {}: {problem}", source.name, Rounded(since)));
    }
    for run in status.stuck_runs.iter().take(MAX_STUCK_RUNS) {
        facts.add("STUCK", format!("{} has been running for {}", run.key, Rounded(run.running_for)));
    }
    if let more @ 1.. = status.stuck_runs.len().saturating_sub(MAX_STUCK_RUNS) {
        facts.add("", format!("and {more} more"));
    }
    if status.starved_keys > 0 {
        facts.add(
            "STARVED",
            format!("{} without a worker for 5m or more", counted(status.starved_keys, "due key")),
        );
    }
}

fn changes(facts: &mut Facts, status: &Status) {
    let change = &status.last_change;
    let how = match change.kind {
        ChangeKind::Start => "loaded at the start",
        ChangeKind::File => "reloaded",
        ChangeKind::Apply => "applied",
        ChangeKind::Rollback => "brought back by a rollback",
        ChangeKind::AutomaticRollback => "brought back by an AUTOMATIC ROLLBACK",
        _ => "changed",
    };
    facts.add("policies", format!("{}, {how} {}", change.source, ago(change.at)));
    facts.add("", precedence(status));
    facts.add_some(
        "rollback",
        status.rolls_back_to.as_ref().map(|source| format!("would bring back the earlier {source}")),
    );
    if let Some(rejection) = &status.last_rejection {
        // One that a later change has followed is only history.
        let label = if rejection.at >= change.at { "REJECTED" } else { "rejected" };
        facts.add(label, format!("{}, {}", rejection.source, ago(rejection.at)));
        facts.add("", &rejection.reason);
    }
}

/// How long the policies in force stay so.
pub fn precedence(status: &Status) -> String {
    let is_override = !matches!(status.last_change.kind, ChangeKind::Start | ChangeKind::File);
    match (&status.policy_file, is_override) {
        (Some(file), true) => {
            format!("in force until {} next changes or the process restarts", file.display())
        }
        (Some(_), false) => "the latest change wins, whether to that file or by `paceline apply`".into(),
        (None, true) => "in force until the next apply, a change to a watched ConfigMap, or a restart".into(),
        (None, false) => {
            "the latest change wins, whether by `paceline apply` or to a watched ConfigMap".into()
        }
    }
}

/// The table of one controller's, quota's or pool's policies.
#[derive(Default)]
pub struct Policies(Vec<[String; 8]>);

impl Policies {
    /// Faults go among the `facts`.
    pub fn add(&mut self, facts: &mut Facts, seat: &str, chain: &[PolicyStatus]) {
        for policy in chain {
            let PolicyStatus { name, origin, faults, .. } = policy;
            if let Some(fault) = &policy.last_fault {
                facts.add("FAULT", format!("{seat}: {origin} {fault}"));
            }
            let has_settings = policy.settings.as_object().is_some_and(|settings| !settings.is_empty());
            self.0.push([
                seat.into(),
                if name == origin || name.is_empty() { origin.clone() } else { format!("{name} ({origin})") },
                policy.version.clone(),
                policy.digest.trim_start_matches("sha256:").chars().take(12).collect(),
                policy.decisions.to_string(),
                faults.to_string(),
                policy.fallbacks.to_string(),
                if has_settings { policy.settings.to_string() } else { String::new() },
            ]);
        }
    }

    /// How it compares goes among the `facts`.
    pub fn add_shadow(&mut self, facts: &mut Facts, slot: &str, shadow: Option<&ShadowStatus>) {
        let Some(ShadowStatus { policies, comparison, .. }) = shadow else { return };
        let ways = nonzero([
            (comparison.sooner, "sooner"),
            (comparison.later, "later"),
            (comparison.other, "otherwise different"),
            (comparison.unanswered, "unanswered"),
        ]);
        let agreed = format!("{slot} agreed on {} of {}", comparison.agreed, comparison.asked);
        facts.add("shadow", with_detail(agreed, &ways));
        if let Some(last) = &comparison.last {
            let about = if last.key.is_empty() { String::new() } else { format!(" on {}", last.key) };
            facts.add("", format!("last{about}: \"{}\" in place of \"{}\"", last.shadow, last.real));
        }
        self.add(facts, &format!("shadow {slot}"), policies);
    }

    pub fn show(self, page: &mut Page) {
        page.headed(
            ["SLOT", "POLICY", "VERSION", "DIGEST", "DECISIONS", "FAULTS", "FALLBACKS", "SETTINGS"],
            self.0,
        );
    }
}
