//! Each kind of trouble, from a scripted server on a paused clock.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body::Frame;
use http_body_util::StreamBody;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::client::Body;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Verb {
    List,
    Watch,
    /// A list of one object, for the server's version.
    Check,
    Other,
}

#[derive(Clone, Copy, Debug)]
enum Reply {
    /// A list of one object, or a watch with no event that ends when it is due.
    Healthy,
    Hang,
    /// Sends the start of the answer, and no more.
    Stall,
    /// Accepts, and closes after this many seconds without a word.
    CloseAfter(u32),
    /// Gives a bookmark, and closes at once.
    Bookmark,
    /// A status, with this `Retry-After` and a body of plain text.
    Refuse(u16, Option<&'static str>),
    ErrorEvent(u16),
    /// A list that takes this many seconds to begin.
    Late(u32),
    /// A list that comes a byte a second.
    Drip,
    /// An empty list of this version.
    At(&'static str),
    /// An event that does not fit the type, then one that does.
    BadEvent,
}

#[derive(Clone)]
struct Call {
    verb: Verb,
    at: Instant,
    query: String,
}

type Script = dyn FnMut(Verb) -> Reply + Send;

struct Rig {
    handle: Handle,
    script: Arc<Mutex<Box<Script>>>,
    calls: Arc<Mutex<Vec<Call>>>,
    events: Arc<Mutex<Vec<String>>>,
}

fn object(version: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a", "resourceVersion": version}})
}

fn line(kind: &str, object: Value) -> String {
    json!({"type": kind, "object": object}).to_string() + "\n"
}

/// The pieces of a body, each with the pause before it.
fn pieces(call: &Call, reply: Reply) -> Vec<(Duration, String)> {
    let list = json!({"metadata": {"resourceVersion": "1"}, "items": [object("1")]}).to_string();
    let at_once = |text: String| (Duration::ZERO, text);
    match reply {
        Reply::Healthy if call.query.contains("sendInitialEvents") => {
            let mut end = object("1");
            end["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
            vec![at_once(line("ADDED", object("1"))), at_once(line("BOOKMARK", end)), (HOUR, String::new())]
        }
        Reply::Healthy if call.verb == Verb::Watch => {
            let seconds = call.query.split('&').find_map(|pair| pair.strip_prefix("timeoutSeconds="));
            vec![(SECOND * seconds.unwrap().parse::<u32>().unwrap(), String::new())]
        }
        Reply::Healthy if call.verb == Verb::Check => pieces(call, Reply::At("10")),
        Reply::At(version) => vec![at_once(json!({"metadata": {"resourceVersion": version}}).to_string())],
        Reply::Healthy | Reply::Hang | Reply::Late(_) => vec![at_once(list)],
        Reply::Stall => vec![at_once("{".into()), (HOUR, String::new())],
        Reply::CloseAfter(seconds) => vec![(SECOND * seconds, String::new())],
        Reply::Bookmark => vec![at_once(line("BOOKMARK", object("7")))],
        Reply::Refuse(..) => vec![at_once("not now".into())],
        Reply::ErrorEvent(code) => vec![at_once(line("ERROR", json!({"code": code})))],
        Reply::Drip => list.chars().map(|byte| (SECOND, byte.to_string())).collect(),
        Reply::BadEvent => {
            vec![at_once(line("MODIFIED", json!({"data": 1})) + &line("MODIFIED", object("2")))]
        }
    }
}

impl Rig {
    /// Starts a watch on a healthy server, and lets it list.
    async fn start(config: watcher::Config) -> Self {
        let controller = paceline::Controller::builder("test").build().await.unwrap();
        let rig = Self {
            handle: controller.handle(),
            script: Arc::new(Mutex::new(Box::new(|_| Reply::Healthy))),
            calls: Arc::default(),
            events: Arc::default(),
        };
        let (script, calls, events) = (rig.script.clone(), rig.calls.clone(), rig.events.clone());
        let server = tower::service_fn(move |request: Request<Body>| {
            let query = request.uri().query().unwrap_or_default().to_owned();
            let verb = match request.uri().path().ends_with("/configmaps") {
                true if query.contains("watch=true") => Verb::Watch,
                true if query.split('&').any(|pair| pair == "limit=1") => Verb::Check,
                true => Verb::List,
                false => Verb::Other,
            };
            let (call, reply) = (Call { verb, at: Instant::now(), query }, script.lock()(verb));
            calls.lock().push(call.clone());
            async move {
                let mut response = Response::builder();
                match reply {
                    Reply::Hang => sleep(HOUR).await,
                    Reply::Late(seconds) => sleep(SECOND * seconds).await,
                    Reply::Refuse(code, None) => response = response.status(code),
                    Reply::Refuse(code, Some(wait)) => {
                        response = response.status(code).header("retry-after", wait)
                    }
                    _ => {}
                }
                response.body(StreamBody::new(stream::iter(pieces(&call, reply)).then(
                    async |(pause, text)| {
                        sleep(pause).await;
                        Ok::<_, Infallible>(Frame::data(Bytes::from(text)))
                    },
                )))
            }
        });
        let api = Api::<ConfigMap>::default_namespaced(Client::new(server, "default"));
        let watch = Watch::new(api, config, &Throttling::default(), Some(&rig.handle));
        tokio::spawn(watch.run(move |event| events.lock().push(event.to_string())));
        sleep(SECOND).await;
        assert_eq!(rig.take_events(), ["Init", "InitApply(a)", "InitDone"]);
        rig
    }

    fn play(&self, script: impl FnMut(Verb) -> Reply + Send + 'static) {
        self.calls.lock().clear();
        *self.script.lock() = Box::new(script);
    }

    /// The next watches and lists get these replies, and all later ones are healthy.
    fn play_in_turn(&self, watches: &[Reply], lists: &[Reply]) {
        let (mut watches, mut lists) = (Vec::from(watches).into_iter(), Vec::from(lists).into_iter());
        self.play(move |verb| {
            let next = match verb {
                Verb::Watch => watches.next(),
                Verb::List => lists.next(),
                Verb::Check | Verb::Other => None,
            };
            next.unwrap_or(Reply::Healthy)
        });
    }

    fn calls(&self, verb: Verb) -> Vec<Call> {
        self.calls.lock().iter().filter(|call| call.verb == verb).cloned().collect()
    }

    fn take_events(&self) -> Vec<String> {
        std::mem::take(&mut self.events.lock())
    }

    /// The longest that the source says it has been failing, over this many seconds.
    async fn worst_in(&self, seconds: u32) -> Option<Duration> {
        let mut worst = None;
        for _ in 0..seconds {
            sleep(SECOND).await;
            worst = worst.max(self.handle.status().sources[0].failing_for);
        }
        worst
    }
}

#[tokio::test(start_paused = true)]
async fn a_quiet_watch_is_never_failing_even_if_something_closes_idle_connections() {
    for config in [watcher::Config::default(), watcher::Config::default().streaming_lists().timeout(0)] {
        let rig = Rig::start(config).await;
        assert_eq!(rig.worst_in(300).await, None);
        rig.play_in_turn(&[Reply::CloseAfter(10), Reply::Healthy].repeat(20), &[]);
        assert_eq!((rig.worst_in(300).await, rig.take_events().len()), (None, 0));
    }
}

#[tokio::test(start_paused = true)]
async fn any_lasting_trouble_is_paced_and_turns_the_source_blind_until_it_ends() {
    use Reply::*;
    let rig = Rig::start(watcher::Config::default()).await;
    let troubles = [
        Hang,
        Stall,
        CloseAfter(0),
        CloseAfter(2),
        Refuse(403, None),
        Refuse(429, Some("1")),
        ErrorEvent(500),
    ];
    let of_watches = troubles.map(|trouble| (trouble, Healthy));
    let of_lists = [Hang, Stall, CloseAfter(0), Refuse(503, None), Refuse(410, None)]
        .map(|trouble| (ErrorEvent(410), trouble));
    for (watch, list) in of_watches.into_iter().chain(of_lists) {
        rig.play(move |verb| match verb {
            Verb::Watch => watch,
            Verb::List => list,
            Verb::Check | Verb::Other => Healthy,
        });
        // The watch that is open goes on for up to 15 s.
        assert!(rig.worst_in(50).await >= Some(30 * SECOND), "{watch:?}, {list:?}");
        let checks = rig.calls(Verb::Check).len();
        assert!(
            rig.calls.lock().len() - checks <= 12 && checks <= rig.calls(Verb::Watch).len(),
            "{watch:?}, {list:?}"
        );
        rig.play(|_| Healthy);
        rig.worst_in(60).await;
        assert_eq!(rig.worst_in(1).await, None, "{watch:?}, {list:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_watch_and_a_pool_of_dead_connections_are_replaced_before_the_source_is_blind() {
    let rig = Rig::start(watcher::Config::default()).await;
    let mut replies = [Reply::Stall].into_iter().chain([Reply::Hang; 40]);
    rig.play(move |_| replies.next().unwrap_or(Reply::Healthy));
    let worst = rig.worst_in(60).await.unwrap();
    assert!(worst < 30 * SECOND, "{worst:?}");
    assert_eq!((rig.worst_in(1).await, rig.calls(Verb::Other).len()), (None, 41));
}

#[tokio::test(start_paused = true)]
async fn an_expired_watch_lists_again_however_the_server_says_so() {
    let rig = Rig::start(watcher::Config::default()).await;
    for expiry in [Reply::Refuse(410, None), Reply::ErrorEvent(410)] {
        rig.play_in_turn(&[expiry], &[]);
        assert_eq!(rig.worst_in(30).await, None);
        assert_eq!(rig.take_events(), ["Init", "InitApply(a)", "InitDone"]);
    }
    rig.play(|verb| if verb == Verb::Watch { Reply::ErrorEvent(410) } else { Reply::Healthy });
    rig.worst_in(120).await;
    assert!((5..=12).contains(&rig.calls(Verb::List).len()));
}

#[tokio::test(start_paused = true)]
async fn a_list_that_keeps_coming_is_not_cut_off_and_a_late_one_gets_more_time() {
    let rig = Rig::start(watcher::Config::default()).await;
    rig.play_in_turn(&[Reply::ErrorEvent(410)], &[Reply::Drip]);
    assert_eq!((rig.worst_in(300).await, rig.calls(Verb::List).len()), (None, 1));
    assert_eq!(rig.take_events().pop().unwrap(), "InitDone");

    rig.play_in_turn(&[Reply::ErrorEvent(410)], &[Reply::Late(55); 9]);
    rig.worst_in(300).await;
    assert_eq!((rig.take_events().pop().unwrap(), rig.calls(Verb::List).len()), ("InitDone".into(), 3));
}

#[tokio::test(start_paused = true)]
async fn retry_after_binds_though_it_is_only_in_the_header() {
    let rig = Rig::start(watcher::Config::default()).await;
    for code in [429, 503, 504] {
        rig.play_in_turn(&[Reply::Refuse(code, Some("89.5"))], &[]);
        rig.worst_in(120).await;
        let watches = rig.calls(Verb::Watch);
        assert_eq!((watches[1].at - watches[0].at).as_secs(), 90, "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_the_last_that_it_gave_and_at_most_once_a_second() {
    let rig = Rig::start(watcher::Config::default()).await;
    rig.play_in_turn(&[Reply::BadEvent], &[]);
    rig.worst_in(20).await;
    assert_eq!(rig.take_events(), ["Apply(a)"]);
    assert!(rig.calls(Verb::Watch)[1].query.ends_with("resourceVersion=2"));

    rig.play(|_| Reply::Bookmark);
    rig.worst_in(40).await;
    let watches = rig.calls(Verb::Watch);
    assert!(watches.len() <= 41 && watches[1].query.ends_with("resourceVersion=7"));
}

#[tokio::test(start_paused = true)]
async fn after_any_trouble_a_server_that_has_gone_back_is_listed_again() {
    use Reply::*;
    let rig = Rig::start(watcher::Config::default()).await;
    assert_eq!((rig.worst_in(60).await, rig.calls(Verb::Check).len()), (None, 0));
    for trouble in [CloseAfter(1), Stall, Refuse(503, None)] {
        for (checks, lists) in [
            (vec![At("0")], 1),
            (vec![Refuse(503, None), At("0")], 1),
            (vec![At("1")], 0),
            (vec![At("opaque")], 0),
            (vec![Refuse(403, None)], 0),
        ] {
            let (mut trouble, mut replies) = (Some(trouble), checks.clone().into_iter());
            rig.play(move |verb| match verb {
                Verb::Watch => trouble.take().unwrap_or(Healthy),
                Verb::Check => replies.next().unwrap_or(Healthy),
                Verb::List | Verb::Other => Healthy,
            });
            rig.worst_in(90).await;
            let asked = [Verb::Check, Verb::List].map(|verb| rig.calls(verb).len());
            assert_eq!((asked, rig.worst_in(1).await), ([checks.len(), lists], None), "{checks:?}");
        }
    }
}
