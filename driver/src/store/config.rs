//! The settings of the store.

use std::path::PathBuf;

/// Where and how volumes are mounted.
#[derive(Clone, Debug)]
pub struct Config {
    /// Kubelet's `--root-dir`. Every target is below this directory.
    pub kubelet_dir: PathBuf,
    /// The directory below which the driver mounts its pools. No other mount namespace sees those mounts.
    pub work_dir: PathBuf,
    /// The method for swapping snapshots. `None` selects the fastest method that the kernel supports.
    pub swap: Option<SwapMethod>,
    /// The `context=` mount option for every tmpfs.
    pub selinux_context: Option<String>,
}

/// How the driver mounts a new snapshot beneath the old one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SwapMethod {
    /// Uses `MOVE_MOUNT_BENEATH`, which needs Linux 6.5.
    Beneath,
    /// Uses plain `mount(2)` and mount propagation. This works on any kernel, but gets slower as the number of mounts
    /// on the node grows.
    Tuck,
}
