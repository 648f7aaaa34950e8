use std::sync::Arc;

use paceline::{Cause, Done, Failure, Handle, Run};
use paceline_kube::{Controller, Object};
use paceline_test_support::{wait_for, wait_until};
use parking_lot::Mutex;

use super::{Background, Widget};

/// A running controller, and what it has heard and done.
pub struct Runs {
    record: Arc<Record>,
    pub background: Background,
}

#[derive(Default)]
struct Record {
    handle: Mutex<Option<Handle>>,
    /// By the object's name.
    events: Mutex<Vec<(String, Cause)>>,
    runs: Mutex<Vec<(String, Option<Cause>)>>,
}

impl Runs {
    /// Reconciles Widgets, which fail if their mode is `fail`.
    pub fn of_widgets(controller: Controller<Widget>) -> Self {
        Self::of(controller, async |widget, _| match &*widget.spec.mode {
            "fail" => Err("it is meant to fail".into()),
            _ => Ok(Done::ok()),
        })
    }

    pub fn of<K: Object, Reconciled>(
        controller: Controller<K>,
        reconcile: impl Fn(Arc<K>, Run) -> Reconciled + Send + Sync + 'static,
    ) -> Self
    where
        Reconciled: Future<Output = Result<Done, Failure>> + Send + 'static,
    {
        let name = |object: &K| object.meta().name.clone().unwrap();
        let record = Arc::new(Record::default());
        let [started, observed, context] = [(); 3].map(|()| record.clone());
        let controller = controller
            .on_start(move |handle| *started.handle.lock() = Some(handle))
            .on_change(move |cause, object| observed.events.lock().push((name(object), cause)));
        let recorded = move |object: Arc<K>, record: Arc<Record>, run: Run| {
            record.runs.lock().push((name(&object), run.cause()));
            reconcile(object, run)
        };
        let background = Background::with_shutdown(|shutdown| async move {
            let controller = controller.graceful_shutdown_on(shutdown.cancelled_owned());
            controller.run(recorded, |_, failure, _| failure, context).await.unwrap();
        });
        Self { record, background }
    }

    pub fn handle(&self) -> Handle {
        wait_for("the controller to start", || self.record.handle.lock().clone())
    }

    /// The cause of each event about an object.
    pub fn events(&self, name: &str) -> Vec<Cause> {
        self.record.events.lock().iter().filter(|(other, _)| other == name).map(|(_, cause)| *cause).collect()
    }

    /// The cause of each of an object's runs.
    pub fn causes(&self, name: &str) -> Vec<Option<Cause>> {
        self.record.runs.lock().iter().filter(|(other, _)| other == name).map(|(_, cause)| *cause).collect()
    }

    pub fn total(&self) -> usize {
        self.record.runs.lock().len()
    }

    #[track_caller]
    pub fn wait_for_runs(&self, name: &str, count: usize) {
        wait_until(&format!("{count} runs of {name}"), || self.causes(name).len() >= count);
    }

    /// Does `action`, and waits for a later run of `name` with this cause.
    #[track_caller]
    pub fn expect(&self, name: &str, cause: Cause, action: impl FnOnce()) {
        let before = self.causes(name).len();
        action();
        wait_until(&format!("a {cause} run of {name}"), || {
            self.causes(name)[before..].contains(&Some(cause))
        });
    }
}
