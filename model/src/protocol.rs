//! The question that the commands ask a node's driver, and its answer. Both travel as JSON, and both sides use these
//! types. Neither holds a value or a digest.

use serde::{Deserialize, Serialize};

use crate::pod::Route;
use crate::source::{Kind, ObjectName, Version};

/// A command and a driver work together only if theirs are equal. Raise it whenever a word changes its meaning.
pub const VERSION: u32 = 3;

/// The ConfigMaps that Kubernetes and OpenShift put in every pod's token volume. Nobody rotates them with these commands.
const CLUSTER_CAS: [&str; 2] = ["kube-root-ca.crt", "openshift-service-ca.crt"];

/// Asks what the containers of some pods have of some objects.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Question {
    /// `None` asks about every namespace.
    pub namespace: Option<String>,
    /// With none, the question is about every object that the pods use.
    pub objects: Vec<ObjectName>,
    /// The UIDs of all the pods that the API server has for this node and namespace. The driver describes no other pod
    /// that exists, so whoever may not list a namespace's pods does not learn of them here.
    pub pods: Vec<String>,
    /// The `resourceVersion` of the list that those came from.
    pub listed_at: String,
    /// What the asker has just read of the objects. A volume that was made from that version needs no read.
    pub versions: Vec<Seen>,
    /// The UIDs of the pods for which to find out whether a successor could start.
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

/// The state that an object was in when it was read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seen {
    /// The object's namespace.
    pub namespace: String,
    /// Its kind and name.
    pub object: ObjectName,
    /// `None` if it did not exist.
    pub version: Option<Version>,
}

/// The answer to a [`Question`]. Whatever it leaves out is unknown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Answer {
    /// The driver's [`VERSION`].
    pub version: u32,
    /// One for each use that the driver has judged.
    pub findings: Vec<Finding>,
    /// The versions that those were judged against.
    pub versions: Vec<Seen>,
    /// Why the driver judges only its own volumes, if so.
    pub gap: Option<Gap>,
    /// Pods that the API server has forgotten, and whose containers may still run.
    pub strays: Vec<Stray>,
    /// Whether the driver has yet to hear of a deletion that the asker knows of. It may then have missed a stray.
    pub is_lagging: bool,
    /// One for each of [`Question::successors`] that the driver could check in time.
    pub successors: Vec<Successor>,
}

/// What one container has of one object by one route.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Finding {
    /// The pod's UID.
    pub pod: String,
    /// The container's name.
    pub container: String,
    /// The object, which is in the pod's namespace.
    pub object: ObjectName,
    /// How it reaches the container.
    pub route: Route,
    /// What the container has of it.
    pub verdict: Verdict,
    /// What the container had in its last run. The verdict of a container between two runs is about the next run.
    #[serde(default)]
    pub last_run: LastRun,
    /// Why the volume cannot take a new snapshot, if the route is a volume of the driver.
    pub blocked: Option<Reason>,
}

/// Whether a container that has crashed or exited last ran with an earlier value, from best to worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LastRun {
    /// The last run had what the API has now, or the container has never run, or the verdict covers its last run.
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

/// What a container has, in the order in which one mount's verdict overrules another's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Verdict {
    /// It started with what the API has now, or it has that and is known to have reloaded.
    Current,
    /// Its files have changed while it ran, and its signal has yet to be sent.
    SignalDue,
    /// Its files have changed while it ran, and nothing shows that its program has read them.
    Delivered,
    /// The driver cannot tell.
    Unknown(Doubt),
    /// It has an earlier value, and will reload by itself when the new files arrive.
    FilesDue,
    /// It has an earlier value, and keeps that until it restarts or is replaced.
    Old,
}

/// Why a driver cannot tell what a container has. The text says what to do, where something can be done.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Doubt {
    #[error("the volume is not mounted yet")]
    NotMounted,
    #[error("the volume is changing just now")]
    Changing,
    #[error(
        "the driver finds no process of the container that has the volume: it has just started or exited, has changed \
         its root directory, or runs in a virtual machine"
    )]
    Unseen,
    #[error(
        "the container has a snapshot of which the driver has no record, as after an upgrade of the driver: replace \
         the pod"
    )]
    Unrecorded,
    #[error("the container has no process, and gets the old value if it is starting just now")]
    Prepared,
    #[error("the container has started, or is starting, just as its variables changed: restart it to be sure")]
    StartedAsVariablesChanged,
    #[error("the container has yet to start, and kubelet may give it an old value from its cache")]
    Starting,
    #[error("the pod's status does not show the container's latest run yet")]
    StatusLags,
    #[error(
        "the container has a variable that may come from a key which the object has lost, or else from the runtime or \
         a device: replace the pod"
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
        "the driver has no token of the pod to read the object with: after a restart of the driver, kubelet sends one \
         within two minutes, unless the pod is terminating"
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
    #[error("the container runtime's answer has a form that the driver does not know")]
    RuntimeUnreadable,
    #[error("the container runtime has no record of the container's last run: replace the pod")]
    RuntimeForgot,
}

impl Doubt {
    /// Whether another check in a moment may well clear it.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Changing | Self::Unseen | Self::StartedAsVariablesChanged | Self::StatusLags)
    }
}

/// Why a driver cannot judge variables and built-in volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum Gap {
    #[error("the driver judges variables and built-in volumes only with the chart's nodeIdentity")]
    NoNodeIdentity,
    #[error("the driver finds no socket of the container runtime: set the chart's runtimeSocket, and keep its hostPID")]
    NoRuntime,
    #[error(
        "the driver judges variables and built-in volumes only under containerd and CRI-O, and this node has neither"
    )]
    OtherRuntime,
}

/// A pod that was deleted by force, and may still have an old value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Stray {
    /// The pod's UID.
    pub uid: String,
    /// With `name`, `None` if the pod went before the driver started, and the runtime cannot be asked.
    pub namespace: Option<String>,
    /// The pod's name.
    pub name: Option<String>,
    /// The containers that have a process.
    pub containers: Vec<String>,
    /// Those of the objects in question that it uses. `None` if the driver has never seen its spec.
    pub objects: Option<Vec<ObjectName>>,
}

/// Whether a new pod like an existing one would get its volumes and variables now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Successor {
    /// The UID of the existing pod.
    pub pod: String,
    /// What it would wait for. Under a [`Gap`], only the driver's own volumes were checked.
    pub obstacle: Option<String>,
}

/// The kind of thing that blocks a volume, as `inspect` and the metrics name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Reason {
    /// A required object, key, label or owner does not exist.
    Missing,
    /// The pod may not read an object, or the driver an owner.
    Forbidden,
    /// The objects differ in the volume's `matchAnnotation`.
    Unmatched,
    /// A request to the API server has failed.
    Api,
    /// The snapshot would pass a limit.
    Limit,
    /// The attributes do not fit the pod or the data.
    Invalid,
    /// A system call has failed.
    Mount,
}

impl Reason {
    /// Every reason, so that a metric can show a zero for each.
    pub const ALL: [Self; 7] =
        [Self::Missing, Self::Forbidden, Self::Unmatched, Self::Api, Self::Limit, Self::Invalid, Self::Mount];
}
