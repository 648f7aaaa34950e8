use std::fs;
use std::os::unix::fs::PermissionsExt;

use paceline::policy::Policy;
use serde_json::json;

use crate::setting::{PASSWORD, Registry, USER, User, assert_refused, digest_in, digest_of};

#[test]
fn a_push_has_the_wasm_artifact_layout() {
    let (registry, user) = (Registry::open(), User::new());
    let pinned = user.push("exponential", &registry.reference("team/backoff:1")).unwrap();
    assert!(pinned.starts_with(&registry.reference("team/backoff:1@sha256:")), "{pinned}");

    let policy = Policy::standard("exponential").unwrap();
    let manifest = registry.json(digest_in(&pinned));
    assert_eq!(manifest["mediaType"], "application/vnd.oci.image.manifest.v1+json");
    assert_eq!(manifest["config"]["mediaType"], "application/vnd.wasm.config.v0+json");
    let layer = json!({ "mediaType": "application/wasm", "digest": digest_of(policy.bytes()), "size": policy.bytes().len() });
    assert_eq!(manifest["layers"], json!([layer]));
    let config = registry.json(manifest["config"]["digest"].as_str().unwrap());
    assert_eq!((&config["architecture"], &config["os"]), (&json!("wasm"), &json!("wasip2")));
    assert_eq!(config["layerDigests"], json!([layer["digest"]]));
    assert_eq!(
        config["component"]["exports"],
        json!(["backoff", "setup", "shortcuts"].map(|name| format!("paceline:policy/{name}@1.1.0")))
    );
}

#[test]
fn the_same_file_gets_the_same_digest_each_time() {
    let registry = Registry::open();
    let push = || User::new().push("exponential", &registry.reference("backoff:1")).unwrap();
    assert_eq!(push(), push());
}

#[test]
fn a_tag_moves_and_a_digest_does_not() {
    let (registry, user) = (Registry::open(), User::new());
    let tag = registry.reference("backoff:stable");
    let pinned = user.push("exponential", &tag).unwrap();
    assert_eq!(user.run_with(&tag), Ok("exponential"));
    user.push("client-go", &tag).unwrap();
    assert_eq!(user.run_with(&tag), Ok("client-go"));
    assert_eq!(User::new().run_with(&pinned), Ok("exponential"));
    assert_refused(user.run_with(&registry.reference("backoff:other")), "no such name, tag or digest");
}

#[test]
fn what_no_controller_could_load_is_not_pushed() {
    let (registry, user) = (Registry::open(), User::new());
    user.write("cut.wasm", &Policy::standard("rate").unwrap().bytes()[..5000]);
    let tag = registry.reference("limit:1");
    assert_refused(user.paceline(&["push", "cut.wasm", &tag]), "cut.wasm");
    assert_refused(user.push("rate", &format!("{tag}@{}", digest_of(b""))), "takes a tag");
    assert_refused(user.push("rate", tag.trim_start_matches("oci://")), "oci://REGISTRY/NAME:TAG");
    assert_refused(user.run_with(&tag), "no such name");
}

#[test]
fn a_password_comes_from_dockers_config_or_its_helper() {
    let (registry, user) = (Registry::with_password(), User::new());
    let tag = registry.reference("backoff:1");
    let log_in =
        |entry| user.write("config.json", json!({ "auths": { &registry.address: entry } }).to_string());
    let advice = format!("docker login {}", registry.address);
    assert_refused(user.push("client-go", &tag), &advice);
    log_in(json!({ "username": USER, "password": "wrong" }));
    assert_refused(user.push("client-go", &tag), "to the user \"ada\"");
    // The user and the password in base64, as `docker login` writes them.
    log_in(json!({ "auth": "YWRhOm9wZW4gc2VzYW1l" }));
    user.push("client-go", &tag).unwrap();
    assert_eq!(user.run_with(&tag), Ok("client-go"));

    // A refusal is an answer, so the cached copy does not stand in for the tag.
    log_in(json!({ "username": USER, "password": "wrong" }));
    assert_refused(user.run_with(&tag), &advice);

    let answer = json!({ "Username": USER, "Secret": PASSWORD });
    user.write("docker-credential-test", format!("#!/bin/sh\ncat >/dev/null\necho '{answer}'\n"));
    fs::set_permissions(user.path("docker-credential-test"), fs::Permissions::from_mode(0o755)).unwrap();
    user.write("config.json", r#"{ "credsStore": "test" }"#);
    assert_eq!(user.run_with(&tag), Ok("client-go"));
}
