//! Parses and validates the pod annotations that say how a pod's programs reload changed files.

use super::parser::Pod;
use crate::spec::PodVolumes;
use crate::syntax::quote;

/// The annotation that lists the containers whose programs reload changed files by themselves.
pub const RELOADS: &str = "downward.csi/reloads";
/// The prefix of the annotation that asks for a reload signal. The key ends in a container's name, and the value is the
/// signal to send.
pub const SIGNAL_PREFIX: &str = "signal.downward.csi/";

/// A signal that tells a program to reload its files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// `SIGHUP`
    Hup,
    /// `SIGUSR1`
    Usr1,
    /// `SIGUSR2`
    Usr2,
}

impl Signal {
    /// Parses a signal's name, with or without the `SIG` prefix, as `kill` does.
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim().to_ascii_uppercase();
        match name.strip_prefix("SIG").unwrap_or(&name) {
            "HUP" => Some(Self::Hup),
            "USR1" => Some(Self::Usr1),
            "USR2" => Some(Self::Usr2),
            _ => None,
        }
    }
}

/// The parsed value of [`RELOADS`]. The names may be separated by commas or white space, or written as a JSON or YAML
/// list.
pub(crate) struct Reloading<'a>(Vec<&'a str>);

impl<'a> Reloading<'a> {
    pub fn new(value: Option<&'a str>) -> Self {
        let words = value.unwrap_or_default().split(|c: char| c.is_whitespace() || ",;[]\"'".contains(c));
        Self(words.filter(|word| !["", "-"].contains(word)).collect())
    }

    /// True if the list contains the container's name or `*`.
    pub fn has(&self, container: &str) -> bool {
        self.0.contains(&"*") || self.names(container)
    }

    /// True if the list names the container explicitly. `*` does not count.
    pub fn names(&self, container: &str) -> bool {
        self.0.iter().any(|name| name.eq_ignore_ascii_case(container))
    }
}

/// Validates one annotation without regard to the pod's volumes, and returns the error, if any. `containers` holds the
/// names of all the pod's containers.
pub fn fault(key: &str, value: &str, containers: &[&str]) -> Option<String> {
    let fault = if key == RELOADS {
        let is_known = |name: &&str| *name == "*" || containers.iter().any(|known| known.eq_ignore_ascii_case(name));
        let unknown = Reloading::new(Some(value)).0.into_iter().find(|name| !is_known(name))?;
        format!("lists {}, which is not a container of the pod: write names from {containers:?}, or *", quote(unknown))
    } else if !containers.contains(&key.strip_prefix(SIGNAL_PREFIX)?) {
        "does not name a container of the pod: end its key with a container's name".to_owned()
    } else if Signal::parse(value).is_none() {
        "has an unsupported signal: write SIGHUP, SIGUSR1 or SIGUSR2".to_owned()
    } else {
        return None;
    };
    Some(format!("the annotation {} {fault}", quote(key)))
}

/// Returns the key and an error message for each reload annotation of the pod that cannot work. `volumes` must be the
/// volumes of `pod`.
pub fn faults<'a>(pod: &'a Pod, volumes: &'a PodVolumes) -> impl Iterator<Item = (&'a str, String)> {
    let names: Vec<_> = pod.containers().map(|(container, _)| container.name.as_str()).collect();
    pod.metadata.annotations.iter().filter_map(move |(key, value)| {
        let without_effect = || {
            let name = key.strip_prefix(SIGNAL_PREFIX)?;
            let mut mounts = pod.lasting_containers().filter(|it| it.name == name).flat_map(|container| &container.volume_mounts);
            let cure = "adopt the pod as live, or give the container a volume with refresh: live, and mount it with no subPath";
            (!mounts.any(|mount| mount.is_whole() && volumes.is_live(&mount.name)))
                .then(|| format!("the annotation {} has no effect: {cure}", quote(key)))
        };
        Some((key.as_str(), fault(key, value, &names).or_else(without_effect)?))
    })
}
