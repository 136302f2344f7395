//! The `Rotation` resource. There is one for each Secret that has had pods behind, in the Secret's namespace.
//!
//! `status.rs` makes the part of the status that is for people, and `record.rs` the part in which the engine's ledger is
//! stored. The chart's `templates/rotations.yaml` has the schema: change both together.

mod record;
mod status;

use std::collections::BTreeMap;

use downward_csi_model::source::{Kind, ObjectName};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

pub use self::record::{StoredRecord, can_wait, load};
pub use self::status::statuses;
use crate::plan::{Control, State};

pub const API_VERSION: &str = "downward.csi/v1alpha1";
/// The longest name that an object can have.
const MAX_NAME: usize = 253;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rotation {
    pub metadata: Metadata,
    pub spec: Spec,
    pub status: Option<Status>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub resource_version: String,
    pub generation: i64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Spec {
    /// The Secret or ConfigMap to rotate. Required only if its name is too long to be part of the Rotation's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectName>,
    #[serde(flatten)]
    pub control: Control,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub observed_generation: i64,
    pub phase: Phase,
    pub message: String,
    /// How many workloads are done, out of how many, such as `1/3`.
    pub progress: String,
    /// How many workloads have each state.
    pub counts: BTreeMap<State, usize>,
    /// The workloads in rollout order. The list has a size limit, and further workloads appear only in `counts`.
    pub workloads: Vec<WorkloadStatus>,
    /// The most recent outcomes, oldest first.
    pub history: Vec<Past>,
    pub conditions: Vec<Condition>,
    /// The engine's own state.
    pub record: StoredRecord,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Waiting,
    Rolling,
    Halted,
    Suspended,
    /// The workloads that are still behind are stuck, skipped or cannot be rolled.
    Incomplete,
    Complete,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadStatus {
    pub name: String,
    pub state: State,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
    /// While the workload's remaining pods are being replaced, how many are done out of the total, such as `3/12`.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub progress: String,
    /// When the trial will have passed, if its pod stays ready.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial_ends: Option<Timestamp>,
}

/// One item of `status.history`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Past {
    pub time: Timestamp,
    /// `Complete`, `Incomplete`, `Halted` or `Reverted`.
    pub outcome: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: Phase,
    pub message: String,
    pub observed_generation: i64,
    pub last_transition_time: Timestamp,
}

/// Returns the name of the Secret's Rotation, such as `secret-db`. A name that would be too long ends in a hash of the
/// Secret's name.
pub fn name_of(object: &ObjectName) -> String {
    let name = object.short().replacen('/', "-", 1);
    if name.len() <= MAX_NAME {
        return name;
    }
    let hash = format!("{:x}", Sha256::digest(&object.name));
    format!("{}-{}", name[..name.floor_char_boundary(MAX_NAME - 17)].trim_end_matches(['.', '-']), &hash[..16])
}

impl Rotation {
    /// Returns the Secret that this Rotation is about, or `None` if the Rotation's name does not match that Secret.
    pub fn object(&self) -> Option<ObjectName> {
        let by_name = || {
            let (kind, name) = self.metadata.name.split_once('-')?;
            Some(ObjectName { kind: Kind::as_typed(kind)?, name: name.to_owned() })
        };
        let mut candidates = self.spec.object.clone().into_iter().chain(by_name());
        candidates.find(|object| name_of(object) == self.metadata.name)
    }
}
