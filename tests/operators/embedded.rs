//! The endpoint in a program of one's own: served or mounted, with several controllers, pools and quotas.

use std::net::TcpListener;

use axum::Router;
use axum::routing::get;
use paceline::admin::Admin;
use paceline::balance::{Member, Pool};
use paceline::quota::{Quota, Quotas};
use paceline::{Cause, Event, Outcome};
use paceline_test_support::wait_until;
use serde_json::{Value, json};

use crate::guests::{assert_says, rogue};
use crate::process::{ThisProcess, builder};
use crate::rig::{TOKEN, Terminal};

fn names<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[field].as_str().unwrap()).collect()
}

#[test]
fn a_mounted_service_serves_only_health_and_metrics_until_it_is_told_more() {
    let process = ThisProcess::take();
    let handle = process.start(builder("certificates", ""));
    let application = || Router::new().route("/v1/orders", get(async || "orders")).fallback(async || "home");
    let at_the_root = |admin: Admin| {
        let (routes, service) = (["/metrics", "/healthz", "/v1/{*command}"], admin.service());
        routes.iter().fold(application(), |router, route| router.route_service(route, service.clone()))
    };

    let bare = process.mount(at_the_root(Admin::new()));
    assert_eq!(["/metrics", "/healthz", "/v1/status"].map(|route| bare.get(route).0), [200, 200, 403]);
    assert_eq!(["/v1/orders", "/other"].map(|route| bare.get(route).1), ["orders", "home"]);
    bare.try_to("hold * --for 1h").fails(2, "mounted with neither `token` nor `on_loopback`");

    let promised = process.mount(at_the_root(Admin::new().on_loopback()));
    assert_says(&promised.text("status"), "controller certificates");

    let admin = Admin::new().token(TOKEN).unwrap();
    assert!(!format!("{admin:?}").contains(TOKEN));
    let nested = process.mount(application().nest_service("/paceline", admin.service()));
    let mut terminal = Terminal::at(format!("http://{}/paceline", nested.address));
    terminal.try_to("status").fails(2, "needs its token");
    terminal.token = TOKEN.into();
    assert_says(&terminal.text("status"), "controller certificates");
    terminal.text("hold * --for 1h");
    assert_eq!(handle.status().holds.len(), 1);

    // Where it may be beyond loopback, a scraper comes by any name.
    let scrape = nested.request(reqwest::Method::GET, "/paceline/metrics").header("host", "pod.example");
    assert_eq!(scrape.send().unwrap().status(), 200);
}

#[test]
fn only_a_change_needs_to_name_one_of_several_controllers() {
    let process = ThisProcess::take();
    let (_server, terminal) = process.serve();
    assert_says(&terminal.text("status"), "The process has no controller");
    terminal.try_to("rollback").fails(2, "the process has no controller");

    let handles = ["dns", "certs", "certs"].map(|name| process.start(builder(name, "")));
    handles[0].send(Event::new("zone", Cause::Changed)).unwrap();
    handles.iter().for_each(|handle| handle.send(Event::new("common", Cause::Changed)).unwrap());
    assert_eq!(names(&terminal.json("status")["controllers"], "controller"), ["dns", "certs", "certs#2"]);
    assert_eq!(names(&terminal.json("top")["controllers"], "controller"), ["dns", "certs", "certs#2"]);
    assert_eq!(names(&terminal.json("explain zone")["controllers"], "controller"), ["dns"]);
    assert_eq!(
        names(&terminal.json("explain common --controller certs")["controllers"], "controller"),
        ["certs"]
    );

    terminal.write("more.toml", "workers = 6");
    for change in ["hold * --for 1h", "release *", "apply more.toml", "rollback"] {
        terminal.try_to(change).fails(2, "dns, certs, certs#2; choose one with --controller NAME");
    }
    terminal.text("hold * --for 1h --controller certs#2");
    terminal.text("apply more.toml --controller dns");
    let state = handles.map(|handle| (handle.status().holds.len(), handle.status().workers));
    assert_eq!(state, [(0, 6), (0, 4), (1, 4)]);
}

#[test]
fn it_is_ready_only_while_every_controller_starts_runs() {
    let process = ThisProcess::take();
    let (server, terminal) = process.serve();
    let unready = |why: &str| (503, format!("{why}\n"));
    assert_eq!(terminal.get("/readyz"), unready("there is no controller, quota or pool"));

    process.start(builder("dns", ""));
    let controller = process.runtime.block_on(builder("certs", "").wait_for_sync().build()).unwrap();
    wait_until("dns to run", || terminal.get("/readyz") == unready("certs has not been started"));
    let handle = process.run(controller);
    wait_until("certs to run", || terminal.get("/readyz") == unready("certs waits for its sources to sync"));
    assert_eq!(terminal.get("/healthz"), (200, "ok\n".into()));
    assert_eq!(terminal.metric(r#"paceline_ready{controller="certs"}"#), 0.0);
    handle.synced();
    assert_eq!(terminal.get("/readyz"), (200, "ok\n".into()));

    let address = server.address();
    drop(server);
    wait_until("the port to be free", || TcpListener::bind(address).is_ok());
}

#[test]
fn a_quota_that_controllers_share_is_listed_once() {
    let process = ThisProcess::take();
    let (_server, terminal) = process.serve();
    let (policies, quotas) = (
        "[quota.api]\npolicy = \"rate\"\nsettings = { overall = { every = \"1h\", burst = 3 } }",
        Quotas::new(),
    );
    process.start(builder("first", policies).quotas(quotas.clone()));
    process.start(builder("second", policies).quotas(quotas.clone()));
    process.start(builder("apart", policies));
    let _permit = quotas.take(Quota::named("api").cost(3)).unwrap();
    assert!(quotas.take(Quota::named("api")).is_err());

    assert_eq!(names(&terminal.json("status")["quotas"], "name"), ["api", "api#2"]);
    assert_says(&terminal.text("status"), "quota api: 0 waiting, 1 in use\ntakes 1 granted, 1 refused");
    let figures = ["granted_total", "cost_total", "refused_total", "in_use"];
    assert_eq!(
        figures.map(|name| terminal.metric(&format!("paceline_quota_{name}{{quota=\"api\"}}"))),
        [1.0, 3.0, 1.0, 1.0]
    );
}

#[test]
fn a_large_pool_shows_its_ailing_members_first() {
    let process = ThisProcess::take();
    let (_server, terminal) = process.serve();
    let members = (0..50).map(|number| Member::new(format!("member-{number}:80")));
    let pool = Pool::builder("api").members(members).build().unwrap();
    while pool.status().ejections == 0 {
        let pick = pool.pick().unwrap();
        let outcome =
            if pick.member().name() == "member-49:80" { Outcome::Failed } else { Outcome::Succeeded };
        pick.finish(outcome);
    }

    pool.pick().unwrap().report_with_wait(Outcome::Throttled, Some(std::time::Duration::from_secs(300)));

    let text = terminal.text("status");
    for words in [
        "pool api: 48 of 50 members usable",
        "LATENCY\nmember-49:80 EJECTED for ",
        "resting for ",
        "and 40 more",
    ] {
        assert_says(&text, words);
    }
    let members =
        |state| terminal.metric(&format!("paceline_pool_members{{pool=\"api\",state=\"{state}\"}}"));
    assert_eq!(["up", "resting", "ejected", "down"].map(members), [48.0, 1.0, 1.0, 0.0]);
    assert_eq!(terminal.get("/readyz").0, 200);
}

#[test]
fn a_balancing_policy_that_keeps_faulting_is_rolled_back_with_no_run_to_notice_it() {
    let process = ThisProcess::take();
    let (_server, terminal) = process.serve();
    let pool = Pool::builder("api").members([Member::new("member:80")]).build().unwrap();
    let handle = process.start(builder("proxy", "").pool(pool.clone()));
    let swapped = handle.swap(paceline::policy::Slot::Balance, rogue(json!({ "mode": "panic" })));
    process.runtime.block_on(swapped).unwrap();
    // The controller looks once after a swap. The faults come after that look.
    std::thread::sleep(std::time::Duration::from_secs(1));
    (0..10).for_each(|_| pool.pick().unwrap().finish(Outcome::Succeeded));

    terminal.wait_for_status("/automatic_rollbacks", 1);
    assert_eq!(pool.status().policy.name, "round-robin");
}

#[test]
fn it_is_not_ready_without_the_controller_that_it_expects_nor_with_a_blind_source() {
    let process = ThisProcess::take();
    let _pool = Pool::builder("web").members([Member::new("member:80")]).build().unwrap();
    let admin = Admin::new().on_loopback().expects_controller();
    let terminal = process.mount(Router::new().fallback_service(admin.service()));
    assert_eq!(terminal.get("/readyz"), (503, "there is no controller\n".into()));

    let handle = process.start(builder("certificates", ""));
    wait_until("it to be ready", || terminal.get("/readyz").0 == 200);
    let source = handle.source("widgets");
    source.failing(std::time::Duration::from_secs(600), "forbidden");
    let (code, text) = terminal.get("/readyz");
    assert_eq!(code, 503);
    assert_says(&text, "certificates has not heard from widgets for 10m");
    assert_says(&terminal.text("status"), "BLIND widgets, for 10m");
    assert!(
        terminal.metric(r#"paceline_source_blind_seconds{controller="certificates",source="widgets"}"#)
            >= 600.0
    );
    assert_eq!(terminal.metric(r#"paceline_ready{controller="certificates"}"#), 0.0);

    source.working();
    assert_eq!(terminal.get("/readyz").0, 200);
}
