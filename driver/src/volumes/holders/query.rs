//! Answers `downward-csi holders`. In doubt, no container is current.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::holding::{self, Holding, Part};
use super::reading;
use super::variables::{self, Verdict};
use super::volume::{Volume, editions_of, records_of};
use super::wire::{self, HoldersAnswer, HoldersQuery, State};
use crate::containers::{Blind, Census};
use crate::request::Refresh;
use crate::snapshot::Imprints;
use crate::source::{ObjectName, Version};
use crate::store::{Edition, Records};
use crate::volumes::context::Context;
use crate::volumes::registry::Registry;

/// The asker waits for 5 s.
const DEADLINE: Duration = Duration::from_millis(4500);
/// How long to look again at a volume that is changing, or at a container that has just started or exited.
const SETTLING: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(200);

const NOT_MOUNTED: &str = "the volume is not mounted yet";
const CHANGING: &str = "the volume is changing just now";
const UNSEEN: &str = "the driver finds no process of the container that has the volume: it has just started or exited, \
                      has changed its root directory, or runs in a virtual machine";
const UNRECORDED: &str = "the container has a snapshot of which the driver has no record, as after an upgrade of the \
                          driver: replace the pod";
const PREPARED: &str = "the container has no process, and gets the old value if it is starting just now";
const MIXED: &str = "the container has started, or is starting, just as its variables changed: restart it to be sure";

/// What a volume would take from the version of the object that is asked about, or why that is not known.
type Now = Result<Imprints, String>;

pub async fn answer(context: &Context, registry: &Mutex<Registry>, query: &HoldersQuery) -> HoldersAnswer {
    let uids: HashSet<_> = query.pods().collect();
    let mut volumes = Volume::all(context, registry);
    volumes.retain(|volume| uids.contains(volume.target.pod_uid()) && volume.pod.namespace == query.namespace);
    let (name, version) = (query.object(), query.version());
    let work = async {
        let asked = join_all(volumes.into_iter().map(|volume| ask(context, volume, &name, version.as_ref()))).await;
        let (volumes, now): (Vec<_>, Vec<_>) = asked.into_iter().flatten().unzip();
        let settled = Instant::now() + SETTLING;
        loop {
            let pods = look(context, &volumes, &now, &name).await;
            if Instant::now() >= settled || !is_unsettled(&pods) {
                return pods;
            }
            sleep(PAUSE).await;
        }
    };
    HoldersAnswer::new(timeout(DEADLINE, work).await.unwrap_or_default())
}

/// `None` if the volume does not use the object.
async fn ask(context: &Context, volume: Volume, name: &ObjectName, version: Option<&Version>) -> Option<(Volume, Now)> {
    let records = volume.records(context).await;
    let newest = records.as_ref().and_then(|records| records.snapshots.get(&records.newest)?.as_ref());
    let is_used = match newest {
        Some(imprints) => imprints.has(name),
        None => {
            volume.status.meta.as_ref().is_some_and(|meta| reading::version_in(meta, name).is_some())
                || reading::spec(context, &volume).await.is_some_and(|spec| spec.all_objects().any(|own| own == name))
        }
    };
    if !is_used {
        return None;
    }
    let Some(records) = &records else { return Some((volume, Err(NOT_MOUNTED.to_owned()))) };
    if let Some(known) = newest.into_iter().chain(&records.last_read).find(|known| known.is_of(name, version)) {
        return Some((volume, Ok(known.clone())));
    }
    // This read is later than the asker's, so it gives that version or a newer one.
    let now = reading::read(context, &volume, [name.clone()].into()).await;
    if let Ok(now) = &now {
        remember(context, &volume, records, now.clone()).await;
    }
    Some((volume, now))
}

/// Spares the next question a read, and lets a restarted driver answer it before kubelet has sent a token.
async fn remember(context: &Context, volume: &Volume, records: &Records, mut read: Imprints) {
    read.fill_from(records.last_read.clone().unwrap_or_default());
    if records.last_read.as_ref() != Some(&read) {
        let (storage, target) = (context.storage.clone(), volume.target.clone());
        let set = context.threads.run(&volume.pod.namespace, move || storage.set_last_read(&target, &read));
        drop(set.await.inspect_err(|error| tracing::debug!(%error, "the next question reads the object again")));
    }
}

async fn look(context: &Context, volumes: &[Volume], now: &[Now], name: &ObjectName) -> Vec<wire::Pod> {
    if volumes.is_empty() {
        return Vec::new();
    }
    // A container that has no process in the census may start on any snapshot that is the newest from then on. So the
    // census counts only if the newest is the same before and after it.
    let before = records_of(context, volumes).await;
    let census = context.looks.fresh(&context.threads).await;
    let editions = editions_of(context, volumes).await;
    let after = records_of(context, volumes).await;

    let mut pods = BTreeMap::<&str, Vec<_>>::new();
    for ((((volume, now), before), after), editions) in volumes.iter().zip(now).zip(before).zip(after).zip(editions) {
        // The pod's status may have caught up with its processes since the last look.
        let pod = context.cluster.pods.get(volume.target.pod_uid()).unwrap_or_else(|| volume.pod.clone());
        let latest = Volume { pod, target: volume.target.clone(), status: volume.status.clone() };
        let steady = before.zip(after).filter(|(one, other)| one.newest == other.newest && one.meta == other.meta);
        let state = |container| match (now, &steady) {
            (Err(cause), _) => State::Unknown(cause.clone()),
            (_, None) => State::Unknown(CHANGING.to_owned()),
            (Ok(now), Some((records, _))) => {
                let files = judge_files(&census, &latest, records, container, (name, now));
                files.max(judge_variables(&census, &latest, &editions, container, (name, now)))
            }
        };
        let containers = latest.containers().into_iter();
        pods.entry(volume.target.pod_uid()).or_default().push(wire::Volume {
            name: volume.target.volume().to_owned(),
            refresh: volume.refresh(),
            blocked: volume.status.blocked.as_ref().map(|(blocked, _)| blocked.cause.reason()),
            containers: containers.map(|name| wire::Container { name: name.to_owned(), state: state(name) }).collect(),
        });
    }
    pods.into_iter().map(|(uid, volumes)| wire::Pod { uid: uid.to_owned(), volumes }).collect()
}

fn judge_variables(
    census: &Result<Census, Blind>,
    volume: &Volume,
    editions: &[Edition],
    container: &str,
    (name, now): (&ObjectName, &Imprints),
) -> State {
    let Some(reader) = volume.reader(container) else { return State::Current };
    let is_current =
        |edition: &Edition| edition.imprints.as_ref()?.give_the_same_variables(now, name, &reader.variables);
    match (variables::ask(census.as_ref().ok(), volume, reader, editions, is_current), census) {
        (Verdict::All(true), _) => State::Current,
        (Verdict::All(false), _) => State::Old,
        (Verdict::Mixed, Err(blind)) => State::Unknown(blind.to_string()),
        (Verdict::Mixed, Ok(_)) => State::Unknown(MIXED.to_owned()),
        (Verdict::Unrecorded, _) => State::Unknown(UNRECORDED.to_owned()),
    }
}

fn judge_files(
    census: &Result<Census, Blind>,
    volume: &Volume,
    records: &Records,
    container: &str,
    (name, now): (&ObjectName, &Imprints),
) -> State {
    if !volume.is_mounted_by(container) {
        return State::Current;
    }
    let worst = |parts: Vec<Part>| {
        let state = |part| match reading::is_current(records, part, name, now) {
            Some(true) => State::Current,
            Some(false) => State::Old,
            None => State::Unknown(UNRECORDED.to_owned()),
        };
        parts.iter().map(state).max().unwrap_or(State::Current)
    };
    let next_start = || worst(holding::newest(volume, records, container));
    // Such a volume has only ever had one snapshot, so no process needs to be found.
    if volume.refresh() == Some(Refresh::Never) {
        return next_start();
    }
    match census.as_ref().map(|census| holding::find(census, volume, records, container)) {
        Err(blind) => State::Unknown(blind.to_string()),
        Ok(Holding::Unseen) => State::Unknown(UNSEEN.to_owned()),
        Ok(Holding::Running(parts)) => worst(parts),
        Ok(Holding::Stopped { prepared }) => match worst(prepared) {
            State::Current => next_start(),
            State::Unknown(_) | State::Old => next_start().max(State::Unknown(PREPARED.to_owned())),
        },
    }
}

/// Whether another look may well clear a doubt.
fn is_unsettled(pods: &[wire::Pod]) -> bool {
    let mut containers = pods.iter().flat_map(|pod| &pod.volumes).flat_map(|volume| &volume.containers);
    containers.any(
        |container| matches!(&container.state, State::Unknown(cause) if [CHANGING, UNSEEN, MIXED].contains(&&**cause)),
    )
}
