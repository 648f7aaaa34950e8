//! The controllers, quotas and pools of the process, each under a name of its own.

use std::collections::HashSet;

use super::refusal::{Kind, Refusal};
use crate::balance::{self, PoolStatus};
use crate::controller::{self, Handle};
use crate::model::Printable;
use crate::quota::{QuotaStatus, Quotas};
use crate::status::Status;

pub(super) struct Named {
    pub name: String,
    pub handle: Handle,
}

impl Named {
    pub fn status(&self) -> Status {
        Status { name: self.name.clone(), ..self.handle.status() }
    }
}

pub(super) fn controllers() -> Vec<Named> {
    let mut names = Names::default();
    let named = |handle: Handle| Named { name: names.distinct(handle.name()), handle };
    controller::controllers().into_iter().map(named).collect()
}

/// The controller called `name`, or all of them.
pub(super) fn some(name: Option<&str>) -> Result<Vec<Named>, Refusal> {
    let mut all = controllers();
    let Some(name) = name else { return Ok(all) };
    match all.iter().position(|controller| controller.name == name) {
        Some(index) => Ok(vec![all.swap_remove(index)]),
        None => Err(Kind::UnknownController
            .because(format!("no controller is called \"{name}\"; the process has {}", listed(&all)))),
    }
}

/// The controller called `name`, or the only one.
pub(super) fn one(name: Option<&str>) -> Result<Named, Refusal> {
    let mut found = some(name)?;
    if found.len() > 1 {
        let names = listed(&found);
        return Err(
            Kind::AmbiguousController.because(format!("the process has several controllers: {names}"))
        );
    }
    found.pop().ok_or_else(|| Kind::UnknownController.because("the process has no controller"))
}

fn listed(controllers: &[Named]) -> String {
    let names: Vec<_> = controllers.iter().map(|controller| controller.name.as_str()).collect();
    if names.is_empty() { "none".into() } else { names.join(", ") }
}

/// Those of the process's shared set, then those of controllers with a set of their own.
pub(super) fn quotas() -> Vec<QuotaStatus> {
    let mut sets = vec![Quotas::shared()];
    for handle in controller::controllers() {
        if !sets.iter().any(|set| set.is(handle.quotas())) {
            sets.push(handle.quotas().clone());
        }
    }
    let mut names = Names::default();
    let quotas = sets.iter().flat_map(Quotas::status);
    quotas.map(|quota| QuotaStatus { name: names.distinct(&quota.name), ..quota }).collect()
}

pub(super) fn pools() -> Vec<PoolStatus> {
    let mut names = Names::default();
    let pools = balance::pools();
    pools.iter().map(|pool| PoolStatus { name: names.distinct(pool.name()), ..pool.status() }).collect()
}

/// Two series with the same labels would spoil a scrape, and a command could not tell their owners apart.
#[derive(Default)]
struct Names(HashSet<String>);

impl Names {
    /// The second `api` is `api#2`. Names are compared as they are shown.
    fn distinct(&mut self, name: &str) -> String {
        let (mut candidate, mut number) = (name.to_owned(), 1);
        while !self.0.insert(Printable(&candidate).to_string()) {
            number += 1;
            candidate = format!("{name}#{number}");
        }
        candidate
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_would_look_alike_are_numbered() {
        let mut names = Names::default();
        let given = ["a#2", "a", "a", "a#3", "b\n", "b\\n"].map(|name| names.distinct(name));
        assert_eq!(given, ["a#2", "a", "a#3", "a#3#2", "b\n", "b\\n#2"]);
    }
}
