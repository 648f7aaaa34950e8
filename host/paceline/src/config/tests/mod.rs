mod errors;
mod reading;
mod watching;

use std::collections::BTreeMap;

use super::{Config, ConfigError};
use crate::policy::Policy;

fn wasm(standard: &str) -> Vec<u8> {
    Policy::standard(standard).unwrap().bytes().to_vec()
}

fn parse(text: impl AsRef<[u8]>) -> Result<Config, ConfigError> {
    let files =
        BTreeMap::from([("own.wasm".into(), wasm("client-go")), ("text.wasm".into(), b"hello".into())]);
    Config::parse("p.toml", text.as_ref(), &files)
}
