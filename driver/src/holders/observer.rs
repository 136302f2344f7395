//! Records in each pod's history the facts that the driver could no longer find out when a question arrives:
//!
//! - what an init container could read, since it may have left a copy;
//! - what the last run of a crashed container could read;
//! - which files have changed in a built-in volume that has several sources;
//! - which object gave each variable or file, where several could have.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::pod::{ContainerUses, KubeletSources, Stage};
use downward_csi_model::protocol::Doubt;
use futures::{StreamExt, stream};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, sleep_until};

use super::kubelets::{self, Run as Found, files, variables};
use super::objects::NodeReadings;
use super::own::{Volume, read_by_init_container, read_by_run};
use crate::cluster::PodFacts;
use crate::containers::{Record, Session};
use crate::context::Context;
use crate::kube::NodeIdentity;
use crate::store::{FileChanges, History, Run};
use crate::volumes::Registry;

/// How often to check every pod. Kubelet updates a built-in volume without any notification, at most about once a
/// minute.
const INTERVAL: Duration = Duration::from_secs(20);
/// How long to wait after a pod changes, so that pods which start together are checked in one round.
const DEBOUNCE: Duration = Duration::from_millis(100);
/// How long after a pod changes to check it a second time. Kubelet also writes a pod's volumes just after each change
/// of the pod, and the first check can come too early to see that.
const RECHECK_DELAY: Duration = Duration::from_secs(1);
const PODS_AT_ONCE: usize = 4;
/// How long after its creation a container is assumed to have only the variables that its objects have now.
const NEW_CONTAINER_AGE: SignedDuration = SignedDuration::from_secs(30);
/// The most files in a volume whose digests are recorded for a container's last run. A history that grows too large is
/// dropped, so a larger volume is judged by timestamps instead.
const MAX_FILES_OF_LAST_RUN: usize = 100;

/// The runs of one pod's containers that need no further check. Each is a container ID, and whether the run had ended.
type Done = BTreeSet<(String, bool)>;

/// The state that is carried from one check of a pod to the next.
#[derive(Default)]
struct Seen {
    version: String,
    done: Done,
    recheck_at: Option<Instant>,
}

pub async fn run(context: Arc<Context>, registry: Arc<Mutex<Registry>>) {
    let mut changes = context.cluster.pods.changes();
    // The key is the pod's UID.
    let mut seen = HashMap::<String, Seen>::new();
    let mut next_sweep = Instant::now();
    loop {
        let is_sweep = next_sweep <= Instant::now();
        if is_sweep {
            next_sweep = Instant::now() + INTERVAL;
        }
        Box::pin(round(&context, &registry, &mut seen, is_sweep)).await;
        let next_check = seen.values().filter_map(|seen| seen.recheck_at).fold(next_sweep, Instant::min);
        tokio::select! {
            _ = changes.changed() => sleep(DEBOUNCE).await,
            () = sleep_until(next_check) => {}
        }
        changes.mark_unchanged();
    }
}

/// Checks every pod if `is_sweep` is true, and otherwise only the pods that have changed recently.
async fn round(context: &Context, registry: &Mutex<Registry>, seen: &mut HashMap<String, Seen>, is_sweep: bool) {
    let mut earlier = std::mem::take(seen);
    let (mut due, now) = (Vec::new(), Instant::now());
    for pod in context.cluster.pods.all().into_iter().filter(|pod| !pod.uses.containers.is_empty()) {
        let version = &pod.source.version;
        let mut last = earlier.remove(&version.uid).unwrap_or_default();
        if last.version != version.resource_version {
            last.version.clone_from(&version.resource_version);
            last.recheck_at = Some(now + RECHECK_DELAY);
            due.push((pod, last));
        } else if last.recheck_at.take_if(|time| *time <= now).is_some() || is_sweep {
            due.push((pod, last));
        } else {
            seen.insert(version.uid.clone(), last);
        }
    }
    let needs_volumes = |container: &ContainerUses| container.may_copy || container.is_between_runs();
    let needs_volumes = due.iter().any(|(pod, _)| pod.uses.containers.iter().any(needs_volumes));
    let volumes = if needs_volumes { Volume::all(context, registry) } else { Vec::new() };
    let as_node = context.cluster.node_identity != NodeIdentity::Off && !due.is_empty();
    let session = if as_node { kubelets::session(context).await } else { None };
    let checks =
        Vec::from_iter(due.into_iter().map(|(pod, last)| observe(context, session.as_ref(), &volumes, pod, last)));
    seen.extend(stream::iter(checks).buffer_unordered(PODS_AT_ONCE).collect::<Vec<_>>().await);
    forget(context, seen).await;
}

/// Drops the histories and other state of pods that have ended or been deleted.
async fn forget(context: &Context, seen: &HashMap<String, Seen>) {
    let pods = &context.cluster.pods;
    let ended =
        Vec::from_iter(context.histories.pods().into_iter().filter(|uid| pods.is_listed() && !seen.contains_key(uid)));
    let mut departed = Vec::from_iter(pods.departed().into_keys());
    if ended.is_empty() && departed.is_empty() {
        return;
    }
    let (histories, directories) = (context.histories.clone(), context.pod_directories.clone());
    let work = move || {
        ended.iter().for_each(|uid| histories.remove(uid));
        departed.retain(|uid| !directories.has(uid));
        departed
    };
    context.threads.run("", work).await.iter().for_each(|uid| pods.forget_departed(uid));
}

async fn observe(
    context: &Context,
    session: Option<&Session>,
    volumes: &[Volume],
    pod: Arc<PodFacts>,
    mut seen: Seen,
) -> (String, Seen) {
    let done = &mut seen.done;
    let uid = pod.source.version.uid.clone();
    let before = context.histories.get(&uid);
    let mut history = History::clone(&before);
    if session.is_some() {
        note_changes(context, &pod, &mut history).await;
    }
    done.retain(|(id, _)| pod.uses.containers.iter().any(|container| container.id.as_ref() == Some(id)));
    for container in &pod.uses.containers {
        let Some(id) = &container.id else { continue };
        let stage = (id.clone(), !matches!(container.stage, Stage::Running { .. }));
        if done.contains(&stage) {
            continue;
        }
        let blank = Run { id: id.clone(), ..Run::default() };
        let mut run = history.run(&container.name, Some(id)).unwrap_or(&blank).clone();
        let own = volumes.iter().filter(|it| it.target.pod_uid() == uid && it.is_mounted_by(&container.name));
        for volume in own.clone().filter(|_| container.may_copy) {
            note_key_digests(context, volume, container, &mut run).await;
        }
        let noted = match session {
            Some(session) if container.is_between_runs() => {
                note_last_run(context, session, &pod, container, &history, &Vec::from_iter(own), &mut run).await
            }
            Some(session) => note_start(context, session, &pod, container, &history, &mut run).await,
            None => Ok(()),
        };
        if matches!(noted, Ok(()) | Err(Doubt::RuntimeForgot)) {
            done.insert(stage);
        }
        if run != blank {
            history.runs.insert(container.name.clone(), run);
        }
    }
    if history != *before {
        let (histories, uid) = (context.histories.clone(), uid.clone());
        let change = move |stored: &mut History| (stored.volumes, stored.runs) = (history.volumes, history.runs);
        context.threads.run(&pod.namespace, move || histories.update(&uid, change)).await;
    }
    (uid, seen)
}

async fn note_key_digests(context: &Context, volume: &Volume, container: &ContainerUses, run: &mut Run) {
    let Some(records) = volume.records(context).await else { return };
    let marks = volume.marks(context, &records).await;
    if let Some(key_digests) = read_by_init_container(volume, &records, &marks, container) {
        run.key_digests.entry(volume.target.volume().to_owned()).or_insert_with(|| key_digests.clone());
    }
}

async fn note_changes(context: &Context, pod: &Arc<PodFacts>, history: &mut History) {
    if !pod.uses.volumes.values().any(|volume| volume.sources.is_mixed()) {
        return;
    }
    let (directories, own, mut known) = (context.pod_directories.clone(), pod.clone(), history.volumes.clone());
    let work = move || {
        for (name, volume) in own.uses.volumes.iter().filter(|(_, volume)| volume.sources.is_mixed()) {
            let written = directories.written(&own.source.version.uid, volume.plugin, name).ok();
            if written != known.get(name).map(|known| known.written)
                && let Ok(files) = files::read(&directories, &own, name)
            {
                known.insert(name.clone(), FileChanges::after(known.get(name), &files));
            }
        }
        known
    };
    history.volumes = context.threads.run(&pod.namespace, work).await;
}

/// Records what the last run of a restarting container could read, for each volume that has not changed since that run
/// was created.
async fn note_last_run(
    context: &Context,
    session: &Session,
    pod: &Arc<PodFacts>,
    container: &ContainerUses,
    history: &History,
    own: &[&Volume],
    run: &mut Run,
) -> Result<(), Doubt> {
    if own.is_empty() && container.mounts.is_empty() {
        return Ok(());
    }
    let created_at = session.record(&run.id).await?.created_at;
    for volume in own {
        let records = volume.records(context).await;
        let key_digests = records.as_ref().and_then(|records| read_by_run(records, created_at));
        run.key_digests.extend(key_digests.map(|key_digests| (volume.target.volume().to_owned(), key_digests.clone())));
    }
    for volume in BTreeSet::from_iter(container.mounts.iter().map(|mount| &mount.volume)) {
        let (directories, own, name) = (context.pod_directories.clone(), pod.clone(), volume.clone());
        let files = context.threads.run(&pod.namespace, move || files::read(&directories, &own, &name)).await?;
        let changed = files::changed_since(history.volumes.get(volume), &files, created_at);
        if changed.is_some_and(|paths| paths.is_empty()) && files.digests.len() <= MAX_FILES_OF_LAST_RUN {
            run.copies.insert(volume.clone(), files.digests);
        }
    }
    Ok(())
}

/// Records the files and variables that kubelet gave to a run of a container. An error means that a later check may
/// find out more.
async fn note_start(
    context: &Context,
    session: &Session,
    pod: &Arc<PodFacts>,
    container: &ContainerUses,
    history: &History,
    run: &mut Run,
) -> Result<(), Doubt> {
    let sources = |volume: &str| &pod.uses.volumes[volume].sources;
    let is_finished = matches!(container.stage, Stage::Finished { .. });
    let mut volumes = BTreeSet::from_iter(container.mounts.iter().map(|mount| &mount.volume));
    volumes.retain(|it| {
        (is_finished && !run.copies.contains_key(*it)) || (sources(it).is_ambiguous() && !run.files.contains_key(*it))
    });
    let may_need_origins =
        run.variables.is_none() && (container.variables.has_open_names() || container.variables.is_ambiguous());
    if volumes.is_empty() && !may_need_origins {
        return Ok(());
    }
    let (Found::Running(record) | Found::Finished(record)) = kubelets::run_of(session, None, pod, container).await?
    else {
        return Ok(());
    };
    let objects = async |sources: &KubeletSources| {
        let wanted = sources.objects().map(|name| (pod.namespace.clone(), name.clone())).collect();
        NodeReadings::read(context, wanted).await.get(&pod.namespace, sources.objects())
    };
    for volume in volumes {
        let (directories, own, name) = (context.pod_directories.clone(), pod.clone(), volume.clone());
        let files = context.threads.run(&pod.namespace, move || files::read(&directories, &own, &name)).await?;
        if files::changed_since(history.volumes.get(volume), &files, record.created_at).is_none_or(|it| !it.is_empty())
        {
            continue;
        }
        if is_finished {
            run.copies.insert(volume.clone(), files.digests.clone());
        }
        if sources(volume).is_ambiguous() && !run.files.contains_key(volume) {
            let expected = sources(volume).expected(&objects(sources(volume)).await?);
            let matching = expected.filter(|expected| expected.stale_files(&files.digests, None, |_| true).is_empty());
            run.files.extend(matching.map(|expected| (volume.clone(), expected.origins())));
        }
    }
    if may_need_origins && variables::needs_origins(container, &record) {
        let objects = objects(&container.variables).await?;
        let (directories, own, name) = (context.pod_directories.clone(), pod.clone(), container.name.clone());
        let work = move || {
            variables::origins(&directories, &own, own.uses.container(&name)?, &record, &objects, is_new(&record))
        };
        run.variables = context.threads.run(&pod.namespace, work).await;
    }
    Ok(())
}

fn is_new(record: &Record) -> bool {
    Timestamp::now().duration_since(record.created_at) < NEW_CONTAINER_AGE
}
