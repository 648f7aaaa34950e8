//! From a document to a scenario, with every mistake placed in the file.

use std::collections::BTreeSet;
use std::time::{Duration, SystemTime};

use jiff::Timestamp;
use paceline::config::ConfigError;
use paceline::config::internals::{Document, Span, Spanned};
use paceline::internals::{Ending, Glob};
use paceline::policy::Slot;
use paceline::quota::Quota;
use paceline::{Event, Outcome};
use serde::de::DeserializeOwned;

use super::expect::Expectation;
use super::world::{Rule, Selection, Series};
use super::{Scenario, endpoints, schema};
use crate::driver::{Action, LONGEST, News, Script, Stage, Take};
use crate::view::words::{exact, number};

const MAX_EVENTS: u64 = 20_000_000;
/// Of rules, of actions and of expectations.
const MAX_TABLES: usize = 10_000;
/// 2025-01-06T00:00:00Z, a Monday.
const DEFAULT_START: Duration = Duration::from_secs(1_736_121_600);
/// 2200-01-01T00:00:00Z, so that the longest scenario ends within the range of a policy's wall clock.
const LATEST_START: i64 = 7_258_118_400;

type Loaded<T> = Result<T, ConfigError>;

pub fn scenario(name: String, mut file: Document) -> Loaded<Scenario> {
    let duration: Option<Spanned<Span>> = file.take("duration")?;
    let seed = file.take("seed")?.unwrap_or(0);
    let start_time = file.take("start_time")?;
    let events = file.take("events")?.unwrap_or_default();
    let rules: Vec<Spanned<schema::Rule>> = tables(&mut file, "reconciler")?;
    let members: Option<Vec<_>> = file.take("endpoints")?;
    let actions = tables(&mut file, "actions")?;
    let expectations = tables(&mut file, "expect")?;
    let file = &file;

    let events = series(file, events)?;
    let config = file.config()?;
    let missing = r#"a scenario needs a `duration`, such as duration = "1h", above its first table"#;
    let duration = duration.ok_or_else(|| file.error_at(0..0, missing))?;
    if duration.get_ref().0.is_zero() {
        return Err(file.error_at(duration.span(), "must be longer than 0s"));
    }
    let endpoints = members.map(|members| endpoints::members(file, &config, &members)).transpose()?;
    let mut stage = Stage {
        config,
        duration: bounded(file, Some(duration))?,
        seed,
        wall: wall_clock(file, start_time)?,
        gate: Duration::ZERO,
        endpoints,
        actions: Vec::new(),
        grants_unknown_quotas: false,
    };
    for table in actions {
        add_action(file, &mut stage, table)?;
    }
    stage.actions.sort_by_key(|(at, _)| *at);
    let quotas = quota_names(&stage);
    let rules =
        rules.into_iter().map(|table| rule(file, &quotas, table.into_inner())).collect::<Loaded<_>>()?;
    let expectations = all_expectations(file, &stage, expectations)?;
    Ok(Scenario { name, stage, events, rules, expectations })
}

fn tables<T: DeserializeOwned>(file: &mut Document, key: &str) -> Loaded<Vec<Spanned<T>>> {
    let tables: Vec<Spanned<T>> = file.take(key)?.unwrap_or_default();
    match tables.get(MAX_TABLES) {
        Some(extra) => {
            Err(file.error_at(extra.span(), format!("the limit is {} tables", number(MAX_TABLES as u64))))
        }
        None => Ok(tables),
    }
}

/// Zero if it is left out.
fn bounded(file: &Document, time: Option<Spanned<Span>>) -> Loaded<Duration> {
    match time {
        Some(time) if time.get_ref().0 > LONGEST => {
            Err(file.error_at(time.span(), format!("the limit is {}", exact(LONGEST))))
        }
        time => Ok(time.map_or(Duration::ZERO, |time| time.into_inner().0)),
    }
}

fn wall_clock(file: &Document, start: Option<Spanned<toml::Value>>) -> Loaded<SystemTime> {
    let Some(start) = start else { return Ok(SystemTime::UNIX_EPOCH + DEFAULT_START) };
    let text = start.get_ref().as_str().map_or_else(|| start.get_ref().to_string(), String::from);
    let time = text.parse::<Timestamp>().ok().filter(|time| (0..LATEST_START).contains(&time.as_second()));
    let problem = r#"expected a time from 1970 to 2199 with its offset, such as "2026-03-02T09:00:00Z""#;
    time.map(SystemTime::from).ok_or_else(|| file.error_at(start.span(), problem))
}

fn glob(file: &Document, pattern: &Spanned<String>) -> Loaded<Glob> {
    Glob::new(pattern.get_ref()).map_err(|error| file.error_at(pattern.span(), error))
}

fn series(file: &Document, tables: Vec<schema::Events>) -> Loaded<Vec<Series>> {
    let mut total = 0_u64;
    let one = |table: schema::Events| {
        if let (Some(every), None) = (&table.every, &table.count) {
            return Err(file.error_at(every.span(), "needs a `count`, which says how many events there are"));
        }
        if let Some(labels) = &table.labels {
            let bytes: usize = labels.get_ref().iter().map(|(name, value)| name.len() + value.len()).sum();
            if bytes > Event::MAX_LABEL_BYTES {
                return Err(file.error_at(labels.span(), too_long(bytes, Event::MAX_LABEL_BYTES)));
            }
        }
        let labels = table.labels.map(Spanned::into_inner);
        let series = Series {
            key: table.key.get_ref().into(),
            news: News { cause: table.cause, self_caused: table.self_caused, labels },
            at: table.at.map_or(vec![Duration::ZERO], |times| times.0.into_iter().map(Into::into).collect()),
            count: table.count.as_ref().map_or(1, |count| *count.get_ref()),
            every: bounded(file, table.every)?,
        };
        let longest_key = series.key(series.count.saturating_sub(1)).len();
        if longest_key > Event::MAX_KEY_BYTES {
            return Err(file.error_at(table.key.span(), too_long(longest_key, Event::MAX_KEY_BYTES)));
        }
        total = total.saturating_add(series.count.saturating_mul(series.at.len() as u64));
        if total > MAX_EVENTS {
            let problem = format!("this makes {} events; the limit is {}", number(total), number(MAX_EVENTS));
            return Err(file.error_at(table.count.map_or(table.key.span(), |count| count.span()), problem));
        }
        Ok(series)
    };
    tables.into_iter().map(one).collect()
}

fn too_long(bytes: usize, limit: usize) -> String {
    format!("has {} bytes; the limit is {}", number(bytes as u64), number(limit as u64))
}

fn selection(
    file: &Document,
    keys: Option<Spanned<String>>,
    from: Option<Span>,
    until: Option<Spanned<Span>>,
) -> Loaded<Selection> {
    let from = from.unwrap_or_default().0;
    if let Some(until) = until.as_ref().filter(|until| until.get_ref().0 < from) {
        return Err(file.error_at(until.span(), format!("is before `from`, which is {}", exact(from))));
    }
    let keys = keys.map(|keys| glob(file, &keys)).transpose()?;
    Ok(Selection { keys, from, until: until.map(|until| until.into_inner().0) })
}

fn quota_names(stage: &Stage) -> BTreeSet<&str> {
    let swapped_in = stage.actions.iter().flat_map(|(_, action)| match action {
        Action::Swap { quotas, .. } => &quotas[..],
        _ => &[],
    });
    stage.config.quotas.keys().chain(swapped_in.map(|(name, _)| name)).map(String::as_str).collect()
}

fn rule(file: &Document, quotas: &BTreeSet<&str>, table: schema::Rule) -> Loaded<Rule> {
    if let Some(outcome) = table.outcome.as_ref().filter(|outcome| !outcome.get_ref().is_conclusive()) {
        let problem = match outcome.get_ref() {
            Outcome::Deferred => "only a quota defers a run; give the rule `calls`",
            _ => "only an event cancels a run; set `cancel_on`",
        };
        return Err(file.error_at(outcome.span(), problem));
    }
    let call = |call: schema::Call| {
        let name = call.quota.get_ref();
        if !quotas.contains(name.as_str()) {
            let known = quotas.iter().copied().collect::<Vec<_>>().join(", ");
            let advice = if known.is_empty() { "add a [quota.NAME] table" } else { "the quotas are " };
            return Err(
                file.error_at(call.quota.span(), format!("there is no quota {name:?}; {advice}{known}"))
            );
        }
        Ok(Quota::named(name).subject(call.subject).cost(call.cost.unwrap_or(1)))
    };
    let quotas = table.calls.into_iter().map(call).collect::<Loaded<Vec<_>>>()?;
    let take = (!quotas.is_empty()).then_some(Take { after: Duration::ZERO, quotas, waits: false });
    let echo = |echo: schema::Echo| {
        Ok((
            bounded(file, echo.after)?,
            News { cause: echo.cause, self_caused: echo.self_caused, labels: None },
        ))
    };
    let outcome = table.outcome.map_or(Outcome::Succeeded, Spanned::into_inner);
    let script = Script {
        takes: bounded(file, table.takes)?,
        ending: Ending { outcome, hint: table.hint.map(Into::into), error: table.error, gone: table.gone },
        calls: take.into_iter().collect(),
        echoes: table.echo.into_iter().map(echo).collect::<Loaded<_>>()?,
    };
    Ok(Rule { runs: selection(file, table.keys, table.from, table.until)?, script })
}

fn add_action(file: &Document, stage: &mut Stage, table: Spanned<schema::Action>) -> Loaded<()> {
    let (place, table) = (table.span(), table.into_inner());
    if table.swap.is_none() && table.endpoints.is_none() && table.release.is_none() && table.restart.is_none()
    {
        return Err(file.error_at(place, "an action needs `swap`, `endpoints`, `release` or `restart`"));
    }
    let actions = [
        table.swap.map(|tables| swap(file, tables)).transpose()?,
        table
            .endpoints
            .map(|members| endpoints::members(file, &stage.config, &members))
            .transpose()?
            .map(Action::Endpoints),
        table.release.map(|pattern| glob(file, &pattern)).transpose()?.map(Action::Release),
        table.restart.filter(|restart| *restart).map(|_| Action::Restart),
    ];
    stage.actions.extend(actions.into_iter().flatten().map(|action| (table.at.0, action)));
    Ok(())
}

fn swap(file: &Document, swap: schema::Swap) -> Loaded<Action> {
    let slots = [
        (Slot::Dedup, swap.dedup),
        (Slot::Limit, swap.limit),
        (Slot::Backoff, swap.backoff),
        (Slot::Balance, swap.balance),
    ];
    let slots = slots.into_iter().filter_map(|(slot, links)| Some((slot, links?)));
    let quotas = swap.quota.into_iter().map(|(name, links)| Ok((name, file.quota(&links)?)));
    Ok(Action::Swap {
        slots: slots.map(|(slot, links)| Ok((slot, file.policies(slot, &links)?))).collect::<Loaded<_>>()?,
        quotas: quotas.collect::<Loaded<_>>()?,
    })
}

fn all_expectations(
    file: &Document,
    stage: &Stage,
    tables: Vec<Spanned<schema::Expect>>,
) -> Loaded<Vec<Expectation>> {
    let line_starts: Vec<_> = file.text().match_indices('\n').map(|(end, _)| end + 1).collect();
    let addresses = endpoints::addresses(stage);
    let one = |table: Spanned<schema::Expect>| {
        let (place, table) = (table.span(), table.into_inner());
        if table.starts.is_none() && table.min_runs.is_none() && table.max_runs.is_none() {
            return Err(file.error_at(place, "an expectation needs `starts`, `min_runs` or `max_runs`"));
        }
        let min_runs = table.min_runs.unwrap_or(0);
        if let Some(max_runs) = table.max_runs.as_ref().filter(|max_runs| *max_runs.get_ref() < min_runs) {
            return Err(
                file.error_at(max_runs.span(), format!("is less than `min_runs`, which is {min_runs}"))
            );
        }
        if let Some(address) =
            table.endpoint.as_ref().filter(|address| !addresses.contains(address.get_ref().as_str()))
        {
            return Err(
                file.error_at(address.span(), format!("no endpoint has the address {:?}", address.get_ref()))
            );
        }
        Ok(Expectation {
            line: line_starts.partition_point(|start| *start <= place.start) + 1,
            runs: selection(file, table.keys, table.from, table.until)?,
            outcome: table.outcome,
            endpoint: table.endpoint.map(Spanned::into_inner),
            starts: table.starts.map(|times| times.0.into_iter().map(Into::into).collect()),
            min_runs,
            max_runs: table.max_runs.map_or(u64::MAX, Spanned::into_inner),
        })
    };
    tables.into_iter().map(one).collect()
}
