use std::sync::Arc;
use std::time::Duration;

use kube::runtime::watcher;
use paceline::{Done, Run};
use paceline_kube::Controller;

use super::{Context, Error, Widget};

pub async fn reconcile(widget: Arc<Widget>, context: Arc<Context>, _: Run) -> Result<Done, Error> {
    if let Err(error) = context.provision(&widget).await {
        context.write_status(&widget, &error).await?;
        return Err(error);
    }
    Ok(Done::again_in(Duration::from_secs(300)))
}

pub async fn run(context: Arc<Context>) -> anyhow::Result<()> {
    Controller::new("widgets", context.widgets.clone(), watcher::Config::default())
        .owns(context.config_maps.clone(), watcher::Config::default())
        .policies_from("widget-policies")
        .run(reconcile, |_, error, _| error.into(), context)
        .await?;
    Ok(())
}
