//! Reports whether each running container has its volume's newest snapshot, for `inspect` and the metric.

use std::time::Duration;

use downward_csi_model::protocol::{Question, Verdict};
use downward_csi_model::spec::Refresh;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::own::{Baseline, Observation, Volume, reading};
use crate::context::Context;
use crate::volumes::{Registry, Report, VolumeReport};

/// The longest that a report waits for the kernel or the API server. An operator needs `inspect` most when a node is in
/// trouble, and the command itself gives up after 10 s.
const JUDGE_TIMEOUT: Duration = Duration::from_secs(4);

pub async fn report(context: &Context, registry: &Mutex<Registry>) -> Report {
    let statuses = registry.lock().statuses();
    let (mut reports, mut volumes) = (Vec::new(), Vec::new());
    for (target, status) in statuses {
        match context.cluster.pods.get(target.pod_uid()) {
            None => reports.push(status.describe(&target, None)),
            Some(pod) => volumes.push(Volume { target, status, pod }),
        }
    }
    let judged = timeout(JUDGE_TIMEOUT, judged(context, &volumes)).await;
    Report::of(reports.into_iter().chain(judged.unwrap_or_else(|_| volumes.iter().map(unjudged).collect())))
}

/// Returns a report for each volume, in the same order, with a verdict on each running container.
pub async fn judged(context: &Context, volumes: &[Volume]) -> Vec<VolumeReport> {
    let mut reports: Vec<_> = volumes.iter().map(unjudged).collect();
    if reports.iter().all(|report| report.containers.is_empty()) {
        return reports;
    }
    // A `never` volume has only one snapshot, so compare it with the objects in the API instead.
    let everything = Question::default();
    let now = join_all(volumes.iter().map(async |volume| match volume.refresh() {
        Some(Refresh::Never) => reading::now(context, volume, &everything).await,
        _ => reading::Now::new(),
    }));
    let now = now.await;
    for ((report, observation), now) in reports.iter_mut().zip(Observation::of_each(context, volumes).await).zip(now) {
        let Ok(observation) = observation else { continue };
        for reported in &mut report.containers {
            let Some(container) = observation.volume.pod.uses.container(&reported.name) else { continue };
            let by_objects = now.iter().map(|(name, now)| match now {
                Ok(now) => observation.verdict(container, Baseline::Object(name, now)),
                Err(doubt) => Verdict::Unknown(doubt.clone()),
            });
            reported.snapshot = by_objects.fold(observation.verdict(container, Baseline::Newest), Verdict::max).into();
        }
    }
    reports
}

fn unjudged(volume: &Volume) -> VolumeReport {
    volume.status.clone().describe(&volume.target, Some(volume.pod.clone()))
}
