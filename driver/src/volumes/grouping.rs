//! Decides which `live` volumes share one tmpfs.
//!
//! A volume never leaves its group, and any member's snapshot becomes that of all. So two volumes may share only if
//! nothing that can happen later would give them different files, or let only one of them read a source.

use crate::request::entry::Entry;
use crate::request::{Refresh, Spec};
use crate::snapshot::{Sources, Tree};
use crate::source::{Digest, Digester, MountPoint, SubPath};

/// How a pod's containers use a volume.
pub struct Mounts<'a> {
    pub points: &'a [MountPoint],
    /// Those for which the volume makes a directory when it has nothing there.
    pub sub_paths: &'a [SubPath],
}

/// The key of the volume's group, or `None` if it must have a tmpfs of its own. `readers` stands for the principals
/// that read its objects.
pub fn key(
    namespace: &str,
    spec: &Spec,
    sources: &Sources,
    readers: &Digest,
    mounts: &Mounts,
    tree: &Tree,
) -> Option<Digest> {
    if spec.refresh != Refresh::Live || !spec.is_shared() || spec.needs_pod() || spec.env_volume().is_some() {
        return None;
    }
    let mut key = Digester::default();
    key.field(namespace).digest(&spec.digest()).digest(readers);
    // Pods that run as different users still share, unless the user owns some file.
    let is_users = |entry: &Entry| entry.access.owner(sources.run_as_user, None) != entry.access.owner(None, None);
    let user = sources.run_as_user.filter(|_| spec.all_entries().iter().any(is_users));
    for id in [user, sources.fs_group] {
        key.field(id.map_or(-1, i64::from).to_le_bytes());
    }
    key.field(mounts.points.len().to_le_bytes());
    for MountPoint { path, is_file, in_whole_mount } in mounts.points {
        key.field(path).field([u8::from(*is_file), u8::from(*in_whole_mount)]);
    }
    // A directory at a `subPath` stays for the whole group. A new pod that has the file there must not join that group.
    for SubPath { path, .. } in mounts.sub_paths {
        key.field(path).field([u8::from(tree.directories.contains(path))]);
    }
    Some(key.finish())
}
