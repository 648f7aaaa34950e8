use std::fs;

use paceline::policy::Policy;
use serde_json::json;

use crate::setting::{Registry, User, WAITS_A_DAY, assert_refused, digest_in};

#[test]
fn a_layer_that_does_not_match_its_digest_is_refused_and_changes_nothing() {
    let (registry, user) = (Registry::open(), User::new());
    let pinned = user.push("client-go", &registry.reference("backoff:1")).unwrap();
    let policy = Policy::standard("client-go").unwrap();
    let mut altered = policy.bytes().to_vec();
    *altered.last_mut().unwrap() ^= 1;
    fs::write(registry.blob(policy.digest()), &altered).unwrap();

    user.write("p.toml", "# the defaults");
    let mut process = user.start_failing();
    process.wait_for_log(WAITS_A_DAY);
    user.write("p.toml", format!("backoff.policy = '{pinned}'"));
    process.wait_for_log("does not match its digest");
    assert!(process.terminate().success());
    assert!(!process.log().contains("attempt 1"));
    assert!(!user.path("cache").exists());

    fs::write(registry.blob(policy.digest()), policy.bytes().repeat(2)).unwrap();
    assert_refused(user.run_with(&pinned), "does not match its digest");
}

#[test]
fn another_manifest_under_a_pinned_digest_is_refused() {
    let (registry, user) = (Registry::open(), User::new());
    let pinned = user.push("exponential", &registry.reference("backoff:1")).unwrap();
    let other = user.push("client-go", &registry.reference("backoff:2")).unwrap();
    fs::copy(registry.blob(digest_in(&other)), registry.blob(digest_in(&pinned))).unwrap();
    assert_refused(user.run_with(&pinned), "does not match its digest");
}

#[test]
fn an_image_or_an_oversized_layer_is_refused_from_its_manifest() {
    let (registry, user) = (Registry::open(), User::new());
    let pinned = user.push("client-go", &registry.reference("backoff:1")).unwrap();
    let cases = [
        ("/config/mediaType", json!("application/vnd.oci.image.config.v1+json"), "no Wasm artifact"),
        ("/layers/0/mediaType", json!("application/vnd.oci.image.layer.v1.tar"), "application/wasm layer"),
        ("/layers/0/size", json!(1_u64 << 40), "the limit is 64 MiB"),
    ];
    for (field, value, cause) in cases {
        let mut manifest = registry.json(digest_in(&pinned));
        *manifest.pointer_mut(field).unwrap() = value;
        registry.put_manifest("backoff", "odd", &manifest);
        assert_refused(user.run_with(&registry.reference("backoff:odd")), cause);
    }
}
