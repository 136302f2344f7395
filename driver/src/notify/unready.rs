//! Posts an Event on a pod that is not ready and has an old snapshot. Its program may be waiting for a change that the
//! running container will never see.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::spec::Refresh;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::cluster::Event;
use crate::context::Context;
use crate::holders::{Volume, inspect};
use crate::volumes::{Freshness, Registry};

/// The interval between checks. A pod is inspected only if it was unready at two checks in a row, so a pod that is just
/// starting causes no work.
const INTERVAL: Duration = Duration::from_secs(20);

pub async fn run(context: Arc<Context>, registry: Arc<Mutex<Registry>>) {
    let (mut unready, mut told) = (HashSet::new(), HashMap::new());
    loop {
        sleep(INTERVAL).await;
        let pods = context
            .cluster
            .pods
            .all()
            .into_iter()
            .filter(|pod| pod.has_run && pod.is_unready && !pod.deleting && !pod.is_finished);
        let earlier = std::mem::replace(&mut unready, pods.map(|pod| pod.source.version.uid.clone()).collect());
        told.retain(|uid, _| unready.contains(uid));
        if unready.is_disjoint(&earlier) {
            continue;
        }
        let mut volumes = Volume::all(&context, &registry);
        volumes.retain(|volume| {
            let uid = volume.target.pod_uid();
            unready.contains(uid) && earlier.contains(uid) && !told.contains_key(uid) && can_hide_a_change(volume)
        });
        for (volume, report) in volumes.iter().zip(Box::pin(inspect::judged(&context, &volumes)).await) {
            if let Some(container) = report.containers.iter().find(|container| container.snapshot == Freshness::Old) {
                let post =
                    || context.cluster.events.post_in_background(volume.pod.identity(), event(volume, &container.name));
                told.entry(report.pod_uid.clone()).or_insert_with(post);
            }
        }
    }
}

fn can_hide_a_change(volume: &Volume) -> bool {
    match volume.refresh() {
        Some(Refresh::OnRestart) => !volume.status.is_first_snapshot,
        Some(Refresh::Never) => true,
        Some(Refresh::Live) | None => false,
    }
}

fn event(volume: &Volume, container: &str) -> Event {
    let name = volume.authors_name();
    let message = format!(
        "the pod is not ready, and container {container:?} does not see the latest change of volume {name:?}. If its \
         program is waiting for that change, make the volume live and then replace the pod. To make it live, set \
         refresh: live on the volume, or give an adopted pod the annotation adopt.downward.csi/{name}: live"
    );
    Event { warning: true, reason: "OldSnapshot", message }
}
