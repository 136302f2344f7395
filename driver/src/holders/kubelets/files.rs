//! Judges one mount of a built-in volume, by comparing its files with those that kubelet would write now.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};

use downward_csi_model::pod::{BuiltInMount, Digests, Objects, expand};
use downward_csi_model::protocol::{Doubt, LastRun};
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::case::{Case, Judged, Run, too_large};
use crate::cluster::PodFacts;
use crate::containers::Record;
use crate::holders::judge::{self, Evidence, Reload};
use crate::store::{BuiltInFiles, FileChanges, PodDirectories};

/// Reads the files of a built-in volume that can come from a Secret or ConfigMap. This blocks.
pub fn read(directories: &PodDirectories, pod: &PodFacts, volume: &str) -> Result<BuiltInFiles, Doubt> {
    let built_in = &pod.uses.volumes[volume];
    let others = built_in.sources.other_names();
    directories.files(&pod.source.version.uid, built_in.plugin, volume, |path| !others.contains(path))
}

/// The paths of the files that were added, changed or removed since `start`. `None` if any file may have changed.
pub fn changed_since(known: Option<&FileChanges>, files: &BuiltInFiles, start: Timestamp) -> Option<Vec<String>> {
    let changes = FileChanges::after(known, files);
    let later = changes.changed.into_iter().filter(|(_, time)| start <= *time).map(|(path, _)| path);
    (changes.known_since < start).then(|| later.collect())
}

/// The path in the volume of a `subPath` mount, which keeps what kubelet bound when the container started. `None` if
/// the mount is of the whole volume.
pub fn bound_path(mount: &BuiltInMount, record: Option<&Record>) -> Option<PathBuf> {
    let filled = |record: &Record| expand(&mount.sub_path, |name| record.variables.get(name).map(String::as_str));
    let text = match mount.is_expression {
        // If the expression cannot be expanded, as before the first run, the mount may be of any part of the volume.
        true => record.and_then(filled).unwrap_or_else(|| "..data".to_owned()),
        false => mount.sub_path.clone(),
    };
    let path: PathBuf = Path::new(&text).components().filter(|part| *part != Component::CurDir).collect();
    (path != Path::new("")).then(|| path.strip_prefix("..data").unwrap_or(&path).to_owned())
}

/// Judges one mount of a container, for each object of the volume. This blocks.
pub fn verdicts<'a>(
    case: &Case<'a>,
    mount: &BuiltInMount,
    objects: &Objects,
) -> Result<BTreeMap<&'a ObjectName, Judged>, Doubt> {
    let Case { pod, container, run, history, directories } = *case;
    let sources = &pod.uses.volumes[&mount.volume].sources;
    let expected = sources.expected(objects).ok_or_else(too_large)?;
    let noted = history.run(&container.name, container.id.as_deref());
    let record = match run {
        Run::Running(record) | Run::Finished(record) => Some(record),
        Run::Waiting(last) => last.as_ref(),
    };
    let path = bound_path(mount, record);
    let differing = |had: &Digests| -> BTreeSet<_> {
        let is_seen = |name: &str| path.as_ref().is_none_or(|path| Path::new(name).starts_with(path));
        let layers = expected.stale_files(had, noted.and_then(|run| run.files.get(&mount.volume)), is_seen);
        layers.into_iter().filter_map(|layer| sources.object_at(layer)).collect()
    };
    let bound = |path: &Path| {
        directories.bound(&pod.source.version.uid, &mount.volume, &container.name, mount.index, &path.to_string_lossy())
    };
    // The objects whose files have changed since `time`. `None` if any of them may have.
    let changed = |files: BuiltInFiles, time| {
        let paths = changed_since(history.volumes.get(&mount.volume), &files, time)?;
        // A changed file's earlier content is unknown, so give it a digest that matches no value.
        Some(differing(&files.digests.into_iter().chain(paths.into_iter().map(|path| (path, 0))).collect()))
    };
    let each = |old_in_last_run: BTreeSet<&ObjectName>, evidence: &dyn Fn(&ObjectName) -> Result<Evidence, Doubt>| {
        let reload = Reload::by_annotation(container.reloads);
        let judged =
            |object| (judge::verdict(evidence(object), reload), LastRun::old_if(old_in_last_run.contains(object)));
        Ok(sources.objects().map(|object| (object, judged(object))).collect())
    };
    let was_made_after =
        |time| directories.made(&pod.source.version.uid, &mount.volume).is_some_and(|made| made > time);
    let kept = |stale: BTreeSet<&ObjectName>| {
        each(BTreeSet::new(), &|object| Ok(Evidence::Kept { is_same: !stale.contains(object) }))
    };

    match (run, &path, noted.and_then(|run| run.copies.get(&mount.volume))) {
        (Run::Finished(_), _, Some(copy)) => kept(differing(copy)),
        (Run::Running(_) | Run::Finished(_), Some(path), _) => kept(differing(&bound(path)?)),
        // After a failed refresh, kubelet deletes the volume and recreates it. The container keeps the deleted
        // directory, which receives no more updates.
        (Run::Running(record), ..) if was_made_after(record.created_at) => kept(sources.objects().collect()),
        (Run::Running(record) | Run::Finished(record), ..) => {
            let files = read(directories, pod, &mount.volume)?;
            let stale = differing(&files.digests);
            let changed = changed(files, record.created_at);
            each(BTreeSet::new(), &|object| {
                let (is_same, has_changed) =
                    (!stale.contains(object), changed.as_ref().is_none_or(|it| it.contains(object)));
                Ok(match run {
                    Run::Finished(_) => Evidence::Kept { is_same: is_same && !has_changed },
                    _ => Evidence::Follows { is_same, has_changed },
                })
            })
        }
        (Run::Waiting(last), _, copy) => {
            let files = read(directories, pod, &mount.volume)?;
            let stale = differing(&files.digests);
            // Kubelet leaves the bind mount of a `subPath` in place until the container's next start.
            let prepared = path.as_deref().and_then(|path| bound(path).ok()).map(|had| differing(&had));
            let old_in_last_run = match (last, prepared.clone().or_else(|| copy.map(differing))) {
                (None, _) => BTreeSet::new(),
                (Some(_), Some(known)) => known,
                (Some(last), None) => changed(files, container.last_read_at(last.created_at, container.reloads))
                    .unwrap_or_else(|| sources.objects().collect()),
            };
            let prepared = prepared.unwrap_or_default();
            each(old_in_last_run, &|object| match (!stale.contains(object), prepared.contains(object)) {
                (true, true) => Err(Doubt::Prepared),
                (is_same, _) => Ok(Evidence::Awaits { is_same }),
            })
        }
    }
}
