//! From the JSON that the host sends to a policy's struct.

mod error;
mod strict;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::strict::Strict;

/// A struct that derives `Deserialize` and `JsonSchema`.
///
/// - A field's doc comment and its `#[serde(default)]` appear in `paceline check`.
/// - An unknown setting is an error that names the valid ones, at any depth. serde cannot list the fields
///   of a struct that uses `#[serde(flatten)]`, so avoid that.
/// - A `#[serde(skip)]` field is no setting: it holds what `configure` works out, or other state.
pub trait Settings: DeserializeOwned + JsonSchema + 'static {}

impl<T: DeserializeOwned + JsonSchema + 'static> Settings for T {}

pub(crate) fn parse<S: Settings>(json: &str) -> Result<S, String> {
    let value: Value = serde_json::from_str(json).map_err(|_| "the settings are not JSON")?;
    S::deserialize(Strict(&value)).map_err(|error| error.to_string())
}

#[cfg(target_family = "wasm")]
pub(crate) fn slot(name: String) -> Result<crate::Slot, String> {
    serde::Deserialize::deserialize(Strict(&Value::String(name))).map_err(|error| format!("slot: {error}"))
}
