//! One consistent observation of a volume and its containers, from which each container is judged.

use std::sync::Arc;

use downward_csi_model::pod::{ContainerUses, Stage};
use downward_csi_model::protocol::Doubt;
use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::ObjectName;
use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::volume::{Marks, Volume};
use crate::containers::ScanResult;
use crate::context::Context;
use crate::store::{History, Records, VariablesVersion};

/// The precision of the times in a pod's status, which are rounded down.
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// What a container is compared with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// The key digests of one object's current value, limited to the keys that the volume uses.
    Object(&'a ObjectName, &'a KeyDigests),
    /// The volume's newest snapshot, with all of its sources.
    Newest,
}

pub struct Observation {
    pub volume: Volume,
    pub(super) records: Records,
    pub(super) variables_versions: Vec<VariablesVersion>,
    pub(super) marks: Marks,
    pub(super) history: Arc<History>,
    pub(super) scan: ScanResult,
}

impl Observation {
    /// Observes each volume, and returns the results in the same order.
    pub async fn of_each(context: &Context, volumes: &[Volume]) -> Vec<Result<Self, Doubt>> {
        if volumes.is_empty() {
            return Vec::new();
        }
        // A container with no process in the scan may start on any snapshot that is the newest from then on. So the
        // scan is valid only if the newest snapshot is the same before and after it.
        let before = join_all(volumes.iter().map(|volume| volume.records(context))).await;
        let scan = context.scanner.fresh(&context.threads).await;
        let finish = async |(volume, before): (&Volume, Option<Records>)| {
            let before = before.ok_or(Doubt::NotMounted)?;
            // Read the versions after the scan, so that they include every version that a scanned process can have.
            let variables_versions = volume.variables_versions(context).await;
            let marks = volume.marks(context, &before).await;
            let is_unchanged = |after: &Records| after.newest == before.newest && after.meta == before.meta;
            let records = volume.records(context).await.filter(is_unchanged).ok_or(Doubt::Changing)?;
            // The pod's status may have caught up with its processes since the question began.
            let uid = volume.target.pod_uid();
            let pod = context.cluster.pods.get(uid).unwrap_or_else(|| volume.pod.clone());
            let (volume, history) = (Volume { pod, ..volume.clone() }, context.histories.get(uid));
            Ok(Self { volume, records, variables_versions, marks, history, scan: scan.clone() })
        };
        join_all(volumes.iter().zip(before).map(finish)).await
    }

    /// True when the container's current run may have started at or before `time`.
    pub(super) fn is_since_start(&self, container: &ContainerUses, time: Timestamp) -> bool {
        let name = self.volume.name_of(&container.name);
        let instances = || self.scan.iter().flat_map(|scan| scan.instances(&name, container.id.as_deref()));
        let by_processes = instances().map(|instance| instance.began_after).min();
        // A process's start time is computed backwards from now, so it appears too late if the clock has been set
        // forward. Check the time in the pod's status too.
        let is_described = instances().all(|instance| container.id.as_ref().is_some_and(|id| instance.has_id(id)));
        let by_status = match container.stage {
            Stage::Running { since } if is_described => since,
            _ => None,
        };
        match by_processes {
            Some(start) => {
                start.is_none_or(|start| start <= time) || by_status.is_some_and(|start| start + SECOND <= time)
            }
            None => by_status.is_none_or(|start| start <= time),
        }
    }
}
