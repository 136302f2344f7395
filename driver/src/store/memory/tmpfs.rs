//! The tmpfs mounts that hold snapshots, and the private directory in which the driver mounts them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::lifetimes::{Lifetimes, Meter};
use crate::budget::Budget;
use crate::store::config::Config;
use crate::store::error::{During, Result};
use crate::store::system::mounts;

/// The private mount below which the driver makes its own mounts. They do not propagate, and they disappear with the
/// driver's mount namespace.
pub struct Workspace {
    root: PathBuf,
    next: AtomicU64,
    options: String,
    stuck: Stuck,
    pub lifetimes: Lifetimes,
}

impl Workspace {
    pub fn open(config: &Config, budget: Arc<Budget>) -> Result<Self> {
        let root = config.work_dir.join("mounts");
        fs::create_dir_all(&root).during("create the work directory (--work-dir must be writable)")?;
        if mounts::is_mounted(&root).during("examine the work directory")? {
            // An earlier run shared this mount namespace, and may have left a peer of kubelet's mount in here.
            mounts::make_private(&root).and_then(|()| mounts::detach(&root)).during("clear the work directory")?;
        }
        mounts::tmpfs(&root, "mode=0700")
            .and_then(|()| mounts::make_private(&root))
            .during("mount the work directory (the driver must be privileged)")?;

        let lifetimes = Lifetimes::new(budget);
        let mut workspace =
            Self { root, next: AtomicU64::new(0), options: "mode=0755".to_owned(), stuck: Stuck::default(), lifetimes };
        // `noswap` needs Linux 6.4.
        if workspace.mount(|path| mounts::tmpfs(path, "noswap")).is_ok() {
            workspace.options += ",noswap";
        }
        if let Some(context) = &config.selinux_context {
            workspace.options += &format!(",context=\"{context}\"");
            workspace.mount_tmpfs().during("mount with --selinux-context (leave it out where SELinux is off)")?;
        }
        Ok(workspace)
    }

    /// Calls `mount` with a new directory in the workspace. The mount lasts until the result is dropped.
    pub fn mount(&self, mount: impl FnOnce(&Path) -> nix::Result<()>) -> std::io::Result<Private> {
        self.release_stuck();
        let path = self.root.join(self.next.fetch_add(1, Ordering::Relaxed).to_string());
        fs::create_dir(&path)?;
        if let Err(error) = mount(&path) {
            fs::remove_dir(&path)?;
            return Err(error.into());
        }
        Ok(Private { path, stuck: self.stuck.clone() })
    }

    /// Retries the unmounts that failed earlier. A leftover scratch bind mount prevents its target from being removed.
    pub fn release_stuck(&self) {
        self.stuck.lock().retain(|path| release(path).is_err());
    }

    pub fn mount_tmpfs(&self) -> std::io::Result<Private> {
        self.mount(|path| mounts::tmpfs(path, &self.options))
    }

    /// Mounts a new, empty tmpfs that counts against `namespace` until the kernel frees it.
    pub fn tmpfs(&self, namespace: &str) -> Result<Tmpfs> {
        let mount = self.mount_tmpfs().during("mount a tmpfs")?;
        let meter = self.lifetimes.meter(mount.path(), namespace)?;
        Ok(Tmpfs { mount, meter })
    }

    /// Regains write access to the tmpfs that an earlier run mounted at `target`.
    pub fn reopen(&self, target: &Path, namespace: &str) -> Result<Tmpfs> {
        let mount = self.writable_bind(target)?;
        let meter = self.lifetimes.meter(mount.path(), namespace)?;
        Ok(Tmpfs { mount, meter })
    }

    pub fn writable_bind(&self, target: &Path) -> Result<Private> {
        let mount = self.mount(|path| mounts::bind(target, path)).during("bind the volume")?;
        let path = mount.path();
        mounts::make_private(path).and_then(|()| mounts::make_writable(path)).during("make the volume writable")?;
        Ok(mount)
    }

    /// Makes a read-only bind mount of `tmpfs`. A target that is bound from it is read-only from the start. Remounting
    /// the target afterwards would not work, because a remount does not propagate.
    pub fn read_only_view(&self, tmpfs: &Tmpfs) -> Result<Private> {
        let view = self.mount(|path| mounts::bind(tmpfs.path(), path)).during("bind a tmpfs")?;
        mounts::make_read_only(view.path()).during("make a tmpfs read-only")?;
        Ok(view)
    }
}

/// A mount in the workspace. Dropping it blocks, and unmounts only the workspace's copy.
pub struct Private {
    path: PathBuf,
    stuck: Stuck,
}

type Stuck = Arc<Mutex<Vec<PathBuf>>>;

impl Private {
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for Private {
    fn drop(&mut self) {
        if let Err(error) = release(&self.path) {
            tracing::warn!(%error, path = %self.path.display(), "cannot unmount a private mount; will retry");
            self.stuck.lock().push(std::mem::take(&mut self.path));
        }
    }
}

fn release(path: &Path) -> std::io::Result<()> {
    if mounts::is_mounted(path)? {
        // This mount can be a peer of kubelet's, and detaching a peer would unmount the pod's volume too. So a mount
        // that cannot be made private is left in place.
        mounts::make_private(path)?;
        mounts::detach(path)?;
    }
    fs::remove_dir(path)
}

/// A tmpfs that the driver can write to. It outlives this handle for as long as a target or a container uses it.
pub struct Tmpfs {
    mount: Private,
    pub meter: Meter,
}

impl Tmpfs {
    pub fn path(&self) -> &Path {
        self.mount.path()
    }
}
