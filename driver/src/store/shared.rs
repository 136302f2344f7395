//! The store's node-wide state, and the operations on a target that need no open volume.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use downward_csi_model::call::Target;
use downward_csi_model::render::Meta;
use downward_csi_model::spec::Refresh;
use nix::sys::stat::{Mode, umask};

use super::config::{Config, SwapMethod};
use super::error::{During, Error, Result};
use super::live::Groups;
use super::memory::Workspace;
use super::pooled::{Leftovers, Pools, swap};
use super::records::meta;
use super::system::{Table, files, mounts};
use crate::budget::Budget;
use crate::metrics::Metrics;

/// The state that all volumes on a node share: the work directory, the pools, the `live` groups and the swap method.
pub struct Store {
    kubelet_dir: PathBuf,
    pub(super) workspace: Workspace,
    pub(super) pools: Pools,
    pub(super) groups: Groups,
    pub(super) swap: SwapMethod,
    pub(super) leftovers: Leftovers,
}

/// A volume that an earlier run of the driver mounted.
pub struct Inherited {
    /// Where the volume is mounted.
    pub target: Target,
    /// The metadata of the mounted snapshot, or `None` if the volume is damaged.
    pub meta: Option<Meta>,
}

impl Store {
    /// Checks that the kernel and the node support everything that `open` needs, without disturbing a running driver.
    pub fn check_prerequisites(config: &Config, budget: Arc<Budget>) -> Result<()> {
        Table::read()?.require_shared(&config.kubelet_dir)?;
        let workspace = Workspace::open(config, budget)?;
        config.swap.map_or_else(|| SwapMethod::fastest(&workspace), Ok)?;
        workspace.read_only_view(&workspace.tmpfs("")?).map(drop)
    }

    /// Opens the store, finishes any interrupted swaps, and lists the volumes that an earlier run left mounted.
    pub fn open(config: &Config, budget: Arc<Budget>, metrics: &Metrics) -> Result<(Arc<Self>, Vec<Inherited>)> {
        // Create directories with mode 0755, whatever umask the driver was started with.
        umask(Mode::from_bits_truncate(0o022));
        let table = Table::read()?;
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

    /// The swap method in use: the configured one, or else the fastest that the kernel supports.
    pub fn swap_method(&self) -> SwapMethod {
        self.swap
    }

    /// Checks that the directories above `target` exist, and that no symbolic link leads the path out of kubelet's
    /// directory.
    pub(super) fn require_prepared(&self, target: &Target) -> Result<()> {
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

    /// Unmounts and removes `target`, if it exists.
    pub(super) fn unmount(&self, target: &Target) -> Result<()> {
        match self.require_prepared(target) {
            // The driver never mounts at such a path, so there is nothing to unmount.
            Err(Error::Layout(_)) => return Ok(()),
            other => other?,
        }
        self.workspace.release_stuck();
        let path = target.path();
        // An earlier run's pool lives as long as any other pod uses it, so delete this pod's files from it explicitly.
        let is_pooled = self.leftovers.take_pooled(path) && mounts::is_mounted(path).during("examine the target")?;
        let pooled = is_pooled.then(|| self.workspace.writable_bind(path));
        self.leftovers.take_stacked(path);
        let device = fs::metadata(path).map(|found| found.dev());
        while mounts::is_mounted(path).during("examine the target")? {
            mounts::unmount(path).or_else(|_| mounts::detach(path)).during("unmount the target")?;
        }
        device.iter().for_each(|device| self.groups.remove_target(*device, target));
        if let Some(Err(error)) = pooled.map(|snapshot| self.empty_inherited(snapshot?.path())) {
            tracing::warn!(%error, "cannot delete a snapshot's files, so they stay until their pool is freed");
        }
        files::ignore_missing(fs::remove_dir(path)).during("remove the target")
    }

    fn empty_inherited(&self, snapshot: &Path) -> Result<()> {
        let device = fs::metadata(snapshot).during("examine a tmpfs")?.dev();
        let freed = self.leftovers.empty(snapshot).during("delete a snapshot")?;
        self.workspace.lifetimes.find(device).inspect(|meter| meter.lock().shrink(freed));
        Ok(())
    }

    /// Calls `write` with a writable mount of the volume at `target`, if a volume is mounted there.
    pub(super) fn write_record(&self, target: &Target, write: impl FnOnce(&Path)) -> Result<()> {
        self.require_prepared(target)?;
        let writable = self.workspace.writable_bind(target.path())?;
        // If the target was unmounted, this bind is of kubelet's own directory. That is on disk, where digests must
        // never be written.
        let device = |path: &Path| fs::metadata(path).map(|found| found.dev()).during("examine the target");
        if device(writable.path())? != device(&target.path().join(".."))? {
            write(writable.path());
        }
        Ok(())
    }

    /// Credits each tmpfs's bytes back to the budget when the kernel frees it. Runs until an error occurs.
    pub async fn count_freed(&self) -> io::Result<std::convert::Infallible> {
        self.workspace.lifetimes.follow().await
    }

    pub(super) fn bind_target(source: &Path, target: &Target) -> Result<()> {
        match fs::create_dir(target.path()) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
            created => created.during("create the target")?,
        }
        mounts::bind(source, target.path()).during("mount the target")
    }
}
