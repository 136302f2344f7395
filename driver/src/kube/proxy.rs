//! `HTTPS_PROXY` and `NO_PROXY`, read as Kubernetes' own components read them.

use std::net::{IpAddr, SocketAddr};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use http::{HeaderValue, Uri};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;

use super::config_error::ConfigError;

/// An HTTP or HTTPS proxy, through which the driver tunnels with `CONNECT`.
pub struct Proxy {
    /// The proxy's URL without the user and password, so that it can be logged.
    pub address: Uri,
    /// The `Proxy-Authorization` header, if the URL had a user.
    pub authorization: Option<HeaderValue>,
}

/// Returns the proxy to use for `host`, or `None` to connect directly. `env` looks up an environment variable.
///
/// Logs a warning if it chooses a proxy, because a proxy is rarely intended for the API server. Also logs a warning for
/// each entry of `NO_PROXY` that it cannot parse.
pub fn choose(host: &str, port: u16, env: impl Fn(&str) -> Option<String>) -> Result<Option<Proxy>, ConfigError> {
    let var =
        |name: &str| [name.to_owned(), name.to_lowercase()].iter().filter_map(|name| env(name)).find(|v| !v.is_empty());
    let Some(proxy) = var("HTTPS_PROXY") else { return Ok(None) };

    let host = host.to_lowercase();
    let ip = host.parse::<IpAddr>().ok().map(|ip| ip.to_canonical());
    let mut direct = host == "localhost" || ip.is_some_and(|ip| ip.is_loopback());
    for entry in var("NO_PROXY").unwrap_or_default().split(',').map(str::trim).filter(|entry| !entry.is_empty()) {
        match Exemption::parse(&entry.to_lowercase()) {
            Some(exemption) => direct |= exemption.covers(&host, ip, port),
            None => {
                // The entry may be a proxy's URL, pasted here by mistake, so any `user:password@` stays out of the log.
                let entry = entry.rsplit('@').next();
                tracing::warn!(entry, "ignoring a NO_PROXY entry that is not a host, suffix, address or CIDR");
            }
        }
    }
    if direct {
        return Ok(None);
    }
    let proxy = Proxy::parse(proxy.trim()).ok_or_else(|| {
        ConfigError(format!(
            "HTTPS_PROXY must be http://[USER:PASSWORD@]HOST[:PORT], or the same with https: correct it, or add {host} to NO_PROXY"
        ))
    })?;
    tracing::warn!(proxy = %proxy.address, "the API server is reached through a proxy; to connect directly, add {host} to NO_PROXY");
    Ok(Some(proxy))
}

impl Proxy {
    fn parse(url: &str) -> Option<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or(("http", url));
        let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        let scheme = ["http", "https"].into_iter().find(|known| known.eq_ignore_ascii_case(scheme))?;
        let address = format!("{scheme}://{host}").parse().ok()?;
        let Some(user) = user else { return Some(Self { address, authorization: None }) };

        let pair = if user.contains(':') { user.to_owned() } else { format!("{user}:") };
        let basic = BASE64_STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>());
        let mut authorization = HeaderValue::try_from(format!("Basic {basic}")).ok()?;
        authorization.set_sensitive(true);
        Some(Self { address, authorization: Some(authorization) })
    }
}

/// One entry of `NO_PROXY`. An entry with a port covers that port only.
enum Exemption {
    All,
    Network(IpNet),
    Address(IpAddr, Option<u16>),
    Domain { name: String, subdomains_only: bool, port: Option<u16> },
}

impl Exemption {
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::All);
        } else if let Ok(network) = entry.parse() {
            return Some(Self::Network(network));
        } else if let Ok(address) = entry.parse() {
            return Some(Self::Address(address, None));
        } else if let Ok(socket) = entry.parse::<SocketAddr>() {
            return Some(Self::Address(socket.ip(), Some(socket.port())));
        }
        let (host, port) = match entry.split_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        let suffix = host.strip_prefix("*.").or(host.strip_prefix('.'));
        let name = suffix.unwrap_or(host);
        let valid = !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        // A name with only digits and dots, such as `10.0.0`, is a mistyped address rather than a domain.
        let broken_address = name.chars().all(|c| c.is_ascii_digit() || c == '.');
        (valid && !broken_address).then(|| Self::Domain {
            name: name.to_owned(),
            subdomains_only: suffix.is_some(),
            port,
        })
    }

    /// Whether this entry exempts the server from the proxy. `ip` is set if `host` is an IP address. Host names are
    /// never resolved.
    fn covers(&self, host: &str, ip: Option<IpAddr>, port: u16) -> bool {
        match self {
            Self::All => true,
            Self::Network(network) => ip.is_some_and(|ip| network.contains(&ip)),
            Self::Address(address, only) => ip == Some(address.to_canonical()) && only.is_none_or(|only| only == port),
            Self::Domain { name, subdomains_only, port: only } => {
                let below = |rest: &str| rest.ends_with('.') || (rest.is_empty() && !subdomains_only);
                ip.is_none() && host.strip_suffix(name).is_some_and(below) && only.is_none_or(|only| only == port)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn route(host: &str, vars: &[(&str, &str)]) -> Result<Option<Proxy>, ConfigError> {
        choose(host, 443, |name| vars.iter().find(|(key, _)| *key == name).map(|(_, value)| value.to_string()))
    }

    #[test]
    fn no_proxy_matches_as_go_does() {
        for (host, no_proxy, direct) in [
            ("10.96.0.1", "", false),
            ("127.0.0.1", "", true),
            ("::1", "", true),
            ("10.96.0.1", "*", true),
            ("10.96.0.1", "10.96.0.1", true),
            ("10.96.0.1", "10.96.0.1:443", true),
            ("10.96.0.1", "10.96.0.1:6443", false),
            ("10.96.0.1", "10.0.0.0/8", true),
            ("10.96.0.1", "10.96.0.7/12", true),
            ("10.96.0.1", "10.97.0.0/16", false),
            ("10.96.0.1", "::/0", false),
            ("10.96.0.1", ".0.1", false),
            ("10.96.0.1", " a.example , 10.0.0.0/99,, 10.0.0.0/8 ,", true),
            ("fd00::1", "fd00::/8", true),
            ("fd00::1", "FD00:0::1", true),
            ("fd00::1", "[fd00::1]:443", true),
            ("fd00::1", "fe00::/8", false),
            ("api.example.com", "EXAMPLE.com", true),
            ("api.example.com", ".example.com", true),
            ("api.example.com", "*.example.com:443", true),
            ("api.example.com", "example.com:80", false),
            ("example.com", "example.com", true),
            ("example.com", ".example.com", false),
            ("badexample.com", "example.com", false),
        ] {
            for [proxy, exempt] in [["HTTPS_PROXY", "NO_PROXY"], ["https_proxy", "no_proxy"]] {
                let chosen = route(host, &[(proxy, "proxy:3128"), (exempt, no_proxy)]).unwrap();
                assert_eq!(chosen.is_none(), direct, "{host} with {exempt}={no_proxy}");
            }
        }
    }

    #[test]
    fn the_password_is_sent_but_never_shown() {
        let proxy = route("api", &[("HTTPS_PROXY", "http://me:p%40ss@proxy:3128/")]).unwrap().unwrap();
        assert_eq!(proxy.address, "http://proxy:3128/");
        assert_eq!(proxy.authorization.unwrap(), "Basic bWU6cEBzcw==");

        let error = route("api", &[("HTTPS_PROXY", "socks5://me:hunter2@proxy")]).err().unwrap().to_string();
        assert!(error.contains("add api to NO_PROXY") && !error.contains("hunter2"), "{error}");
    }
}
