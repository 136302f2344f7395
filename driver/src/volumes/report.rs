//! The state of each volume, for `inspect` and the metrics. It holds no value and no digest.

use std::sync::Arc;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::Volumes;
use super::blocked::{Blocked, Reason};
use crate::request::{PodIdentity, Refresh, Target};
use crate::snapshot::{Meta, SourceVersion};

/// A container's start is known to the second, and its mounts are bound a little before it.
const UNSURE: SignedDuration = SignedDuration::from_secs(2);

/// What a worker shows of itself.
#[derive(Clone, Default)]
pub struct Status {
    pub pod: Option<PodIdentity>,
    pub refresh: Option<Refresh>,
    pub mounted: bool,
    pub meta: Option<Arc<Meta>>,
    /// No container can have started on an earlier one.
    pub is_first_snapshot: bool,
    /// The cause, and since when there has been one.
    pub blocked: Option<(Blocked, Instant)>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub volumes: Vec<VolumeReport>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct VolumeReport {
    /// With `pod`, `None` if neither kubelet nor the API server has named the pod since the driver started.
    pub namespace: Option<String>,
    pub pod: Option<String>,
    pub pod_uid: String,
    pub volume: String,
    pub refresh: Option<Refresh>,
    pub state: State,
    pub taken_at: Option<Timestamp>,
    pub age_seconds: Option<i64>,
    pub sources: Vec<SourceVersion>,
    pub blocked: Option<BlockedReport>,
    /// The running containers that mount the volume.
    pub containers: Vec<ContainerReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Mounted,
    Waiting,
    AwaitingRepublish,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct BlockedReport {
    pub reason: Reason,
    pub message: String,
    pub seconds: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ContainerReport {
    pub name: String,
    pub started_at: Timestamp,
    pub snapshot: Currency,
}

/// Whether a container has the volume's newest snapshot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Currency {
    Current,
    Unsure,
    Old,
}

impl Volumes {
    pub fn report(&self) -> Report {
        let statuses: Vec<_> = {
            let registry = self.registry.lock();
            let workers = registry.workers.iter().map(|(target, handle)| {
                let status = handle.status.lock().clone();
                (target.clone(), if status.mounted { State::Mounted } else { State::Waiting }, status)
            });
            let inherited = registry.inherited.iter().map(|(target, meta)| {
                (target.clone(), State::AwaitingRepublish, Status { meta: meta.clone(), ..Status::default() })
            });
            workers.chain(inherited).collect()
        };
        let mut volumes: Vec<_> =
            statuses.into_iter().map(|(target, state, status)| self.describe(&target, state, status)).collect();
        volumes.sort_by(|a, b| (&a.namespace, &a.pod, &a.volume).cmp(&(&b.namespace, &b.pod, &b.volume)));
        Report { volumes }
    }

    fn describe(&self, target: &Target, state: State, status: Status) -> VolumeReport {
        let facts = self.cluster.pods.get(target.pod_uid());
        let mut containers = Vec::<ContainerReport>::new();
        for mount in facts.iter().flat_map(|facts| facts.mounts(target.volume())) {
            let Some(started_at) = mount.started_at else { continue };
            let snapshot = currency(&status, mount.sub_path, started_at);
            match containers.iter_mut().find(|container| container.name == mount.container) {
                Some(container) => container.snapshot = container.snapshot.max(snapshot),
                None => containers.push(ContainerReport { name: mount.container.clone(), started_at, snapshot }),
            }
        }
        let Status { pod, refresh, meta, blocked, .. } = status;
        let from_api = facts.map(|facts| (facts.namespace.clone(), facts.source.name.clone()));
        let (namespace, pod) = pod.map(|pod| (pod.namespace, pod.name)).or(from_api).unzip();
        VolumeReport {
            namespace,
            pod,
            pod_uid: target.pod_uid().to_owned(),
            volume: target.volume().to_owned(),
            refresh: refresh.or(meta.as_ref().map(|meta| meta.refresh)),
            state,
            taken_at: meta.as_ref().map(|meta| meta.taken_at),
            age_seconds: meta.as_ref().map(|meta| Timestamp::now().duration_since(meta.taken_at).as_secs()),
            sources: meta.map(|meta| meta.sources.clone()).unwrap_or_default(),
            blocked: blocked.map(|(Blocked { reason, message }, since)| BlockedReport {
                reason,
                message,
                seconds: since.elapsed().as_secs(),
            }),
            containers,
        }
    }
}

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
