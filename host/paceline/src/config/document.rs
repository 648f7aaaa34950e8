use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::de::{DeserializeOwned, IntoDeserializer};
use toml::Spanned;
use toml::de::DeTable;

use super::draft::Draft;
use super::source::Files;
use super::wording::{in_plain_words, unknown_key, without_passwords};
use super::{Config, ConfigError, locate};
use crate::policy::Host;

const MAX_FILE_BYTES: usize = 4 << 20;

/// The keys at the top of a policy file.
const KEYS: [&str; 14] = [
    "workers",
    "max_delay",
    "timeout",
    "cancel_on",
    "max_keys",
    "dedup",
    "limit",
    "backoff",
    "balance",
    "quota",
    "shadow",
    "health",
    "sandbox",
    "host_labels",
];

/// A policy file that is valid TOML, and knows where each of its values stands.
///
/// A format that adds keys to the policy file first takes each of them, and then asks for the config.
pub struct Document {
    name: String,
    text: String,
    added_keys: Vec<String>,
    pub(super) files: Files,
    #[cfg(feature = "internals")]
    host: std::sync::OnceLock<Host>,
}

impl Document {
    /// Reads the file at `path`, and none of its policies yet.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::of_file(path.as_ref(), &read_bytes(path.as_ref())?)
    }

    /// As [`Config::parse`] reads it.
    pub fn parse(name: &str, bytes: &[u8], files: &BTreeMap<String, Vec<u8>>) -> Result<Self, ConfigError> {
        Self::new(name.to_owned(), bytes, Files::Given(files.clone()))
    }

    pub(super) fn of_file(path: &Path, bytes: &[u8]) -> Result<Self, ConfigError> {
        let folder = path.parent().unwrap_or(Path::new("")).to_owned();
        Self::new(path.display().to_string(), bytes, Files::In(folder))
    }

    fn new(name: String, bytes: &[u8], files: Files) -> Result<Self, ConfigError> {
        if bytes.starts_with(b"\0asm") {
            let problem = r#"this is a policy, not a policy file; name it in one, as policy = "FILE.wasm""#;
            return Err(ConfigError::in_file(&name, problem));
        }
        if bytes.len() > MAX_FILE_BYTES {
            let problem = format!("larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
            return Err(ConfigError::in_file(&name, problem));
        }
        let (text, encoding, malformed) = encoding_rs::UTF_8.decode(bytes);
        if malformed {
            let offset = text.find(char::REPLACEMENT_CHARACTER).unwrap_or(0);
            let problem = format!("this is not {} text; save the file as UTF-8", encoding.name());
            return Err(ConfigError::at(&name, &text, offset, problem));
        }
        DeTable::parse(&text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            ConfigError::at(&name, &text, offset, format!("not valid TOML: {}", error.message()))
        })?;
        Ok(Self {
            name,
            text: text.into_owned(),
            added_keys: Vec::new(),
            files,
            #[cfg(feature = "internals")]
            host: std::sync::OnceLock::new(),
        })
    }

    /// Parsed anew, since the tree borrows from the text.
    pub(super) fn root(&self) -> DeTable<'_> {
        DeTable::parse(&self.text).expect("it parsed when it was read").into_inner()
    }

    /// The config that it describes, with every policy started once.
    pub fn config(&self) -> Result<Config, ConfigError> {
        let mut draft = Draft::new(self);
        let config = draft.config()?;
        draft.start(&config.host(&Host::live()))?;
        Ok(config)
    }

    /// An error about the key or value at `span`.
    pub fn error_at(&self, span: Range<usize>, message: impl Display) -> ConfigError {
        let root = self.root();
        let message = without_passwords(&root, message.to_string());
        let message = match locate::find(&root, &span) {
            Some((path, _)) => format!("{}: {message}", path.join(".")),
            None => message,
        };
        ConfigError::at(&self.name, &self.text, span.start, message)
    }

    /// An error about the value that the keys in `path` lead to, or about the file if they lead nowhere.
    pub(super) fn error_under(&self, path: &[&str], message: impl Display) -> ConfigError {
        match locate::span_of(&self.root(), path) {
            Some(span) => self.error_at(span, message),
            None => ConfigError::in_file(&self.name, message),
        }
    }

    /// The place of the setting that `complaint` names, in the table at `settings`.
    pub(super) fn setting_named(&self, settings: Range<usize>, complaint: &str) -> Range<usize> {
        let root = self.root();
        let table = locate::find(&root, &settings).and_then(|(_, node)| node.get_ref().as_table());
        table.and_then(|table| locate::setting_named(table, complaint)).unwrap_or(settings)
    }

    pub(super) fn get<T: DeserializeOwned>(
        &self,
        root: &DeTable<'_>,
        key: &str,
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = root.get(key) else { return Ok(None) };
        T::deserialize(value.clone().into_deserializer()).map(Some).map_err(|error| {
            self.error_at(error.span().unwrap_or_else(|| value.span()), in_plain_words(error.message()))
        })
    }

    pub(super) fn check_keys(&self, root: &DeTable<'_>) -> Result<(), ConfigError> {
        let valid: Vec<&str> = KEYS.into_iter().chain(self.added_keys.iter().map(String::as_str)).collect();
        let unknown = root.keys().filter(|key| !valid.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else { return Ok(()) };
        Err(self.error_at(key.span(), unknown_key(key.get_ref(), &valid)))
    }

    /// Each `.wasm` file that it names: as it is written, and where that is.
    pub(super) fn named_files(&self) -> Vec<(Spanned<String>, PathBuf)> {
        let root = self.root();
        let texts = locate::texts(&root, &["settings", "host_labels"]);
        let files = texts.iter().filter(|(key, _)| *key == "policy").filter_map(|(_, name)| {
            let path = self.files.path_of(name.get_ref())?;
            Some((Spanned::new(name.span(), name.get_ref().to_string()), path))
        });
        files.collect()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.text.trim().is_empty()
    }
}

#[cfg(feature = "internals")]
mod added_keys {
    use super::*;
    use crate::config::QuotaConfig;
    use crate::config::spec::{Links, QuotaSpec};
    use crate::policy::{Policy, Slot};

    impl Document {
        /// The decoded text, which spans index.
        pub fn text(&self) -> &str {
            &self.text
        }

        /// The value of a top-level key that policy files do not have, which becomes a valid one.
        pub fn take<T: DeserializeOwned>(&mut self, key: &str) -> Result<Option<T>, ConfigError> {
            self.added_keys.push(key.to_owned());
            self.get(&self.root(), key)
        }

        /// The policies for `slot` in a value that was taken, each started once. There is exactly one,
        /// unless the slot is `limit` or `quota`.
        pub fn policies(&self, slot: Slot, links: &Spanned<Links>) -> Result<Vec<Policy>, ConfigError> {
            let mut draft = Draft::new(self);
            let policies = draft.chain(slot, links)?;
            draft.start(self.host()?)?;
            Ok(policies)
        }

        /// As [`Document::policies`], for a quota that may have a `store` and a `fallback`.
        pub fn quota(&self, links: &Spanned<Links<QuotaSpec>>) -> Result<QuotaConfig, ConfigError> {
            let mut draft = Draft::new(self);
            let quota = draft.quota(links)?;
            draft.start(self.host()?)?;
            Ok(quota)
        }

        fn host(&self) -> Result<&Host, ConfigError> {
            if let Some(host) = self.host.get() {
                return Ok(host);
            }
            let config = Draft::new(self).without_policies(&self.root())?;
            Ok(self.host.get_or_init(|| config.host(&Host::live())))
        }
    }
}

/// The bytes of a policy file; of one that is too large, enough to tell that it is.
pub(super) fn read_bytes(path: &Path) -> Result<Vec<u8>, ConfigError> {
    let mut bytes = Vec::new();
    File::open(path).and_then(|file| file.take(MAX_FILE_BYTES as u64 + 1).read_to_end(&mut bytes)).map_err(
        |error| ConfigError::in_file(&path.display().to_string(), format!("cannot read it: {error}")),
    )?;
    Ok(bytes)
}
