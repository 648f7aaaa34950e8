//! A controller in one page: three certificates, one of which can never be issued.
//!
//! `cargo run -p paceline --example embedding`

use std::time::Duration;

use anyhow::bail;
use paceline::config::Config;
use paceline::policy::{Policy, Slot};
use paceline::{Cause, Controller, Done, Event, Run};
use serde_json::json;
use tokio::time::sleep;

fn issue(certificate: &str) -> anyhow::Result<()> {
    if certificate.ends_with("typo") {
        bail!("no such domain");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().with_env_filter("info,paceline::runs=debug").with_target(false).init();

    // `.policy_file("paceline.toml")` would leave this to the operator.
    let mut config = Config::default();
    config.backoff = Policy::standard("exponential")?.settings(json!({ "base": "250ms" }));
    let controller = Controller::builder("certificates").config(config).build().await?;

    let handle = controller.handle();
    for certificate in ["shop/web", "shop/api", "blog/typo"] {
        handle.send(Event::new(certificate, Cause::Created))?;
    }

    let events = controller.handle();
    let reconcile = move |run: Run| {
        let events = events.clone();
        async move {
            let issued = issue(run.key());
            if issued.is_err() {
                // Writing the error into the object's status comes back as an event. The backoff holds.
                events.send(Event::new(run.key(), Cause::Status))?;
            }
            issued?;
            Ok(Done::again_in(Duration::from_secs(60 * 24 * 3600)))
        }
    };

    // A new policy retimes the key that is already waiting.
    let operator = async {
        sleep(Duration::from_secs(2)).await;
        let impatient = json!({ "fast": "300ms", "slow": "300ms", "fast_attempts": 1, "max_attempts": 7 });
        handle.swap(Slot::Backoff, Policy::standard("fast-slow")?.settings(impatient)).await?;
        anyhow::Ok(handle.settled().await)
    };
    let (stop, stopped) = tokio::sync::oneshot::channel::<()>();
    let (ran, settled) = tokio::join!(controller.run(reconcile, stopped), async {
        let _stop_when_done = stop;
        operator.await
    });
    ran?;
    println!("{} certificate gave up", settled?.gave_up);
    Ok(())
}
