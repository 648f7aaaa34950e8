//! Changes to the policy file and its `.wasm` files, while the process runs.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Duration;

use paceline::policy::Policy;

use crate::site::{Site, backoff, gaps};

const RUN: &str = "--config p.toml --dir files";

fn build_decorrelated_jitter() -> Vec<u8> {
    fs::read(paceline_test_support::build_guest("guest/examples/decorrelated-jitter", "decorrelated_jitter"))
        .unwrap()
}

#[test]
fn a_failing_key_backs_off_until_a_policy_built_from_other_source_retimes_it() {
    let other = build_decorrelated_jitter();
    let site = Site::new(r#"[ "$PACELINE_KEY" = good ]"#);
    site.write("files/good", "");
    site.write("files/bad", "");
    site.write("p.toml", backoff(r#"base = "200ms", jitter = 0"#));
    let mut process = site.start(RUN);
    for (gap, least) in gaps(&site.wait_for_runs("bad", 4)).into_iter().zip([200, 400, 800]) {
        assert!(gap >= Duration::from_millis(least), "{gap:?} for {least} ms");
    }

    site.write("other.wasm", other);
    site.write("p.toml", backoff(r#"base = "100ms", max = "100ms""#) + r#"policy = "other.wasm""#);
    // The first policy would take more than a day over this many.
    let runs = site.wait_for_runs("bad", 22);
    assert!(gaps(&runs).iter().all(|gap| *gap >= Duration::from_millis(100)), "{runs:?}");
    assert!(runs.iter().map(|run| run.failures as usize).eq(0..runs.len()), "{runs:?}");
    assert_eq!(site.runs_of("good").len(), 1);
    assert!(process.terminate().success());
}

fn in_place(site: &Site, name: &str, content: &[u8]) {
    site.write(name, content);
}

fn renamed_over(site: &Site, name: &str, content: &[u8]) {
    site.put(name, content);
}

/// As the kubelet updates a mounted ConfigMap.
fn flipped(site: &Site, name: &str, content: &[u8]) {
    let data = format!("..{name}.data");
    let old = fs::read_link(site.path(&data)).ok();
    let new = format!("..{name}.{}", if old.is_some() { 2 } else { 1 });
    site.write(format!("{new}/{name}"), content);
    symlink(new, site.path("..data_tmp")).unwrap();
    site.rename("..data_tmp", &data);
    match old {
        Some(old) => fs::remove_dir_all(site.path(old)).unwrap(),
        None => symlink(format!("{data}/{name}"), site.path(name)).unwrap(),
    }
}

/// `exponential` waits out a failure's hint, and `client-go` does not.
fn retries_once_the_file_is_replaced(name: &str, before: &[u8], after: &[u8]) {
    for replace in [in_place, renamed_over, flipped] {
        let site = Site::new(r#"echo '{"outcome":"failed","hint":"1h"}'"#);
        site.write("files/a", "");
        if name != "p.toml" {
            site.write("p.toml", format!("backoff.policy = '{name}'"));
        }
        replace(&site, name, before);
        let process = site.start(RUN);
        process.wait_for_log("exit 0");
        assert_eq!(site.runs().len(), 1);
        replace(&site, name, after);
        assert_eq!(site.wait_for_runs("a", 3)[2].failures, 2);
    }
}

#[test]
fn the_policy_file_may_be_written_in_place_renamed_over_or_flipped() {
    retries_once_the_file_is_replaced("p.toml", b"", b"backoff.policy = 'client-go'");
}

#[test]
fn a_wasm_file_may_be_written_in_place_renamed_over_or_flipped() {
    let [before, after] = ["exponential", "client-go"].map(|name| Policy::standard(name).unwrap());
    retries_once_the_file_is_replaced("own.wasm", before.bytes(), after.bytes());
}

#[test]
fn a_bad_file_changes_nothing_and_is_logged_once() {
    let site = Site::new("exit 1");
    site.write("files/a", "");
    site.write("p.toml", backoff(r#"base = "1h", max = "1h""#));
    site.write("cut.wasm", &Policy::standard("client-go").unwrap().bytes()[..5000]);
    let process = site.start(RUN);
    site.wait_for_runs("a", 1);

    let bad = [
        ("", "it is empty"),
        ("[backoff]\nsettings = { base = \"1m", "not valid TOML"),
        ("backoff.policy = 'cut.wasm'", "p.toml:1:18"),
        ("backoff.policy = 'client-go'\nlimit.settings.per_key = { every = '1s', burst = 0 }", "p.toml:2:42"),
    ];
    for (text, cause) in bad {
        site.put("p.toml", text);
        process.wait_for_log(cause);
        site.put("p.toml", text);
        std::thread::sleep(Duration::from_millis(400));
    }
    assert_eq!(site.runs().len(), 1);

    site.put("p.toml", "backoff.policy = 'client-go'");
    assert_eq!(site.wait_for_runs("a", 2)[1].failures, 1);
    for (_, cause) in bad {
        assert_eq!(process.log().matches(cause).count(), 1, "{cause}");
    }
}

#[test]
fn a_policy_file_with_a_bom_and_crlf_works() {
    let site = Site::new("exit 1");
    site.write("p.toml", format!("\u{feff}{}", backoff("max_attempts = 3").replace('\n', "\r\n")));
    assert_eq!(site.finish("--config p.toml --stdin --once", "a").0, 1);
    assert_eq!(site.runs().len(), 3);
}
