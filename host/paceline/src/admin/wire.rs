//! The JSON of `/v1`, which docs/admin.md describes. A released field keeps its name and meaning.
//!
//! Requests refuse fields that they do not know, so that a misspelt or newer option is never ignored.

#![allow(missing_docs, reason = "docs/admin.md has the fields")]

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::balance::PoolStatus;
use crate::quota::QuotaStatus;
use crate::status::{DryRun, Explanation, Status, Top};

/// Room for the largest policy file and the largest policy, in Base64.
pub const MAX_BUNDLE_BYTES: usize = 96 << 20;
/// For every other request.
pub const MAX_BODY_BYTES: usize = 64 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct HoldRequest {
    pub glob: String,
    pub seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ReleaseRequest {
    pub glob: String,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RollbackRequest {}

/// Not `Debug`, since the file may hold a password.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ApplyRequest {
    /// Only a label: the server opens no path.
    pub name: String,
    pub policy_file: Base64,
    #[serde(default)]
    pub files: BTreeMap<String, Base64>,
}

pub struct Base64(pub Vec<u8>);

impl Serialize for Base64 {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(&self.0))
    }
}

impl<'de> Deserialize<'de> for Base64 {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let decoded = BASE64_STANDARD.decode(String::deserialize(input)?);
        decoded.map(Self).map_err(|error| de::Error::custom(format!("not Base64: {error}")))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Overview {
    pub version: String,
    pub controllers: Vec<Status>,
    pub quotas: Vec<QuotaStatus>,
    pub pools: Vec<PoolStatus>,
}

/// One controller's answer.
#[derive(Debug, Serialize, Deserialize)]
pub struct Of<Answer> {
    pub controller: String,
    #[serde(flatten)]
    pub answer: Answer,
}

/// The answers of all the controllers that were asked.
#[derive(Debug, Serialize, Deserialize)]
pub struct OfEach<Answer> {
    pub controllers: Vec<Of<Answer>>,
}

pub type Tops = OfEach<Top>;
pub type Explanations = OfEach<Explanation>;

#[derive(Debug, Serialize, Deserialize)]
pub struct Held {
    pub glob: String,
    pub keys: usize,
    pub seconds: f64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Released {
    pub glob: String,
    pub keys: usize,
}

/// After an apply or a rollback.
#[derive(Debug, Serialize, Deserialize)]
pub struct Changed {
    pub differences: Vec<Difference>,
    pub status: Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Forecast {
    pub differences: Vec<Difference>,
    pub effects: DryRun,
}

/// One part of the policy file, before and after, in words. None where it is absent.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Difference {
    pub setting: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Refusal {
    pub error: RefusalKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RefusalKind {
    BadRequest,
    Unauthorized,
    Forbidden,
    UnknownController,
    AmbiguousController,
    UnknownKey,
    NothingToRollBack,
    TooManyHolds,
    TooLarge,
    NotJson,
    Rejected,
    /// To a client, also a kind from a later release.
    #[serde(other)]
    Internal,
}
