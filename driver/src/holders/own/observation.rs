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

/// A pod's status rounds its times down to this.
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// What a container is compared with.
#[derive(Clone, Copy)]
pub enum Baseline<'a> {
    /// One object, as the volume would take it now.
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
    /// One for each volume, in the same order.
    pub async fn of_each(context: &Context, volumes: &[Volume]) -> Vec<Result<Self, Doubt>> {
        if volumes.is_empty() {
            return Vec::new();
        }
        // A container that has no process in the process scan may start on any snapshot that is the newest from then
        // on. So the process scan counts only if the newest is the same before and after it.
        let before = join_all(volumes.iter().map(|volume| volume.records(context))).await;
        let scan = context.scanner.fresh(&context.threads).await;
        let finish = async |(volume, before): (&Volume, Option<Records>)| {
            let before = before.ok_or(Doubt::NotMounted)?;
            // After the process scan, so that these have every version that one of its processes can have.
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

    /// Whether the container's present run may have begun by this time.
    pub(super) fn is_since_start(&self, container: &ContainerUses, time: Timestamp) -> bool {
        let name = self.volume.name_of(&container.name);
        let instances = || self.scan.iter().flat_map(|scan| scan.instances(&name, container.id.as_deref()));
        let by_processes = instances().map(|instance| instance.began_after).min();
        // A process's start is reckoned back from now, so it seems later than it was once the clock has been set forward.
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
