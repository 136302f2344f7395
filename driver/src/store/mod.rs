//! Pools, mounts and the live layout: the only code that touches the filesystem. Nearly every call here blocks.

mod built_in;
mod cost;
mod empty_dir;
mod error;
mod files;
mod groups;
mod history;
mod inherited;
mod lifetimes;
mod links;
mod live;
mod marks;
mod meta;
mod mounts;
mod placement;
mod pool;
mod prune;
mod records;
#[cfg(test)]
mod released;
mod replaced;
mod swap;
mod table;
mod times;
mod tmpfs;
mod users;
mod variables;
mod volume;

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use nix::sys::stat::{Mode, umask};

pub(crate) use self::built_in::{BuiltInFiles, PodDirectories};
pub(crate) use self::cost::of_file as cost_of_file;
pub(crate) use self::error::EnvVolumeFault;
pub use self::error::Error;
use self::error::{During, Result};
pub use self::files::Usage;
pub(crate) use self::history::{FileChanges, Histories, History, Run};
pub(crate) use self::placement::Placement;
pub(crate) use self::records::{Place, Records};
pub use self::swap::SwapMethod;
pub(crate) use self::variables::{Edition, MAX_COST as VARIABLES_COST, Variables};
pub(crate) use self::volume::Generations;
pub use self::volume::{Outcome, Volume};
use self::{groups::Groups, inherited::Leftovers, pool::Pools, tmpfs::Workspace};
use crate::budget::Budget;
use crate::metrics::Metrics;
use crate::request::{Refresh, Target};
use crate::snapshot::{Imprints, Meta};

/// Where and how volumes are mounted.
#[derive(Clone, Debug)]
pub struct Config {
    /// Kubelet's `--root-dir`, below which every target lies.
    pub kubelet_dir: PathBuf,
    /// The driver mounts its pools below this, where no other mount namespace sees them.
    pub work_dir: PathBuf,
    /// `None` takes the fastest that the kernel has.
    pub swap: Option<SwapMethod>,
    /// The `context=` option of every tmpfs.
    pub selinux_context: Option<String>,
}

/// What the volumes of one node share: the work directory, the pools and the way to swap.
pub struct Store {
    kubelet_dir: PathBuf,
    workspace: Workspace,
    pools: Pools,
    groups: Groups,
    swap: SwapMethod,
    leftovers: Leftovers,
}

/// A volume that an earlier run of the driver mounted.
pub struct Inherited {
    /// Where it is mounted.
    pub target: Target,
    /// `None` if the volume is damaged.
    pub meta: Option<Meta>,
}

impl Store {
    /// Does all that `open` needs of the kernel and of the node, and touches nothing that a running driver uses.
    pub fn rehearse(config: &Config, budget: Arc<Budget>) -> Result<()> {
        table::Table::read()?.require_shared(&config.kubelet_dir)?;
        let workspace = Workspace::open(config, budget)?;
        config.swap.map_or_else(|| SwapMethod::fastest(&workspace), Ok)?;
        workspace.read_only_view(&workspace.tmpfs("")?).map(drop)
    }

    /// Finishes every interrupted swap, and lists the volumes that are mounted.
    pub fn open(config: &Config, budget: Arc<Budget>, metrics: &Metrics) -> Result<(Arc<Self>, Vec<Inherited>)> {
        // Directories are 0755, whatever the driver was started with.
        umask(Mode::from_bits_truncate(0o022));
        let table = table::Table::read()?;
        let real_dir = table.require_shared(&config.kubelet_dir)?;
        let workspace = Workspace::open(config, budget)?;
        let swap = config.swap.map_or_else(|| SwapMethod::fastest(&workspace), Ok)?;

        let mut inherited = Vec::new();
        let mut stacked = Vec::new();
        for (path, depth) in table.volumes() {
            let Ok(relative) = path.strip_prefix(&real_dir) else { continue };
            let path = config.kubelet_dir.join(relative);
            let Ok(target) = Target::parse(&config.kubelet_dir, &path.to_string_lossy()) else { continue };
            stacked.extend(std::iter::repeat_n(path, depth - 1));
            inherited.push(target);
        }
        let stacked = swap::uncover_all(stacked);
        let read = |target: Target| Inherited { meta: meta::read(target.path()), target };
        let inherited: Vec<_> = inherited.into_iter().map(read).collect();
        let is_pooled = |volume: &&Inherited| volume.meta.as_ref().is_some_and(|meta| meta.refresh != Refresh::Live);
        let pooled = inherited.iter().filter(is_pooled).map(|volume| volume.target.path().to_owned()).collect();
        let groups = Groups::default();
        for Inherited { target, .. } in inherited.iter().filter(|volume| !is_pooled(volume)) {
            fs::metadata(target.path()).iter().for_each(|found| groups.add_target(found.dev(), target));
        }

        let store = Self {
            kubelet_dir: config.kubelet_dir.clone(),
            workspace,
            pools: Pools::new(metrics),
            groups,
            swap,
            leftovers: Leftovers::new(pooled, stacked),
        };
        Ok((Arc::new(store), inherited))
    }

    /// The method that was asked for, or found to be the fastest.
    pub fn swap_method(&self) -> SwapMethod {
        self.swap
    }

    /// Whether a volume is mounted at `target`. Fails if kubelet has not prepared the place for one.
    pub fn is_mounted(&self, target: &Target) -> Result<bool> {
        self.require_prepared(target)?;
        mounts::is_mounted(target.path()).during("examine the target")
    }

    /// Refuses a target that a symbolic link would lead out of kubelet's directory.
    fn require_prepared(&self, target: &Target) -> Result<()> {
        let path = target.path();
        let own = path.ancestors().take_while(|part| part.parent() != Some(&self.kubelet_dir));
        for part in own {
            let fault = match fs::symlink_metadata(part) {
                Ok(found) if found.is_dir() => continue,
                Ok(_) => "is not a directory",
                Err(error) if error.kind() != io::ErrorKind::NotFound => {
                    return Err(error).during("examine the target");
                }
                Err(_) if part == path => continue,
                Err(_) => "does not exist",
            };
            return Err(Error::Layout(format!(
                "{} {fault}: check that the chart's kubeletDir is kubelet's --root-dir",
                part.display()
            )));
        }
        Ok(())
    }

    /// Unmounts and removes `target`, if it is there.
    pub fn remove(&self, target: &Target) -> Result<()> {
        match self.require_prepared(target) {
            // The driver mounts nothing at such a path.
            Err(Error::Layout(_)) => return Ok(()),
            other => other?,
        }
        self.workspace.release_stuck();
        let path = target.path();
        // The pool of an earlier run lasts as long as any other pod uses it, and would keep this pod's files too.
        let is_pooled = self.leftovers.take_pooled(path) && mounts::is_mounted(path).during("examine the target")?;
        let pooled = is_pooled.then(|| self.workspace.writable_bind(path));
        self.leftovers.take_stacked(path);
        let device = fs::metadata(path).map(|found| found.dev());
        while mounts::is_mounted(path).during("examine the target")? {
            mounts::unmount(path).or_else(|_| mounts::detach(path)).during("unmount the target")?;
        }
        device.iter().for_each(|device| self.groups.remove_target(*device, target));
        if let Some(Err(error)) = pooled.map(|snapshot| self.empty_inherited(snapshot?.path())) {
            tracing::warn!(%error, "some files stay until their pool is freed");
        }
        files::ignore_missing(fs::remove_dir(path)).during("remove the target")
    }

    fn empty_inherited(&self, snapshot: &Path) -> Result<()> {
        let device = fs::metadata(snapshot).during("examine a tmpfs")?.dev();
        let freed = self.leftovers.empty(snapshot).during("delete a snapshot")?;
        self.workspace.lifetimes.find(device).inspect(|meter| meter.lock().shrink(freed));
        Ok(())
    }

    /// Whether `set_warned` was last called with `true`, by this run or an earlier one.
    pub(crate) fn was_warned(&self, target: &Target) -> bool {
        marks::was_warned(target)
    }

    pub(crate) fn set_warned(&self, target: &Target, warned: bool) -> Result<()> {
        self.require_prepared(target)?;
        marks::set_warned(target, warned).during("mark kubelet's directory for the volume")
    }

    /// The generation of a `live` volume for which no container is owed a signal any more.
    pub(crate) fn signalled(&self, target: &Target) -> Option<String> {
        marks::signalled(target)
    }

    pub(crate) fn set_signalled(&self, target: &Target, generation: &str) {
        if self.require_prepared(target).is_ok() {
            marks::set_signalled(target, generation);
        }
    }

    /// The containers that have had their signal for this generation, or have started after it.
    pub(crate) fn sent(&self, target: &Target, generation: &str) -> BTreeSet<String> {
        marks::sent(target, generation)
    }

    pub(crate) fn set_sent(&self, target: &Target, generation: String, containers: BTreeSet<String>) {
        if self.require_prepared(target).is_ok() {
            marks::set_sent(target, generation, containers);
        }
    }

    /// What is written on the volume at `target` about its snapshots, if one is mounted there.
    pub(crate) fn records(&self, target: &Target) -> Result<Option<Records>> {
        self.is_mounted(target)?.then(|| records::read(target.path()).during("read the volume's records")).transpose()
    }

    /// The editions of the variables in this `emptyDir` of the target's pod that a container may have.
    pub(crate) fn editions(&self, target: &Target, empty_dir: &str) -> Option<Vec<Edition>> {
        self.require_prepared(target).ok()?;
        variables::editions(target, empty_dir)
    }

    /// Sets `Records::last_read`.
    pub(crate) fn set_last_read(&self, target: &Target, imprints: &Imprints) -> Result<()> {
        self.write_record(target, |root| records::write_last_read(root, imprints))
    }

    /// Gives `write` a writable mount of the volume at `target`, if one is mounted there.
    fn write_record(&self, target: &Target, write: impl FnOnce(&Path)) -> Result<()> {
        self.require_prepared(target)?;
        let writable = self.workspace.writable_bind(target.path())?;
        // After an unmount this is a bind of kubelet's own directory, on disk, where no digest may go.
        let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).during("examine the target");
        if device(writable.path())? != device(&target.path().join(".."))? {
            write(writable.path());
        }
        Ok(())
    }

    /// What the volume at `target` holds, if there is one.
    pub fn usage(&self, target: &Target) -> Result<Option<Usage>> {
        match self.is_mounted(target) {
            Ok(true) => files::usage(target.path()).map(Some).during("measure the volume"),
            Ok(false) | Err(Error::Layout(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Counts a tmpfs of an earlier run that only containers still hold, until the kernel frees it. `path` leads into it,
    /// unless its container has just exited.
    pub(crate) fn count_abandoned(&self, path: &Path, device: u64, namespace: &str) {
        if let Err(error) = self.workspace.lifetimes.adopt(path, device, namespace) {
            tracing::debug!(%error, "an old snapshot goes uncounted");
        }
    }

    /// Returns each tmpfs's bytes to the budget when the kernel frees it. Ends only with an error.
    pub async fn count_freed(&self) -> io::Result<std::convert::Infallible> {
        self.workspace.lifetimes.follow().await
    }

    fn bind_target(source: &Path, target: &Target) -> Result<()> {
        match fs::create_dir(target.path()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.during("create the target")?,
        }
        mounts::bind(source, target.path()).during("mount the target")
    }
}
