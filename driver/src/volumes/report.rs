//! The state of each volume, for `inspect` and the metrics. A report contains no values and no digests.

use std::sync::Arc;

use downward_csi_model::call::{PodIdentity, Target};
use downward_csi_model::protocol::{Reason, Verdict};
use downward_csi_model::render::{Meta, SourceVersion};
use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::spec::Refresh;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::blocked::Blocked;
use super::plan::Plan;
use crate::cluster::PodFacts;

/// The state that a volume's worker publishes for the rest of the driver.
#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub pod: Option<PodIdentity>,
    pub refresh: Option<Refresh>,
    pub plan: Option<Arc<Plan>>,
    pub meta: Option<Arc<Meta>>,
    /// True when the mounted snapshot is the volume's first, so no container can have started with an earlier one.
    pub is_first_snapshot: bool,
    /// The immutable objects that the volume keeps, even if they are deleted or recreated.
    pub kept: Vec<ObjectName>,
    /// Why the volume is blocked, and since when it has been blocked for any cause.
    pub blocked: Option<(Blocked, Instant)>,
}

impl Default for Status {
    fn default() -> Self {
        Self {
            state: State::Waiting,
            pod: None,
            refresh: None,
            plan: None,
            meta: None,
            is_first_snapshot: false,
            kept: Vec::new(),
            blocked: None,
        }
    }
}

/// What `inspect -o json` prints.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// Every volume that is mounted or is waiting to be mounted.
    pub volumes: Vec<VolumeReport>,
}

/// The state of one volume.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeReport {
    /// The pod's namespace. This and `pod` are `None` if neither kubelet nor the API server has named the pod since the
    /// driver started.
    pub namespace: Option<String>,
    /// The pod's name.
    pub pod: Option<String>,
    /// The pod's UID. It comes from the target's path, so it is always known.
    pub pod_uid: String,
    /// The name that the pod's author gave the volume.
    pub volume: String,
    /// The refresh mode. `None` if neither a publish nor the mounted snapshot has given it.
    pub refresh: Option<Refresh>,
    /// Whether the volume is mounted.
    pub state: State,
    /// When the newest snapshot was rendered.
    pub taken_at: Option<Timestamp>,
    /// The seconds since `taken_at`.
    pub age_seconds: Option<i64>,
    /// The version of each source that the newest snapshot was made from.
    pub sources: Vec<SourceVersion>,
    /// Why the volume is waiting or cannot refresh.
    pub blocked: Option<BlockedReport>,
    /// The running containers that mount the volume, or take variables from it.
    pub containers: Vec<ContainerReport>,
}

/// Whether a volume is mounted, and whether this run of the driver manages it yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The volume is mounted, and has a snapshot.
    Mounted,
    /// The volume has no snapshot yet, so its pod cannot start.
    Waiting,
    /// An earlier run of the driver mounted the volume, and kubelet has not yet published it to this run.
    AwaitingRepublish,
}

/// Why a volume cannot take a snapshot.
#[derive(Debug, Serialize, Deserialize)]
pub struct BlockedReport {
    /// The kind of cause.
    pub reason: Reason,
    /// The cause and its fix, as in the pod's Event.
    pub message: String,
    /// How long the volume has been blocked, by this cause or an earlier one.
    pub seconds: u64,
}

/// A running container that mounts a volume.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerReport {
    /// The container's name in the pod.
    pub name: String,
    /// When the container started, to the second, according to the pod's status.
    pub started_at: Timestamp,
    /// Whether the container has the newest snapshot.
    pub snapshot: Freshness,
}

/// Whether a container has the volume's newest snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Freshness {
    /// The container has the newest snapshot.
    Current,
    /// The container's files changed while it was running, and nothing shows that its program has read them again.
    Delivered,
    /// The driver cannot tell.
    Unsure,
    /// The container has an earlier snapshot, or its `never` volume has a value that is no longer in the API.
    Old,
}

impl From<Verdict> for Freshness {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Current => Self::Current,
            Verdict::SignalDue | Verdict::Delivered => Self::Delivered,
            Verdict::Unknown(_) => Self::Unsure,
            Verdict::FilesDue | Verdict::Old => Self::Old,
        }
    }
}

impl Report {
    pub(crate) fn of(volumes: impl Iterator<Item = VolumeReport>) -> Self {
        let mut volumes: Vec<_> = volumes.collect();
        volumes.sort_by(|a, b| (&a.namespace, &a.pod, &a.volume).cmp(&(&b.namespace, &b.pod, &b.volume)));
        Self { volumes }
    }
}

impl Status {
    pub fn inherited(meta: Option<Arc<Meta>>) -> Self {
        Self { state: State::AwaitingRepublish, meta, ..Self::default() }
    }

    /// The objects that the volume is known to use, without reading its records.
    pub fn objects(&self) -> impl Iterator<Item = ObjectName> {
        let sources = self.meta.iter().flat_map(|meta| &meta.sources);
        let in_meta = sources.filter_map(|it| Some(ObjectName { kind: Kind::parse(&it.kind)?, name: it.name.clone() }));
        in_meta.chain(self.plan.iter().flat_map(|plan| plan.spec.all_objects().cloned()))
    }

    /// Builds the volume's report, with every container marked `unsure`. `holders::inspect` fills in the verdicts.
    pub fn describe(self, target: &Target, facts: Option<Arc<PodFacts>>) -> VolumeReport {
        let mut containers = Vec::<ContainerReport>::new();
        let mounts = facts.iter().flat_map(|facts| facts.mounts(target.volume())).map(|it| (&it.container, &it.status));
        let readers =
            facts.iter().flat_map(|facts| facts.readers(target.volume())).map(|it| (&it.container, &it.status));
        for (name, status) in mounts.chain(readers) {
            if let Some(started_at) = status.started_at.filter(|_| containers.iter().all(|known| known.name != *name)) {
                containers.push(ContainerReport { name: name.clone(), started_at, snapshot: Freshness::Unsure });
            }
        }
        let Self { state, pod, refresh, meta, blocked, .. } = self;
        // Kubelet never republishes the volumes of a terminating pod, so do not report such a volume as awaiting that.
        let is_ending = state == State::AwaitingRepublish && facts.as_ref().is_some_and(|facts| facts.deleting);
        let volume = facts.as_ref().map_or(target.volume(), |it| it.volumes.authors_name(target.volume())).to_owned();
        let from_api = facts.map(|facts| (facts.namespace.clone(), facts.source.name.clone()));
        let (namespace, pod) = pod.map(|pod| (pod.namespace, pod.name)).or(from_api).unzip();
        VolumeReport {
            namespace,
            pod,
            pod_uid: target.pod_uid().to_owned(),
            volume,
            refresh: refresh.or(meta.as_ref().map(|meta| meta.refresh)),
            state: if is_ending { State::Mounted } else { state },
            taken_at: meta.as_ref().map(|meta| meta.taken_at),
            age_seconds: meta.as_ref().map(|meta| Timestamp::now().duration_since(meta.taken_at).as_secs()),
            sources: meta.map(|meta| meta.sources.clone()).unwrap_or_default(),
            blocked: blocked.map(|(Blocked { cause, message }, since)| BlockedReport {
                reason: cause.reason(),
                message,
                seconds: since.elapsed().as_secs(),
            }),
            containers,
        }
    }
}
