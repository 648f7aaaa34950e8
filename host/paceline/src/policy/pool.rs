//! What a balancer knows of its pool, and the WIT's `pool` interface.

use std::time::Duration;

use smol_str::SmolStr;
use wasmtime::Result;
use wasmtime::component::LinkerInstance;

use super::bindings::pool;
use super::fault::Fault;
use super::frame::Frame;
use crate::model::{Instant, Labels, nanos};

/// The WIT's `balance.member`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInfo {
    /// What hashes use.
    pub name: SmolStr,
    /// Where calls go.
    pub address: SmolStr,
    /// Its share of the calls.
    pub weight: u32,
    /// Such as its zone.
    pub labels: Labels,
}

/// How busy one member is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    /// Calls that have not ended.
    pub in_flight: u32,
    /// The pool's estimate.
    pub latency: Duration,
    /// When `latency` was last updated. A policy sees the largest age for `None`.
    pub measured: Option<Instant>,
}

/// The state of a pool at one pick.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolView {
    /// One for each member.
    pub loads: Vec<Load>,
    /// The members that must not be picked. Sorted.
    pub excluded: Vec<u32>,
}

impl PoolView {
    /// So many members, all usable and with nothing to do.
    pub fn idle(members: usize) -> Self {
        Self { loads: vec![Load::default(); members], excluded: Vec::new() }
    }
}

pub(super) fn define(mut pool: LinkerInstance<'_, Frame>) -> Result<()> {
    pool.func_wrap("load-of", |mut store, (index,): (u32,)| {
        let frame = store.data_mut().charge(0)?;
        let load = frame.pool.loads.get(index as usize).ok_or_else(|| {
            let members = frame.pool.loads.len();
            Fault::Trap.because(format!("asked for the load of member {index} in a pool of {members}"))
        })?;
        let age = load.measured.map_or(u64::MAX, |measured| nanos(frame.draft.now - measured));
        Ok((pool::Load { in_flight: load.in_flight, latency: nanos(load.latency), age },))
    })?;
    pool.func_wrap("in-flight", |mut store, ()| {
        let counts: Vec<_> = store.data().pool.loads.iter().map(|load| load.in_flight).collect();
        store.data_mut().charge(list_cost(&counts))?;
        Ok((counts,))
    })?;
    pool.func_wrap("excluded", |mut store, ()| {
        let excluded = store.data().pool.excluded.clone();
        store.data_mut().charge(list_cost(&excluded))?;
        Ok((excluded,))
    })
}

/// These lists are copied twice, once item by item.
fn list_cost(list: &[u32]) -> usize {
    2 * size_of_val(list)
}
