//! Quotas: in virtual time, live in one process, and across processes through a real Valkey.

mod bench;
mod changes;
mod controllers;
mod definitions;
mod examples;
mod fleet;
mod grants;
mod layer;
mod leases;
mod line;
mod losses;
mod order;
mod repeats;
mod standalone;
mod store;
mod support;
mod upstream;
mod valkey;
