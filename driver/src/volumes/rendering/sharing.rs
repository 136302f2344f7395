//! Decides which volumes are equivalent, and so may share a directory in a pool or a `live` tmpfs.
//!
//! A `live` volume never leaves its group, and a snapshot that one member installs applies to all members. So two
//! volumes are equivalent only if no later change could give them different files, or let only one of them read a
//! source.

use std::collections::BTreeSet;

use downward_csi_model::render::{Meta, SourceVersion, Sources};
use downward_csi_model::source::{Digest, Digester, MountPoint, ObjectName, SubPath};
use downward_csi_model::spec::{Entry, Spec};

/// A key that is equal for equivalent volumes. It does not change during a volume's life.
#[derive(Clone, Copy)]
pub struct SharingKey(Digest);

/// How a pod's containers use a volume.
pub struct Mounts<'a> {
    pub points: &'a [MountPoint],
    /// The `subPath` mounts for which the volume creates a directory if it has nothing at that path.
    pub sub_paths: &'a [SubPath],
}

impl SharingKey {
    /// Computes a volume's key, or returns `None` if the volume cannot be shared. `readers` is a digest of the
    /// principals that read the volume's objects.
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
    pub fn rendering(self, views: &BTreeSet<String>, kept: &[ObjectName]) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0).field(views.len().to_le_bytes());
        views.iter().for_each(|view| _ = key.field(view));
        kept.iter().for_each(|object| _ = key.field(object.kind.resource()).field(&object.name));
        key.finish()
    }

    /// Returns the key for `Placement::group`.
    pub fn group(self, meta: &Meta) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0);
        // A group can outlive an object: indefinitely if the object was immutable, and briefly if it was optional. A
        // new pod must not join such a group, because its snapshot would replace that of every member.
        for SourceVersion { kind, name, uid, kept, .. } in &meta.sources {
            key.field(kind).field(name).field(if *kept { uid } else { "" });
        }
        key.finish()
    }

    /// Returns the key for `Placement::directory`. It omits the time of rendering, so that a later pod can share the
    /// directory.
    pub fn directory(self, fingerprint: &Digest, meta: &Meta) -> Digest {
        let mut key = Digester::default();
        key.digest(&self.0).digest(fingerprint);
        for SourceVersion { kind, name, uid, resource_version, .. } in &meta.sources {
            key.field(kind).field(name).field(uid).field(resource_version);
        }
        key.finish()
    }
}
