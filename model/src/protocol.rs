//! The JSON request that the commands send to a node's driver, and the driver's response. Both sides use these types.
//! Neither message contains a value or a digest.

use serde::{Deserialize, Serialize};

use crate::pod::Route;
use crate::source::{Kind, ObjectName, Version};

/// The protocol's version. A command and a driver work together only if their versions are equal. Increase it whenever
/// a field or a variant changes its meaning.
pub const VERSION: u32 = 3;

/// The ConfigMaps that Kubernetes and OpenShift put in every pod's token volume. A question about all objects skips
/// them, because they are not rotated with these commands.
const CLUSTER_CAS: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

/// A request that asks a driver whether the containers of some pods have the current values of some Secrets and
/// ConfigMaps.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Question {
    /// The namespace to check, or `None` for every namespace.
    pub namespace: Option<String>,
    /// The objects to check. An empty list means every object that the pods use.
    pub objects: Vec<ObjectName>,
    /// The UIDs of all the pods that the API server lists for this node and namespace. The driver describes no other
    /// existing pod, so a caller who may not list a namespace's pods cannot discover them this way.
    pub pods: Vec<String>,
    /// The `resourceVersion` of the list that `pods` came from.
    pub listed_at: String,
    /// The versions of the objects that the caller has just read. The driver does not need to read an object again for
    /// a volume that was made from the same version.
    pub versions: Vec<Seen>,
    /// The UIDs of the pods for which the driver should check whether a replacement pod could start.
    pub successors: Vec<String>,
}

impl Question {
    /// Whether the question covers this object.
    pub fn is_about(&self, object: &ObjectName) -> bool {
        let is_cluster_ca = object.kind == Kind::ConfigMap && CLUSTER_CAS.contains(&object.name.as_str());
        self.objects.contains(object) || (self.objects.is_empty() && !is_cluster_ca)
    }

    /// Whether the question covers this namespace.
    pub fn is_in(&self, namespace: &str) -> bool {
        self.namespace.as_deref().is_none_or(|own| own == namespace)
    }
}

/// The version that an object had when it was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// The object's namespace.
    pub namespace: String,
    /// The object's kind and name.
    pub object: ObjectName,
    /// The object's version, or `None` if it did not exist.
    pub version: Option<Version>,
}

/// A driver's response to a [`Question`]. Treat anything that the response omits as unknown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    /// The driver's [`VERSION`].
    pub version: u32,
    /// One finding for each use that the driver checked.
    pub findings: Vec<Finding>,
    /// The object versions that the findings were compared against.
    pub versions: Vec<Seen>,
    /// Set if the driver can check only its own volumes, with the reason.
    pub gap: Option<Gap>,
    /// Pods that no longer exist in the API server, but whose containers may still be running.
    pub strays: Vec<Stray>,
    /// True if the driver has not yet seen a pod deletion that the caller knows about. In that case `strays` may be
    /// incomplete.
    pub is_lagging: bool,
    /// One result for each pod in [`Question::successors`] that the driver could check in time.
    pub successors: Vec<Successor>,
}

/// The state of one container's use of one object through one route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// The pod's UID.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// The object, which is in the pod's namespace.
    pub object: ObjectName,
    /// How the object reaches the container.
    pub route: Route,
    /// Whether the container has the object's current value.
    pub verdict: Verdict,
    /// Whether the container's last run had an old value. For a container that is between two runs, `verdict` describes
    /// the next run.
    #[serde(default)]
    pub last_run: LastRun,
    /// Why the volume cannot take a new snapshot, if the route is a volume of the driver.
    pub blocked: Option<Reason>,
}

/// Whether a container that has crashed or exited had an old value in its last run. The variants go from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LastRun {
    /// The last run had the current value, or the container has never run, or the verdict already covers the last run.
    #[default]
    NotBehind,
    /// The container has run, and the driver cannot tell with which value.
    Unknown,
    /// The last run had an earlier value.
    Old,
}

impl LastRun {
    /// `Old` if `is_old`, and otherwise `NotBehind`.
    pub fn old_if(is_old: bool) -> Self {
        if is_old { Self::Old } else { Self::NotBehind }
    }
}

/// Whether a container has an object's current value. If a container's mounts have different verdicts, the variant that
/// is declared later wins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// The container started with the current value, or it has the current value and is known to have reloaded.
    Current,
    /// The container's files changed while it was running, and its reload signal has not been sent yet.
    SignalDue,
    /// The container's files changed while it was running, and there is no evidence that its program has reread them.
    Delivered,
    /// The driver cannot tell which value the container has.
    Unknown(Doubt),
    /// The container has an old value, and will reload by itself when the new files arrive.
    FilesDue,
    /// The container has an old value, and keeps it until the container restarts or the pod is replaced.
    Old,
}

/// Why a driver cannot tell which value a container has. The message includes the fix, if there is one.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Doubt {
    #[error("the volume is not mounted yet")]
    NotMounted,
    #[error("the volume is being updated")]
    Changing,
    #[error(
        "the driver finds no process of the container that has the volume: it has just started or exited, has changed \
         its root directory, or runs in a virtual machine"
    )]
    Unseen,
    #[error(
        "the driver has no record of the container's snapshot, which can happen after an upgrade of the driver: \
         replace the pod"
    )]
    Unrecorded,
    #[error("the container has no process, and will get the old value if its start is already in progress")]
    Prepared,
    #[error("the container's variables changed at about the same time as it started: restart it to be sure")]
    StartedAsVariablesChanged,
    #[error("the container has not started yet, and kubelet may give it an old value from its cache")]
    Starting,
    #[error("the pod's status does not show the container's latest run yet")]
    StatusLags,
    #[error(
        "the container has a variable that may come from a key that was removed from the object, or from the runtime \
         or a device: replace the pod"
    )]
    UnexplainedVariable,
    #[error(
        "one of the container's variables has several possible sources, and the runtime's record does not show what this \
         object gave it: replace the pod, and set each variable only once"
    )]
    AmbiguousVariable,
    #[error("the driver cannot see the node's processes: ask the administrator to set the chart's hostPID")]
    NoHostPid,
    #[error("the driver cannot read {what}: {error}")]
    Unreadable { what: String, error: String },
    #[error(
        "the driver has no token of the pod, and needs one to read the object: after a restart of the driver, kubelet \
         sends one within two minutes, unless the pod is terminating"
    )]
    NoToken,
    #[error("the pod's service account may no longer read {0}")]
    Forbidden(ObjectName),
    #[error("the API server has not answered the driver")]
    ApiSlow,
    #[error("the container runtime does not answer")]
    RuntimeDown,
    #[error("the container runtime has not answered in time")]
    RuntimeSlow,
    #[error("the container runtime's answer has a format that the driver cannot read")]
    RuntimeUnreadable,
    #[error("the container runtime has no record of the container's last run: replace the pod")]
    RuntimeForgot,
}

impl Doubt {
    /// True if the cause is usually temporary, so a retry shortly afterwards is likely to give an answer.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Changing | Self::Unseen | Self::StartedAsVariablesChanged | Self::StatusLags)
    }
}

/// Why a driver cannot check variables and built-in volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Gap {
    #[error("the driver can check environment variables and built-in volumes only with the chart's nodeIdentity")]
    NoNodeIdentity,
    #[error("the driver finds no socket of the container runtime: set the chart's runtimeSocket, and keep its hostPID")]
    NoRuntime,
    #[error(
        "the driver can check environment variables and built-in volumes only under containerd and CRI-O, and this \
         node has neither"
    )]
    OtherRuntime,
}

/// A pod that was deleted by force, and may still have an old value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    /// The pod's UID.
    pub uid: String,
    /// The pod's namespace. This and `name` are `None` if the pod was deleted before the driver started and the runtime
    /// cannot be queried.
    pub namespace: Option<String>,
    /// The pod's name.
    pub name: Option<String>,
    /// The containers that still have a process.
    pub containers: Vec<String>,
    /// The objects in the question that the pod uses. `None` if the driver has never seen the pod's spec.
    pub objects: Option<Vec<ObjectName>>,
}

/// The result of checking whether a replacement for an existing pod would get its volumes and variables now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Successor {
    /// The UID of the existing pod.
    pub pod: String,
    /// What the replacement would wait for, if anything. If the answer has a [`Gap`], only the driver's own volumes
    /// were checked.
    pub obstacle: Option<String>,
}

/// The reason that a volume is blocked, as shown by `inspect` and in the metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// A required object, key, label or owner does not exist.
    Missing,
    /// The pod may not read an object, or the driver may not read an owner.
    Forbidden,
    /// The objects do not all have the same value for the volume's `matchAnnotation`.
    Unmatched,
    /// A request to the API server has failed.
    Api,
    /// The snapshot would exceed a limit.
    Limit,
    /// The attributes are not valid for this pod or for the objects' data.
    Invalid,
    /// A system call has failed.
    Mount,
}

impl Reason {
    /// Every reason, so that a metric can show a zero for each.
    pub const ALL: [Self; 7] =
        [Self::Missing, Self::Forbidden, Self::Unmatched, Self::Api, Self::Limit, Self::Invalid, Self::Mount];
}
