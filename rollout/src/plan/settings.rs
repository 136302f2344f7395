//! The engine's settings, and its fixed times.

use std::time::Duration;

use super::observed::{MinReady, Spec};

/// The longest time that a workload waits for its Secrets to stop changing.
pub const LONGEST_WAIT_FOR_QUIET: Duration = Duration::from_secs(60);
/// After this long with no progress, a rollout gives up its turn to other Secrets and other namespaces.
pub const TURN: Duration = Duration::from_secs(60);
/// How long after a Secret's last rollout a crash loop in a new pod still halts the Secret.
pub const WATCH_PERIOD: Duration = Duration::from_secs(600);
/// The margin by which a surging workload's `minReadySeconds` exceeds its trial. The old pods stay for this extra time
/// unless the engine ends the trial, which gives Kubernetes time to notice a kubelet that has stopped reporting.
const MIN_READY_MARGIN: Duration = Duration::from_secs(60);
/// Kubernetes fills in this `progressDeadlineSeconds` where a Deployment's author has given none.
const DEFAULT_PROGRESS_DEADLINE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub actor: Actor,
    /// The shortest time for which a trial pod must stay ready.
    pub trial: Duration,
    /// How long a new pod may take to become ready, unless its workload has a deadline of its own.
    pub timeout: Duration,
    /// How many workloads of one namespace may be rolled at a time.
    pub per_namespace: usize,
}

/// The program that runs the engine.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Actor {
    Controller,
    Restart,
}

impl Actor {
    /// The pod template annotation that this actor sets to start a rollout. `restart` uses the same annotation as
    /// `kubectl rollout restart`.
    pub fn annotation(self) -> &'static str {
        match self {
            Self::Controller => "downward.csi/rolled-for",
            Self::Restart => "kubectl.kubernetes.io/restartedAt",
        }
    }

    /// The actor's field manager name. It must not start with `kubectl`, because Flux removes the fields of every such
    /// manager.
    pub fn field_manager(self) -> &'static str {
        match self {
            Self::Controller => "downward-csi-controller",
            Self::Restart => "downward-csi-restart",
        }
    }
}

impl Settings {
    /// The quiet time: how long a Secret must stay unchanged before a rollout starts, so that changes made together
    /// share one rollout.
    pub fn quiet(&self) -> Duration {
        match self.actor {
            Actor::Controller => Duration::from_secs(5),
            Actor::Restart => Duration::ZERO,
        }
    }

    /// How long a rollout may wait for something other than its own pods' programs before it counts as stuck.
    pub fn stuck_after(&self) -> Duration {
        self.timeout.min(TURN)
    }

    /// How long this workload's trial pod must stay ready.
    pub fn trial_length(&self, spec: &Spec) -> Duration {
        let length = self.trial.max(spec.min_ready.own()).max(spec.liveness);
        let sets_min_ready = spec.max_unavailable == 0 && !matches!(spec.min_ready, MinReady::Owned(_));
        if sets_min_ready { below_deadline(length, spec) } else { length }
    }

    /// The `minReadySeconds` that makes a surging workload keep its old pods during the trial.
    pub fn min_ready(&self, spec: &Spec) -> Duration {
        below_deadline(self.trial_length(spec).saturating_add(MIN_READY_MARGIN), spec)
    }

    /// How long a new pod of this workload may take from its start until it is ready.
    pub fn deadline(&self, spec: &Spec) -> Duration {
        let own = spec.progress_deadline.filter(|deadline| *deadline != DEFAULT_PROGRESS_DEADLINE);
        own.unwrap_or(self.timeout).saturating_add(spec.grace).saturating_add(spec.min_ready.own())
    }
}

/// Caps `time` below the workload's `progressDeadlineSeconds`, as the API server requires of a Deployment's
/// `minReadySeconds`.
fn below_deadline(time: Duration, spec: &Spec) -> Duration {
    spec.progress_deadline.map_or(time, |deadline| time.min(deadline.saturating_sub(Duration::from_secs(1))))
}
