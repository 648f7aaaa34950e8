//! What is wrong gets a clear error, and changes nothing.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use axum::Router;
use axum::response::Redirect;
use axum::routing::{any, get};
use paceline::admin::internals::{ApplyRequest, Base64};
use paceline::policy::Policy;
use reqwest::Method;
use reqwest::blocking::Body;
use serde_json::{Value, json};

use crate::guests::assert_says;
use crate::process::ThisProcess;
use crate::rig::{Rig, SLOW, Terminal, answer, assert_harmless, closed_port};

#[test]
fn a_bad_policy_file_or_wasm_file_changes_nothing() {
    let rig = Rig::start(SLOW);
    let before = rig.status();
    let good = Policy::standard("fast-slow").unwrap();
    rig.write("text.wasm", "not WebAssembly");
    rig.write("cut.wasm", &good.bytes()[..good.bytes().len() / 2]);
    rig.write("dedup.wasm", Policy::standard("immediate").unwrap().bytes());

    for (backoff, words) in [
        ("policy = \"./text.wasm\"", "text.wasm"),
        ("policy = \"./missing.wasm\"", "missing.wasm"),
        ("policy = \"./cut.wasm\"", "cut.wasm"),
        ("policy = \"./dedup.wasm\"", "backoff"),
        ("policy = ", "not valid TOML"),
        ("settings = { bsae = \"1s\" }", "bsae"),
    ] {
        rig.write("bad.toml", format!("workers = 7\n[backoff]\n{backoff}\n"));
        for command in ["apply bad.toml --dry-run", "apply bad.toml"] {
            assert_says(&rig.try_to(command).fails(2, words), "bad.toml:3:");
        }
    }
    rig.try_to("apply missing.toml").fails(2, "missing.toml");

    let after = rig.status();
    for part in ["workers", "slots", "swaps", "last_change"] {
        assert_eq!(after[part], before[part], "{part}");
    }
    let status = rig.text("status");
    assert_says(&status, "REJECTED bad.toml");
    assert_says(&status, "bsae");

    rig.try_to("apply bad.toml --dry-run").fails(2, "Nothing was changed");
    assert_eq!(rig.status()["rejections"], after["rejections"], "a dry run is no rejection");
}

#[test]
fn the_server_reads_no_path_that_a_client_names() {
    let rig = Rig::start(SLOW);
    rig.write("there.wasm", Policy::standard("fast-slow").unwrap().bytes());
    for path in ["./there.wasm".into(), rig.path("there.wasm").display().to_string()] {
        let policy_file = Base64(format!("[backoff]\npolicy = {path:?}").into());
        let name = rig.path("paceline.toml").display().to_string();
        let request = ApplyRequest { name, policy_file, files: Default::default() };
        let (status, body) = answer(rig.request(Method::POST, "/v1/apply").json(&request));
        assert_eq!(status, 422);
        assert_says(&body, "is not among the files that came with this one");
    }
    assert_eq!(rig.status()["swaps"], 0);
}

#[test]
fn a_bad_request_is_refused_in_json_that_names_the_cause() {
    let rig = Rig::start(SLOW);
    for (route, body, words) in [
        ("hold", "{", "EOF"),
        ("hold", r#"{"glob":"*"}"#, "seconds"),
        ("hold", r#"{"glob":"*","seconds":-1}"#, "longer than 0"),
        ("hold", r#"{"glob":"[","seconds":1}"#, "is no glob"),
        ("hold?controler=x", r#"{"glob":"*","seconds":1}"#, "controler"),
        ("apply", r#"{"name":"a","policy_file":"","dry_run":true}"#, "dry_run"),
        ("apply", r#"{"name":"a","policy_file":"workers = 1"}"#, "not Base64"),
        ("apply", r#"{"name":"","policy_file":""}"#, "`name`"),
    ] {
        let request = rig.request(Method::POST, &format!("/v1/{route}"));
        let (status, body) = answer(request.header("content-type", "application/json").body(body));
        let refusal: Value = serde_json::from_str(&body).unwrap();
        assert_eq!((status, &refusal["error"]), (400, &json!("bad_request")), "{body}");
        assert_says(refusal["message"].as_str().unwrap(), words);
    }
    rig.try_to("hold * --for 0s").fails(2, "longer than 0");
    rig.try_to("hold * --for 10").fails(2, "unit");
    rig.try_to("hold * --for 10M").fails(2, "a minute is");
    rig.try_to("release [").fails(2, "is no glob");
    rig.try_to("status --controller other")
        .fails(2, "no controller is called \"other\"; the process has paceline");
    let status = rig.status();
    assert_eq!([&status["holds"], &status["swaps"]], [&json!([]), &json!(0)]);
}

#[test]
fn a_body_past_its_limit_is_refused_whether_or_not_it_is_announced() {
    let rig = Rig::start(SLOW);
    for (route, limit) in
        [("hold", 64 << 10), ("rollback", 64 << 10), ("apply", 96 << 20), ("dry-run", 96 << 20)]
    {
        let mut stream = TcpStream::connect(&rig.address).unwrap();
        let headers =
            format!("Host: localhost\r\nContent-Type: application/json\r\nContent-Length: {}", limit + 1);
        write!(stream, "POST /v1/{route} HTTP/1.1\r\n{headers}\r\n\r\n").unwrap();
        assert_says(&BufReader::new(stream).lines().next().unwrap().unwrap(), "413");
    }
    for (length, expected) in [(64 << 10, 200), ((64 << 10) + 1, 413)] {
        let mut body = br#"{"glob":"*"}"#.to_vec();
        body.resize(length, b' ');
        let request = rig.request(Method::POST, "/v1/release").header("content-type", "application/json");
        assert_eq!(answer(request.body(Body::new(std::io::Cursor::new(body)))).0, expected);
    }
    rig.write("large.toml", format!("workers = 7\n# {}\n", "x".repeat(3 << 20)));
    assert_eq!(rig.json("apply large.toml")["status"]["workers"], 7);
}

#[test]
fn an_address_where_nothing_listens_says_what_to_do() {
    let (_socket, address) = closed_port();
    let said = Terminal::at(address).try_to("status").fails(2, &format!("cannot reach http://{address}"));
    assert_says(&said, "Start the controller with --admin");
}

#[test]
fn another_kind_of_server_is_not_taken_for_a_controller_nor_followed() {
    let process = ThisProcess::take();
    let terminal = process.mount(
        Router::new()
            .route("/v1/status", get(async || "{}"))
            .route("/v1/top", get(async || Redirect::temporary("/elsewhere")))
            .route("/elsewhere", get(async || r#"{"controllers":[]}"#))
            .route("/v1/rollback", any(async || r#"{"error":"new_kind","message":"no \u001b[2J"}"#)),
    );
    terminal.try_to("status --format json").fails(2, "answered 200 OK, and not as a paceline admin endpoint");
    terminal.try_to("top").fails(2, "answered 307");
    terminal.try_to("explain a").fails(2, "answered 404");
    assert_harmless(&terminal.try_to("rollback").fails(2, r"no \u{1b}[2J"));
}
