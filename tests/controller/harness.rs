use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use paceline::config::Config;
use paceline::quota::Quotas;
use paceline::{Builder, Cause, Controller, Done, Event, Failure, Handle, Run};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::Instant;

pub type Verdict = Result<Done, Failure>;

pub const SECOND: Duration = Duration::from_secs(1);
pub const TEN_SECOND_BACKOFF: &str = "[backoff]\nsettings = { base = '10s', max = '1h', jitter = 0 }\n";

pub fn config(text: &str) -> Config {
    Config::parse("test.toml", text.as_bytes(), &BTreeMap::new()).unwrap()
}

pub fn builder(policy_file: &str) -> Builder {
    Controller::builder("test").config(config(policy_file)).quotas(Quotas::new())
}

pub async fn fail(_: Run) -> Verdict {
    Err("it broke".into())
}

pub async fn succeed(_: Run) -> Verdict {
    Ok(Done::ok())
}

/// A running controller, and when it started each run.
pub struct Live {
    pub handle: Handle,
    origin: Instant,
    starts: Arc<Mutex<Vec<(String, Duration)>>>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
}

impl Live {
    pub async fn start<Running>(
        builder: Builder,
        reconcile: impl Fn(Run) -> Running + Send + Sync + 'static,
    ) -> Self
    where
        Running: Future<Output = Verdict> + Send + 'static,
    {
        let controller = builder.build().await.unwrap();
        let (handle, origin, starts) = (controller.handle(), Instant::now(), Arc::<Mutex<Vec<_>>>::default());
        let (stop, stopped) = oneshot::channel();
        let log = starts.clone();
        let logged = move |run: Run| {
            log.lock().push((run.key().to_owned(), origin.elapsed()));
            reconcile(run)
        };
        let task = tokio::spawn(async { controller.run(logged, stopped).await.unwrap() });
        Self { handle, origin, starts, stop, task }
    }

    pub fn send(&self, key: &str, cause: Cause) {
        self.handle.send(Event::new(key, cause)).unwrap();
    }

    /// Sleeps until this many seconds after the start.
    pub async fn until(&self, seconds: u32) {
        tokio::time::sleep_until(self.origin + SECOND * seconds).await;
    }

    /// In whole seconds, which hides the millisecond that tokio rounds each timer up to.
    pub fn starts(&self, key: &str) -> Vec<u64> {
        let starts = self.starts.lock();
        let of_key = starts.iter().filter(|(other, _)| other == key);
        of_key.map(|(_, start)| start.as_secs_f64().round() as u64).collect()
    }

    pub fn runs(&self) -> usize {
        self.starts.lock().len()
    }

    pub async fn stop(self) -> Handle {
        drop(self.stop);
        self.task.await.unwrap();
        self.handle
    }

    /// As a killed process: runs are cut short, and nothing is saved.
    pub async fn crash(self) {
        self.task.abort();
        assert!(self.task.await.unwrap_err().is_cancelled());
    }
}
