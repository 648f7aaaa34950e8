use std::collections::BTreeMap;
use std::path::Path;

use super::document::read_bytes;
use super::draft::Draft;
use super::{Config, ConfigError, Document};

/// A policy file with the `.wasm` files that it names: all that another process needs to load it.
///
/// Not `Debug`, since the text may hold a password.
#[derive(Clone)]
pub struct Bundle {
    /// What errors call the file.
    pub name: String,
    /// The file, as it was saved.
    pub text: Vec<u8>,
    /// Each `.wasm` file, by its path as the text has it. Policies from registries are not among them.
    pub files: BTreeMap<String, Vec<u8>>,
}

impl Bundle {
    /// Reads the file at `path` and its `.wasm` files. It starts no policy, and asks no registry.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        let path = path.as_ref();
        let text = read_bytes(path)?;
        let document = Document::of_file(path, &text)?;
        let mut draft = Draft::new(&document);
        let mut files = BTreeMap::new();
        for (name, _) in document.named_files() {
            files.insert(name.get_ref().clone(), draft.fetch(&name)?.bytes().to_vec());
        }
        Ok(Self { name: path.display().to_string(), text, files })
    }

    /// The config that it describes.
    pub fn config(&self) -> Result<Config, ConfigError> {
        Config::parse(&self.name, &self.text, &self.files)
    }
}
