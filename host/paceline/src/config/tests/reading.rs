use std::time::Duration;

use serde_json::json;

use super::*;

const EVERYTHING: &str = r#"
workers = 8 # é
max_delay = "1h30m"
timeout = "5.25s"

[backoff]
settings = { base = "5s" }

[[limit]]
[[limit]]
policy = "rate"
settings.overall.every = "1s"

[quota.dns]
settings = { overall = { every = "200ms", burst = 5 } }

[shadow.backoff]
policy = "./own.wasm"

[[shadow.quota.dns]]

[health]
failures = 2

[sandbox]
memory_mib = 64

[host_labels]
zone = "a"
"#;

#[test]
fn an_empty_file_is_the_defaults() {
    assert_eq!(parse("").unwrap(), Config::default());
    Config::default().validate().unwrap();
}

#[test]
fn each_table_reaches_its_field() {
    let config = parse(EVERYTHING).unwrap();
    assert_eq!(config.workers, 8);
    assert_eq!(config.max_delay, Duration::from_secs(5400));
    assert_eq!(config.timeout, Some(Duration::from_millis(5250)));
    assert_eq!(config.backoff, Policy::standard("exponential").unwrap().settings(json!({ "base": "5s" })));
    let rate = Policy::standard("rate").unwrap();
    assert_eq!(config.limit, [rate.clone(), rate.clone().settings(json!({ "overall": { "every": "1s" } }))]);
    assert_eq!(config.quotas["dns"].policies[0].given_settings()["overall"]["burst"], 5);
    assert_eq!(config.shadow.quotas["dns"], [rate]);
    let shadow = config.shadow.backoff.unwrap();
    assert_eq!((shadow.origin(), shadow.bytes()), ("./own.wasm", &wasm("client-go")[..]));
    assert_eq!((config.health.failures, config.sandbox.memory_mib.get()), (2, 64));
    assert_eq!(config.host_labels["zone"], "a");
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_config_and_the_same_places() {
    let saved = |text: &str| {
        let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
        let little = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
        let big = windows.encode_utf16().flat_map(u16::to_be_bytes).collect();
        [windows.into_bytes(), little, big]
    };
    for text in [EVERYTHING, "workers = 0", "# é\n\nhost_labels = { \"é\" = 5 }"] {
        for bytes in saved(text) {
            assert_eq!(parse(bytes), parse(text));
        }
    }
}

#[cfg(feature = "redis")]
#[test]
fn store_and_fallback_may_stand_in_any_link_and_the_password_is_not_shown() {
    let text = r#"
        [[quota.api]]
        fallback = [{ policy = "rate" }, { settings = { overall = { every = "1s" } } }]
        [[quota.api]]
        store = "redis://me:hunter2@127.0.0.1:6379/2"
    "#;
    let config = parse(text).unwrap();
    let quota = &config.quotas["api"];
    assert_eq!((quota.policies.len(), quota.fallback.len()), (2, 2));
    let store = quota.store.as_ref().unwrap();
    assert_eq!(store.expose(), "redis://me:hunter2@127.0.0.1:6379/2");
    assert_eq!(store.to_string(), "redis://127.0.0.1:6379/2");
    assert!(!format!("{config:?}").contains("hunter2"));
    let socket: crate::config::StoreUrl = "unix:///run/valkey.sock?pass=hunter2".parse().unwrap();
    assert_eq!(socket.to_string(), "unix:///run/valkey.sock");
}

#[test]
fn a_config_made_in_code_has_the_same_ranges() {
    let config = Config { workers: 1_000_001, ..Config::default() };
    assert_eq!(config.validate().unwrap_err().to_string(), "workers: must be from 1 to 1000000, not 1000001");
    assert!(Config { limit: Vec::new(), ..Config::default() }.validate().is_err());
}

#[cfg(feature = "internals")]
#[test]
fn a_bundle_loads_without_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("p.toml");
    std::fs::write(&path, EVERYTHING).unwrap();
    std::fs::write(folder.path().join("own.wasm"), wasm("client-go")).unwrap();
    let bundle = crate::config::internals::Bundle::read(&path).unwrap();
    let loaded = Config::load(&path).unwrap();
    folder.close().unwrap();
    assert_eq!(bundle.config().unwrap(), loaded);
}
