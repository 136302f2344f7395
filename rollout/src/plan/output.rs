//! What one pass of the engine returns.

use std::collections::BTreeSet;

use downward_csi_model::source::ObjectName;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::observed::{Pod, Spec};

#[derive(Debug, Default)]
pub struct Plan {
    /// The next request to send. The caller must store the ledger before sending it. Afterwards, the caller must pass
    /// the [`Reply`] to the ledger and plan again.
    pub action: Option<Action>,
    /// The workloads that still have a trial's `minReadySeconds`, and no longer need it. [`Action::clean_up`] removes it.
    pub leftovers: Vec<String>,
    /// The Events to post for this pass.
    pub events: Vec<Event>,
    /// Each workload that is being rolled or is behind, in the order in which they are rolled.
    pub views: Vec<View>,
    /// The highest priority of the workloads that are waiting only for a free `rollouts.parallel` slot, if any are.
    pub waits_for_place: Option<Priority>,
    /// The Secrets whose trial is waiting for the trial of a copy in another namespace.
    pub waits_for_copies: BTreeSet<ObjectName>,
    /// When to plan again, unless something changes first.
    pub next_pass: Option<Timestamp>,
}

/// Decides which namespace gets a free `rollouts.parallel` slot first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// The workload repeats a request that the API server has refused.
    Retry,
    Normal,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Action {
    pub workload: String,
    pub request: Request,
    /// True for the request that begins a trial.
    pub starts_trial: bool,
    /// True if the request removes a pod, and the workload's template will have to be changed after the trial.
    pub needs_patch_later: bool,
}

/// A change of one workload, or of one of its pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Request {
    Patch {
        annotation: Edit<String>,
        min_ready_seconds: Edit<u64>,
    },
    /// Removes a pod through the Eviction API, which honours PodDisruptionBudgets.
    Evict {
        pod: String,
        uid: String,
    },
    /// Deletes a pod that is unready and behind.
    Delete {
        pod: String,
        uid: String,
    },
    /// Makes kubelet write a fresh status for a trial pod, by giving the pod a toleration that matches no taint.
    Confirm {
        pod: String,
        uid: String,
    },
}

/// What a patch does to one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Edit<T> {
    Keep,
    Set(T),
    Remove,
}

/// The API server's answer to an [`Action`].
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// The request succeeded. After a patch, `generation` is the new generation of the workload or the pod.
    Done { generation: i64 },
    /// The request was refused for this reason, and had no effect.
    Refused(String),
    /// The request failed with this error, but may still have taken effect.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Event {
    pub workload: String,
    pub reason: Reason,
    pub message: String,
}

/// An Event's `reason`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    RolloutStarted,
    RolloutFinished,
    RolloutReverted,
    BrokenPodDeleted,
    RolloutHalted,
    RolloutUndone,
    RolloutStuck,
    RolloutLooping,
    TrialUnconfirmed,
    NotRolled,
}

/// What one workload is doing, or why it is not being rolled.
#[derive(Clone, Debug, PartialEq)]
pub struct View {
    pub workload: String,
    /// The Secrets that the workload lacks, or is being rolled for.
    pub objects: BTreeSet<ObjectName>,
    pub state: State,
    pub reason: String,
    /// When the trial will have passed, if its pod stays ready.
    pub trial_ends: Option<Timestamp>,
    /// While the other pods are being replaced, how many are done out of how many, such as `3/12`.
    pub progress: String,
    /// The Event to post once, when the workload gets this state and reason.
    pub notice: Option<Reason>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum State {
    Done,
    /// One pod is trying the new value.
    Trial,
    /// The trial has passed, and the other pods are being replaced.
    Rolling,
    Reverting,
    Waiting,
    /// Something other than the new value is blocking the rollout. This does not halt the Secret.
    Stuck,
    /// A new pod has failed, and that halts the Secret.
    Failed,
    Skipped,
    NotRolled,
}

impl Action {
    /// Removes the `minReadySeconds` that a trial has left on the workload.
    pub fn clean_up(workload: &str) -> Self {
        let request = Request::Patch { annotation: Edit::Keep, min_ready_seconds: Edit::Remove };
        Self::new(workload, request)
    }

    pub(super) fn new(workload: &str, request: Request) -> Self {
        Self { workload: workload.to_owned(), request, starts_trial: false, needs_patch_later: false }
    }

    pub(super) fn start(workload: &str, request: Request, spec: &Spec) -> Self {
        let needs_patch_later = !spec.is_by_eviction && !matches!(request, Request::Patch { .. });
        Self { starts_trial: true, needs_patch_later, ..Self::new(workload, request) }
    }
}

impl Request {
    pub fn confirm(pod: &Pod) -> Self {
        Self::Confirm { pod: pod.name.clone(), uid: pod.uid.clone() }
    }
}

impl Reason {
    pub fn is_warning(self) -> bool {
        !matches!(self, Self::RolloutStarted | Self::RolloutFinished | Self::RolloutReverted | Self::BrokenPodDeleted)
    }
}

impl State {
    /// True while the engine or Kubernetes is replacing the workload's pods.
    pub fn is_active(self) -> bool {
        matches!(self, Self::Trial | Self::Rolling | Self::Reverting)
    }
}

impl View {
    pub(super) fn new(workload: &str, state: State, reason: impl Into<String>) -> Self {
        let notice = match state {
            State::Stuck => Some(Reason::RolloutStuck),
            State::NotRolled => Some(Reason::NotRolled),
            _ => None,
        };
        let (workload, reason) = (workload.to_owned(), reason.into());
        Self { workload, objects: BTreeSet::new(), state, reason, trial_ends: None, progress: String::new(), notice }
    }

    pub(super) fn with_notice(self, notice: Reason) -> Self {
        Self { notice: Some(notice), ..self }
    }
}
