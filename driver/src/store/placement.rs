//! What the store must know of a snapshot besides its files.

use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::{Digest, MountPoint};

use super::records::Variables;

pub struct Placement {
    /// `Tree::fingerprint` of the snapshot.
    pub fingerprint: Digest,
    /// Volumes that are not `live` share their files if this is equal.
    pub pool: Digest,
    /// They share a whole directory of the pool if this is equal too, and so are the records on that directory. It is
    /// equal only for the same files from the same versions, in volumes that take the same from every later version.
    pub directory: Option<Digest>,
    /// Those of the snapshot's paths on which containers mount something else, and which must outlast it.
    pub mount_points: Vec<MountPoint>,
    /// Whether the metadata is the file `..meta/snapshot.json`. If not, it is kept where no container sees it.
    pub has_meta_file: bool,
    /// `live` volumes share one tmpfs if this is equal, so that one write serves them all.
    ///
    /// It is equal only for volumes of one namespace that will always have the same files and mount points, and are read
    /// by the same principals. It may change from one snapshot to the next, as long as it does so for all of them. A
    /// volume joins a group at its first snapshot and never leaves it.
    pub group: Option<Digest>,
    /// Whether the volume was given inodes of its own for what it holds. That is decided once, so the store remembers it.
    pub is_private: bool,
    /// What the snapshot takes from each object.
    pub key_digests: KeyDigests,
    /// For a volume that has `env`.
    pub variables: Option<Variables>,
}
