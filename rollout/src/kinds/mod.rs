//! Converts the API's pods and workloads into the engine's observed state. Each kind of workload has a file here, and
//! [`KINDS`] is the only list of the kinds.

mod common;
mod daemon_set;
mod deployment;
pub mod evicted;
pub mod pod;
mod stateful_set;

use downward_csi_model::source::Owner;

use crate::plan::{Actor, Spec};

/// A kind of workload in the group `apps` that the engine can roll.
pub struct Kind {
    /// The kind's name as it appears in an owner reference, such as `Deployment`.
    pub name: &'static str,
    /// The plural resource name that is used in URLs and Roles.
    pub resource: &'static str,
    /// Parses the JSON of a workload of this kind.
    pub read: fn(&str, Actor) -> serde_json::Result<Spec>,
}

pub const API_VERSION: &str = "apps/v1";

pub static KINDS: [Kind; 3] = [
    Kind { name: "Deployment", resource: "deployments", read: deployment::read },
    Kind { name: "StatefulSet", resource: "statefulsets", read: stateful_set::read },
    Kind { name: "DaemonSet", resource: "daemonsets", read: daemon_set::read },
];

impl Kind {
    pub fn of(owner: &Owner) -> Option<&'static Self> {
        KINDS.iter().find(|kind| kind.name == owner.kind && owner.api_version == API_VERSION)
    }
}

/// Returns a workload's display name, such as `deployment/api`. A kind that is not built into Kubernetes is followed by
/// its API group, because operators reuse names such as StatefulSet.
pub fn name_of(owner: &Owner) -> String {
    let kind = owner.kind.to_ascii_lowercase();
    match owner.api_version.split_once('/') {
        None | Some(("apps" | "batch", _)) => format!("{kind}/{}", owner.name),
        Some((group, _)) => format!("{kind}.{group}/{}", owner.name),
    }
}
