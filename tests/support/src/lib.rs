//! What the end-to-end suites share. Everything here panics on failure, as a test wants.

mod process;

use std::env;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

pub use process::Process;

/// Far longer than anything takes on a busy machine: only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// A path from the top of the repository.
pub fn in_repository(path: impl AsRef<Path>) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("tests/support is two deep");
    root.join(path)
}

/// A path under the folder that the scripts in `tests/install` fill.
pub fn tool(path: &str) -> PathBuf {
    let folder = env::var_os("PACELINE_TOOLS").map(PathBuf::from).unwrap_or_else(|| {
        env::home_dir().expect("set HOME or PACELINE_TOOLS").join(".cache/paceline-tools")
    });
    let tool = folder.join(path);
    assert!(tool.exists(), "{} is missing; tests/run installs it", tool.display());
    tool
}

/// Builds the guest crate in `folder`, and gives the path of its `NAME.wasm`.
pub fn build_guest(folder: &str, name: &str) -> PathBuf {
    // The standard policies have built the same dependencies there.
    let target = in_repository("guest/target");
    let mut cargo = Command::new(in_repository("guest/cargo-wasm"));
    cargo.args(["build", "--quiet", "--release", "--locked", "--manifest-path"]);
    cargo.arg(in_repository(folder).join("Cargo.toml")).arg("--target-dir").arg(&target);
    assert!(cargo.status().expect("guest/cargo-wasm").success(), "{folder} did not build");
    target.join(format!("wasm32-unknown-unknown/release/{name}.wasm"))
}

/// The guest that misbehaves as its settings say.
pub fn rogue_guest() -> PathBuf {
    build_guest("tests/guests", "rogue")
}

/// A loopback port that was free a moment ago, for a server that cannot pick its own.
pub fn free_port() -> u16 {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("loopback has a free port");
    listener.local_addr().expect("a listener has an address").port()
}

/// Polls until `probe` gives a value.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Polls until `holds` does.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
