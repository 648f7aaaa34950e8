//! Who gets an answer: tokens, addresses, web pages and proxies.

use std::net::{Ipv4Addr, TcpListener};

use reqwest::Method;
use serde_json::json;

use crate::guests::assert_says;
use crate::rig::{FAST, Rig, SLOW, Said, TOKEN, Terminal, answer};

const OPEN: [&str; 3] = ["/metrics", "/healthz", "/readyz"];
const GUARDED: [(Method, &str); 8] = [
    (Method::GET, "/v1/status"),
    (Method::GET, "/v1/top"),
    (Method::GET, "/v1/explain?key=a"),
    (Method::POST, "/v1/hold"),
    (Method::POST, "/v1/release"),
    (Method::POST, "/v1/apply"),
    (Method::POST, "/v1/dry-run"),
    (Method::POST, "/v1/rollback"),
];

#[test]
fn a_token_guards_all_but_health_and_metrics() {
    let rig = Rig::with_token(SLOW);
    for route in OPEN {
        assert_eq!(rig.get(route).0, 200, "{route}");
    }
    for (method, route) in GUARDED {
        let request = || rig.request(method.clone(), route);
        let bare = request().send().unwrap();
        assert_eq!(
            (bare.status().as_u16(), &bare.headers()["www-authenticate"]),
            (401, &"Bearer".parse().unwrap())
        );
        for wrong in ["", &TOKEN[1..], &format!("{TOKEN}s"), &TOKEN.to_uppercase()] {
            assert_eq!(answer(request().bearer_auth(wrong)).0, 401, "{route} with {wrong:?}");
        }
        assert_eq!(answer(request().header("authorization", format!("Basic {TOKEN}"))).0, 401);
        assert_ne!(answer(request().header("authorization", format!("bearer {TOKEN}"))).0, 401, "{route}");
    }
}

#[test]
fn a_wrong_token_gets_a_clear_error_changes_nothing_and_is_never_shown() {
    let rig = Rig::with_token(SLOW);
    // Too large for the socket to take before the refusal comes.
    rig.write("large.toml", format!("{FAST}# {}\n", "x".repeat(3 << 20)));
    let wrong = "not-the-token-of-this-endpoint";
    for command in ["status", "hold * --for 1h", "apply large.toml", "rollback"] {
        let with = |token| Said::by(rig.command(command).env("PACELINE_ADMIN_TOKEN", token));
        assert!(!with(wrong).fails(2, "the admin token is wrong").contains(wrong));
        with("").fails(2, "needs its token; set PACELINE_ADMIN_TOKEN");
    }
    let status = rig.json("status")["controllers"][0].take();
    assert_eq!(
        [&status["holds"], &status["swaps"], &status["rejections"]],
        [&json!([]), &json!(0), &json!(0)]
    );
    for text in [rig.process.log(), rig.text("status --help"), rig.text("run --help"), rig.get("/metrics").1]
    {
        assert!(!text.contains(TOKEN) && !text.contains(wrong), "{text}");
    }
}

#[test]
fn a_token_file_works_however_it_was_saved_and_beats_the_variable() {
    let terminal = Terminal { token: "what-the-variable-holds".into(), ..Terminal::at("") };
    terminal.write("token", format!("{TOKEN}\n"));
    let rig = Rig::start_in(terminal, SLOW, "--admin-token-file token");
    rig.try_to("status").fails(2, "the admin token is wrong");

    let windows = format!("\u{feff}{TOKEN}\r\n");
    for saved in [
        TOKEN.into(),
        windows.clone().into_bytes(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
    ] {
        rig.write("saved", saved);
        assert_says(&rig.text("status --admin-token-file saved"), "running");
    }
    rig.try_to("status --admin-token-file missing").fails(2, "cannot read the token in missing");
    for unfit in ["", "short", "two words in a token file", &"x".repeat(20_000)] {
        rig.write("saved", unfit);
        rig.try_to("status --admin-token-file saved").fails(2, "saved: an admin token is 16 to 1024");
    }
}

#[test]
fn an_address_beyond_loopback_is_refused_without_a_token_before_it_is_bound() {
    // No machine has these addresses, so an attempt to bind one would give another error.
    for address in ["192.0.2.1:7223", "[2001:db8::1]:7223"] {
        let said = Terminal::at("").try_to(&format!("run --stdin --once --admin {address} -- true"));
        said.fails(
            2,
            "is not a loopback address, so the admin endpoint needs a token; set PACELINE_ADMIN_TOKEN",
        );
    }
}

#[test]
fn a_port_alone_is_on_loopback_and_one_that_is_taken_is_an_error() {
    let rig = Rig::start(SLOW);
    let port = rig.address.strip_prefix("127.0.0.1:").unwrap();
    for address in [port.into(), format!("localhost:{port}"), format!("http://{}/", rig.address)] {
        assert_says(&rig.text(&format!("status --admin {address}")), "running");
    }
    let second = rig.try_to(&format!("run --stdin --once --admin localhost:{port} -- true"));
    second.fails(2, &format!("cannot listen on {}", rig.address));
    rig.try_to("run --stdin --once --admin :7223 -- true").fails(2, "give a port such as 7223");
}

#[test]
fn a_page_from_another_site_can_neither_drive_nor_read_it() {
    let rig = Rig::start(SLOW);
    for (method, route) in GUARDED {
        for (name, value) in [
            ("origin", "https://page.example"),
            ("origin", "null"),
            ("origin", "http://localhost:3000"),
            ("sec-fetch-site", "cross-site"),
            ("sec-fetch-site", "same-site"),
        ] {
            let request = rig.request(method.clone(), route).json(&json!({ "glob": "*", "seconds": 60 }));
            assert_eq!(answer(request.header(name, value)).0, 403, "{route} with {name}: {value}");
        }
    }
    // What a form can send, from a browser too old to say where it comes from.
    for kind in ["text/plain", "application/x-www-form-urlencoded", "multipart/form-data"] {
        for (_, route) in GUARDED.iter().filter(|(method, _)| method == Method::POST) {
            let form = rig.request(Method::POST, route).header("content-type", kind);
            assert_eq!(answer(form.body(r#"{"glob":"*","seconds":60}"#)).0, 415, "{route} as {kind}");
        }
    }
    assert_eq!(rig.get("/v1/rollback").0, 405);
    assert_eq!(rig.status()["holds"], json!([]));

    for (method, route) in [(Method::OPTIONS, "/v1/hold"), (Method::GET, "/metrics")] {
        let response = rig.request(method, route).header("origin", "https://page.example").send().unwrap();
        assert!(!response.headers().keys().any(|name| name.as_str().starts_with("access-control")));
    }
    let typed = rig.request(Method::GET, "/v1/status").header("sec-fetch-site", "none").send().unwrap();
    assert_eq!(typed.status(), 200);
    assert_eq!(typed.headers()["x-content-type-options"], "nosniff");
    assert_eq!(typed.headers()["cross-origin-resource-policy"], "same-origin");
}

#[test]
fn a_name_that_was_rebound_to_loopback_gets_nothing() {
    let (open, locked) = (Rig::start(SLOW), Rig::with_token(SLOW));
    for (method, route) in GUARDED.into_iter().chain(OPEN.map(|route| (Method::GET, route))) {
        let as_host = |rig: &Rig, host| rig.request(method.clone(), route).header("host", host);
        for host in ["page.example:7223", "localhost.page.example", "127.0.0.1.page.example", "a b"] {
            assert_eq!(answer(as_host(&open, host)).0, 403, "{route} as {host}");
            assert!([401, 403].contains(&answer(as_host(&locked, host)).0), "{route} as {host}");
        }
        for host in ["localhost:9000", "LOCALHOST", "[::1]:7223"] {
            assert_ne!(answer(as_host(&open, host)).0, 403, "{route} as {host}");
        }
        // As behind a reverse proxy.
        let (status, _) = answer(as_host(&locked, "admin.example").bearer_auth(TOKEN));
        assert!(![401, 403].contains(&status), "{route}");
    }
}

#[test]
fn loopback_is_never_reached_through_a_proxy() {
    let rig = Rig::with_token(SLOW);
    let proxy = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let url = format!("http://{}", proxy.local_addr().unwrap());
    let mut command = rig.command("status");
    command.envs(["http_proxy", "HTTP_PROXY", "ALL_PROXY"].map(|name| (name, &url)));
    Said::by(command.env_remove("NO_PROXY").env_remove("no_proxy")).ok();
    proxy.set_nonblocking(true).unwrap();
    assert!(proxy.accept().is_err());
}
