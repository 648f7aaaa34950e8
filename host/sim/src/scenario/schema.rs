//! The tables that a scenario adds to a policy file, as the file spells them.

use std::collections::BTreeMap;
use std::fmt;

use arcstr::ArcStr;
use paceline::config::internals::{Links, QuotaSpec, Span, Spanned};
use paceline::internals::Labels;
use paceline::{Cause, Outcome};
use serde::de::value::SeqAccessDeserializer;
use serde::de::{self, IntoDeserializer, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[events]] table")]
pub struct Events {
    pub key: Spanned<String>,
    pub cause: Cause,
    #[serde(default)]
    pub self_caused: bool,
    pub labels: Option<Spanned<Labels>>,
    pub at: Option<Times>,
    pub count: Option<Spanned<u64>>,
    pub every: Option<Spanned<Span>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[reconciler]] table")]
pub struct Rule {
    pub keys: Option<Spanned<String>>,
    pub from: Option<Span>,
    pub until: Option<Spanned<Span>>,
    pub takes: Option<Spanned<Span>>,
    pub outcome: Option<Spanned<Outcome>>,
    pub hint: Option<Span>,
    pub error: Option<ArcStr>,
    #[serde(default)]
    pub gone: bool,
    #[serde(default)]
    pub calls: Vec<Call>,
    pub echo: Option<Echo>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { quota = "NAME" }"#)]
pub struct Call {
    pub quota: Spanned<String>,
    #[serde(default)]
    pub subject: String,
    pub cost: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { cause = "status" }"#)]
pub struct Echo {
    pub cause: Cause,
    pub after: Option<Spanned<Span>>,
    #[serde(default)]
    pub self_caused: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { address = "10.0.0.1:80" }"#)]
pub struct Endpoint {
    pub address: Spanned<String>,
    pub name: Option<String>,
    pub weight: Option<u32>,
    #[serde(default)]
    pub down: bool,
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[actions]] table")]
pub struct Action {
    pub at: Span,
    pub swap: Option<Swap>,
    pub endpoints: Option<Vec<Endpoint>>,
    pub release: Option<Spanned<String>>,
    pub restart: Option<bool>,
}

#[derive(Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = r#"a slot and its policy, such as swap.backoff = { policy = "NAME" }"#
)]
pub struct Swap {
    pub dedup: Option<Spanned<Links>>,
    pub limit: Option<Spanned<Links>>,
    pub backoff: Option<Spanned<Links>>,
    pub balance: Option<Spanned<Links>>,
    #[serde(default)]
    pub quota: BTreeMap<String, Spanned<Links<QuotaSpec>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an [[expect]] table")]
pub struct Expect {
    pub keys: Option<Spanned<String>>,
    pub outcome: Option<Outcome>,
    pub endpoint: Option<Spanned<String>>,
    pub from: Option<Span>,
    pub until: Option<Spanned<Span>>,
    pub starts: Option<Times>,
    pub min_runs: Option<u64>,
    pub max_runs: Option<Spanned<u64>>,
}

/// One time, or a list of them.
pub struct Times(pub Vec<Span>);

// An untagged enum would lose both the places and the causes of errors.
impl<'de> Deserialize<'de> for Times {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(TimesVisitor)
    }
}

struct TimesVisitor;

fn one_time<'de, E: de::Error>(value: impl IntoDeserializer<'de, E>) -> Result<Times, E> {
    Span::deserialize(value.into_deserializer()).map(|time| Times(vec![time]))
}

impl<'de> Visitor<'de> for TimesVisitor {
    type Value = Times;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(r#"a time such as "5s", or a list of them"#)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Times, E> {
        one_time(text)
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Times, E> {
        one_time(number)
    }

    fn visit_f64<E: de::Error>(self, number: f64) -> Result<Times, E> {
        one_time(number)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Times, A::Error> {
        Vec::deserialize(SeqAccessDeserializer::new(list)).map(Times)
    }
}
