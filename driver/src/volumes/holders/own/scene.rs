//! One steady look at a volume and at its containers, from which each of them is judged.

use std::sync::Arc;

use futures::future::join_all;
use jiff::{SignedDuration, Timestamp};

use super::volume::{Marks, Volume};
use super::{files, variables};
use crate::protocol::{Doubt, Verdict};
use crate::snapshot::Imprints;
use crate::source::ObjectName;
use crate::store::{Edition, History, Records};
use crate::uses::{ContainerUses, Stage};
use crate::volumes::census::Look;
use crate::volumes::context::Context;
use crate::volumes::holders::judge::{self, Reload};
use crate::volumes::signal_requests;

/// A pod's status rounds its times down to this.
pub const SECOND: SignedDuration = SignedDuration::from_secs(1);

/// What a container is compared with.
#[derive(Clone, Copy)]
pub enum Standard<'a> {
    /// One object, as the volume would take it now.
    Object(&'a ObjectName, &'a Imprints),
    /// The volume's newest snapshot, with all of its sources.
    Newest,
}

pub struct Scene {
    pub volume: Volume,
    pub(super) records: Records,
    pub(super) editions: Vec<Edition>,
    pub(super) marks: Marks,
    pub(super) history: Arc<History>,
    pub(super) look: Look,
}

impl Scene {
    /// One for each volume, in the same order.
    pub async fn of_each(context: &Context, volumes: &[Volume]) -> Vec<Result<Self, Doubt>> {
        if volumes.is_empty() {
            return Vec::new();
        }
        // A container that has no process in the census may start on any snapshot that is the newest from then on. So
        // the census counts only if the newest is the same before and after it.
        let before = join_all(volumes.iter().map(|volume| volume.records(context))).await;
        let look = context.looks.fresh(&context.threads).await;
        let finish = async |(volume, before): (&Volume, Option<Records>)| {
            let before = before.ok_or(Doubt::NotMounted)?;
            // After the census, so that these have every edition that one of its processes can have.
            let editions = volume.editions(context).await;
            let marks = volume.marks(context, &before).await;
            let is_steady = |after: &Records| after.newest == before.newest && after.meta == before.meta;
            let records = volume.records(context).await.filter(is_steady).ok_or(Doubt::Changing)?;
            // The pod's status may have caught up with its processes since the question began.
            let uid = volume.target.pod_uid();
            let pod = context.cluster.pods.get(uid).unwrap_or_else(|| volume.pod.clone());
            let (volume, history) = (Volume { pod, ..volume.clone() }, context.histories.get(uid));
            Ok(Self { volume, records, editions, marks, history, look: look.clone() })
        };
        join_all(volumes.iter().zip(before).map(finish)).await
    }

    /// What the container has by its files and by its variables, whichever is worse.
    pub fn verdict(&self, container: &ContainerUses, standard: Standard) -> Verdict {
        let of_files = files::evidence(self, container, standard).into_iter();
        let of_files = of_files.map(|evidence| judge::verdict(evidence, self.reload(container)));
        let of_variables = variables::evidence(self, container, standard);
        let of_variables = of_variables.map(|it| judge::verdict(it, Reload::by_annotation(container.reloads)));
        of_files.chain(of_variables).max().unwrap_or(Verdict::Current)
    }

    fn reload(&self, container: &ContainerUses) -> Reload {
        let requests = signal_requests::of(&self.volume.pod, self.volume.target.volume());
        let wants_signal = requests.iter().any(|request| request.container == container.name);
        let has_changed = || self.is_since_start(container, files::last_change(&self.records, Standard::Newest));
        match container.reloads {
            true => Reload::Declared,
            false if wants_signal && self.marks.sent.contains(&container.name) => Reload::SignalSent,
            // The one container that gets none is one whose annotation came after the pod's signals for these files.
            false if wants_signal && !(self.marks.is_settled && has_changed()) => Reload::SignalDue,
            false => Reload::Nothing,
        }
    }

    /// Whether the container's present run may have begun by this time.
    pub(super) fn is_since_start(&self, container: &ContainerUses, time: Timestamp) -> bool {
        let name = self.volume.name_of(&container.name);
        let instances = || self.look.iter().flat_map(|census| census.instances(&name, container.id.as_deref()));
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
