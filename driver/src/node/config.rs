//! The settings of one node's driver.

use std::path::PathBuf;

use downward_csi_model::policy::Policy;

use crate::store;

/// The administrator's settings for one node's driver.
pub struct Config {
    /// The name of the Node that the driver runs on.
    pub node_name: String,
    /// What a volume may ask for.
    pub policy: Policy,
    /// Where and how volumes are mounted.
    pub store: store::Config,
    /// A directory on tmpfs that survives restarts of the driver, in which it stores each pod's history.
    pub history_dir: Option<PathBuf>,
    /// The path of the container runtime's socket on the node. If it is `None`, the driver tries the usual paths.
    pub runtime_socket: Option<PathBuf>,
    /// Whether to maintain the condition `downward.csi/Current` on the pods that ask for it.
    pub conditions: bool,
}
