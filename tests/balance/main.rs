//! Pools with the real policies: on a virtual clock, beside nginx, and behind real HTTP.

mod affinity;
mod backend;
mod bad_keys;
mod faults;
mod hashing;
mod health;
mod latency;
mod max_load;
mod members;
mod nginx;
mod proxy;
mod rests;
mod run_http;
mod scale;
mod service;
mod shadow;
mod support;
mod traps;

#[path = "../../host/paceline/examples/proxy"]
mod example {
    pub mod control;
    pub mod forward;
    mod server;
}
