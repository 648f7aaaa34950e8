//! The controller of docs/migrating.md, on kube-runtime and on paceline.

mod after;
mod before;

use std::fs;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::{Patch, PatchParams};
use kube::runtime::controller::trigger_self;
use kube::runtime::{WatchStreamExt, applier, predicates, reflector, watcher};
use kube::{Api, ResourceExt};
use paceline_test_support::{in_repository, wait_for, wait_until};
use parking_lot::Mutex;
use serde_json::json;

use crate::harness::{Background, Namespace, Widget, widget};

const WINDOW: Duration = Duration::from_secs(20);
const POLICIES: &str = "[backoff]\npolicy = \"exponential\"\nsettings = { base = \"5s\", jitter = 0.0 }\n";

pub struct Context {
    widgets: Api<Widget>,
    config_maps: Api<ConfigMap>,
    /// When each run started, and whether the object had an annotation.
    runs: Mutex<Vec<(Instant, bool)>>,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("request {0} was refused")]
    Refused(usize),
    #[error(transparent)]
    Kube(#[from] kube::Error),
}

impl Context {
    /// Always fails, and never with the same words.
    async fn provision(&self, widget: &Widget) -> Result<(), Error> {
        let mut runs = self.runs.lock();
        runs.push((Instant::now(), !widget.annotations().is_empty()));
        Err(Error::Refused(runs.len()))
    }

    async fn write_status(&self, widget: &Widget, error: &Error) -> Result<(), Error> {
        let status = Patch::Merge(json!({"status": {"note": error.to_string()}}));
        Ok(self.widgets.patch_status(&widget.name_any(), &PatchParams::default(), &status).await.map(drop)?)
    }

    /// The runs that started in the window that the first one opened, once that has closed.
    fn runs_in_window(&self) -> usize {
        let (first, _) = wait_for("a first run", || self.runs.lock().first().copied());
        wait_until("the window to close", || first.elapsed() > WINDOW);
        self.runs.lock().iter().filter(|(at, _)| *at - first < WINDOW).count()
    }
}

/// `Controller::for_stream` needs an unstable feature. This is the loop that it runs.
async fn run_with_generation_predicate(context: Arc<Context>) {
    let (store, writer) = reflector::store();
    let objects = watcher(context.widgets.clone(), Default::default()).reflect(writer).applied_objects();
    let queue = trigger_self(objects.predicate_filter(predicates::generation, Default::default()), ());
    let reconcile = |widget, context| Box::pin(before::reconcile(widget, context));
    applier(reconcile, before::error_policy, context, store, queue, Default::default())
        .for_each(async |_| {})
        .await;
}

#[test]
fn a_failure_that_writes_its_status_runs_three_times_in_twenty_seconds() {
    let namespaces = ["on-paceline", "on-kube-runtime", "on-kube-runtime-filtered"].map(Namespace::new);
    let [paced, plain, filtered] = namespaces.each_ref().map(|namespace| {
        namespace.create(widget("a", "fail"));
        Arc::new(Context { widgets: namespace.api(), config_maps: namespace.api(), runs: Mutex::default() })
    });
    namespaces[0].create_json::<ConfigMap>(
        json!({"metadata": {"name": "widget-policies"}, "data": {"paceline.toml": POLICIES}}),
    );
    let _paced = Background::start(after::run(paced.clone()));
    let _filtered = Background::start(run_with_generation_predicate(filtered.clone()));
    let hot_loop = Background::start(before::run(plain.clone()));

    let counts = [&plain, &filtered, &paced].map(|context| context.runs_in_window());
    drop(hot_loop);
    println!(
        "runs in 20 s: kube-runtime {}, with its predicate {}, paceline {}",
        counts[0], counts[1], counts[2]
    );
    assert!(counts[0] > 4 && (2..=4).contains(&counts[1]), "{counts:?}");

    // At 0, 5 and 15 s, and the next at 35 s. A slow machine can only make them later.
    wait_until("the third run", || paced.runs.lock().len() >= 3);
    let starts = paced.runs.lock().clone();
    assert!(
        counts[2] <= 3 && starts[1].0 - starts[0].0 >= WINDOW / 4 && starts[2].0 - starts[1].0 >= WINDOW / 2
    );

    // The predicate drops an annotation too, so that it waits for the retry.
    let runs_before = filtered.runs.lock().len();
    wait_until("a retry", || filtered.runs.lock().len() > runs_before);
    namespaces[2].patch::<Widget>("a", json!({"metadata": {"annotations": {"retry": "now"}}}));
    wait_until("a run that sees the annotation", || {
        filtered.runs.lock().iter().any(|(_, annotated)| *annotated)
    });
    assert!(filtered.runs.lock().windows(2).all(|pair| pair[1].0 - pair[0].0 >= WINDOW / 4));
}

#[test]
fn the_move_takes_no_more_than_ten_lines_and_the_docs_show_each() {
    let (before, after) = (include_str!("before.rs"), include_str!("after.rs"));
    let written = Vec::from_iter(after.lines().filter(|line| !before.lines().any(|old| old == *line)));
    assert!((1..=10).contains(&written.len()), "{written:#?}");

    let docs = fs::read_to_string(in_repository("docs/migrating.md")).unwrap();
    for line in written {
        assert!(docs.contains(&format!("\n+{line}\n")), "the docs lack {line:?}");
    }
    assert!(docs.contains(POLICIES));
}
