//! The policy that says which of a node's labels a pod may read.

use crate::syntax::{names, quote};

/// The short names of the standard topology labels. Each short name is also a file under `topology/`.
pub(crate) const STANDARD: [(&str, &str); 3] = [("zone", ZONE), ("region", REGION), ("hostname", HOSTNAME)];
/// The short names of the standard labels that `topology: all` leaves out.
pub(crate) const PLATFORM: [(&str, &str); 3] =
    [("instance-type", INSTANCE_TYPE), ("arch", "kubernetes.io/arch"), ("os", "kubernetes.io/os")];
pub(crate) const ZONE: &str = "topology.kubernetes.io/zone";
pub(crate) const REGION: &str = "topology.kubernetes.io/region";
pub(crate) const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
const HOSTNAME: &str = "kubernetes.io/hostname";
/// Any pod may read a label whose prefix is one of these domains, or a subdomain of one.
const DOMAINS: [&str; 2] = ["topology.kubernetes.io", "topology.k8s.io"];
/// The prefixes of vendor-specific topology labels. Any pod may ask for such a label by name, but `topology: all` does
/// not include it.
const CLOUD_PREFIXES: [&str; 7] = [
    "topology.k8s.aws",
    "topology.ebs.csi.aws.com",
    "topology.gke.io",
    "topology.disk.csi.azure.com",
    "topology.diskplugin.csi.alibabacloud.com",
    "topology.cinder.csi.openstack.org",
    "topology.csi.vmware.com",
];

/// The node labels that pods may read: the topology labels, the platform labels such as `kubernetes.io/arch`, and the
/// labels that the administrator adds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LabelPolicy {
    keys: Vec<String>,
    prefixes: Vec<String>,
    allows_all: bool,
}

/// An item of `--extra-labels` that is neither a label key nor a `prefix/*` pattern.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0:?} is neither a label key, such as example.com/rack, nor a pattern such as example.com/*")]
pub struct BadLabelPattern(String);

impl LabelPolicy {
    /// Creates a policy that allows `extra` in addition to the default labels. Each item is a key or a `prefix/*`
    /// pattern. Blank items are ignored.
    pub fn new(extra: &[String]) -> Result<Self, BadLabelPattern> {
        let mut policy = Self::default();
        for item in extra.iter().map(|item| item.trim()).filter(|item| !item.is_empty()) {
            match item.strip_suffix("/*") {
                Some(prefix) if names::is_subdomain(prefix) => policy.prefixes.push(prefix.to_owned()),
                None if names::is_label_key(item) => policy.keys.push(item.to_owned()),
                _ => return Err(BadLabelPattern(item.to_owned())),
            }
        }
        Ok(policy)
    }

    /// Allows every label.
    pub fn any() -> Self {
        Self { allows_all: true, ..Self::default() }
    }

    /// The approximate heap memory that a clone of the policy uses, in bytes.
    pub fn held_bytes(&self) -> usize {
        self.keys.iter().chain(&self.prefixes).map(|item| size_of::<String>() + item.len()).sum()
    }

    /// Whether pods may read the label with this full key.
    pub fn allows(&self, key: &str) -> bool {
        let is_of_cloud = key.split_once('/').is_some_and(|(prefix, _)| CLOUD_PREFIXES.contains(&prefix));
        self.is_in_all(key) || PLATFORM.iter().any(|(_, own)| *own == key) || (is_of_cloud && names::is_label_key(key))
    }

    /// True if `topology: all` includes the label with this full key.
    pub fn is_in_all(&self, key: &str) -> bool {
        let allows_prefix = |prefix: &str| {
            let within = |domain: &&str| prefix.strip_suffix(domain).is_some_and(|s| s.is_empty() || s.ends_with('.'));
            DOMAINS.iter().any(within) || self.prefixes.iter().any(|extra| extra == prefix)
        };
        names::is_label_key(key)
            && (self.allows_all
                || key == HOSTNAME
                || self.keys.iter().any(|extra| extra == key)
                || key.split_once('/').is_some_and(|(prefix, _)| allows_prefix(prefix)))
    }

    /// Turns a short name such as `zone`, or a full key, into the full key. Fails if pods may not read that label.
    pub(crate) fn resolve(&self, name: &str) -> Result<String, String> {
        // If the administrator lists a label with a bare key, such as `os`, that label takes precedence over the
        // platform label with the same short name.
        let platform = PLATFORM.iter().filter(|_| !self.keys.iter().any(|extra| extra == name));
        let short = STANDARD.iter().chain(platform).find(|(short, _)| short.eq_ignore_ascii_case(name));
        let key = short.map_or(name, |(_, key)| key);
        if self.allows(key) {
            Ok(key.to_owned())
        } else if names::is_label_key(key) {
            Err(format!(
                "the label {} is not allowed: use zone, region, hostname, instance-type, arch, os or a \
                 topology.kubernetes.io/ key, or ask the administrator to add it to topology.extraLabels (--extra-labels)",
                quote(key)
            ))
        } else {
            Err(format!("{} is not a label key, such as zone or example.com/rack", quote(key)))
        }
    }
}
