//! The page of `--html`, in Chromium.

use std::fs;
use std::process::Command;

use paceline_sim::Scenario;

use crate::support::Desk;

/// The document once its script has run.
fn in_chromium(desk: &Desk, fragment: &str) -> String {
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]);
    chromium.args(["--disable-background-networking", "--disable-component-update", "--dump-dom"]);
    chromium.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    chromium.arg(format!("--user-data-dir={}", desk.path("profile").display()));
    chromium.arg(format!("file://{}#{fragment}", desk.path("page.html").display()));
    let output = chromium.output().expect("chromium is on the PATH; tests/run installs it");
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_browser_finds_one_key_among_ten_thousand_and_markup_stays_text() {
    let desk = Desk::new();
    let scenario = r#"duration = "1m"
        events = [
          { key = "shop/{n}", cause = "listed", count = 10000 },
          { key = "<b id='key'>/</script><hr>", cause = "created" },
        ]
        reconciler = [{ keys = "<*", outcome = "terminal", error = "\"><hr id='error'> needle" }]"#;
    let done = desk.write("s.toml", scenario).paceline("simulate s.toml --html page.html");
    assert_eq!(done.code, 0, "{}", done.stderr);
    let page = fs::read_to_string(desk.path("page.html")).unwrap();
    assert!(page.len() < 4_000_000, "{} bytes", page.len());
    assert!(["src=", "href=", "url(", "@import"].iter().all(|loads| !page.contains(loads)));

    let dom = in_chromium(&desk, "needle");
    assert!(dom.contains("1 of 1 shown"));
    assert_eq!(dom.matches(r#"<div class="row" hidden="">"#).count(), 10_000);
    assert!(dom.contains("&lt;b id='key'&gt;/&lt;/script&gt;&lt;hr&gt;") && !dom.contains("<hr"));
}

#[test]
fn a_page_says_when_it_leaves_keys_out() {
    let scenario = r#"duration = "1s"
        dedup = { policy = "on-change", settings = { ignore = ["status"] } }
        events = [{ key = "{n}", cause = "status", count = 20001 }, { key = "busy", cause = "created" }]"#;
    let page = Scenario::parse(scenario).unwrap().run().unwrap().html();
    assert!(page.contains("the busiest 20,000 of 20,002 keys") && page.contains("<b>busy</b>"));
}
