//! Uses a process scan to find which parts of which snapshots of a volume a container has mounted. This module does no
//! I/O.

use std::path::{Path, PathBuf};

use super::volume::Volume;
use crate::cluster::Mount as SpecMount;
use crate::containers::ProcessScan;
use crate::mountinfo::Mount;
use crate::store::{Place, Records};

/// The part of a snapshot that one mount shows.
pub struct Part {
    pub place: Place,
    /// The path within the snapshot. It is empty if the whole snapshot is mounted.
    pub path: String,
    pub is_newest: bool,
    /// True when the mount is of a whole `live` volume, whose files change while the container runs.
    pub follows: bool,
}

pub enum Holding {
    /// The container has a process, with these mounts.
    Running(Vec<Part>),
    /// The container has no process, and will get the newest snapshot when it starts. If it is being created right now,
    /// it gets the mounts in `prepared` instead.
    Stopped { prepared: Vec<Part> },
    /// The container has a process, or may be running according to its pod, but the driver cannot find its mounts.
    Unseen,
}

/// What the container's mounts would show if it started now.
pub fn newest(volume: &Volume, records: &Records, container: &str) -> Vec<Part> {
    let path = |mount: &SpecMount| mount.plain_sub_path().unwrap_or_default().to_owned();
    let part = |mount| Part { place: records.newest.clone(), path: path(mount), is_newest: true, follows: false };
    spec_mounts(volume, container).map(part).collect()
}

pub fn find(scan: &ProcessScan, volume: &Volume, records: &Records, container: &str) -> Holding {
    let in_spec: Vec<_> = spec_mounts(volume, container).collect();
    let Some(status) = in_spec.first().map(|mount| &mount.status) else { return Holding::Unseen };
    let name = volume.name_of(container);
    let instances: Vec<_> = scan.instances(&name, status.id.as_deref()).collect();
    let snapshots = Snapshots { scan, volume, records };

    if instances.is_empty() {
        // The pod's status can lag, so "not running" proves nothing if the runtime hides its processes from the node.
        let may_be_hidden = volume.pod.has_runtime_class && !scan.has_pod(&name.pod_uid);
        if status.is_running || may_be_hidden {
            return Holding::Unseen;
        }
        let half_made = scan.unclaimed_mounts().filter(|mount| snapshots.may_include(mount));
        let prepared = scan.bound_sub_paths(&volume.target, container).chain(half_made);
        return Holding::Stopped { prepared: prepared.map(|mount| snapshots.part(mount)).collect() };
    }

    let mounts = || instances.iter().flat_map(|instance| &instance.mounts);
    let mut found: Vec<_> = mounts().filter(|mount| in_spec.iter().any(|own| own.path == mount.path)).collect();
    let missing = in_spec.iter().filter(|own| found.iter().all(|mount| mount.path != own.path)).count();
    if missing > 0 {
        // A `mountPath` that passes through a symbolic link is listed under another path.
        let is_expected = |mount: &Mount| volume.pod.mount_paths(container).any(|path| path == mount.path);
        let moved: Vec<_> = mounts().filter(|mount| !is_expected(mount) && snapshots.may_include(mount)).collect();
        if moved.len() < missing {
            return Holding::Unseen;
        }
        found.extend(moved);
    }
    Holding::Running(found.into_iter().map(|mount| snapshots.part(mount)).collect())
}

fn spec_mounts<'a>(volume: &'a Volume, container: &'a str) -> impl Iterator<Item = &'a SpecMount> {
    volume.pod.mounts(volume.target.volume()).filter(move |mount| mount.container == container)
}

struct Snapshots<'a> {
    scan: &'a ProcessScan,
    volume: &'a Volume,
    records: &'a Records,
}

impl Snapshots<'_> {
    fn part(&self, mount: &Mount) -> Part {
        let (directory, path) = split(mount);
        if matches!(self.records.newest, Place::Generation(_)) && mount.device == self.records.device {
            let name = directory.file_name().map(|name| name.to_string_lossy().into_owned());
            // A mount of a whole `live` volume has the top of the tmpfs as its root, and so sees every change.
            let follows = name.is_none();
            let place = name.map_or_else(|| self.records.newest.clone(), Place::Generation);
            return Part { is_newest: place == self.records.newest, place, path, follows };
        }
        let top = self.scan.mounted_at(&self.volume.target);
        let is_newest = top.is_some_and(|top| top.device == mount.device && top.root == directory);
        Part { place: Place::Pool(mount.device), path, is_newest, follows: false }
    }

    /// True when a mount at a path that is not in the pod's spec could belong to this volume. It could still belong to
    /// another volume, because volumes share pools.
    fn may_include(&self, mount: &Mount) -> bool {
        let part = self.part(mount);
        let is_of_another = !part.is_newest && self.scan.is_at_a_target(mount.device, &split(mount).0);
        self.records.snapshots.contains_key(&part.place) && !is_of_another
    }
}

/// Splits a mount's root into the snapshot's directory, which is at the top of its tmpfs, and the path within that
/// directory.
fn split(mount: &Mount) -> (PathBuf, String) {
    let directory: PathBuf = mount.root.components().take(2).collect();
    let path = mount.root.strip_prefix(&directory).unwrap_or(Path::new(""));
    (directory, path.to_string_lossy().into_owned())
}
