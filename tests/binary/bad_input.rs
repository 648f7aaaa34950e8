//! What exits 2, and what it says.

use crate::site::{Site, finish};

#[track_caller]
fn assert_refused((code, log): (i32, String), parts: &[&str]) {
    assert_eq!(code, 2, "{log}");
    assert!(parts.iter().all(|part| log.contains(part)), "{parts:?} in {log}");
}

#[test]
fn a_bad_policy_file_names_the_place_and_the_cause_and_nothing_runs() {
    let cases: [(&str, &[&str]); 6] = [
        ("\n[backof]", &["p.toml:2:2", "did you mean `backoff`"]),
        ("[backoff]\nsettings = { bsae = '5s' }", &["p.toml:2:14", "unknown setting `bsae`", "`base`"]),
        ("timeout = 30", &["p.toml:1:11", "needs a unit"]),
        ("[backoff]\nsettings = { base = 5 }", &["p.toml:2:14", "with a unit"]),
        ("[limit.settings]\noverall = { every = '1s', burst = 0 }", &["p.toml:2:27", "overall.burst"]),
        ("[backoff]\npolicy = './gone.wasm'", &["p.toml:2:10", "gone.wasm", "No such file"]),
    ];
    for (text, parts) in cases {
        let site = Site::new("");
        site.write("p.toml", text);
        assert_refused(site.finish("--config p.toml --stdin --once", "a"), parts);
        assert!(site.runs().is_empty());
    }
}

#[test]
fn a_bad_option_names_itself() {
    let site = Site::new("");
    site.write("p.toml", "[quota.api]");
    let cases: [(&str, &[&str]); _] = [
        ("--stdin --config gone.toml", &["gone.toml", "No such file"]),
        ("--stdin --config files", &["files", "directory"]),
        ("--dir gone", &["--dir gone", "No such file"]),
        ("--dir p.toml", &["not a folder"]),
        ("--once", &["--dir", "--stdin"]),
        ("--stdin --dir files", &["cannot be used with"]),
        ("--stdin --config p.toml --take apy", &["[quota.apy]", "api"]),
        ("--stdin --state gone/state", &["gone/state"]),
        ("--stdin --record gone/trace", &["cannot record to gone/trace"]),
        ("--stdin --record gone/", &["cannot record to gone/"]),
        ("--stdin --record p.toml", &["is not a trace"]),
        ("--stdin --once --state p.toml", &["p.toml", "it exists and is not paceline's saved state"]),
        ("--stdin --config p.toml --state ./p.toml", &["same file"]),
        ("--stdin --config p.toml --record p.toml", &["same file"]),
        ("--stdin --state s --record s.lock", &["--state keeps beside its own"]),
    ];
    for (arguments, parts) in cases {
        assert_refused(site.finish(arguments, "a"), parts);
    }
    assert_refused(finish(&mut site.bare("--stdin"), "a"), &["COMMAND", "--http"]);
    assert!(site.runs().is_empty());
    assert_eq!(site.read("p.toml"), "[quota.api]");
}

#[test]
fn a_command_that_cannot_start_says_why() {
    let site = Site::new("");
    site.write("plain", "#!/bin/sh\n");
    site.write("windows", "#!/bin/sh\r\n");
    site.write("bare", "echo hello\n");
    site.write("orphan", "#! /no/such/shell -e\n");
    site.write("foreign", [0; 64]);
    for name in ["windows", "bare", "orphan", "foreign"] {
        site.make_executable(name);
    }
    let cases = [
        ("no-such-reconciler", "not on the PATH"),
        ("./gone", "No such file"),
        ("./plain", "chmod +x"),
        ("windows", "try ./windows"),
        ("echo hello", "sh -c"),
        ("./windows", "CRLF"),
        ("./bare", "#!/bin/sh"),
        ("./orphan", "/no/such/shell"),
        ("./foreign", "built for this machine"),
    ];
    for (program, cause) in cases {
        assert_refused(
            finish(site.bare("--stdin --once --").arg(program), "a"),
            &["cannot start", program, cause],
        );
    }
}

#[test]
fn a_start_that_is_refused_leaves_the_traces_and_the_state_as_they_were() {
    let site = Site::new("");
    site.write("p.toml", "[quota.api]\nsettings = { overall = { every = '1h', burst = 5 } }");
    for key in ["a", "b"] {
        assert_eq!(site.finish("--stdin --once --record t --state s --config p.toml --take api", key).0, 0);
    }
    let files = || ["t", "t.previous", "s"].map(|name| std::fs::read(site.path(name)).unwrap());
    let before = files();

    site.write("bad.toml", "workers = 0");
    site.write("windows", "#!/bin/sh\r\n");
    site.make_executable("windows");
    let cases = [
        ("--stdin --state s --config p.toml --take typo -- true", "[quota.typo]"),
        ("--stdin --state s --take api -- true", "[quota.api]"),
        ("--stdin --state s --config bad.toml -- true", "bad.toml:1:11"),
        ("--stdin --state gone/s -- true", "gone/s"),
        ("--kube pods --kubeconfig gone --state s -- true", "kubeconfig"),
        ("--stdin --state s -- ./windows", "CRLF"),
    ];
    for (arguments, cause) in cases {
        assert_refused(finish(&mut site.bare(&format!("--once --record t {arguments}")), "c"), &[cause]);
        assert!(files() == before, "{arguments}");
    }
}

#[test]
fn a_second_process_on_a_trace_is_refused_and_harms_nothing() {
    let site = Site::new("");
    site.write("files/first-key", "");
    let mut first = site.start("--dir files --record t");
    site.wait_for_runs("first-key", 1);
    assert_refused(site.finish("--stdin --once --record ./t", "b"), &["./t", "in use by another process"]);
    assert!(first.terminate().success());
    assert!(!site.path("t.previous").exists());
    assert!(String::from_utf8_lossy(&std::fs::read(site.path("t")).unwrap()).contains("first-key"));
    assert_eq!(site.summary(), ["first-key listed"]);
}
