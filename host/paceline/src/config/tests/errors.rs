use super::*;

#[test]
fn each_mistake_names_its_place_its_cause_and_what_is_valid() {
    let cases: &[(&str, &str, &[&str])] = &[
        ("\nworkres = 4", "2:1", &["unknown key", "did you mean `workers`", "max_delay"]),
        ("workers = 0", "1:11", &["workers: must be from 1 to"]),
        ("workers = -1", "1:11", &["workers:", "whole number"]),
        ("workers = \"4\"", "1:11", &["workers:", "whole number"]),
        ("workers = 4\nworkers = 5", "2:1", &["duplicate"]),
        ("timeout = 5", "1:11", &["timeout:", "needs a unit", "\"5s\""]),
        ("timeout = 5s", "1:11", &["not valid TOML", "quot"]),
        ("timeout = \"5\"", "1:11", &["not a duration", "1h30m"]),
        ("timeout = \"0s\"", "1:11", &["leave it out"]),
        ("timeout = \"1M\"", "1:11", &["a minute is \"1m\""]),
        ("timeout = \"1h30M\"", "1:11", &["a minute is \"1m\""]),
        ("timeout = \"5S\"", "1:11", &["ms, s, m, h, d and w"]),
        ("max_delay = \"2 months\"", "1:13", &["in days"]),
        ("max_delay = \"1y\"", "1:13", &["in days"]),
        ("max_delay = \"40000d\"", "1:13", &["36500d"]),
        ("backoff = \"client-go\"", "1:11", &["a table that holds `policy`"]),
        ("[backoff]\npolicy = \"exponental\"", "2:10", &["backoff.policy:", "exponential"]),
        ("[backoff]\npolicy = \"rate\"", "2:10", &["backoff", "limit"]),
        ("[backoff]\npolicy = \"gone.wasm\"", "2:10", &["gone.wasm", "own.wasm"]),
        ("[backoff]\npolicy = \"text.wasm\"", "2:10", &["text.wasm", "WebAssembly"]),
        ("[backoff]\npolicy = \"https://localhost/a.wasm\"", "2:10", &["oci://"]),
        ("[backoff]\nbase = \"5s\"", "2:1", &["backoff.base: unknown key", "settings = {"]),
        ("[backoff]\nsettings = { max = \"1m\", bsae = \"5s\" }", "2:26", &["settings.bsae", "`base`"]),
        ("[backoff.settings]\nmax = \"1m\"\nbase = 5", "3:1", &["backoff.settings.base:", "5s"]),
        ("[backoff.settings]\nmax = \"1m\"\njitter = nan", "3:1", &["finite"]),
        ("[[backoff]]\n[[backoff]]", "1:1", &["one policy, not 2"]),
        ("limit = []", "1:9", &["from 1 to 16"]),
        (
            "[[limit]]\n[[limit]]\nsettings.per_key.every = \"1s\"\nsettings.per_key.burst = 0",
            "4:18",
            &["limit.settings.per_key.burst:"],
        ),
        ("[limit]\nstore = \"redis://localhost\"", "2:1", &["unknown key `store`"]),
        ("[quota]\npolicy = \"rate\"", "2:10", &["[quota.NAME]"]),
        ("[quota.a]\nfallback = {}", "2:12", &["no `store`"]),
        (
            "[[quota.a]]\nstore = \"redis://localhost\"\n[[quota.a]]\nstore = \"redis://localhost\"",
            "4:9",
            &["one of its"],
        ),
        ("[quota.a]\n[shadow.quota.b]", "2:1", &["no such quota", "are: a"]),
        ("[shadow.bakcoff]", "1:9", &["unknown key", "`backoff`"]),
        ("[health]\neject_for = 30", "2:13", &["health.eject_for:"]),
        ("[sandbox]\nfuel = 0", "2:8", &["sandbox.fuel:", "1 or more"]),
        ("\n[sandbox]\nfuel = 1", "2:1", &["sandbox:", "fuel"]),
    ];
    let wrong: Vec<_> = cases
        .iter()
        .filter_map(|(text, place, parts)| {
            let error = parse(text).expect_err(text).to_string();
            let right = error.starts_with(&format!("p.toml:{place}: "))
                && parts.iter().all(|part| error.contains(part));
            (!right).then(|| format!("{text:?} gave {error}"))
        })
        .collect();
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn no_error_shows_a_password() {
    let urls = [
        "redis://:hunter2@localhost",
        "redis://me:hunter2@localhost:port",
        "redis://me:hunter2/x@localhost",
        "redis://hunter2:1#x@localhost",
        "redsi://me:hunter2@localhost",
        "me:hunter2@localhost",
        "unix:///run/valkey.sock?pass=hunter2",
    ];
    let places = [
        "quota.a = { store = \"URL\", polcy = 1 }",
        "quota.a = { store = \"URL\", settings = { x = 1 } }",
        "quota.a = { store = \"URL }",
        "quota.a = { store = URL }",
        "quota.a = { store = [\"URL\"] }",
        "quota.a = { policy = \"URL\" }",
        "quota.a = { fallback = \"URL\" }",
        "quota.a = { settings = { overall = \"URL\" } }",
        "quota.store = \"URL\"",
        "store = \"URL\"",
        "timeout = \"URL\"",
    ];
    for text in urls.iter().flat_map(|url| places.map(|place| place.replace("URL", url))) {
        let error = parse(&text).expect_err(&text);
        assert!(!format!("{error} {error:?}").contains("hunter2"), "{text} gave {error}");
    }
}

#[test]
fn what_is_no_policy_file_is_called_what_it_is() {
    let error = |bytes: &[u8]| parse(bytes).unwrap_err().to_string();
    assert!(error(&wasm("rate")).contains("a policy, not a policy file"));
    assert!(error(b"\n# caf\xe9").starts_with("p.toml:2:6: this is not UTF-8"));
    assert!(error(&vec![b'#'; 5 << 20]).contains("limit of 4 MiB"));
    assert!(error(br#""\u001b[2J" = 1"#).contains(r"\u{1b}[2J"));
    assert!(error(format!("a = {}", "[".repeat(100_000)).as_bytes()).contains("not valid TOML"));
}
