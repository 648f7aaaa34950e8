//! What a policy says about itself.

use serde::Serialize;
use serde_json::Value;

use super::bindings::setup;
use super::error::{PolicyErrorKind, Refusal};
use super::link::Compiled;
use super::slot::Slot;
use crate::model::{Printable, truncated};

const NAME_BYTES: usize = 128;
const DESCRIPTION_BYTES: usize = 2048;

/// What a policy says about itself, and what its component imports and exports.
///
/// The name, version and description are each one line with no control characters. The schema is as the
/// policy gave it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Info {
    /// Its own name for itself.
    pub name: String,
    /// Its own version.
    pub version: String,
    /// What it does.
    pub description: String,
    /// Memos pass to a replacement with the same name and memo format.
    pub memo_format: u32,
    /// The slots whose interfaces it exports.
    pub slots: Vec<Slot>,
    /// The JSON Schema of its settings.
    pub schema: Option<Value>,
    /// The interfaces that it imports.
    pub imports: Vec<String>,
    /// The interfaces of the WIT that it exports, with the version that it was built for.
    pub exports: Vec<String>,
}

impl Info {
    pub(super) fn new(said: setup::Info, compiled: &Compiled) -> Result<Self, Refusal> {
        let invalid = |what| PolicyErrorKind::Faulted.because(format!("`describe` gave {what}"));
        if said.name.trim().is_empty() || said.name.len() > NAME_BYTES {
            return Err(invalid(format!("a name that is blank or longer than {NAME_BYTES} bytes")));
        }
        let schema = said.settings_schema.as_deref().map(serde_json::from_str).transpose();
        Ok(Self {
            name: one_line(&said.name, NAME_BYTES),
            version: one_line(&said.version, NAME_BYTES),
            description: one_line(&said.description, DESCRIPTION_BYTES),
            memo_format: said.memo_format,
            slots: compiled.slots.clone(),
            schema: schema
                .map_err(|error| invalid(format!("a settings schema that is not JSON: {error}")))?,
            imports: compiled.imports.clone(),
            exports: compiled.exports.clone(),
        })
    }

    pub(super) fn shares_memos_with(&self, name: &str, memo_format: u32) -> bool {
        self.name == name && self.memo_format == memo_format
    }
}

fn one_line(text: &str, bytes: usize) -> String {
    Printable(&truncated(text, bytes).split_whitespace().collect::<Vec<_>>().join(" ")).to_string()
}
