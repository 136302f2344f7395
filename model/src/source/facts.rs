//! Facts about where a pod runs: its node, its namespace, its cluster and its top owner.

use std::collections::BTreeMap;
use std::fmt;

/// The name of one fact.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Fact {
    /// The Node's first `InternalIP`.
    NodeIp,
    /// Every `InternalIP` of the Node, separated by commas.
    NodeIps,
    /// The Node's first `ExternalIP`.
    NodeExternalIp,
    NodeProviderId,
    /// The Node's allocatable amount of the named resource, in whole units.
    NodeAllocatable(String),
    NodeAnnotation(String),
    NamespaceUid,
    NamespaceLabel(String),
    /// The name that the administrator has given the cluster.
    ClusterName,
    /// The UID of the namespace `kube-system`.
    ClusterUid,
    /// The `spec.replicas` of the pod's top controller.
    TopReplicas,
}

/// The value of each fact that is present.
pub type Facts = BTreeMap<Fact, String>;

impl Fact {
    /// True if the value comes from the pod's Node.
    pub fn is_of_node(&self) -> bool {
        match self {
            Self::NodeIp
            | Self::NodeIps
            | Self::NodeExternalIp
            | Self::NodeProviderId
            | Self::NodeAllocatable(_)
            | Self::NodeAnnotation(_) => true,
            Self::NamespaceUid | Self::NamespaceLabel(_) | Self::ClusterName | Self::ClusterUid | Self::TopReplicas => {
                false
            }
        }
    }
}

/// Formats the fact as it is written in a reference and in `facts.allow`, such as `node:ip`.
impl fmt::Display for Fact {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NodeIp => f.write_str("node:ip"),
            Self::NodeIps => f.write_str("node:ips"),
            Self::NodeExternalIp => f.write_str("node:externalIP"),
            Self::NodeProviderId => f.write_str("node:providerID"),
            Self::NodeAllocatable(name) => write!(f, "node:allocatable/{name}"),
            Self::NodeAnnotation(key) => write!(f, "nodeAnnotation:{key}"),
            Self::NamespaceUid => f.write_str("namespace:uid"),
            Self::NamespaceLabel(key) => write!(f, "namespaceLabel:{key}"),
            Self::ClusterName => f.write_str("cluster:name"),
            Self::ClusterUid => f.write_str("cluster:uid"),
            Self::TopReplicas => f.write_str("top:replicas"),
        }
    }
}
