use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::thread::sleep;
use std::time::Duration;

use tempfile::TempDir;

use super::*;
use crate::config::Watcher;

const PATIENCE: Duration = Duration::from_secs(120);
/// Long enough, on an idle machine, for a report that should not come. The next report shows whether it did.
const A_WHILE: Duration = Duration::from_millis(500);

struct Watched {
    folder: TempDir,
    reports: Receiver<Result<Config, ConfigError>>,
    watcher: Watcher,
}

impl Watched {
    /// Watches `file`, once `prepare` has filled the folder.
    fn start(file: &str, prepare: impl FnOnce(&Path)) -> Self {
        let folder = tempfile::tempdir().unwrap();
        prepare(folder.path());
        let (report, reports) = mpsc::channel();
        let (_, watcher) = Watcher::start(folder.path().join(file), move |it| drop(report.send(it))).unwrap();
        Self { folder, reports, watcher }
    }

    fn plain() -> Self {
        Self::start("p.toml", |folder| write(folder.join("p.toml"), "workers = 1"))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn config(&self) -> Config {
        self.reports.recv_timeout(PATIENCE).unwrap().unwrap()
    }

    fn error(&self) -> String {
        self.reports.recv_timeout(PATIENCE).unwrap().unwrap_err().to_string()
    }
}

fn write(path: PathBuf, content: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content).unwrap();
}

fn replace(path: PathBuf, content: impl AsRef<[u8]>) {
    write(path.with_extension("new"), content);
    fs::rename(path.with_extension("new"), path).unwrap();
}

#[test]
fn a_mounted_config_map_is_followed_through_every_flip() {
    let publish = |folder: &Path, version: usize, policy: &str| {
        write(folder.join(format!("..{version}/p.toml")), "backoff.policy = 'own.wasm'");
        write(folder.join(format!("..{version}/own.wasm")), wasm(policy));
        symlink(format!("..{version}"), folder.join("..data_tmp")).unwrap();
        fs::rename(folder.join("..data_tmp"), folder.join("..data")).unwrap();
        let _ = fs::remove_dir_all(folder.join(format!("..{}", version - 1)));
    };
    let watched = Watched::start("p.toml", |folder| {
        publish(folder, 1, "exponential");
        symlink("..data/p.toml", folder.join("p.toml")).unwrap();
        symlink("..data/own.wasm", folder.join("own.wasm")).unwrap();
    });
    for (version, policy) in [(2, "client-go"), (3, "exponential"), (4, "client-go")] {
        publish(watched.folder.path(), version, policy);
        assert_eq!(watched.config().backoff, Policy::standard(policy).unwrap());
    }
}

#[test]
fn a_wasm_file_is_seen_when_it_appears_in_a_new_folder_and_when_it_changes() {
    let watched = Watched::plain();
    replace(watched.path("p.toml"), "backoff.policy = 'a/../b/c/own.wasm'");
    assert!(watched.error().contains("own.wasm: cannot read"));
    write(watched.path("own.wasm"), wasm("client-go"));
    fs::create_dir(watched.path("a")).unwrap();
    fs::create_dir_all(watched.path("b/c")).unwrap();
    sleep(A_WHILE);
    fs::rename(watched.path("own.wasm"), watched.path("b/c/own.wasm")).unwrap();
    assert_eq!(watched.config().backoff, Policy::standard("client-go").unwrap());
    write(watched.path("b/c/own.wasm"), wasm("exponential"));
    assert_eq!(watched.config().backoff, Policy::standard("exponential").unwrap());
}

#[test]
fn the_watch_outlives_its_folder() {
    let watched = Watched::start("etc/p.toml", |folder| write(folder.join("etc/p.toml"), "workers = 1"));
    sleep(A_WHILE);
    fs::rename(watched.path("etc"), watched.path("old")).unwrap();
    assert!(watched.error().contains("cannot read"));
    write(watched.path("new/p.toml"), "workers = 2");
    fs::rename(watched.path("new"), watched.path("etc")).unwrap();
    assert_eq!(watched.config().workers, 2);
    write(watched.path("etc/p.toml"), "workers = 3");
    assert_eq!(watched.config().workers, 3);
}

#[cfg(target_os = "linux")]
#[test]
fn a_file_is_not_read_until_its_writer_closes_it() {
    let watched = Watched::plain();
    let mut file = File::create(watched.path("p.toml")).unwrap();
    file.write_all(b"workers = 2").unwrap();
    assert!(watched.error().contains("still open for writing"));
    file.write_all(b"0").unwrap();
    drop(file);
    assert_eq!(watched.config().workers, 20);
}

#[test]
fn an_emptied_file_does_not_reset_the_slots_but_a_comment_does() {
    let watched = Watched::plain();
    write(watched.path("p.toml"), "");
    assert!(watched.error().contains("empty"));
    write(watched.path("p.toml"), "# the defaults");
    assert_eq!(watched.config(), Config::default());
}

#[test]
fn each_content_is_reported_once_however_busy_the_folder_is() {
    let watched = Watched::plain();
    let save_again = |content: &str| {
        replace(watched.path("p.toml"), content);
        sleep(A_WHILE);
    };
    save_again("workers = 1");
    write(watched.path("p.toml"), "workers = 0");
    let mut neighbour = File::create(watched.path("log")).unwrap();
    let report = (0..PATIENCE.as_millis() / 10).find_map(|_| {
        writeln!(neighbour, "busy").unwrap();
        watched.reports.recv_timeout(Duration::from_millis(10)).ok()
    });
    assert!(report.unwrap().is_err());
    save_again("workers = 0");
    save_again("workers = 1");
    assert_eq!(watched.config().workers, 1);
}

#[test]
fn dropping_the_watcher_ends_its_thread() {
    let Watched { reports, watcher, folder: _folder } = Watched::plain();
    drop(watcher);
    assert_eq!(reports.recv_timeout(PATIENCE), Err(RecvTimeoutError::Disconnected));
}
