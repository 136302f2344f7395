//! Decides which volumes are alike, and so may share a directory of a pool or a `live` tmpfs.
//!
//! A `live` volume never leaves its group, and any member's snapshot becomes that of all. So two volumes are alike only
//! if nothing that can happen later would give them different files, or let only one of them read a source.

use std::collections::BTreeSet;

use downward_csi_model::render::{Meta, SourceVersion, Sources};
use downward_csi_model::source::{Digest, Digester, MountPoint, ObjectName, SubPath};
use downward_csi_model::spec::{Entry, Spec};

/// Equal for volumes that are alike, and the same for a volume's whole life.
#[derive(Clone, Copy)]
pub struct SharingKey(Digest);

/// How a pod's containers use a volume.
pub struct Mounts<'a> {
    pub points: &'a [MountPoint],
    /// Those for which the volume makes a directory when it has nothing there.
    pub sub_paths: &'a [SubPath],
}

impl SharingKey {
    /// `None` if the volume is like no other. `readers` stands for the principals that read its objects.
    pub fn of(namespace: &str, spec: &Spec, sources: &Sources, readers: &Digest, mounts: &Mounts) -> Option<Self> {
        if spec.needs_pod() || spec.env_volume().is_some() {
            return None;
        }
        let mut key = Digester::default();
        key.field(namespace).digest(&spec.digest()).digest(readers);
        // Pods that run as different users still share, unless the user owns some file.
        let is_users = |entry: &Entry| entry.access.owner(sources.run_as_user, None) != entry.access.owner(None, None);
        let user = sources.run_as_user.filter(|_| spec.entries().iter().any(is_users));
        for id in [user, sources.fs_group] {
            key.field(id.map_or(-1, i64::from).to_le_bytes());
        }
        key.field(mounts.points.len().to_le_bytes());
        for MountPoint { path, is_file, needs_directory, in_whole_mount } in mounts.points {
            key.field(path).field([*is_file, *needs_directory, *in_whole_mount].map(u8::from));
        }
        for SubPath { path, .. } in mounts.sub_paths {
            key.field(path);
        }
        Some(Self(key.finish()))
    }

    /// The key of a volume's rendering within its batch. `views` are the `subPath` mounts that get digests of their own,
    /// and `kept` are the immutable objects that the volume keeps.
    pub fn contents(self, views: &BTreeSet<String>, kept: &[ObjectName]) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0).field(views.len().to_le_bytes());
        views.iter().for_each(|view| _ = key.field(view));
        kept.iter().for_each(|object| _ = key.field(object.kind.resource()).field(&object.name));
        key.finish()
    }

    /// For `Placement::group`.
    pub fn group(self, meta: &Meta) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0);
        // A group can outlast an object: for good if that was immutable, and for a moment if it was optional. A new pod
        // must not join such a group, because its own snapshot would become that of all.
        for SourceVersion { kind, name, uid, kept, .. } in &meta.sources {
            key.field(kind).field(name).field(if *kept { uid } else { "" });
        }
        key.finish()
    }

    /// For `Placement::directory`. The time of the rendering is left out, so that a later pod can join.
    pub fn directory(self, fingerprint: &Digest, meta: &Meta) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0).digest(fingerprint);
        for SourceVersion { kind, name, uid, resource_version, .. } in &meta.sources {
            key.field(kind).field(name).field(uid).field(resource_version);
        }
        key.finish()
    }
}
