//! The settings of one node's driver.

use std::path::PathBuf;

use downward_csi_model::policy::Policy;

use crate::store;

/// What the administrator has chosen for one node's driver.
pub struct Config {
    /// The name of the Node that the driver runs on.
    pub node_name: String,
    /// What a volume may ask for.
    pub policy: Policy,
    /// Where and how volumes are mounted.
    pub store: store::Config,
    /// A directory on tmpfs that outlasts the driver, for what it has seen of each pod.
    pub history_dir: Option<PathBuf>,
    /// The path on the node of the container runtime's socket. With none, the usual ones are tried.
    pub runtime_socket: Option<PathBuf>,
    /// Whether to keep the condition `downward.csi/Current` on the pods that ask for it.
    pub conditions: bool,
}
