//! The tables that name a policy, as a policy file spells them.

use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Range;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::{Number, Value as Json};
use toml::{Spanned, Table, Value};

use super::StoreUrl;

/// `{ policy, settings }`. Either may be left out.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { policy = "NAME", settings = { … } }"#)]
pub struct PolicySpec {
    pub(super) policy: Option<Spanned<String>>,
    pub(super) settings: Option<Spanned<Table>>,
}

/// One link of a quota: a [`PolicySpec`] that may also give the whole quota's `store` and `fallback`.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = r#"a table such as { policy = "NAME", settings = { … } }"#)]
pub struct QuotaSpec {
    policy: Option<Spanned<String>>,
    settings: Option<Spanned<Table>>,
    pub(super) store: Option<Spanned<StoreUrl>>,
    pub(super) fallback: Option<Spanned<Links>>,
}

impl QuotaSpec {
    pub(super) fn policy(&self) -> PolicySpec {
        PolicySpec { policy: self.policy.clone(), settings: self.settings.clone() }
    }
}

/// The `[shadow]` table.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table for each slot, such as [shadow.backoff]")]
pub(super) struct ShadowSpec {
    pub dedup: Option<Spanned<Links>>,
    pub limit: Option<Spanned<Links>>,
    pub backoff: Option<Spanned<Links>>,
    pub balance: Option<Spanned<Links>>,
    pub quota: BTreeMap<String, Spanned<Links>>,
}

/// One table or a list of them, as in `[limit]` and `[[limit]]`.
#[derive(Clone, Debug)]
pub struct Links<T = PolicySpec>(Vec<(Option<Range<usize>>, T)>);

impl<T> Links<T> {
    /// Each table, and where it is in the file.
    pub(super) fn each(links: &Spanned<Self>) -> impl ExactSizeIterator<Item = (Range<usize>, &T)> {
        links.get_ref().0.iter().map(|(span, link)| (span.clone().unwrap_or_else(|| links.span()), link))
    }
}

// An untagged enum would lose both the places and the causes of errors.
impl<'de, T: Deserialize<'de>> Deserialize<'de> for Links<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(LinksVisitor(PhantomData))
    }
}

struct LinksVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for LinksVisitor<T> {
    type Value = Links<T>;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a table that holds `policy` and `settings`, such as [backoff] or [quota.NAME]")
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Links<T>, A::Error> {
        Ok(Links(vec![(None, T::deserialize(MapAccessDeserializer::new(table))?)]))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Links<T>, A::Error> {
        let links = Vec::<Spanned<T>>::deserialize(SeqAccessDeserializer::new(list))?;
        Ok(Links(links.into_iter().map(|link| (Some(link.span()), link.into_inner())).collect()))
    }
}

/// Settings as a policy gets them. Dates and times become text.
pub(super) fn to_json(table: &Table) -> Result<Json, String> {
    let entries = table.iter().map(|(key, value)| {
        let value = value_to_json(value).map_err(|problem| format!("{key}: {problem}"))?;
        Ok((key.clone(), value))
    });
    entries.collect::<Result<_, String>>().map(Json::Object)
}

fn value_to_json(value: &Value) -> Result<Json, String> {
    Ok(match value {
        Value::String(text) => text.as_str().into(),
        Value::Integer(number) => (*number).into(),
        Value::Float(number) => {
            Number::from_f64(*number).ok_or_else(|| format!("must be a finite number, not {number}"))?.into()
        }
        Value::Boolean(truth) => (*truth).into(),
        Value::Datetime(time) => time.to_string().into(),
        Value::Array(items) => Json::Array(items.iter().map(value_to_json).collect::<Result<_, _>>()?),
        Value::Table(table) => to_json(table)?,
    })
}
