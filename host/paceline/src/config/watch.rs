//! Loads a policy file again whenever it, or a `.wasm` file that it names, has changed.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use sha2::{Digest, Sha256};

use super::document::read_bytes;
use super::draft::Draft;
use super::lookout::{Lookout, News, Woken};
use super::source::Files;
use super::{Config, ConfigError, Document};
use crate::policy::Host;

/// How long the files must stay as they are before they are read.
const QUIET: Duration = Duration::from_millis(150);
/// How long a writer may hold a file open before the operator hears why nothing happens.
const SLOW_WRITER: Duration = Duration::from_secs(5);
/// How often to try again while a registry is away.
const RETRY: Duration = Duration::from_secs(15);
/// The longest wait that a registry may ask for in place of that.
const MAX_RETRY: Duration = Duration::from_secs(900);

/// Watches a policy file until it is dropped.
pub struct Watcher(Arc<News>);

impl Watcher {
    /// Loads the file, and from then on calls `on_change`, on a thread of its own, once for each new content
    /// of the file and its policies.
    pub fn start(
        path: impl AsRef<Path>,
        on_change: impl FnMut(Result<Config, ConfigError>) + Send + 'static,
    ) -> Result<(Config, Self), ConfigError> {
        let path = path.as_ref().to_owned();
        let news = Arc::new(News::default());
        let mut reader = Reader {
            paths: vec![path.clone()],
            path,
            news: Arc::clone(&news),
            reported: None,
            retry_in: None,
        };
        let config = reader.load(true, |_| true).expect("the first reading is new")?;
        // A pipe, such as a shell's <(…), can be read only once.
        if reader.path.is_file() {
            let name = reader.path.display().to_string();
            let cannot_watch = |error: &dyn std::fmt::Display| cannot_watch(&name, error);
            let mut lookout = Lookout::new(Arc::clone(&news)).map_err(|error| cannot_watch(&error))?;
            // This counts as a change, so that an edit made during the load is not missed.
            lookout.cover(&reader.paths).map_err(|error| cannot_watch(&error))?;
            let news = Arc::clone(&news);
            thread::Builder::new()
                .name("paceline-watch".into())
                .spawn(move || watch(reader, lookout, &news, on_change))
                .map_err(|error| cannot_watch(&error))?;
        }
        Ok((config, Self(news)))
    }
}

impl Drop for Watcher {
    // It does not wait for the thread, whose callback may be waiting for whoever drops this.
    fn drop(&mut self) {
        self.0.stop();
    }
}

fn cannot_watch(name: &str, error: &dyn std::fmt::Display) -> ConfigError {
    ConfigError::in_file(name, format!("cannot watch it for changes: {error}"))
}

fn watch(
    mut reader: Reader,
    mut lookout: Lookout,
    news: &News,
    mut on_change: impl FnMut(Result<Config, ConfigError>),
) {
    let name = reader.path.display().to_string();
    let mut cover = |paths: &[PathBuf]| {
        if let Err(error) = lookout.cover(paths) {
            tracing::warn!("{}", cannot_watch(&name, &error));
        }
    };
    let mut patience = None;
    loop {
        let woken = news.wait(QUIET, patience);
        let report = match (woken, news.being_written()) {
            (Woken::Stopped, _) => return,
            (Woken::Changed, Some(_)) => {
                patience = Some(SLOW_WRITER);
                continue;
            }
            (Woken::OutOfPatience, Some(file)) => reader.held_open(&file),
            (_, None) => {
                cover(&reader.paths);
                reader.load(false, |paths| {
                    cover(paths);
                    !news.is_stale()
                })
            }
        };
        patience = reader.retry_in;
        if let Some(report) = report.filter(|_| !news.is_stopped()) {
            on_change(report);
        }
    }
}

fn retry_delay(asked: Option<Duration>) -> Duration {
    asked.unwrap_or_default().clamp(RETRY, MAX_RETRY)
}

struct Reader {
    path: PathBuf,
    /// The file, and the `.wasm` files that it named when it last parsed.
    paths: Vec<PathBuf>,
    news: Arc<News>,
    /// A digest of what was last reported.
    reported: Option<[u8; 32]>,
    /// Set after a failure that may pass.
    retry_in: Option<Duration>,
}

impl Reader {
    /// Reads the files, and loads them unless they are as last reported. `held_still` hears which files
    /// were read, and says whether they stayed as they were meanwhile.
    fn load(
        &mut self,
        first: bool,
        held_still: impl FnOnce(&[PathBuf]) -> bool,
    ) -> Option<Result<Config, ConfigError>> {
        let mut content = Sha256::new();
        let document = read_bytes(&self.path).and_then(|bytes| {
            content.update(&bytes);
            let mut document = Document::of_file(&self.path, &bytes)?;
            if let Files::In(folder) = document.files {
                document.files = Files::Watched(folder, Arc::clone(&self.news));
            }
            Ok(document)
        });
        let mut asked_wait = None;
        let draft = document.as_ref().map_err(Clone::clone).and_then(|document| {
            self.paths.truncate(1);
            self.paths.extend(document.named_files().into_iter().map(|(_, path)| path));
            let mut draft = Draft::new(document);
            let config = draft.config();
            asked_wait = draft.pulls.retry_after;
            Ok((config?, draft))
        });
        if !held_still(&self.paths) {
            return None;
        }
        self.retry_in = draft.as_ref().is_err_and(ConfigError::is_temporary).then(|| retry_delay(asked_wait));
        match &draft {
            Ok((_, draft)) => draft.digests().for_each(|digest| content.update(digest)),
            Err(_) if self.retry_in.is_some() => {}
            Err(error) => content.update(error.message()),
        }
        if !self.is_new(content) {
            return None;
        }
        if !first && document.as_ref().is_ok_and(Document::is_blank) {
            let problem =
                "it is empty, as a half-written file is; to go back to the defaults, leave a comment in it";
            return Some(Err(self.error(problem)));
        }
        Some(draft.and_then(|(config, draft)| draft.start(&config.host(&Host::live())).map(|()| config)))
    }

    fn held_open(&mut self, file: &Path) -> Option<Result<Config, ConfigError>> {
        let problem = format!("{} is still open for writing, and loads once it is closed", file.display());
        self.retry_in = None;
        self.is_new(Sha256::new_with_prefix(&problem)).then(|| Err(self.error(&problem)))
    }

    fn is_new(&mut self, content: Sha256) -> bool {
        let content = content.finalize().into();
        self.reported.replace(content) != Some(content)
    }

    fn error(&self, problem: &str) -> ConfigError {
        ConfigError::in_file(&self.path.display().to_string(), problem)
    }
}

#[cfg(all(test, feature = "oci"))]
mod tests {
    use std::fs;
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn a_registry_that_is_away_is_tried_again_when_it_asks_within_bounds() {
        for (asked, seconds) in [("soon", 15), ("1", 15), ("120", 120), ("86400", 900)] {
            let (registry, folder) =
                (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
            let path = folder.path().join("p.toml");
            let address = registry.local_addr().unwrap();
            fs::write(&path, format!("backoff.policy = 'oci://{address}/never/cached:1'")).unwrap();
            thread::spawn(move || {
                let (mut stream, _) = registry.accept().unwrap();
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                write!(stream, "HTTP/1.1 429 Too Many Requests\r\nretry-after: {asked}\r\n\r\n").unwrap();
            });
            let mut reader =
                Reader { path, paths: Vec::new(), news: Arc::default(), reported: None, retry_in: None };
            reader.load(false, |_| true).unwrap().unwrap_err();
            assert_eq!(reader.retry_in, Some(Duration::from_secs(seconds)), "{asked}");
        }
    }
}
