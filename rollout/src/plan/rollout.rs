//! The state of one workload's rollout. `docs/design/architecture.md` has a diagram of its stages.
//!
//! These types are stored in Rotations, as format 1 of `status.record`. They may gain only fields that have a default.

use std::collections::BTreeSet;
use std::time::Duration;

use downward_csi_model::change::{Change, Revision};
use downward_csi_model::source::{ObjectName, Owner};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clock::{after, between};
use super::confirm::Confirmation;
use super::observed::{Pod, Workload};
use super::output::{Reply, Request};
use super::settings::TURN;

/// How long the effect of a request whose answer was lost may take to show in the watches.
const TIME_TO_SHOW: Duration = Duration::from_secs(10);
/// The minimum and maximum delay before a refused request is retried. Within these bounds, the delay is half of the
/// time since the first refusal.
const RETRY: [Duration; 2] = [Duration::from_secs(5), Duration::from_secs(120)];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Stage {
    /// The engine has chosen the request that begins a trial. The request is sent once, and counts as lost if its
    /// effect is not visible by `expires`. `takes_pod` is true if it takes a healthy pod away.
    Starting { request: Request, expires: Timestamp, takes_pod: bool },
    /// The API server refused the request that begins a trial, and nothing changed. The workload waits for another
    /// turn.
    Refused,
    /// A new pod must become ready, and stay so.
    #[default]
    Trial,
    /// A new pod has failed. The pod is left in place, and the rollout continues if it recovers.
    Failed,
    /// The trial has passed. This request lets Kubernetes replace the other pods.
    Passed { request: Request },
    /// Kubernetes is replacing the other pods.
    Replacing,
    /// The Secret has the value of the old pods again. This request puts their template back.
    Reverting { request: Option<Request> },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Rollout {
    pub owner: Owner,
    /// True if only the workload's pods show how many it should have.
    pub is_size_unknown: bool,
    pub stage: Stage,
    /// When the rollout entered this stage.
    pub since: Timestamp,
    /// The versions that are being tried.
    pub change: Change,
    /// The workload's state before the first trial. A retry with a new value does not change it.
    pub before: Before,
    /// When the latest trial began. `cutoff` identifies the pods that existed at that time.
    pub started: Timestamp,
    pub cutoff: Cutoff,
    /// How long the trial pod must stay ready.
    pub trial_seconds: u64,
    /// True once the rollout has taken a healthy pod away.
    pub took_pod: bool,
    /// True if the latest trial has taken a healthy pod away. A retry mostly replaces a pod that has failed already.
    pub trial_took_pod: bool,
    /// True if a failure counts against the new value: the workload was healthy before, or has lost a healthy pod.
    pub blames_value: bool,
    /// The workload's generation after the request of this stage, once the API server has confirmed that request.
    pub confirmed: Option<i64>,
    pub refusal: Option<Refusal>,
    /// The annotation that the rollout has set, and the first generation of the workload that has it.
    pub annotated: Option<(String, i64)>,
    /// True if something has removed or replaced the rollout's annotation.
    pub is_undone: bool,
    /// The UID of the last pod that the rollout has removed. The watch may not show that yet.
    pub removed: Option<String>,
    pub progress: Progress,
    pub proof: Option<Proof>,
    /// Why the new pod has failed.
    pub failure: Option<Failure>,
    /// The Secrets that are halted until this workload passes a trial.
    pub halts: BTreeSet<ObjectName>,
    /// True if the newest value needs a trial although `change` may cover it: the API server has refused the retry, or a
    /// reverted value has come back.
    pub owes_trial: bool,
    /// True if the new pods were only presumed to have the newest value, because they seemed to start after the write.
    pub is_presumed: bool,
    /// True if a person has asked for another trial.
    pub is_resumed: bool,
    /// True if the failed pod has recovered by itself. Its present version may be unknown, so the last Event names none.
    pub has_recovered: bool,
    /// How many rollouts of the workload have followed each other closely, including this one.
    pub streak: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Before {
    pub time: Timestamp,
    pub cutoff: Cutoff,
    /// How many pods were ready.
    pub ready: u32,
    /// The fingerprint of the workload's pod spec.
    pub pod_spec: u32,
    /// True if someone else's rollout was under way.
    pub was_updating: bool,
    /// The highest version that the first trial was for. A revert has a higher one.
    pub version: u64,
}

/// Distinguishes the pods that existed at some moment from later pods. It compares only times that the API server set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Cutoff {
    /// The creation time of the newest pod.
    created: Timestamp,
    /// The UIDs of the pods that were created in that same second.
    last: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Progress {
    /// The highest count of steps so far. Each new pod makes one step when it starts, and another when it is ready.
    pub steps: u32,
    /// How many new pods were ready when `steps` last rose.
    pub ready: u32,
    /// When `steps` last rose, or the stage last changed.
    pub at: Timestamp,
    /// When a new pod was first seen running and not ready. The deadline counts from here.
    pub unready_since: Option<Timestamp>,
    /// True if a new pod has restarted.
    pub has_restarts: bool,
    /// True while a pod is within its grace period.
    pub is_stopping: bool,
    /// When the last terminating pod stopped.
    pub stopped_at: Timestamp,
}

/// The condition for passing a trial. The trial passes after `until`, if kubelet confirms that the pods in `runs` are
/// still ready and have not restarted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    pub until: Timestamp,
    /// Each pod's UID, its count of restarts, and the time at which it became ready.
    pub runs: Vec<(String, u32, Option<Timestamp>)>,
    #[serde(default)]
    pub confirmation: Confirmation,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub message: String,
    pub since: Timestamp,
    pub retry_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub message: String,
}

/// Why a rollout failed. This is the value of the `cause` label of the metric `rollout_halted`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Cause {
    CrashLoop,
    Timeout,
    /// The rollout was undone, or its workload was removed, while the new pod was unhealthy.
    Interrupted,
    /// The stored record of the rollout cannot be read.
    Unreadable,
}

impl Cutoff {
    pub fn after<'a>(pods: impl Iterator<Item = &'a Pod> + Clone) -> Self {
        let created = pods.clone().map(|pod| pod.created).max().unwrap_or_default();
        Self { created, last: pods.filter(|pod| pod.created == created).map(|pod| pod.uid.clone()).collect() }
    }

    pub fn is_new(&self, pod: &Pod) -> bool {
        pod.created > self.created || (pod.created == self.created && !self.last.contains(&pod.uid))
    }
}

impl Before {
    /// Records a workload's state before its first trial. `old` holds the pods that do not belong to the rollout.
    pub fn new<'a>(old: impl Iterator<Item = &'a Pod> + Clone, change: &Change, time: Timestamp) -> Self {
        let version = |(_, revision): &(_, Revision)| match revision {
            Revision::Version(version) => u64::try_from(*version).ok(),
            Revision::Deleted => None,
        };
        Self {
            time,
            ready: old.clone().filter(|pod| pod.is_ready() && pod.deleted_by.is_none()).count() as u32,
            cutoff: Cutoff::after(old),
            version: change.iter().filter_map(version).max().unwrap_or_default(),
            ..Self::default()
        }
    }
}

impl Rollout {
    pub fn enter(&mut self, stage: Stage, now: Timestamp) {
        (self.stage, self.since, self.progress.at) = (stage, now, now);
        (self.confirmed, self.refusal) = (None, None);
    }

    pub fn trial_length(&self) -> Duration {
        Duration::from_secs(self.trial_seconds)
    }

    /// The live pods that were created since the latest trial began.
    pub fn new_pods<'a>(&self, workload: &'a Workload) -> Vec<&'a Pod> {
        self.live(workload).filter(|pod| self.cutoff.is_new(pod)).collect()
    }

    /// The live pods that were created since the first trial began.
    pub fn own_pods<'a>(&self, workload: &'a Workload) -> Vec<&'a Pod> {
        self.live(workload).filter(|pod| self.before.cutoff.is_new(pod)).collect()
    }

    /// The workload's live pods, without one that the rollout has just removed.
    pub fn live<'a>(&self, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
        workload.live().filter(|pod| self.removed.as_ref() != Some(&pod.uid))
    }

    /// True if there is a later version than the new pods are trying.
    pub fn is_superseded(&self, workload: &Workload) -> bool {
        let mut reports = self.live(workload).filter_map(Pod::lack);
        let was_mistaken = self.is_presumed && self.new_pods(workload).iter().any(|pod| pod.is_behind());
        self.owes_trial || was_mistaken || reports.any(|report| !self.change.covers_all(&report.change))
    }

    /// True if a healthy pod that the rollout took away has no healthy replacement yet.
    pub fn is_missing_a_pod(&self, workload: &Workload) -> bool {
        let replicas = workload.spec.as_ref().map_or(0, |spec| spec.replicas);
        let is_sound = |pod: &&Pod| pod.is_ready() && (pod.crash.is_none() || !self.cutoff.is_new(pod));
        // After a change of the template, the old pod may still be running, but can be removed at any moment.
        let is_not_replaced_yet = self.stage == Stage::Trial
            && self.annotated.is_some()
            && self.new_pods(workload).iter().all(|it| !it.is_ready());
        let ready = self.live(workload).filter(is_sound).count() as u32;
        self.took_pod && replicas > 0 && (ready < self.before.ready.min(replicas) || is_not_replaced_yet)
    }

    /// True if the rollout halts a Secret, and its latest trial has taken no healthy pod away.
    pub fn is_halted_at_no_cost(&self) -> bool {
        let takes_pod = self.trial_took_pod || matches!(self.stage, Stage::Starting { takes_pod: true, .. });
        !self.halts.is_empty() && !takes_pod
    }

    /// Returns the time until which the rollout keeps others from starting, assuming that it makes no further progress.
    pub fn turn_ends(&self) -> Option<Timestamp> {
        match self.stage {
            _ if self.is_halted_at_no_cost() => None,
            Stage::Starting { .. } => Some(after(self.since, TURN)),
            // A pod that stays ready counts as progress, but a workload with a very long trial must not keep its turn
            // for hours.
            Stage::Trial | Stage::Passed { .. } | Stage::Replacing if self.refusal.is_none() => {
                let trial_ends = self.proof.as_ref().map_or(Timestamp::MIN, |proof| after(proof.until, TIME_TO_SHOW));
                Some(trial_ends.clamp(after(self.progress.at, TURN), after(self.progress.at, 2 * TURN)))
            }
            _ => None,
        }
    }

    /// Records the API server's reply to one of the rollout's requests.
    pub fn note_reply(&mut self, request: &Request, reply: &Reply, now: Timestamp) {
        if let Request::Confirm { uid, .. } = request {
            return self.proof.iter_mut().for_each(|proof| proof.confirmation.note_reply(uid, reply, now));
        }
        match (reply, &mut self.stage) {
            (Reply::Done { generation }, stage) => {
                let is_of_this_stage = match stage {
                    Stage::Starting { request: own, .. }
                    | Stage::Passed { request: own }
                    | Stage::Reverting { request: Some(own) } => own == request,
                    _ => false,
                };
                self.confirmed = is_of_this_stage.then_some(*generation).or(self.confirmed);
                self.refusal = None;
                if let Request::Evict { uid, .. } | Request::Delete { uid, .. } = request {
                    self.removed = Some(uid.clone());
                }
            }
            (Reply::Refused(message), Stage::Starting { expires, .. }) => {
                *expires = now;
                self.note_refusal(message, now);
            }
            (Reply::Unknown(message), Stage::Starting { expires, .. }) => {
                *expires = after(now, TIME_TO_SHOW);
                self.note_refusal(message, now);
            }
            (Reply::Refused(message) | Reply::Unknown(message), _) => self.note_refusal(message, now),
        }
    }

    fn note_refusal(&mut self, message: &str, now: Timestamp) {
        let since = self.refusal.as_ref().map_or(now, |refusal| refusal.since);
        let retry_at = after(now, (between(since, now) / 2).clamp(RETRY[0], RETRY[1]));
        self.refusal = Some(Refusal { message: message.to_owned(), since, retry_at });
    }
}
