//! `paceline run --kube`.

mod discovery;
mod last_known;
mod retries;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, bail};
use kube::api::{DynamicObject, ListParams};
use kube::runtime::watcher;
use kube::{Api, Client};
use paceline::{Cause, Done, Outcome, Run};
use paceline_kube::internals::{describe, load_config};
use paceline_kube::{Connector, Source};
use tokio::time::Instant;

use self::discovery::Found;
use self::last_known::LastKnown;
use self::retries::{START_TIMEOUT, list_until};
use super::Setup;
use super::lifetime::Ended;

#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Reconcile each Kubernetes object of this resource, as kubectl spells it. A command gets the object as
    /// JSON on its input
    #[arg(long, value_name = "RESOURCE", help_heading = "Source")]
    kube: Option<String>,
    /// Only this namespace [default: all]
    #[arg(short, long, requires = "kube", help_heading = "Kubernetes")]
    namespace: Option<String>,
    /// Only objects with these labels, such as 'app=web,tier!=cache'
    #[arg(short = 'l', long, value_name = "LABELS", requires = "kube", help_heading = "Kubernetes")]
    selector: Option<String>,
    /// Only objects with these fields, such as 'spec.nodeName=node-1'
    #[arg(long, value_name = "FIELDS", requires = "kube", help_heading = "Kubernetes")]
    field_selector: Option<String>,
    /// The field manager of the reconciler's own writes, which then do not cut its backoff short [default: --name]
    #[arg(long, value_name = "NAME", requires = "kube", help_heading = "Kubernetes")]
    field_manager: Option<String>,
    /// [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, value_name = "FILE", requires = "kube", help_heading = "Kubernetes")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME", requires = "kube", help_heading = "Kubernetes")]
    context: Option<String>,
}

/// Builds the controller, feeds it and drives it to its end, as `run_local` does for the other sources.
pub(super) async fn run(args: Args, setup: Setup) -> anyhow::Result<ExitCode> {
    let Setup { mut builder, policy_file, reconciler, lifetime } = setup;
    let (source, objects) = tokio::select! {
        opened = open(args) => opened?,
        () = lifetime.shutdown() => return Ok(ExitCode::SUCCESS),
    };
    if let Some(path) = policy_file {
        builder = builder.policy_file(path);
    }
    let controller = builder.wait_for_sync().build().await?;
    let handle = controller.handle();

    // A task of its own, which goes on while the last runs finish, so that their writes are seen and saved.
    let is_once = lifetime.is_once();
    let feeding = tokio::spawn(async move {
        if is_once {
            source.feed_until_settled(handle).await;
        } else {
            source.feed(handle).await;
        }
    });
    let feed = async { feeding.await.context("the watch stopped").map(|()| Ended::default()) };
    let reconcile = move |run: Run| {
        let (reconciler, objects) = (reconciler.clone(), objects.clone());
        async move {
            let (key, cause) = (run.key().to_owned(), run.cause());
            let known = objects.get(&key);
            let gone = known.as_ref().is_none_or(|known| known.is_gone());
            let done =
                reconciler.reconcile(run, known.as_ref().map(|known| objects.to_json(known)), gone).await?;
            if done.outcome() != Outcome::Succeeded || !gone {
                return Ok(done);
            }
            // A run for an earlier event may be followed by the one for the deletion.
            if let (Some(known), None | Some(Cause::Deleted)) = (known, cause) {
                objects.forget(&key, &known);
            }
            Ok(Done::gone())
        }
    };
    lifetime.drive(controller, feed, reconcile).await
}

async fn open(args: Args) -> anyhow::Result<(Source<DynamicObject>, Arc<LastKnown>)> {
    let config = load_config(args.kubeconfig.clone(), args.context.clone()).await?;
    let server = config.cluster_url.to_string();
    let client = Connector::new().config(config).connect().await.with_context(|| format!("for {server}"))?;
    let (api, found) = find_and_try(client, &args).await.with_context(|| format!("at {server}"))?;

    let selectors = watcher::Config {
        label_selector: args.selector,
        field_selector: args.field_selector,
        ..Default::default()
    };
    let mut source = Source::new_with(api, selectors, found.resource.clone());
    if let Some(name) = args.field_manager {
        source = source.field_manager(name);
    }
    let objects = Arc::new(LastKnown::new(found.resource, source.store()));
    let observed = objects.clone();
    Ok((source.on_change(move |_, object| observed.note(object)), objects))
}

/// Lists one object, so that a bad selector or a missing permission is refused now.
async fn find_and_try(client: Client, args: &Args) -> anyhow::Result<(Api<DynamicObject>, Found)> {
    let deadline = Instant::now() + START_TIMEOUT;
    let found = discovery::find(&client, args.kube.as_deref().unwrap_or_default(), deadline).await?;
    let api = match &args.namespace {
        Some(_) if !found.is_namespaced => {
            bail!("{} have no namespace; leave out --namespace", found.resource.plural)
        }
        Some(name)
            if name.is_empty()
                || !name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-')) =>
        {
            bail!("--namespace {name:?} is not the name of a namespace")
        }
        Some(name) => Api::namespaced_with(client, name, &found.resource),
        None => Api::all_with(client, &found.resource),
    };
    let (label_selector, field_selector) = (args.selector.clone(), args.field_selector.clone());
    let one = ListParams { label_selector, field_selector, limit: Some(1), ..Default::default() };
    if let Err(reason) = list_until(deadline, &describe(&api), || api.list(&one)).await {
        let selectors = [&args.selector, &args.field_selector].into_iter().flatten();
        let with = String::from_iter(selectors.map(|selector| format!(" with {selector:?}")));
        bail!("cannot list {}{with}: {reason}", describe(&api));
    }
    Ok((api, found))
}
