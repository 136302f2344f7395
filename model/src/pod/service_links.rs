//! Reconstructs service links, the variables that kubelet generates for Services, from a container's own variables.
//!
//! The driver does not read Services, and they may have changed since the container started. However, kubelet generates
//! at least seven variables for each Service, and they repeat its address and ports. If the pod's spec overrides one of
//! these variables, the others show what its value would have been.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::expected::Lookup;
use crate::source::Content;

/// The service links among one container's variables.
pub struct ServiceLinks<'a> {
    variables: &'a BTreeMap<String, String>,
    /// The names that the pod's spec is known to set, now or at the container's start.
    overridden: BTreeSet<String>,
}

/// One port of a Service.
struct Port {
    number: u16,
    /// The protocol in lower case, as in a URL.
    protocol: String,
    /// The name of the variable that has the port's URL, such as `REDIS_PORT_6379_TCP`.
    variable: String,
}

impl<'a> ServiceLinks<'a> {
    pub fn new(variables: &'a BTreeMap<String, String>, overridden: BTreeSet<String>) -> Self {
        Self { variables, overridden }
    }

    /// Looks up the value of the service link called `name`.
    pub fn get(&self, name: &str) -> Lookup {
        if !self.variables.contains_key(name) {
            return Lookup::Absent;
        }
        let services = name.match_indices('_').map(|(at, _)| (&name[..at], &name[at + 1..]));
        let mut services = services.filter(|(_, rest)| rest.starts_with("PORT") || rest.starts_with("SERVICE_"));
        let Some(possible) = services.find_map(|(service, rest)| self.possible_values(service, rest, name)) else {
            return Lookup::Absent;
        };
        let value = |text: &str| Lookup::Value(Content::new(text.to_owned()));
        match (self.not_overridden(name), &possible[..]) {
            (Some(own), _) if possible.iter().any(|it| it == own) => value(own),
            // The value does not match the Service, so it came from a key that has since been removed.
            (Some(_), _) => Lookup::Absent,
            // A named port appears in only one variable. If the spec overrides that variable, there is no way to tell
            // whether the port exists.
            (None, [only]) if !name.contains("_SERVICE_PORT_") => value(only),
            (None, _) => Lookup::Unknown,
        }
    }

    fn not_overridden(&self, name: &str) -> Option<&str> {
        self.variables.get(name).filter(|_| !self.overridden.contains(name)).map(String::as_str)
    }

    /// Returns the values of the variable `name` that are consistent with the Service's other variables. `name` is
    /// `service` and `rest` joined by an underscore. Returns `None` if there is no such Service, or if it has no such
    /// variable.
    fn possible_values(&self, service: &str, rest: &str, name: &str) -> Option<Vec<String>> {
        let ports = self.ports(service)?;
        let [host, first_number, first_url] =
            ["SERVICE_HOST", "SERVICE_PORT", "PORT"].map(|it| format!("{service}_{it}"));
        let of_ports = ports.iter().flat_map(|port| [format!("{}_ADDR", port.variable), port.variable.clone()]);
        let with_address = Vec::from_iter(of_ports.chain([host, first_url.clone()]));
        let other = |variable: &str| self.not_overridden(variable).filter(|_| variable != name);
        let address_in = |value: &str| value.parse().ok().or_else(|| Some(socket_in(value)?.ip()));
        let address: IpAddr = with_address.iter().filter_map(|variable| other(variable)).find_map(address_in)?;

        let url = |port: &Port| format!("{}://{}", port.protocol, SocketAddr::new(address, port.number));
        let number = |port: &Port| port.number.to_string();
        let may_be_first = |port: &&Port| {
            other(&first_number).is_none_or(|it| it == number(port))
                && other(&first_url).is_none_or(|it| it == url(port))
        };
        Some(match rest {
            "SERVICE_HOST" => vec![address.to_string()],
            "SERVICE_PORT" => ports.iter().filter(may_be_first).map(number).collect(),
            "PORT" => ports.iter().filter(may_be_first).map(url).collect(),
            _ if rest.starts_with("SERVICE_PORT_") => ports.iter().map(number).collect(),
            _ => vec![ports.iter().find_map(|port| match name.strip_prefix(&port.variable)? {
                "" => Some(url(port)),
                "_ADDR" => Some(address.to_string()),
                "_PORT" => Some(number(port)),
                "_PROTO" => Some(port.protocol.clone()),
                _ => None,
            })?],
        })
    }

    /// Returns the ports of the Service whose variables start with `service`. Returns `None` unless the container has
    /// every variable that kubelet generates for such a Service.
    fn ports(&self, service: &str) -> Option<Vec<Port>> {
        let has_all = |prefix: &str, suffixes: &[&str]| {
            suffixes.iter().all(|suffix| self.variables.contains_key(&format!("{prefix}{suffix}")))
        };
        if !has_all(service, &["_SERVICE_HOST", "_SERVICE_PORT", "_PORT"]) {
            return None;
        }
        let prefix = format!("{service}_PORT_");
        let port = |variable: &String| {
            let (number, protocol) = variable.strip_prefix(&prefix)?.split_once('_')?;
            let is_port =
                ["TCP", "UDP", "SCTP"].contains(&protocol) && has_all(variable, &["_ADDR", "_PORT", "_PROTO"]);
            let port =
                Port { number: number.parse().ok()?, protocol: protocol.to_lowercase(), variable: variable.clone() };
            is_port.then_some(port)
        };
        let names = self.variables.range(prefix.clone()..).map(|(name, _)| name);
        let ports = Vec::from_iter(names.take_while(|name| name.starts_with(&prefix)).filter_map(port));
        (!ports.is_empty()).then_some(ports)
    }
}

fn socket_in(url: &str) -> Option<SocketAddr> {
    url.split_once("://")?.1.parse().ok()
}
