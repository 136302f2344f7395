//! Counts the containers that run on an old snapshot, and posts an Event on a pod that has done so for ten minutes.
//!
//! A container can only fall behind when its volume gets a new snapshot. So this task starts scanning processes only
//! after a new snapshot, and stops when every container has caught up. A `never` volume gets no new snapshots, so it is
//! never counted.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use downward_csi_model::spec::Refresh;
use futures::FutureExt;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::cluster::Event;
use crate::context::Context;
use crate::holders::{Volume, inspect};
use crate::volumes::{Freshness, Registry};

/// The delay between a new snapshot and the first check, so that the check does not slow down the updates of the node's
/// other volumes.
const DELAY: Duration = Duration::from_secs(2);
const INTERVAL: Duration = Duration::from_secs(30);
const OLD_SNAPSHOT_WARNING_DELAY: Duration = Duration::from_secs(600);

/// Identifies one run of a container by its pod's UID, its name and its start time.
type Run = (String, String, Timestamp);

#[derive(Default)]
struct StaleContainers {
    /// When each run of a container was first seen on an old snapshot.
    since: HashMap<Run, Instant>,
    /// The pods that have received an Event since they last caught up, by UID.
    told: HashMap<String, AbortOnDropHandle<()>>,
}

pub async fn run(context: Arc<Context>, registry: Arc<Mutex<Registry>>) {
    let mut stale = StaleContainers::default();
    if !registry.lock().inherited.is_empty() {
        context.snapshot_replaced.notify_one();
    }
    loop {
        context.snapshot_replaced.notified().await;
        sleep(DELAY).await;
        // One clean check is not enough, because it can miss a container that is still starting with the old snapshot.
        let mut clean_checks = 0;
        while clean_checks < 2 {
            let is_clean = Box::pin(stale.check(&context, &registry)).await && context.cluster.pods.is_up();
            sleep(INTERVAL).await;
            let has_changed = context.snapshot_replaced.notified().now_or_never().is_some();
            clean_checks = if is_clean && !has_changed { clean_checks + 1 } else { 0 };
        }
    }
}

impl StaleContainers {
    /// Updates the counts, and posts the Events that are due. Returns true if every container is known to be up to
    /// date.
    async fn check(&mut self, context: &Arc<Context>, registry: &Mutex<Registry>) -> bool {
        let mut volumes = Volume::all(context, registry);
        volumes.retain(can_be_behind);
        let reports = inspect::judged(context, &volumes).await;

        let earlier = std::mem::take(&mut self.since);
        let mut pods = BTreeSet::new();
        for (volume, report) in volumes.iter().zip(&reports) {
            for container in report.containers.iter().filter(|container| container.snapshot == Freshness::Old) {
                let run = (report.pod_uid.clone(), container.name.clone(), container.started_at);
                let since = earlier.get(&run).copied().unwrap_or_else(Instant::now);
                self.since.insert(run, since);
                pods.insert(&report.pod_uid);
                if since.elapsed() >= OLD_SNAPSHOT_WARNING_DELAY && !self.told.contains_key(&report.pod_uid) {
                    let posting = context
                        .cluster
                        .events
                        .post_in_background(volume.pod.identity(), event(volume, &container.name));
                    self.told.insert(report.pod_uid.clone(), posting);
                }
            }
        }
        self.told.retain(|uid, _| pods.contains(uid));
        context.containers_behind.store(self.since.len(), Ordering::Relaxed);
        let containers =
            reports.iter().flat_map(|report| report.containers.iter().map(move |it| (&report.pod_uid, it)));
        let unsure = containers.filter(|(_, it)| it.snapshot == Freshness::Unsure).map(|(pod, it)| (pod, &it.name));
        let unsure = BTreeSet::from_iter(unsure).len();
        context.containers_unsure.store(unsure, Ordering::Relaxed);
        self.since.is_empty() && unsure == 0
    }
}

fn can_be_behind(volume: &Volume) -> bool {
    let pins = match volume.refresh() {
        Some(Refresh::OnRestart) => true,
        Some(Refresh::Live) => volume.pod.keeps_part_of(volume.target.volume()),
        Some(Refresh::Never) | None => false,
    };
    pins && !volume.status.is_first_snapshot
}

fn event(volume: &Volume, container: &str) -> Event {
    let message = format!(
        "container {container:?} has run on an old snapshot of volume {:?} for ten minutes: restart the \
         container, or roll its workload with `downward-csi restart`",
        volume.authors_name()
    );
    Event { warning: true, reason: "OldSnapshot", message }
}
