//! The settings of the store.

use std::path::PathBuf;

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

/// How a new snapshot gets beneath the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwapMethod {
    /// `MOVE_MOUNT_BENEATH`, from Linux 6.5.
    Beneath,
    /// Plain `mount(2)` and propagation. It works on any kernel, and costs more as the node's mounts grow.
    Tuck,
}
