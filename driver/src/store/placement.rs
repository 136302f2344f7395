//! What the store needs to know about a snapshot besides its files, such as which volumes may share them.

use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::{Digest, MountPoint};

use super::records::Variables;

pub struct Placement {
    /// The snapshot's `Tree::fingerprint`.
    pub fingerprint: Digest,
    /// The key of the snapshot's pool. Volumes that are not `live` share their files when this key is equal.
    pub pool: Digest,
    /// The key of the snapshot's directory in its pool. Volumes share a whole directory when this key and the records
    /// on the directory are equal. The key is equal only for volumes that have the same files from the same source
    /// versions, and that would take the same data from every later version.
    pub directory: Option<Digest>,
    /// The paths in the snapshot on which containers mount something else. These paths must outlive the snapshot.
    pub mount_points: Vec<MountPoint>,
    /// True when the metadata is written to the file `..meta/snapshot.json`. Otherwise it is hidden from containers.
    pub has_meta_file: bool,
    /// The key of a `live` volume's group. Volumes with an equal key share one tmpfs, so one write updates them all.
    ///
    /// The key is equal only for volumes in one namespace that will always have the same files and mount points, and
    /// whose objects are read by the same principals. It may change between snapshots, as long as it changes for every
    /// member. A volume joins a group at its first snapshot and never leaves it.
    pub group: Option<Digest>,
    /// True when the volume's files have their own inodes instead of shared ones. This is decided once, at the first
    /// snapshot, so the store remembers it.
    pub is_private: bool,
    /// The digests of the keys that the snapshot uses from each object.
    pub key_digests: KeyDigests,
    /// The environment variables to write, if the volume has the `env` attribute.
    pub variables: Option<Variables>,
}
