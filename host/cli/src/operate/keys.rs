//! `paceline top` and `paceline explain`.

use paceline::admin::internals::{Explanations, Of, Tops};
use paceline::internals::Rounded;
use paceline::status::{BusyKey, Explanation, PastRun, WaitsFor};
use paceline::{Cause, Why};

use super::text::{Facts, Page, brief, counted, time_after};

pub fn tops(tops: &Tops) -> Page {
    let mut page = Page::default();
    for Of { controller, answer: top } in &tops.controllers {
        page.gap();
        page.line(match top.runs {
            0 => format!("controller {controller}: no recent runs"),
            runs => {
                format!("controller {controller}: {} in the last {}", counted(runs, "run"), Rounded(top.span))
            }
        });
        let row = |busy: &BusyKey| {
            [
                busy.key.clone(),
                busy.runs.to_string(),
                format!("{}%", (100 * busy.runs + top.runs / 2) / top.runs.max(1)),
                busy.unsuccessful.to_string(),
                cause(Some(busy.why), busy.cause),
                busy.outcome.to_string(),
                brief(busy.last_error.as_deref()),
            ]
        };
        page.headed(
            ["KEY", "RUNS", "SHARE", "FAILED", "CAUSE", "OUTCOME", "LAST ERROR"],
            top.keys.iter().map(row),
        );
    }
    if tops.controllers.is_empty() {
        page.line("The process has no controller.");
    }
    page
}

pub fn explanations(explanations: &Explanations) -> Page {
    let mut page = Page::default();
    for Of { controller, answer: key } in &explanations.controllers {
        page.gap();
        page.line(format!("{} {}", key.key, obstacle(key)));

        let mut facts = Facts::default();
        facts.add("controller", controller);
        facts.add_some("until", key.left.map(|left| format!("{}, in {}", time_after(left), Rounded(left))));
        facts.add_some("event", key.pending.map(|cause| format!("{}, not yet served", cause.as_str())));
        facts.add_some("object", (!key.live).then_some("deleted, or never listed"));
        facts.add("failures", format!("{} in a row", key.failures));
        facts.add_some("last error", key.last_error.as_ref());
        page.table(facts.0);
        page.headed(["ENDED", "TOOK", "CAUSE", "OUTCOME", "ERROR"], key.runs.iter().rev().map(past_run));
    }
    page
}

fn obstacle(key: &Explanation) -> String {
    let by = key.decided_by.as_deref().unwrap_or("unknown");
    match key.waits_for {
        WaitsFor::RunToEnd => "is running".into(),
        WaitsFor::Worker => "is due, and waits for a free worker".into(),
        WaitsFor::Controller => "is due, but the controller is not starting runs".into(),
        WaitsFor::Plan => format!("waits for a run that the dedup policy {by} planned"),
        WaitsFor::Timer if key.failures > 0 => format!("waits for a retry that the backoff policy {by} set"),
        WaitsFor::Timer => format!("waits for a timer that the backoff policy {by} set"),
        WaitsFor::RetryAfter => "waits for the other side's Retry-After to pass".into(),
        WaitsFor::KeyLimit => format!("is paused by the limit policy {by}"),
        WaitsFor::GroupLimit => {
            format!("is paused with its group \"{}\" by the limit policy {by}", key.group)
        }
        WaitsFor::OverallLimit => format!("is paused with every other key by the limit policy {by}"),
        WaitsFor::Hold => format!("is under an operator's hold on {by}"),
        WaitsFor::Quota => {
            let by = key.decided_by.as_ref().map(|by| format!(" by the policy {by}")).unwrap_or_default();
            format!("waits in line for {}{by}", key.detail.as_deref().unwrap_or("a quota"))
        }
        WaitsFor::Event if key.failures > 0 => "has given up, and waits for an event or a release".into(),
        WaitsFor::Event => "is idle until its next event".into(),
        other => format!("waits for {other:?}"),
    }
}

fn past_run(run: &PastRun) -> [String; 5] {
    [
        format!("{} ago", Rounded(run.ago)),
        run.took.map(|took| Rounded(took).to_string()).unwrap_or_default(),
        cause(run.why, run.cause),
        run.outcome.to_string(),
        brief(run.error.as_deref()),
    ]
}

/// `changed`, `retry`, or `early (metadata)`.
fn cause(why: Option<Why>, cause: Option<Cause>) -> String {
    match (why, cause) {
        (Some(Why::Event) | None, cause) => cause.map(Cause::as_str).unwrap_or_default().into(),
        (Some(why), None) => why.as_str().into(),
        (Some(why), Some(cause)) => format!("{} ({})", why.as_str(), cause.as_str()),
    }
}
