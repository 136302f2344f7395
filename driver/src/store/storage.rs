//! The traits through which the rest of the driver uses the store. The unit tests implement them in memory, so those
//! tests do not need root.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::render::{KeyDigests, Meta, Snapshot};
use downward_csi_model::spec::Refresh;
use tokio::sync::watch;
use tokio::time::Instant;

use super::error::Result;
use super::placement::Placement;
use super::records::{Records, VariablesVersion};
use super::system::Usage;

/// Operations on the targets of one node. A target is the path at which kubelet wants a volume mounted.
pub trait Storage: Send + Sync {
    /// True when a volume is mounted at `target`. Fails if kubelet has not created the target's parent directory.
    fn is_mounted(&self, target: &Target) -> Result<bool>;
    /// Unmounts and removes `target`, if it exists.
    fn remove(&self, target: &Target) -> Result<()>;
    /// The bytes and inodes that the volume at `target` uses, or `None` if no volume is mounted there.
    fn usage(&self, target: &Target) -> Result<Option<Usage>>;
    /// True when `set_warned` was last called with `true`, by this run of the driver or an earlier one.
    fn was_warned(&self, target: &Target) -> bool;
    fn set_warned(&self, target: &Target, warned: bool) -> Result<()>;
    /// The name of the last generation of a `live` volume for which every signal has been sent.
    fn signalled(&self, target: &Target) -> Option<String>;
    fn set_signalled(&self, target: &Target, generation: &str);
    /// The containers that were signalled for `generation`, or that started after it was written.
    fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String>;
    fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>);
    /// Reads the records of the snapshots of the volume at `target`. Returns `None` if no volume is mounted there.
    fn records(&self, target: &Target) -> Result<Option<Records>>;
    /// The versions of the variables file that a container may have. `empty_dir` names the pod's volume that holds the
    /// file.
    fn variables_versions(&self, target: &Target, empty_dir: &str) -> Option<Vec<VariablesVersion>>;
    /// Stores `key_digests` on the volume at `target`, as its `Records::last_read`.
    fn set_last_read(&self, target: &Target, key_digests: &KeyDigests) -> Result<()>;
    /// Charges `namespace` for a tmpfs that an earlier run mounted and only containers still use, until the kernel
    /// frees it. `path` is a path inside that tmpfs, unless its container has just exited.
    fn count_abandoned(&self, path: &Path, device: u64, namespace: &str);
    /// Returns a handle to the files at `target`, without any I/O. The handle's first `install` or `clean_up` takes
    /// over whatever is mounted there.
    fn files(self: Arc<Self>, target: Target, namespace: String, refresh: Refresh) -> Box<dyn Files>;
}

/// A handle to the files at one target. Dropping it leaves the target mounted, but can block while a pool is unmounted.
pub trait Files: Send {
    /// Makes `snapshot` the volume's newest snapshot. The caller must call `clean_up` afterwards.
    ///
    /// `order` is the sequence number that `Context::in_order` returned when the sources were read. Every member of a
    /// `live` group installs its own snapshot, and the number stops a late member from overwriting a newer one.
    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64) -> Result<Outcome>;
    /// Finishes the work left by an install or by an earlier run of the driver. Returns the time at which to call it
    /// again, if more work is pending.
    fn clean_up(&mut self) -> Result<Option<Instant>>;
    /// The metadata of the mounted snapshot.
    fn meta(&self) -> Option<Arc<Meta>>;
    /// Subscribes to the generations of a mounted `live` volume, including those that other members of its group write.
    /// Returns `None` for any other volume.
    fn generations(&self) -> Option<Generations>;
    /// Reads a file of the mounted snapshot. Returns `None` if the read fails or would block.
    fn read(&self, path: &str) -> Option<Vec<u8>>;
    /// True when the volume is mounted and its snapshot has a directory at `path`.
    fn is_directory(&self, path: &str) -> bool;
    /// True when the volume's first snapshot was installed with `Placement::is_private`.
    fn is_private(&self) -> bool;
    /// Unmounts the volume and deletes its files. Call this only after its pod has ended.
    fn remove(self: Box<Self>) -> Result<()>;
}

/// A subscription to the changes of a `live` volume.
pub struct Generations {
    /// The device number of the volume's tmpfs.
    pub device: u64,
    /// The name of the newest generation whose files and links are all in place.
    pub visible: watch::Receiver<Option<String>>,
}

/// The result of [`Files::install`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The snapshot is now the volume's newest.
    Installed,
    /// The volume already has these files.
    Unchanged,
    /// Work on an earlier snapshot is not finished. Retry at the time that `clean_up` returns.
    Deferred,
}
