//! Which proxy leads to the API server, by the rules of kubectl and of Go's `httpproxy`.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

/// The proxy for `server`, if any. `proxy_url` is the kubeconfig's, and `variable` reads the environment.
pub(super) fn choose(
    server: &Uri,
    proxy_url: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, String> {
    if let Some(url) = proxy_url.filter(|url| !url.is_empty()) {
        return parse("proxy-url", url).map(Some);
    }
    let in_either_case = |name: &str| {
        [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|value| !value.is_empty())
    };
    let (name, default_port) =
        if server.scheme_str() == Some("http") { ("HTTP_PROXY", 80) } else { ("HTTPS_PROXY", 443) };
    let Some(url) = in_either_case(name) else { return Ok(None) };

    let host = server.host().unwrap_or_default().trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(default_port);
    let is_local =
        host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback());
    let exemptions = in_either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_local || exemptions.split(',').any(|entry| exempts(entry.trim(), &host, port)) {
        return Ok(None);
    }
    parse(name, &url).map(Some)
}

/// The error leaves the URL out, since that may hold a password.
fn parse(origin: &str, url: &str) -> Result<Uri, String> {
    let url = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
    let url: Uri = url.parse().map_err(|error| format!("{origin} is not a URL: {error}"))?;
    match url.scheme_str() {
        Some("http" | "https" | "socks5" | "socks5h") => Ok(url),
        _ => Err(format!("{origin} must begin with http://, https:// or socks5://")),
    }
}

/// Whether one entry of `NO_PROXY` covers a server. An entry that cannot be read covers none.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let ip = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    }
    if let Ok(range) = entry.parse::<IpNet>() {
        return ip.is_some_and(|ip| range.contains(&ip));
    }
    let name = match entry.rsplit_once(':') {
        // The colons of a bare IPv6 address do not set off a port.
        Some(_) if entry.parse::<IpAddr>().is_ok() => entry,
        Some((name, only_port)) if only_port.parse() == Ok(port) => name.trim_matches(['[', ']']),
        Some(_) => return false,
        None => entry,
    };
    if ip.is_some() {
        return name.parse().ok() == ip;
    }
    match name.strip_prefix("*.").or_else(|| name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(server: &str, proxy_url: Option<&str>, variables: &[(&str, &str)]) -> Result<String, String> {
        let variable =
            |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.to_owned());
        let proxy = choose(&server.parse().unwrap(), proxy_url, variable)?;
        Ok(proxy.map_or_else(|| "direct".into(), |proxy| proxy.to_string()))
    }

    #[test]
    fn no_proxy_covers_what_it_covers_for_kubectl() {
        let named = "https://API.corp.example:6443";
        for (server, no_proxy, is_direct) in [
            (named, "", false),
            (named, "a, * ,b", true),
            (named, "api.corp.example", true),
            (named, "CORP.example", true),
            (named, ".corp.example", true),
            (named, "*.corp.example", true),
            (named, ".api.corp.example", false),
            (named, "orp.example", false),
            (named, "corp.example:6443", true),
            (named, "corp.example:443", false),
            (named, ",<local>,,not a host,corp.example,", true),
            (named, ",,", false),
            ("https://corp.example", "corp.example:443", true),
            ("https://10.1.2.3:6443", "10.0.0.0/8", true),
            ("https://10.1.2.3:6443", "10.2.0.0/16,.3,2.3", false),
            ("https://10.1.2.3:6443", "10.1.2.3", true),
            ("https://10.1.2.3:6443", "10.1.2.3:6443", true),
            ("https://10.1.2.3:6443", "10.1.2.3:443", false),
            ("https://[fd00::1]:6443", "fd00::/8", true),
            ("https://[fd00::1]:6443", "fd00:0::1", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://[fd00::1]:6443", "[fd00::1]:443", false),
            ("https://localhost:6443", "", true),
            ("https://127.0.0.2", "", true),
            ("https://[::1]", "", true),
        ] {
            for (proxy, exempt) in [("HTTPS_PROXY", "no_proxy"), ("https_proxy", "NO_PROXY")] {
                let route = chosen(server, None, &[(proxy, "http://proxy:1"), (exempt, no_proxy)]).unwrap();
                assert_eq!(route == "direct", is_direct, "{server} with {exempt}={no_proxy}");
            }
        }
    }

    #[test]
    fn the_kubeconfig_comes_first_then_upper_case_then_lower_case() {
        let all = [("NO_PROXY", "*"), ("HTTPS_PROXY", "upper:1"), ("https_proxy", "socks5://lower:1")];
        assert_eq!(chosen("https://localhost", Some("http://own:1"), &all).unwrap(), "http://own:1/");
        assert_eq!(chosen("https://api", Some(""), &all[1..]).unwrap(), "http://upper:1/");
        assert_eq!(chosen("https://api", None, &[("HTTPS_PROXY", ""), all[2]]).unwrap(), "socks5://lower:1/");
        assert_eq!(chosen("http://api", None, &all[1..]).unwrap(), "direct");
        assert_eq!(chosen("http://api", None, &[("http_proxy", "plain:1")]).unwrap(), "http://plain:1/");
    }

    #[test]
    fn a_bad_proxy_is_named_without_its_password_and_only_if_it_would_be_used() {
        let bad = [("HTTPS_PROXY", "ftp://me:secret@proxy")];
        let error = chosen("https://api", None, &bad).unwrap_err();
        assert!(error.contains("HTTPS_PROXY") && !error.contains("secret"), "{error}");
        assert_eq!(chosen("https://localhost", None, &bad).unwrap(), "direct");
    }
}
