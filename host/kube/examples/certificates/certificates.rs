use std::sync::Arc;
use std::time::Duration;

use kube::api::{Patch, PatchParams};
use kube::runtime::watcher;
use kube::{Api, Client, CustomResource, ResourceExt};
use paceline::quota::{Quota, TakeError};
use paceline::{Done, Failure, Run};
use paceline_kube::{Controller, Leases};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::upstream::{CallError, Upstream};

/// Also the field manager of its writes, which is how it knows the events that it caused.
const NAME: &str = "certificates";
/// `http`, the default, or `dns`.
pub const CHALLENGE_ANNOTATION: &str = "example.com/challenge";

#[derive(Clone, Debug, CustomResource, Deserialize, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Certificate", namespaced)]
#[kube(status = "CertificateStatus", schema = "disabled")]
pub struct CertificateSpec {
    pub domain: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct CertificateStatus {
    pub issued_for: Option<String>,
    pub error: Option<String>,
}

pub struct Context {
    pub client: Client,
    pub authority: Upstream,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("spec.domain is empty")]
    NoDomain,
    #[error(transparent)]
    Quota(#[from] TakeError),
    #[error("the order failed: {0}")]
    Order(#[from] CallError),
    #[error("cannot write the status: {0}")]
    Status(#[from] kube::Error),
}

pub fn controller(client: Client) -> Controller<Certificate> {
    Controller::new(NAME, Api::default_namespaced(client), watcher::Config::default())
        .policies_from("certificates-policies")
        .leases(Leases::shards(2))
        .save_every(Duration::from_secs(30))
}

pub async fn reconcile(
    certificate: Arc<Certificate>,
    context: Arc<Context>,
    run: Run,
) -> Result<Done, Error> {
    let domain = &certificate.spec.domain;
    if certificate.status.as_ref().is_some_and(|status| status.issued_for.as_ref() == Some(domain)) {
        return Ok(Done::ok());
    }
    if domain.is_empty() {
        return Err(Error::NoDomain);
    }
    let challenge = certificate.annotations().get(CHALLENGE_ANNOTATION).map_or("http", String::as_str);

    let _permit = run.take(Quota::named("orders"))?;
    let ordered = context.authority.call(&json!({"domain": domain, "challenge": challenge})).await;

    let status = CertificateStatus {
        issued_for: ordered.is_ok().then(|| domain.clone()),
        error: ordered.as_ref().err().map(CallError::to_string),
    };
    let params = PatchParams { field_manager: Some(NAME.into()), ..PatchParams::default() };
    let api = Api::<Certificate>::default_namespaced(context.client.clone());
    api.patch_status(&certificate.name_any(), &params, &Patch::Merge(json!({"status": status}))).await?;
    ordered?;
    Ok(Done::ok())
}

pub fn classify(_: Arc<Certificate>, error: Error, _: Arc<Context>) -> Failure {
    match error {
        Error::NoDomain => Failure::terminal(error),
        _ => error.into(),
    }
}

/// The stand-in's rule. As with a real authority, no two of its errors read the same.
pub fn authority(order: &Value, number: usize) -> Option<String> {
    let is_wildcard = order["domain"].as_str()?.starts_with('*');
    (is_wildcard && order["challenge"] != "dns")
        .then(|| format!("order {number}: a wildcard needs the dns challenge"))
}
