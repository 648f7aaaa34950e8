//! `[[endpoints]]` tables, checked by the pool that will hold them.

use std::collections::BTreeSet;

use paceline::balance::internals::Balancer;
use paceline::balance::{Member, MemberState, UpdateError};
use paceline::config::internals::Document;
use paceline::config::{Config, ConfigError};
use paceline::internals::Instant;
use paceline::policy::internals::Host;

use super::schema::Endpoint;
use crate::driver::{Action, Stage};

pub fn members(file: &Document, config: &Config, tables: &[Endpoint]) -> Result<Vec<Member>, ConfigError> {
    let member = |table: &Endpoint| {
        Member::new(table.address.get_ref())
            .named(table.name.as_ref().unwrap_or(table.address.get_ref()))
            .with_weight(table.weight.unwrap_or(1))
            .with_labels(&table.labels)
            .with_state(if table.down { MemberState::Down } else { MemberState::Up })
    };
    let members: Vec<_> = tables.iter().map(member).collect();
    let update =
        Balancer::new(config, &Host::live()).map(|mut pool| pool.update(Instant::MIN, members.clone()));
    // What a policy refuses is found when the time comes, since an action may have swapped it by then.
    let Ok(Err(error)) = update else { return Ok(members) };
    let index = match &error {
        UpdateError::TooMany { limit, .. } => Some(*limit),
        UpdateError::Invalid { index, .. } => Some(*index),
        UpdateError::Duplicate { name, .. } => members.iter().rposition(|member| member.name() == name),
        _ => None,
    };
    index.map_or(Ok(members), |index| Err(file.error_at(tables[index].address.span(), error)))
}

/// Of every endpoint that the scenario ever has.
pub fn addresses(stage: &Stage) -> BTreeSet<&str> {
    let later = stage.actions.iter().filter_map(|(_, action)| match action {
        Action::Endpoints(members) => Some(members),
        _ => None,
    });
    stage.endpoints.iter().chain(later).flatten().map(Member::address).collect()
}
