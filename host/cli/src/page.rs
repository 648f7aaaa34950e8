//! The file that `simulate --html` and `replay --html` write.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

/// Where `--html` goes. Checked before the work, so that a slip costs neither the wait nor an input.
pub struct Page(PathBuf);

impl Page {
    pub fn new<'a>(path: PathBuf, inputs: impl IntoIterator<Item = &'a PathBuf>) -> anyhow::Result<Self> {
        let shown = path.display();
        if let Ok(target) = path.canonicalize()
            && inputs.into_iter().any(|input| input.canonicalize().is_ok_and(|input| input == target))
        {
            bail!("--html {shown} would overwrite an input");
        }
        let folder = path.parent().filter(|folder| *folder != Path::new("")).unwrap_or(Path::new("."));
        if !folder.is_dir() {
            bail!("cannot write {shown}: there is no folder {}", folder.display());
        }
        Ok(Self(path))
    }

    pub fn write(&self, html: &str) -> anyhow::Result<()> {
        fs::write(&self.0, html).with_context(|| format!("cannot write {}", self.0.display()))
    }
}
