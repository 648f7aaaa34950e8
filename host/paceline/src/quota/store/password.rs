//! A store's password from the environment, so that it need not stand in a policy file.
//!
//! The names are fixed. If a policy file could name any variable or file, whoever may change it could have any of
//! the process's secrets sent to a server of their own.

use std::{env, fs};

/// The password for `quota`'s store, if one is set. It is read at each connection, so a file may be rotated.
pub(super) fn from_environment(quota: &str) -> Result<Option<String>, String> {
    let own = quota.to_ascii_uppercase().replace(|letter: char| !letter.is_ascii_alphanumeric(), "_");
    for name in [format!("PACELINE_STORE_{own}_PASSWORD"), "PACELINE_STORE_PASSWORD".into()] {
        if let Some(path) = env::var_os(format!("{name}_FILE")).filter(|path| !path.is_empty()) {
            let bytes = fs::read(&path).map_err(|error| {
                format!("cannot read {}, which {name}_FILE names: {error}", path.display())
            })?;
            let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
            return Ok(Some(text.trim_end_matches(['\r', '\n']).into()));
        }
        if let Some(password) = env::var(name).ok().filter(|password| !password.is_empty()) {
            return Ok(Some(password));
        }
    }
    Ok(None)
}
