//! What the store must know of a snapshot besides its files.

use super::variables::Variables;
use crate::snapshot::Imprints;
use crate::source::{Digest, MountPoint};

pub(crate) struct Placement {
    /// Volumes that are not `live` share their files if this is equal.
    pub pool: Digest,
    /// Those of the snapshot's paths on which containers mount something else, and which must outlast it.
    pub mount_points: Vec<MountPoint>,
    /// Whether the metadata is the file `..meta/snapshot.json`. If not, it is kept where no container sees it.
    pub has_meta_file: bool,
    /// For a `live` volume that may share its tmpfs.
    pub group: Option<Group>,
    /// What the snapshot takes from each object.
    pub imprints: Imprints,
    /// For a volume that has `env`.
    pub variables: Option<Variables>,
}

/// Says which `live` volumes share one tmpfs, so that one write serves them all.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    /// Equal only for volumes of one namespace that will always have the same files and mount points, and are read by
    /// the same principals. It may change from one snapshot to the next, as long as it does so for all of them. A
    /// volume joins a group at its first snapshot and never leaves it.
    pub key: Digest,
    /// From `Context::in_order`, taken together with the sources. Each member offers its own rendering, and one that is
    /// late must not undo a newer one.
    pub order: u64,
}

impl Placement {
    /// With a metadata file, no mount points or imprints, and a `live` tmpfs of its own.
    pub fn in_pool(pool: Digest) -> Self {
        Self {
            pool,
            mount_points: Vec::new(),
            has_meta_file: true,
            group: None,
            imprints: Imprints::default(),
            variables: None,
        }
    }
}
