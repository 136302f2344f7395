//! What the controller remembers of a workload's last rollout.
//!
//! It is not kept on the workload, where an operator or a GitOps tool could undo it together with the rollout, and so
//! start a loop. It is JSON in an annotation of a Lease, in the controller's own namespace.

use std::fmt;

use downward_csi_model::change::Change;
use downward_csi_model::source::Owner;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::survey::Workload;

pub const FORMAT: u32 = 1;

/// A workload, or a pod that has none.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subject {
    pub namespace: String,
    #[serde(flatten)]
    pub owner: Owner,
}

impl Subject {
    /// Its plural in the group `apps`, if it can be rolled.
    pub fn resource(&self) -> Option<&'static str> {
        Workload::from_owner(&self.owner).rolling_resource()
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Workload::from_owner(&self.owner).fmt(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub format: u32,
    pub workload: Subject,
    pub phase: Phase,
    /// What the rollout is for.
    pub change: Change,
    /// The template's `downward.csi/rolled-for`. Only a revert can take the annotation away.
    pub stamp: Option<String>,
    pub purpose: Purpose,
    pub started: Timestamp,
    /// Every version that the workload has been rolled for. None of them starts another rollout.
    pub covered: Change,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Phase {
    /// The template may not have its stamp yet.
    Starting,
    Rolling,
    /// It has failed, and no other workload is rolled for its versions.
    Halted {
        failure: Failure,
        message: String,
    },
    Over,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Purpose {
    Change,
    /// It has taken over from a rollout that was still going. It is not cut short in turn, or an object that keeps
    /// changing would let none finish.
    Takeover,
    /// It puts back the template of the pods that are current again.
    Revert,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Failure {
    CrashLoop,
    Timeout,
}

impl Record {
    pub fn is_going(&self) -> bool {
        matches!(self.phase, Phase::Starting | Phase::Rolling)
    }

    pub fn is_halted(&self) -> bool {
        matches!(self.phase, Phase::Halted { .. })
    }

    /// Whether `wanted` has a version that another rollout would be needed for.
    pub fn leaves_out(&self, wanted: &Change) -> bool {
        // A revert that has failed has kept a pod that was not current after all.
        let is_spent = self.phase == Phase::Over || (self.is_halted() && self.purpose == Purpose::Revert);
        wanted.iter().any(|item| !self.covered.covers(item) && (is_spent || !self.change.covers(item)))
    }
}
