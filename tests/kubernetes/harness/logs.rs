//! What paceline-kube logs in this process. Each test's lines name its own namespace.

use std::io::{self, Write};

use paceline_test_support::wait_for;
use parking_lot::Mutex;

/// Set it to see each line as it is logged.
pub const ECHO_VARIABLE: &str = "PACELINE_TEST_LOGS";

static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Keeper;

impl Write for Keeper {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if std::env::var_os(ECHO_VARIABLE).is_some() {
            io::stderr().write_all(line)?;
        }
        LINES.lock().push(String::from_utf8_lossy(line).into_owned());
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(super) fn capture() {
    tracing_subscriber::fmt()
        .with_env_filter("paceline_kube=debug")
        .with_ansi(false)
        .with_writer(|| Keeper)
        .init();
}

/// The lines that have every one of `parts`.
pub fn logged(parts: &[&str]) -> Vec<String> {
    LINES.lock().iter().filter(|line| parts.iter().all(|part| line.contains(part))).cloned().collect()
}

#[track_caller]
pub fn wait_for_log(parts: &[&str]) -> String {
    wait_for(&format!("a line with {parts:?}"), || logged(parts).pop())
}
