//! Finds the workload that a pod belongs to. No I/O.

use std::collections::HashMap;

use downward_csi_model::pod::{Metadata, Pod};
use downward_csi_model::source::Owner;
use downward_csi_rollout::kinds;

/// The metadata of ReplicaSets, by their UIDs.
pub type ReplicaSets = HashMap<String, Metadata>;

/// Returns the pod's controller, or the controller of its ReplicaSet, or the pod itself if it has no controller.
pub fn workload_of(pod: &Pod, replica_sets: &ReplicaSets) -> Owner {
    let owner = kinds::pod::owner(pod);
    replica_sets.get(&owner.uid).and_then(Metadata::controller).cloned().unwrap_or(owner)
}
