//! The state of each volume, for `inspect` and the metrics. It holds no value and no digest.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::blocked::{Blocked, Reason};
use super::output::Plan;
use crate::cluster::PodFacts;
use crate::request::{PodIdentity, Refresh, Target};
use crate::snapshot::{Meta, SourceVersion};

/// A container's start is known to the second, and its mounts are bound a little before it.
const UNSURE: SignedDuration = SignedDuration::from_secs(2);

/// What a worker shows of itself.
#[derive(Clone)]
pub struct Status {
    pub state: State,
    pub pod: Option<PodIdentity>,
    pub refresh: Option<Refresh>,
    pub plan: Option<Arc<Plan>>,
    pub meta: Option<Arc<Meta>>,
    /// No container can have started on an earlier one.
    pub is_first_snapshot: bool,
    /// The cause, and since when there has been one.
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
            blocked: None,
        }
    }
}

/// What `inspect -o json` prints.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    /// Every volume that is mounted or waits.
    pub volumes: Vec<VolumeReport>,
}

/// The state of one volume.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeReport {
    /// With `pod`, `None` if neither kubelet nor the API server has named the pod since the driver started.
    pub namespace: Option<String>,
    /// The pod's name.
    pub pod: Option<String>,
    /// From the target's path, and so always known.
    pub pod_uid: String,
    /// The volume's name in the pod.
    pub volume: String,
    /// `None` if neither a publish nor the mounted snapshot has given the mode.
    pub refresh: Option<Refresh>,
    /// Whether the volume is mounted.
    pub state: State,
    /// When the newest snapshot was rendered.
    pub taken_at: Option<Timestamp>,
    /// The time since `taken_at`.
    pub age_seconds: Option<i64>,
    /// What the newest snapshot was made from.
    pub sources: Vec<SourceVersion>,
    /// Why the volume waits or cannot refresh.
    pub blocked: Option<BlockedReport>,
    /// The running containers that mount the volume, or take variables from it.
    pub containers: Vec<ContainerReport>,
}

/// How far a volume has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// It has a snapshot.
    Mounted,
    /// It has had no snapshot yet, so its pod cannot start.
    Waiting,
    /// An earlier run of the driver mounted it, and kubelet has not published it to this run.
    AwaitingRepublish,
}

/// Why a volume takes no snapshot.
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
    /// From the pod's status, to the second.
    pub started_at: Timestamp,
    /// Whether it sees the newest snapshot.
    pub snapshot: Currency,
}

/// Whether a container has the volume's newest snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Currency {
    /// It has.
    Current,
    /// The driver cannot tell.
    Unsure,
    /// It has an earlier one, or its `never` volume has a value that the API no longer has.
    Old,
}

impl Report {
    pub(super) fn of(volumes: impl Iterator<Item = VolumeReport>) -> Self {
        let mut volumes: Vec<_> = volumes.collect();
        volumes.sort_by(|a, b| (&a.namespace, &a.pod, &a.volume).cmp(&(&b.namespace, &b.pod, &b.volume)));
        Self { volumes }
    }
}

impl Status {
    pub fn inherited(meta: Option<Arc<Meta>>) -> Self {
        Self { state: State::AwaitingRepublish, meta, ..Self::default() }
    }

    pub fn describe(self, target: &Target, facts: Option<Arc<PodFacts>>) -> VolumeReport {
        let mut containers = Vec::<ContainerReport>::new();
        let mounts = facts.iter().flat_map(|facts| facts.mounts(target.volume()));
        let mounts = mounts.map(|mount| (&mount.container, &mount.status, mount.sub_path));
        // Variables stay as they were at the container's start, as a `subPath` does.
        let readers = facts.iter().flat_map(|facts| facts.readers(target.volume()));
        for (name, status, sub_path) in
            mounts.chain(readers.map(|reader| (&reader.container, &reader.status, reader.is_pinned)))
        {
            let Some(started_at) = status.started_at else { continue };
            let snapshot = currency(&self, sub_path, started_at);
            match containers.iter_mut().find(|container| container.name == *name) {
                Some(container) => container.snapshot = container.snapshot.max(snapshot),
                None => containers.push(ContainerReport { name: name.clone(), started_at, snapshot }),
            }
        }
        let Self { state, pod, refresh, meta, blocked, .. } = self;
        // Kubelet never republishes for a pod that is terminating, so its volume awaits nothing.
        let is_ending = state == State::AwaitingRepublish && facts.as_ref().is_some_and(|facts| facts.deleting);
        let from_api = facts.map(|facts| (facts.namespace.clone(), facts.source.name.clone()));
        let (namespace, pod) = pod.map(|pod| (pod.namespace, pod.name)).or(from_api).unzip();
        VolumeReport {
            namespace,
            pod,
            pod_uid: target.pod_uid().to_owned(),
            volume: target.volume().to_owned(),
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

/// What timestamps say. `holders::inspect` overrules it wherever it can see the container's processes.
fn currency(status: &Status, sub_path: bool, started_at: Timestamp) -> Currency {
    let Some(meta) = &status.meta else { return Currency::Unsure };
    let lead = started_at.duration_since(meta.taken_at);
    match meta.refresh {
        Refresh::Never => Currency::Current,
        Refresh::Live if !sub_path => Currency::Current,
        _ if status.is_first_snapshot || lead >= UNSURE => Currency::Current,
        _ if lead > -UNSURE => Currency::Unsure,
        _ => Currency::Old,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_is_old_only_if_it_began_well_before_a_later_snapshot() {
        use {Currency::*, Refresh::*};
        let taken_at = Timestamp::from_second(1000).unwrap();
        for (refresh, sub_path, is_first_snapshot, started, expected) in [
            (OnRestart, false, false, 998, Old),
            (OnRestart, false, false, 999, Unsure),
            (OnRestart, false, false, 1001, Unsure),
            (OnRestart, false, false, 1002, Current),
            (OnRestart, false, true, 1000, Current),
            (Live, false, false, 900, Current),
            (Live, true, false, 900, Old),
            (Never, true, false, 1000, Current),
        ] {
            let meta = Some(Arc::new(Meta { format: 1, refresh, taken_at, sources: Vec::new() }));
            let status = Status { meta, is_first_snapshot, ..Status::default() };
            let found = currency(&status, sub_path, Timestamp::from_second(started).unwrap());
            assert_eq!(found, expected, "{refresh} {sub_path} {is_first_snapshot} {started}");
        }
    }
}
