//! The engine's persistent state for one namespace. The controller stores it in the namespace's Rotations.

use std::collections::BTreeMap;

use downward_csi_model::change::Change;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::output::{Action, Reply};
use super::rollout::{Cutoff, Rollout};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Ledger {
    pub secrets: BTreeMap<ObjectName, Secret>,
    /// The open rollouts, keyed by workload name.
    pub rollouts: BTreeMap<String, Rollout>,
}

/// What the engine remembers about one Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Secret {
    /// The versions that pods lack now.
    pub reported: Change,
    /// When a new version was last reported.
    pub changed_at: Timestamp,
    /// When the latest series of changes began. A series ends when the Secret has not changed for the quiet time.
    pub changing_since: Timestamp,
    /// The number of workloads that lack a version. `grew_at` is when that number last rose.
    pub behind: usize,
    pub grew_at: Timestamp,
    /// The workload on which a value last failed. It goes first until it has passed a trial.
    pub last_failed: Option<String>,
    /// Each workload's last rollout for this Secret.
    pub ended: BTreeMap<String, Ended>,
    pub trials: Trials,
    /// The `spec.resume.at` that was last acted on.
    pub resumed: String,
    /// What a person has asked for in the Rotation's spec.
    #[serde(skip)]
    pub control: Control,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Control {
    /// While this is true, no further workload starts a rollout.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub suspend: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resume: Option<Resume>,
}

/// A request to continue after a halt.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resume {
    /// An arbitrary token. The engine acts on the request once for each new token.
    pub at: String,
    /// The workloads to skip for the current change.
    pub skip: Vec<String>,
}

/// The results of a Secret's trials. Copies of the Secret in other namespaces use them to decide whether to wait.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Trials {
    /// True if the latest change has passed a trial.
    pub has_passed: bool,
    /// When the latest change first took a healthy pod away.
    pub took_pod_at: Option<Timestamp>,
    /// For each recent change that has failed, when it was made and when it failed.
    pub failures: Vec<(Timestamp, Timestamp)>,
}

/// A rollout that has ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Ended {
    pub uid: String,
    pub outcome: Outcome,
    /// The versions that the rollout was for.
    pub change: Change,
    /// True if the workload is not rolled again for those versions.
    pub is_final: bool,
    pub started: Timestamp,
    pub ended: Timestamp,
    pub streak: u32,
    /// Identifies the pods that the workload had when the rollout ended. It is set only during the period in which a
    /// crash loop in one of those pods halts the Secret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub watched: Option<Cutoff>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    #[default]
    Done,
    /// The new pods received the old value too.
    StillBehind,
    /// Something removed the rollout's annotation from the pod template.
    Undone,
    Skipped,
    Reverted,
    /// The rollout stopped early. The workload gets another rollout if it is still behind.
    Dropped,
}

impl Ledger {
    /// Records the API server's reply to the last plan's action.
    pub fn note_reply(&mut self, action: &Action, reply: &Reply, now: Timestamp) {
        if let Some(rollout) = self.rollouts.get_mut(&action.workload) {
            rollout.note_reply(&action.request, reply, now);
        }
    }

    /// The failed rollouts that halt this Secret, with their workloads' names.
    pub fn halts<'a>(&'a self, object: &'a ObjectName) -> impl Iterator<Item = (&'a String, &'a Rollout)> {
        self.rollouts.iter().filter(|(_, rollout)| rollout.halts.contains(object))
    }

    /// The workload's most recent rollout that has ended, for any Secret.
    pub(super) fn last_ended(&self, name: &str, uid: &str) -> Option<&Ended> {
        let all = self.secrets.values().filter_map(|secret| secret.ended.get(name));
        all.filter(|ended| ended.uid == uid).max_by_key(|ended| ended.ended)
    }

    /// If the workload has already had a final rollout for every wanted version, returns the outcome. Another rollout
    /// would then be useless.
    pub(super) fn already_rolled(&self, name: &str, uid: &str, wanted: &Change) -> Option<Outcome> {
        let outcomes = wanted.iter().map(|item| {
            let ended =
                self.secrets.get(&item.0)?.ended.get(name).filter(|ended| ended.uid == uid && ended.is_final)?;
            let is_covered = match ended.outcome {
                // A lower version counts as new here, since versions go back when etcd is restored.
                Outcome::Done => ended.change.iter().any(|own| own == item),
                _ => ended.change.covers(item),
            };
            is_covered.then_some(ended.outcome)
        });
        outcomes.collect::<Option<Vec<_>>>()?.pop()
    }

    /// Returns the ledger's record of each Secret in `change`.
    pub(super) fn secrets_of<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = &'a Secret> + Clone {
        change.objects().filter_map(|object| self.secrets.get(object))
    }

    /// Calls `edit` on the ledger's record of each Secret in `change`, and creates any record that is missing.
    pub(super) fn edit(&mut self, change: &Change, mut edit: impl FnMut(&ObjectName, &mut Secret)) {
        change.objects().for_each(|object| edit(object, self.secrets.entry(object.clone()).or_default()));
    }
}
