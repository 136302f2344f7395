//! Says, for `inspect` and the metric, whether each running container has its volume's newest snapshot.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::holding::{self, Holding};
use super::reading;
use super::variables::{self, Verdict};
use super::volume::{Volume, editions_of, records_of};
use crate::request::Refresh;
use crate::store::Edition;
use crate::volumes::context::Context;
use crate::volumes::registry::Registry;
use crate::volumes::report::{Currency, Report, VolumeReport};

/// An operator needs `inspect` most on a node that is in trouble, so it never waits longer than this for the kernel or
/// for the API server. The command itself gives up after 10 s.
const PATIENCE: Duration = Duration::from_secs(4);

pub async fn report(context: &Context, registry: &Mutex<Registry>) -> Report {
    let statuses = registry.lock().statuses();
    let (mut reports, mut frozen, mut refreshing) = (Vec::new(), Vec::new(), Vec::new());
    for (target, status) in statuses {
        match context.cluster.pods.get(target.pod_uid()) {
            None => reports.push(status.describe(&target, None)),
            Some(pod) => {
                let volume = Volume { target, status, pod };
                if volume.refresh() == Some(Refresh::Never) { frozen.push(volume) } else { refreshing.push(volume) }
            }
        }
    }
    let frozen = join_all(frozen.iter().map(|volume| async {
        timeout(PATIENCE, by_objects(context, volume)).await.unwrap_or_else(|_| in_doubt(volume))
    }));
    let (frozen, exact) = tokio::join!(frozen, timeout(PATIENCE, by_processes(context, &refreshing)));
    let refreshing = exact.unwrap_or_else(|_| refreshing.iter().map(by_start_times).collect());
    Report::of(reports.into_iter().chain(frozen).chain(refreshing))
}

/// A container whose processes cannot be seen keeps the verdict that its start time gives.
pub async fn by_processes(context: &Context, volumes: &[Volume]) -> Vec<VolumeReport> {
    let mut reports: Vec<_> = volumes.iter().map(by_start_times).collect();
    if reports.iter().all(|report| report.containers.is_empty()) {
        return reports;
    }
    let look = context.looks.fresh(&context.threads).await;
    let Ok(census) = &*look else { return reports };
    let written = records_of(context, volumes).await.into_iter().zip(editions_of(context, volumes).await);
    for ((volume, report), (records, editions)) in volumes.iter().zip(&mut reports).zip(written) {
        let Some(records) = records else { continue };
        for container in &mut report.containers {
            let files = match holding::find(census, volume, &records, &container.name) {
                Holding::Running(parts) => currency(Some(parts.iter().all(|part| part.is_newest))),
                _ if volume.is_mounted_by(&container.name) => continue,
                _ => Currency::Current,
            };
            let is_newest = |edition: &Edition| Some(edition.last_read.is_none());
            let verdict = |reader| variables::ask(Some(census), volume, reader, &editions, is_newest);
            container.snapshot = files.max(match volume.reader(&container.name).map(verdict) {
                None => Currency::Current,
                Some(Verdict::All(is_newest)) => currency(Some(is_newest)),
                Some(Verdict::Mixed | Verdict::Unrecorded) => Currency::Unsure,
            });
        }
    }
    reports
}

/// A `never` volume has one snapshot, which is old once the API has something else.
async fn by_objects(context: &Context, volume: &Volume) -> VolumeReport {
    let mut report = by_start_times(volume);
    let spec = reading::spec(context, volume).await;
    let names: Option<BTreeSet<_>> = spec.map(|spec| spec.all_objects().cloned().collect());
    if report.containers.is_empty() || names.as_ref().is_some_and(BTreeSet::is_empty) {
        return report;
    }
    let names = names.unwrap_or_default();
    let known = volume.records(context).await.zip(reading::read(context, volume, names.clone()).await.ok());
    let editions = volume.editions(context).await;
    for container in &mut report.containers {
        let worst = known.as_ref().and_then(|(records, now)| {
            let parts = holding::newest(volume, records, &container.name);
            let reader = volume.reader(&container.name);
            let of_object = |name| {
                let files = parts.iter().map(move |part| reading::is_current(records, part, name, now));
                let own = editions.last().and_then(|edition| edition.imprints.as_ref());
                files.chain(reader.map(|reader| own?.give_the_same_variables(now, name, &reader.variables)))
            };
            names.iter().flat_map(of_object).map(currency).max()
        });
        container.snapshot = worst.unwrap_or(Currency::Unsure);
    }
    report
}

fn currency(is_current: Option<bool>) -> Currency {
    match is_current {
        Some(true) => Currency::Current,
        Some(false) => Currency::Old,
        None => Currency::Unsure,
    }
}

fn in_doubt(volume: &Volume) -> VolumeReport {
    let mut report = by_start_times(volume);
    report.containers.iter_mut().for_each(|container| container.snapshot = Currency::Unsure);
    report
}

fn by_start_times(volume: &Volume) -> VolumeReport {
    volume.status.clone().describe(&volume.target, Some(volume.pod.clone()))
}
