//! The workload that a pod belongs to. No I/O.

use std::collections::HashMap;
use std::fmt;

use downward_csi_model::pod::{Metadata, Pod};
use downward_csi_model::source::Owner;

/// A pod's controller, the Deployment above that, or the pod itself if it has no controller.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Workload {
    /// In lower case. The group follows unless the kind is Kubernetes' own, since operators reuse names such as
    /// StatefulSet.
    pub kind: String,
    pub name: String,
}

impl Workload {
    /// `replica_sets` has the metadata of the ReplicaSets, by their UIDs.
    pub fn of(pod: &Pod, replica_sets: &HashMap<String, Metadata>) -> Self {
        let Some(owner) = pod.metadata.controller() else {
            return Self { kind: "pod".to_owned(), name: pod.metadata.name.clone() };
        };
        Self::from_owner(replica_sets.get(&owner.uid).and_then(Metadata::controller).unwrap_or(owner))
    }

    pub fn from_owner(owner: &Owner) -> Self {
        let kind = owner.kind.to_ascii_lowercase();
        let kind = match owner.api_version.split_once('/') {
            None | Some(("apps" | "batch", _)) => kind,
            Some((group, _)) => format!("{kind}.{group}"),
        };
        Self { kind, name: owner.name.clone() }
    }

    /// The workload's plural in the group `apps`, if it is of a kind that `kubectl rollout restart` can roll.
    pub fn rolling_resource(&self) -> Option<&'static str> {
        match self.kind.as_str() {
            "deployment" => Some("deployments"),
            "statefulset" => Some("statefulsets"),
            "daemonset" => Some("daemonsets"),
            _ => None,
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}
