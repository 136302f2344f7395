//! Pools, mounts and the live layout: the only code that touches the filesystem. Nearly every call here blocks.

mod files;
mod lifetimes;
mod live;
mod mounts;
mod pool;
mod replaced;
mod swap;
mod table;
mod tmpfs;
mod volume;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use nix::sys::stat::{Mode, umask};

pub use self::files::Usage;
pub use self::swap::SwapMethod;
pub use self::volume::{Outcome, Volume};
use self::{pool::Pools, tmpfs::Workspace};
use crate::budget::Budget;
use crate::limits::Exceeded;
use crate::metrics::Metrics;
use crate::request::Target;
use crate::snapshot::Meta;

/// Why the store could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The files do not fit in the budget.
    #[error(transparent)]
    Limit(#[from] Exceeded),
    /// The node is not laid out as the driver needs.
    #[error("{0}")]
    Layout(String),
    /// A system call has failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What the driver was doing, as words that follow "cannot".
        action: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },
}

type Result<T> = std::result::Result<T, Error>;

/// Names what an I/O error interrupted.
trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Io { action, cause: cause.into() })
    }
}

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
    swap: SwapMethod,
}

/// A volume that an earlier run of the driver mounted.
pub struct Inherited {
    /// Where it is mounted.
    pub target: Target,
    /// `None` if the volume is damaged.
    pub meta: Option<Meta>,
}

impl Store {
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
        swap::uncover_all(stacked);
        let inherited = inherited.into_iter().map(|target| Inherited { meta: files::read_meta(target.path()), target });

        let store = Self { kubelet_dir: config.kubelet_dir.clone(), workspace, pools: Pools::new(metrics), swap };
        Ok((Arc::new(store), inherited.collect()))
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
        while mounts::is_mounted(path).during("examine the target")? {
            mounts::unmount(path).or_else(|_| mounts::detach(path)).during("unmount the target")?;
        }
        files::ignore_missing(fs::remove_dir(path)).during("remove the target")
    }

    /// What the volume at `target` holds, if there is one.
    pub fn usage(&self, target: &Target) -> Result<Option<Usage>> {
        match self.is_mounted(target) {
            Ok(true) => files::usage(target.path()).map(Some).during("measure the volume"),
            Ok(false) | Err(Error::Layout(_)) => Ok(None),
            Err(error) => Err(error),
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
