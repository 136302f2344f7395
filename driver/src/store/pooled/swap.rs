//! Replaces the mount at a target in such a way that something is mounted there at every instant.
//!
//! The new snapshot is mounted beneath the old one, and then the old one is unmounted. A running container keeps the
//! snapshot that it bound when it started.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::errno::Errno;
use rustix::fs::CWD;
use rustix::mount::{MoveMountFlags, OpenTreeFlags, move_mount, open_tree};

use crate::store::config::SwapMethod;
use crate::store::error::{During, Error, Result};
use crate::store::memory::Workspace;
use crate::store::system::{Table, mounts};

/// How long an old snapshot may stay busy before it is detached lazily. A container that is binding it at the moment
/// of a lazy detach fails to start, so that is the last resort.
pub const BUSY_TIMEOUT: Duration = Duration::from_secs(1);
pub const BUSY_RETRY: Duration = Duration::from_millis(2);

impl SwapMethod {
    pub(crate) fn fastest(workspace: &Workspace) -> Result<Self> {
        let old = workspace.mount_tmpfs().during("mount a tmpfs")?;
        let new = workspace.mount_tmpfs().during("mount a tmpfs")?;
        if move_beneath(new.path(), old.path()).is_err() {
            return Ok(Self::Tuck);
        }
        mounts::detach(old.path()).during("unmount a tmpfs")?;
        Ok(Self::Beneath)
    }

    /// Mounts `source` beneath what is mounted at `target`. After an error, the target is unchanged.
    pub(in crate::store) fn stack(self, workspace: &Workspace, source: &Path, target: &Path) -> Result<()> {
        match self {
            Self::Beneath => move_beneath(source, target).during("mount beneath the target"),
            Self::Tuck => mount_beneath(workspace, source, target),
        }
    }
}

fn move_beneath(source: &Path, target: &Path) -> rustix::io::Result<()> {
    let tree = open_tree(CWD, source, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    move_mount(tree, "", CWD, target, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH | MoveMountFlags::MOVE_MOUNT_BENEATH)
}

fn mount_beneath(workspace: &Workspace, source: &Path, target: &Path) -> Result<()> {
    let (parent, name) =
        target.parent().zip(target.file_name()).ok_or(Errno::EINVAL).during("find the target's parent directory")?;
    // This bind is a peer of kubelet's mount, but in it the old snapshot does not cover the target.
    let scratch = workspace.mount(|path| mounts::bind(parent, path)).during("bind the target's parent")?;
    // This propagates to kubelet's mount, where the kernel puts it beneath the mount that is already there.
    mounts::bind(source, &scratch.path().join(name)).during("mount beneath the target")
}

/// Unmounts the old snapshot from the top of `target`. Returns `false` if the snapshot is busy and the caller should
/// retry.
pub fn uncover(target: &Path, waited: Duration) -> Result<bool> {
    match mounts::unmount(target) {
        Err(Errno::EBUSY) if waited < BUSY_TIMEOUT => Ok(false),
        // Detaching would also unmount the inner mount, and that would propagate into the container.
        Err(Errno::EBUSY) if Table::read()?.has_mount_inside(target)? => Err(Error::MountInside),
        Err(Errno::EBUSY) => mounts::detach(target).map(|()| true).during("detach the old snapshot"),
        done => done.map(|()| true).during("unmount the old snapshot"),
    }
}

/// Unmounts the top mount of each of `targets`, and returns the targets where that failed. A failure does not hold up
/// the other targets or the driver's startup.
pub fn uncover_all(mut targets: Vec<PathBuf>) -> HashSet<PathBuf> {
    let mut failed = HashSet::new();
    let start = std::time::Instant::now();
    while !targets.is_empty() {
        targets.retain(|target| {
            let _span = tracing::error_span!("volume", target = %target.display()).entered();
            match uncover(target, start.elapsed()) {
                Ok(false) => return true,
                Ok(true) => tracing::info!("finished an interrupted swap"),
                Err(error) => {
                    tracing::warn!(%error, "cannot finish an interrupted swap yet");
                    failed.insert(target.clone());
                }
            }
            false
        });
        std::thread::sleep(BUSY_RETRY);
    }
    failed
}
