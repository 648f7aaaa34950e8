//! What has been pulled, by digest, and what each tag last meant. It is safe to delete at any time.
//!
//! A file's modification time is that of its last use, and the least recently used files are evicted.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use oci_client::Reference;
use tempfile::NamedTempFile;

use super::{digest_of, is_hash};
use crate::policy::Policy;

/// Twice what one policy file may name, so that the policies in force outlast a change to others.
const MAX_BYTES: u64 = 256 << 20;
/// What a small file takes on disk.
const MIN_FILE_BYTES: u64 = 4096;
/// How `tempfile` starts a name. A process that is killed leaves such a file behind.
const TEMPORARY_PREFIX: &str = ".tmp";

pub(super) struct Cache(Option<PathBuf>);

impl Cache {
    pub fn open() -> Self {
        let chosen =
            std::env::var_os("PACELINE_CACHE").filter(|folder| !folder.is_empty()).map(PathBuf::from);
        Self(chosen.or_else(|| Some(dirs::cache_dir()?.join("paceline"))))
    }

    /// None also if the file has been damaged.
    pub fn blob(&self, digest: &str) -> Option<Vec<u8>> {
        self.read("blobs", digest).filter(|bytes| digest_of(bytes) == digest)
    }

    /// The manifest that `tag` led to when it was last pulled.
    pub fn tagged(&self, tag: &Reference) -> Option<Vec<u8>> {
        let digest = self.read("tags", &digest_of(tag.whole().as_bytes()))?;
        self.blob(str::from_utf8(&digest).ok()?)
    }

    /// The tag moves last, so that it never leads to what is not there.
    pub fn keep(&self, reference: &Reference, manifest: &[u8], layer: &[u8]) -> io::Result<()> {
        let digest = digest_of(manifest);
        self.write("blobs", &digest_of(layer), layer)?;
        self.write("blobs", &digest, manifest)?;
        self.write("tags", &digest_of(reference.whole().as_bytes()), digest.as_bytes())?;
        self.evict_down_to(MAX_BYTES);
        Ok(())
    }

    /// Another process may be doing the same, so a file that has gone is no error.
    fn evict_down_to(&self, max_bytes: u64) {
        let folders = self.0.iter().flat_map(|root| [root.join("blobs"), root.join("tags")]);
        let entries = folders.filter_map(|folder| fs::read_dir(folder).ok()).flatten().flatten();
        let mut files: Vec<_> = entries
            .filter(|entry| {
                entry
                    .file_name()
                    .to_str()
                    .is_some_and(|name| is_hash(name) || name.starts_with(TEMPORARY_PREFIX))
            })
            .filter_map(|entry| {
                let metadata = entry.metadata().ok()?;
                Some((metadata.modified().ok()?, metadata.len().max(MIN_FILE_BYTES), entry.path()))
            })
            .collect();
        files.sort();
        let mut kept = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept += bytes;
            if kept > max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }

    /// None for a digest that is not safe as a file name.
    fn path(&self, kind: &str, digest: &str) -> Option<PathBuf> {
        let name = digest.strip_prefix("sha256:").filter(|name| is_hash(name))?;
        Some(self.0.as_ref()?.join(kind).join(name))
    }

    fn read(&self, kind: &str, digest: &str) -> Option<Vec<u8>> {
        let mut bytes = Vec::new();
        let file = File::open(self.path(kind, digest)?).ok()?;
        // A read-only cache is still good to read.
        let _ = file.set_modified(SystemTime::now());
        file.take(Policy::MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
        Some(bytes)
    }

    fn write(&self, kind: &str, digest: &str, bytes: &[u8]) -> io::Result<()> {
        if self.read(kind, digest).is_some_and(|there| there == bytes) {
            return Ok(());
        }
        let path = self.path(kind, digest).ok_or_else(|| io::Error::other("there is no cache folder"))?;
        let folder = path.parent().unwrap_or(Path::new("."));
        fs::create_dir_all(folder)?;
        let mut file = NamedTempFile::new_in(folder)?;
        file.write_all(bytes)?;
        file.as_file().sync_data()?;
        file.persist(&path)?;
        Ok(())
    }
}
