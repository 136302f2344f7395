//! What the rest of the driver needs of the store. The unit tests put a store in memory behind these traits, and so need
//! no root.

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

/// The targets of one node.
pub trait Storage: Send + Sync {
    /// Whether a volume is mounted at `target`. Fails if kubelet has not prepared the place for one.
    fn is_mounted(&self, target: &Target) -> Result<bool>;
    /// Unmounts and removes `target`, if it is there.
    fn remove(&self, target: &Target) -> Result<()>;
    /// What the volume at `target` holds, if there is one.
    fn usage(&self, target: &Target) -> Result<Option<Usage>>;
    /// Whether `set_warned` was last called with `true`, by this run or an earlier one.
    fn was_warned(&self, target: &Target) -> bool;
    fn set_warned(&self, target: &Target, warned: bool) -> Result<()>;
    /// The generation of a `live` volume for which no container is owed a signal any more.
    fn signalled(&self, target: &Target) -> Option<String>;
    fn set_signalled(&self, target: &Target, generation: &str);
    /// The containers that have had their signal for this generation, or have started after it.
    fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String>;
    fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>);
    /// What is written on the volume at `target` about its snapshots, if one is mounted there.
    fn records(&self, target: &Target) -> Result<Option<Records>>;
    /// The versions of the variables in this `emptyDir` of the target's pod that a container may have.
    fn variables_versions(&self, target: &Target, empty_dir: &str) -> Option<Vec<VariablesVersion>>;
    /// Sets `Records::last_read`.
    fn set_last_read(&self, target: &Target, key_digests: &KeyDigests) -> Result<()>;
    /// Counts a tmpfs of an earlier run that only containers still hold, until the kernel frees it. `path` leads into
    /// it, unless its container has just exited.
    fn count_abandoned(&self, path: &Path, device: u64, namespace: &str);
    /// Touches nothing yet. The first `install` or `clean_up` takes over whatever is mounted at `target`.
    fn files(self: Arc<Self>, target: Target, namespace: String, refresh: Refresh) -> Box<dyn Files>;
}

/// The files at one target. Dropping this leaves the target mounted, and can block while a pool is unmounted.
pub trait Files: Send {
    /// Makes `snapshot` the volume's newest. `clean_up` must follow.
    ///
    /// `order` is from `Context::in_order`, taken together with the sources. Each member of a `live` group offers its
    /// snapshot, and one that is late must not undo a newer one.
    fn install(&mut self, snapshot: &Snapshot, placement: &Placement, order: u64) -> Result<Outcome>;
    /// Does what an install or an earlier run left to do. Gives the time at which there will be more.
    fn clean_up(&mut self) -> Result<Option<Instant>>;
    /// The metadata of the mounted snapshot.
    fn meta(&self) -> Option<Arc<Meta>>;
    /// For a mounted `live` volume, its tmpfs and the generations as they become visible, whichever volume writes them.
    fn generations(&self) -> Option<Generations>;
    /// A file of the mounted snapshot, if it can be read without waiting.
    fn read(&self, path: &str) -> Option<Vec<u8>>;
    /// Whether the mounted snapshot has a directory at `path`. A volume that is not mounted has none.
    fn is_directory(&self, path: &str) -> bool;
    /// `Placement::is_private` of the volume's first snapshot.
    fn is_private(&self) -> bool;
    /// Unmounts the volume and deletes its files, once its pod has ended.
    fn remove(self: Box<Self>) -> Result<()>;
}

/// The way to follow the changes of a `live` volume.
pub struct Generations {
    /// The number of its tmpfs.
    pub device: u64,
    /// The name of the newest generation that is whole, links and all.
    pub visible: watch::Receiver<Option<String>>,
}

/// What an install has done.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The snapshot is now the volume's newest.
    Installed,
    /// The volume has these files already.
    Unchanged,
    /// Work on an earlier snapshot is not over. Try again at the time that `clean_up` gives.
    Deferred,
}
