//! `paceline run --http`: each run is a POST to one of a pool of URLs.

mod exchange;

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::FutureExt;
use paceline::balance::{Call, Member, Pick, Pool};
use paceline::internals::{Printable, truncated};
use paceline::throttling::{Throttling, retry_after};
use paceline::{Builder, Done, Failure, Outcome, Run};
use reqwest::{Client, Response, StatusCode, redirect};
use serde_json::json;
use url::{Host, Url};

use self::exchange::Shutdown;
use super::reconciler::cause_name;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server is taken to work on a request of a process that was killed, if runs have no timeout.
const WAIT_AFTER_KILL: Duration = Duration::from_secs(30);
/// How many URLs a run tries to connect to.
const ATTEMPTS: usize = 3;
/// An answer is read this far, so that its connection can be used again.
const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_ERROR_BYTES: usize = 1024;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// POST each run to this URL. If it is repeated, runs are balanced over the URLs
    #[arg(long, value_name = "URL", help_heading = "Reconciler")]
    http: Vec<String>,
}

impl Args {
    /// As they were given, with any passwords.
    pub fn urls(&self) -> &[String] {
        &self.http
    }
}

/// Reconciles by a POST.
pub struct Http {
    pool: Pool,
    /// By the name of their member.
    targets: HashMap<String, (Url, Client)>,
    shutdown: Shutdown,
}

impl Http {
    /// Checks the URLs, and gives the controller the pool that holds them.
    pub async fn attach(
        args: Args,
        builder: Builder,
        shutdown: impl Future<Output = ()> + Send + 'static,
    ) -> anyhow::Result<(Builder, Self)> {
        let shutdown = shutdown.boxed().shared();
        let http = tokio::task::spawn_blocking(move || Self::new(&args.http, shutdown)).await??;
        let builder = builder.pool(http.pool.clone()).runs_outlive_process(|config| {
            config.timeout.map_or(WAIT_AFTER_KILL, |timeout| timeout.min(exchange::MAX_LATE))
        });
        Ok((builder, http))
    }

    fn new(urls: &[String], shutdown: Shutdown) -> anyhow::Result<Self> {
        let (mut members, mut targets, mut clients) = (Vec::new(), HashMap::new(), HashMap::new());
        for text in urls {
            let url = parse(text)?;
            let client = match clients.entry((is_loopback(&url), url.scheme() == "https")) {
                Entry::Occupied(made) => made.into_mut(),
                Entry::Vacant(kind) => kind.insert(client_for(&url).context("cannot make an HTTP client")?),
            };
            let address = without_secrets(&url);
            let twins = members.iter().filter(|member: &&Member| member.address() == address).count();
            let name = if twins == 0 { address.clone() } else { format!("{address}#{}", twins + 1) };
            members.push(Member::new(address).named(&name));
            targets.insert(name, (url, client.clone()));
        }
        Ok(Self {
            pool: Pool::builder("http").members(members).build().context("--http")?,
            targets,
            shutdown,
        })
    }

    /// One run. `input` is the object as JSON, from a source that has one.
    pub async fn reconcile(&self, run: Run, input: Option<Vec<u8>>, gone: bool) -> Result<Done, Failure> {
        let mut body = json!({ "key": run.key(), "cause": cause_name(&run), "why": run.why().as_str(), "failures": run.failures() });
        if gone {
            body["gone"] = true.into();
        }
        if let Some(object) = input {
            body["object"] = serde_json::from_slice(&object)?;
        }
        let (body, key) = (serde_json::to_vec(&body)?, run.key().to_owned());
        let is_cancelled = run.cancellation_check();
        let mut run = Some(run);
        let mut call = Call::new().hash_key(&key);
        let mut attempt = Attempt::new(self.pool.pick_for(&mut call)?, &is_cancelled);
        let mut attempts = 1;
        loop {
            let name = attempt.pick.member().name();
            let (url, client) = &self.targets[name];
            let answering = name.to_owned();
            let read = move |response: Response| async move {
                (response.status(), conclude(&answering, response).await)
            };
            let error =
                match exchange::post(client.post(url.clone()), body.clone(), &mut run, &self.shutdown, read)
                    .await
                {
                    Ok((status, result)) => {
                        attempt.answered(status, &result);
                        return result;
                    }
                    Err(error) => error,
                };
            // Only a request that was never sent is sure to have done nothing.
            let may_retry = error.is_connect() && attempts < ATTEMPTS;
            let failure = Failure::new(format!("{name}: {:#}", anyhow!(error.without_url())));
            let Some(next) = may_retry.then(|| self.pool.pick_for(&mut call).ok()).flatten() else {
                return Err(failure);
            };
            tracing::warn!("trying another URL: {}", Printable(&failure.to_string()));
            (attempt, attempts) = (Attempt::new(next, &is_cancelled), attempts + 1);
        }
    }
}

/// A pick that failed unless it is told otherwise, so that a URL whose runs time out is ejected.
struct Attempt<'a> {
    pick: Pick,
    /// A run that an event cancelled says nothing about its URL.
    is_cancelled: &'a (dyn Fn() -> bool + Sync),
    is_answered: bool,
}

impl<'a> Attempt<'a> {
    fn new(pick: Pick, is_cancelled: &'a (dyn Fn() -> bool + Sync)) -> Self {
        Self { pick, is_cancelled, is_answered: false }
    }

    fn answered(&mut self, status: StatusCode, result: &Result<Done, Failure>) {
        self.is_answered = true;
        let wait = result.as_ref().err().and_then(Failure::hint);
        if status == StatusCode::SERVICE_UNAVAILABLE {
            self.pick.report_unavailable(wait);
        } else {
            self.pick.report_with_wait(result.as_ref().map_or_else(Failure::outcome, Done::outcome), wait);
        }
    }
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if !self.is_answered {
            self.pick.report(if (self.is_cancelled)() { Outcome::Cancelled } else { Outcome::Failed });
        }
    }
}

fn parse(text: &str) -> anyhow::Result<Url> {
    // It may hold a password, which no message repeats.
    let shown = Printable(text.rsplit_once('@').map_or(text, |(_, rest)| rest));
    let advice = "give a URL such as http://127.0.0.1:8080/reconcile";
    let url = Url::parse(text).map_err(|error| anyhow!("--http {shown}: {error}; {advice}"))?;
    ensure!(matches!(url.scheme(), "http" | "https"), "--http {shown}: neither http nor https; {advice}");
    Ok(url)
}

/// What logs and metrics call it.
fn without_secrets(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

fn client_for(url: &Url) -> reqwest::Result<Client> {
    let mut client = Client::builder()
        .user_agent(concat!("paceline/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(redirect::Policy::none());
    if is_loopback(url) {
        client = client.no_proxy();
    }
    if url.scheme() == "http" {
        // Plain HTTP must work on a system that has no root certificates.
        client = client.tls_certs_only([]);
    }
    client.build()
}

async fn conclude(name: &str, response: Response) -> Result<Done, Failure> {
    let status = response.status();
    let throttled = Throttling::default().recognize(status, response.headers());
    let hint = throttled.map_or_else(|| retry_after(response.headers()), |throttled| throttled.retry_after());
    let body = start_of_body(response).await;
    let error = match &body {
        Ok(_) if status == StatusCode::ACCEPTED => {
            return Ok(hint.map_or_else(Done::waiting, Done::waiting_for));
        }
        Ok(_) if status.is_success() => return Ok(hint.map_or_else(Done::ok, Done::again_in)),
        Ok(text) if text.is_empty() => format!("{name} answered {status}"),
        Ok(text) => format!("{name} answered {status}: {text}"),
        Err(error) => format!("{name} answered {status}, and broke off: {error:#}"),
    };
    let failure = match status {
        _ if throttled.is_some() => Failure::throttled(error),
        StatusCode::UNPROCESSABLE_ENTITY => Failure::terminal(error),
        _ => Failure::new(error),
    };
    Err(match hint {
        // The hint of a success that broke off is for a success that did not happen.
        Some(hint) if !status.is_success() => failure.retry_after(hint),
        _ => failure,
    })
}

/// Waits for the end of the body, since the other side may be at work until then.
async fn start_of_body(mut response: Response) -> anyhow::Result<String> {
    let (mut start, mut read) = (Vec::new(), 0);
    while read < MAX_BODY_BYTES
        && let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)?
    {
        read += chunk.len();
        start.extend(chunk.iter().take(MAX_ERROR_BYTES - start.len()));
    }
    Ok(truncated(String::from_utf8_lossy(&start).trim(), MAX_ERROR_BYTES).into())
}
