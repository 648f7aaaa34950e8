//! `--stdin`, and keys as data.

use std::io::Write;

use crate::site::Site;

const AWKWARD_KEYS: [&str; 10] = [
    "two words",
    " padded ",
    "it's \"quoted\"",
    "$(touch harm)",
    "`touch harm`",
    "; touch harm",
    "--help",
    "-rf",
    "*",
    "\x1b[2Jé%s\\n",
];

#[test]
fn keys_are_data_from_either_source() {
    for source in ["--stdin --once", "--dir files --once"] {
        let site = Site::new("");
        AWKWARD_KEYS.iter().for_each(|key| site.write(format!("files/{key}"), ""));
        let (code, log) = site.finish(source, AWKWARD_KEYS.join("\n"));
        assert_eq!(code, 0, "{log}");
        assert_eq!(site.runs().len(), AWKWARD_KEYS.len());
        for key in AWKWARD_KEYS {
            assert_eq!(site.runs_of(key).len(), 1, "{key:?}");
        }
        assert!(!site.path("harm").exists());
        assert_eq!(log.contains("line 2: the spaces around"), source.contains("stdin"));
        assert!(log.contains("[2J") && !log.contains('\x1b'), "{log:?}");
    }
}

#[test]
fn a_bad_line_is_reported_by_number_and_the_others_run() {
    let site = Site::new("");
    let long_key = "k".repeat(5000);
    let input = format!(
        "\u{feff}a\r\n\r\n{{\"key\":1}}\r\n{long_key}\r\n{{\"key\":\"b\\nc\",\"cause\":\"created\"}}"
    );
    let (code, log) = site.finish("--stdin --once", input);
    assert_eq!(code, 2);
    assert!(log.contains("line 3: invalid type") && log.contains("line 4: the event for"), "{log}");
    assert_eq!(site.summary(), ["a changed", "b\nc created"]);
}

#[test]
fn lines_run_as_they_come_and_the_command_cannot_eat_them() {
    let site = Site::new("cat");
    let mut process = site.start("--stdin");
    let mut input = process.take_input();
    for key in ["a", "b"] {
        writeln!(input, "{key}").unwrap();
        site.wait_for_runs(key, 1);
    }
    assert!(process.terminate().success());
}

#[test]
fn without_once_retries_go_on_after_the_input_ends() {
    let site = Site::new("exit 1");
    let mut process = site.start("--stdin");
    process.take_input().write_all(b"a\n").unwrap();
    site.wait_for_runs("a", 5);
    assert!(process.terminate().success());
}

#[test]
fn once_with_no_input_exits_at_once() {
    for source in ["--stdin --once", "--dir files --once"] {
        assert_eq!(Site::new("").finish(source, "").0, 0);
    }
}
