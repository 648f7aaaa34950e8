use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;

use axum::response::Redirect;
use paceline::config::Config;

use crate::setting::{Registry, User, WAITS_A_DAY, assert_refused};

#[test]
fn the_cache_starts_a_controller_while_the_registry_is_away() {
    let (mut registry, user) = (Registry::open(), User::new());
    let tag = registry.reference("backoff:1");
    let pinned = user.push("client-go", &tag).unwrap();
    assert_eq!(user.run_with(&tag), Ok("client-go"));
    registry.stop();
    assert_eq!(user.run_with(&pinned), Ok("client-go"));
    user.write("p.toml", format!("backoff.policy = '{tag}'"));
    let process = user.start_failing();
    process.wait_for_log("using the cached copy");
    process.wait_for_log("attempt 1");
    assert_refused(User::new().run_with(&tag), "no copy is cached");

    let _accepts_and_never_answers = TcpListener::bind(&registry.address).unwrap();
    assert_eq!(user.run_with(&tag), Ok("client-go"));
}

#[test]
fn the_cache_does_not_stand_in_for_a_registry_with_an_untrusted_certificate() {
    let (mut registry, untrusted, user) = (Registry::open(), Registry::untrusted(), User::new());
    let tag = registry.reference("backoff:1");
    user.push("client-go", &tag).unwrap();
    assert_eq!(user.run_with(&tag), Ok("client-go"));
    registry.stop();

    // Loopback is spoken to in plain HTTP, so only a redirect leads to a certificate.
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let listener = runtime.block_on(tokio::net::TcpListener::bind(&registry.address)).unwrap();
    let redirect = Redirect::temporary(&format!("https://{}/v2/", untrusted.address));
    runtime.spawn(async { axum::serve(listener, axum::Router::new().fallback(redirect)).await });
    assert_refused(user.run_with(&tag), "certificate is not trusted");
}

#[test]
fn a_damaged_cache_is_never_used_and_is_mended() {
    let (mut registry, user) = (Registry::open(), User::new());
    let pinned = user.push("client-go", &registry.reference("backoff:1")).unwrap();
    user.run_with(&pinned).unwrap();
    let blobs = fs::read_dir(user.path("cache/blobs")).unwrap().map(|entry| entry.unwrap().path());
    let layer = blobs.max_by_key(|path| path.metadata().unwrap().len()).unwrap();
    fs::write(layer, paceline::policy::Policy::standard("exponential").unwrap().bytes()).unwrap();
    registry.stop();
    assert_refused(user.run_with(&pinned), "no copy is cached");
    registry.start();
    assert_eq!(user.run_with(&pinned), Ok("client-go"));
    registry.stop();
    assert_eq!(user.run_with(&pinned), Ok("client-go"));
}

#[test]
fn a_cache_that_cannot_be_written_stops_nothing() {
    let (registry, user) = (Registry::open(), User::new());
    user.write("cache", "a file in the folder's place");
    let pinned = user.push("client-go", &registry.reference("backoff:1")).unwrap();
    assert_eq!(user.run_with(&pinned), Ok("client-go"));
}

#[test]
fn an_edit_made_while_the_registry_is_away_applies_when_it_is_back() {
    let (mut registry, user) = (Registry::open(), User::new());
    let pinned = user.push("client-go", &registry.reference("backoff:1")).unwrap();
    registry.stop();
    user.write("p.toml", "# the defaults");
    let process = user.start_failing();
    process.wait_for_log(WAITS_A_DAY);
    user.write("p.toml", format!("backoff.policy = '{pinned}'"));
    process.wait_for_log("the registry is away");
    registry.start();
    process.wait_for_log("attempt 1");
}

#[test]
fn a_config_may_be_loaded_inside_or_outside_a_runtime() {
    // In a process of its own, which has the user's cache and credentials in its environment.
    if let Ok(reference) = std::env::var("PULL") {
        let load = || {
            Config::parse("p", format!("backoff.policy = '{reference}'").as_bytes(), &BTreeMap::new())
                .unwrap()
        };
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        assert_eq!(runtime.block_on(async { load() }), load());
        assert_eq!(load().backoff.origin(), reference);
        return;
    }
    let (registry, user) = (Registry::open(), User::new());
    let tag = registry.reference("backoff:1");
    user.push("client-go", &tag).unwrap();
    let mut again = std::process::Command::new(std::env::current_exe().unwrap());
    again.envs(user.command(&[]).get_envs().filter_map(|(name, value)| Some((name, value?))));
    let output = again.env("PULL", tag).arg("inside_or_outside_a_runtime").output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(user.path("cache/blobs").exists());
}
