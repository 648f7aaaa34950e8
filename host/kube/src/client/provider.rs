//! The command of a kubeconfig's `gcp` auth-provider, which is run like an `exec` plugin.

use std::collections::HashMap;

use jsonpath_rust::JsonPath;
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig, ExecInteractiveMode};
use serde_json::Value;

/// A cached token that expires sooner is not worth trying.
const MIN_TIME_LEFT: SignedDuration = SignedDuration::from_secs(60);

/// The provider's settings.
pub(super) struct Provider(HashMap<String, String>);

impl Provider {
    /// Takes the provider out of `user`, if its tokens come from a command.
    pub fn take_from(user: &mut AuthInfo) -> Option<Self> {
        let provider = user.auth_provider.take_if(|provider| {
            let has = |key| provider.config.contains_key(key);
            provider.name == "gcp" && has("cmd-path") && !has("id-token")
        })?;
        // The provider comes before these, whereas the token that it gives would not.
        (user.username, user.password, user.token_file) = (None, None, None);
        Some(Self(provider.config))
    }

    pub fn command(&self) -> ExecConfig {
        let words = |key: &str| Some(self.0.get(key)?.split_whitespace().map(String::from).collect());
        ExecConfig {
            command: self.0.get("cmd-path").cloned(),
            args: words("cmd-args"),
            drop_env: words("cmd-drop-env"),
            interactive_mode: Some(ExecInteractiveMode::Never),
            ..ExecConfig::default()
        }
    }

    /// The token that the kubeconfig holds, and its expiry.
    pub fn cached(&self) -> Option<(String, Option<Timestamp>)> {
        let (token, expiry) = (self.0.get("access-token")?, self.0.get("expiry")?.parse().ok()?);
        (Timestamp::now() + MIN_TIME_LEFT < expiry).then(|| (token.clone(), Some(expiry)))
    }

    /// The token in the command's output, and its expiry. An error never quotes the output, which holds a secret.
    pub fn read(&self, output: &[u8]) -> Result<(String, Option<Timestamp>), String> {
        let Some(token_key) = self.0.get("token-key") else {
            return Ok((str::from_utf8(output).map_err(|_| "its output is not text")?.trim().into(), None));
        };
        let output = serde_json::from_slice(output).map_err(|_| "its output is not JSON")?;
        let expiry = self.0.get("expiry-key").map(|key| {
            text_at(&output, key)?.parse().map_err(|_| format!("its output has no time at {key}"))
        });
        Ok((text_at(&output, token_key)?.into(), expiry.transpose()?))
    }
}

/// `key` is a JSONPath as kubectl writes it, such as `{.credential.access_token}`.
fn text_at<'a>(output: &'a Value, key: &str) -> Result<&'a str, String> {
    let path = key.trim_matches(['"', '{', '}']).trim_start_matches('$');
    let path = if path.starts_with(['.', '[']) { format!("${path}") } else { format!("$.{path}") };
    let found = output.query(&path).ok().and_then(|found| found.first()?.as_str());
    found.ok_or_else(|| format!("its output has no text at {key}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn provider(settings: &[(&str, &str)]) -> Provider {
        Provider(settings.iter().map(|&(key, value)| (key.into(), value.into())).collect())
    }

    #[test]
    fn the_token_is_the_whole_output_or_where_the_keys_say() {
        assert_eq!(provider(&[]).read(b"secret\n"), Ok(("secret".into(), None)));
        let output = br#"{"a": {"token": "secret", "until": "2030-01-01T00:00:00Z"}}"#;
        for key in ["{.a.token}", "a.token", "$.a.token"] {
            let read = provider(&[("token-key", key), ("expiry-key", "{.a.until}")]).read(output);
            assert_eq!(read, Ok(("secret".into(), "2030-01-01T00:00:00Z".parse().ok())));
        }
        let mistaken = provider(&[("token-key", "a.token"), ("expiry-key", "a.token")]);
        assert_eq!(mistaken.read(output).unwrap_err(), "its output has no time at a.token");
    }

    #[test]
    fn a_cached_token_serves_until_it_expires() {
        let cached = |expiry| provider(&[("access-token", "secret"), ("expiry", expiry)]).cached().is_some();
        assert_eq!(["2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"].map(cached), [false, true]);
    }
}
