//! The observed state of a namespace's workloads and their pods, which is the engine's input.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::settings::Ignored;
use downward_csi_model::change::{Change, Lag, Report};
use downward_csi_model::source::{ObjectName, Owner};
use jiff::Timestamp;

/// The workloads of one namespace, keyed by names such as `deployment/api`.
pub type Workloads = BTreeMap<String, Workload>;

/// The top controller of some pods, or a pod that has no controller.
#[derive(Clone, Debug, PartialEq)]
pub struct Workload {
    pub owner: Owner,
    /// The workload's spec and status. `None` for a kind that the engine cannot roll.
    pub spec: Option<Arc<Spec>>,
    /// The pods that have not finished, including those that are terminating.
    pub pods: Vec<Arc<Pod>>,
    /// False if the workload has not asked to be rolled. Its pods then have no reports.
    pub is_enabled: bool,
}

/// A workload's spec and status, in the terms that all kinds share.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spec {
    pub generation: i64,
    /// How many pods the workload should have.
    pub replicas: u32,
    /// How many pods the workload's strategy may take away at once. With 0, it starts a new pod before it stops an old one.
    pub max_unavailable: u32,
    /// True if a change of the template replaces an unready pod. A StatefulSet keeps such a pod.
    pub replaces_unready_pods: bool,
    pub min_ready: MinReady,
    /// A Deployment's `progressDeadlineSeconds`.
    pub progress_deadline: Option<Duration>,
    /// The pods' `terminationGracePeriodSeconds`.
    pub grace: Duration,
    /// The longest time from a container's start until a liveness probe that always fails has restarted it.
    pub liveness: Duration,
    /// The value of the pod template's annotation with which the engine starts a rollout.
    pub annotation: Option<String>,
    /// A short fingerprint of the pod template's spec, or 0 if that is unknown.
    pub pod_spec: u32,
    /// True if the workload itself has a controller, such as an operator.
    pub is_managed: bool,
    /// Why a new template would not replace the pods, and what the user can do.
    pub obstacle: Option<&'static str>,
    /// True while some pods have an earlier template.
    pub is_updating: bool,
    /// True when every pod has the current template and is available.
    pub is_rolled_out: bool,
    /// True if the workload's controller reports that it cannot create a pod, as when a quota is used up.
    pub cannot_create_pods: bool,
    /// The Secrets that the pod template names.
    pub uses: BTreeSet<ObjectName>,
    /// The workloads that must get a change before this one.
    pub after: Vec<String>,
    /// The minimum time between the starts of two rollouts.
    pub min_interval: Duration,
    /// True if every pod is replaced by eviction, and the template is never changed.
    pub is_by_eviction: bool,
    /// True if `replicas` is only a count of the workload's pods.
    pub is_size_unknown: bool,
    /// True if the workload's own metadata turns automatic rollouts off.
    pub is_opted_out: bool,
    /// The Secrets for which the workload's own metadata turns automatic rollouts off.
    pub ignored: Ignored,
}

/// A workload's `minReadySeconds`, classified by who set it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum MinReady {
    #[default]
    Unset,
    /// The engine has set the field for a trial.
    SetByEngine,
    /// Another field manager owns the field, which may be 0. The engine must leave it alone.
    Owned(Duration),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pod {
    pub name: String,
    pub uid: String,
    pub created: Timestamp,
    /// For a pod that is terminating, the end of its grace period.
    pub deleted_by: Option<Timestamp>,
    pub node: Option<String>,
    pub is_node_down: bool,
    /// The pod's copy of [`Spec::annotation`].
    pub annotation: Option<String>,
    /// What the pod's node says about its Secrets.
    pub report: Option<Report>,
    /// The generation of the pod's spec that kubelet had when it wrote the status. Kubelet reports that from 1.34 on.
    pub reported_generation: Option<i64>,
    /// When the pod last became ready, by its node's clock. `None` while it is not ready.
    pub ready_since: Option<Timestamp>,
    /// When the pod was created or stopped being ready. `None` while it is ready.
    pub unready_since: Option<Timestamp>,
    /// Kubernetes' reason why the pod is not ready, such as `Unschedulable`.
    pub unready_reason: String,
    /// True if a container has run, and no container is waiting for its image or its configuration.
    pub has_started: bool,
    /// The most recent start time of any of the pod's containers.
    pub last_start: Option<Timestamp>,
    /// The sum of the restart counts of the pod's containers.
    pub restarts: u32,
    /// How long a container ran before its last restart.
    pub last_run: Duration,
    pub crash: Option<Crash>,
}

/// A container that has exited at least twice.
#[derive(Clone, Debug, PartialEq)]
pub struct Crash {
    pub container: String,
    /// The last exit status and its reason. The termination message is omitted, because it can contain the end of the
    /// container's log.
    pub exit: Option<(i32, String)>,
    /// False while the container is running again.
    pub is_down: bool,
}

impl MinReady {
    /// The `minReadySeconds` that the workload's author set, or zero.
    pub fn own(self) -> Duration {
        if let Self::Owned(time) = self { time } else { Duration::ZERO }
    }
}

impl Workload {
    /// The pods that are not terminating.
    pub fn live(&self) -> impl Iterator<Item = &Pod> + Clone {
        self.pods.iter().map(|pod| &**pod).filter(|pod| pod.deleted_by.is_none())
    }

    pub fn ready_count(&self) -> u32 {
        self.live().filter(|pod| pod.is_ready()).count() as u32
    }

    /// True if the workload has all of its pods, and each is ready.
    pub fn is_healthy(&self) -> bool {
        self.live().all(Pod::is_ready) && self.spec.as_ref().is_some_and(|spec| self.ready_count() >= spec.replicas)
    }

    /// The versions that the workload's pods lack.
    pub fn wanted(&self) -> Change {
        self.live().filter_map(Pod::lack).flat_map(|report| report.change.iter().cloned()).collect()
    }

    /// The reason why a new pod would not start, if a node has found one.
    pub fn blocked(&self) -> Option<&str> {
        self.live().filter_map(Pod::lack).find(|report| report.lag == Lag::Blocked).map(|report| &*report.cause)
    }

    /// Returns a message that says which pod is not ready, or that a pod is missing.
    pub fn trouble(&self) -> String {
        match (self.live().find(|pod| !pod.is_ready()), &self.spec) {
            (Some(pod), _) => pod.trouble(),
            (None, Some(spec)) if spec.cannot_create_pods => {
                "Kubernetes cannot create a pod, for example because a quota is used up: see `kubectl describe`"
                    .to_owned()
            }
            (None, _) => match self.pods.iter().find(|pod| pod.deleted_by.is_some()) {
                Some(pod) if pod.is_node_down => pod.trouble(),
                Some(pod) => format!("pod {} is still terminating", pod.name),
                None => "Kubernetes has not created the next pod: see `kubectl describe`".to_owned(),
            },
        }
    }
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.ready_since.is_some() && !self.is_node_down
    }

    /// The pod's report, if it says that the pod is behind.
    pub fn lack(&self) -> Option<&Report> {
        self.report.as_ref().filter(|report| report.is_behind())
    }

    pub fn is_behind(&self) -> bool {
        self.lack().is_some()
    }

    /// True if the pod's own program decides whether it becomes ready: it has started, and its node is up.
    pub fn is_running(&self) -> bool {
        self.has_started && !self.is_node_down
    }

    /// True if a container keeps exiting, and is not running now.
    pub fn is_crash_looping(&self) -> bool {
        self.crash.as_ref().is_some_and(|crash| crash.is_down) && !self.is_node_down && !self.is_ready()
    }

    /// Returns a message that says why the pod is not healthy.
    pub fn trouble(&self) -> String {
        let name = &self.name;
        match &self.crash {
            _ if self.is_node_down => {
                format!("pod {name} is on the node {}, which is down", self.node.as_deref().unwrap_or_default())
            }
            Some(Crash { container, exit, .. }) => {
                let exit = exit.as_ref().map(|(status, reason)| format!(", last with status {status} ({reason})"));
                let exit = exit.unwrap_or_default();
                format!("pod {name} is in a crash loop: its container {container} keeps exiting{exit}")
            }
            None if self.unready_reason.is_empty() => format!("pod {name} is not ready"),
            None => format!("pod {name} is not ready ({})", self.unready_reason),
        }
    }
}
