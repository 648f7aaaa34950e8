use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use kube::runtime::Controller;
use kube::runtime::controller::Action;
use kube::runtime::watcher;

use super::{Context, Error, Widget};

pub async fn reconcile(widget: Arc<Widget>, context: Arc<Context>) -> Result<Action, Error> {
    if let Err(error) = context.provision(&widget).await {
        context.write_status(&widget, &error).await?;
        return Err(error);
    }
    Ok(Action::requeue(Duration::from_secs(300)))
}

pub fn error_policy(_: Arc<Widget>, _: &Error, _: Arc<Context>) -> Action {
    Action::requeue(Duration::from_secs(5))
}

pub async fn run(context: Arc<Context>) -> anyhow::Result<()> {
    Controller::new(context.widgets.clone(), watcher::Config::default())
        .owns(context.config_maps.clone(), watcher::Config::default())
        .run(reconcile, error_policy, context)
        .for_each(async |_| {})
        .await;
    Ok(())
}
