//! Each of the test cluster's nodes, as seen from `node-1`, where the harness runs.

use std::path::{Path, PathBuf};

use serde_json::json;

use super::api;
use super::paths::{NAME, state};
use crate::support::files::{Mount, mounts};
use crate::support::process;

/// A node that has a real kubelet. The nodes share one PID namespace, so a process id means the same on both.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Node {
    pub name: &'static str,
}

/// The node that every cluster has, in the zone `z1`.
pub const NODE_1: Node = Node { name: NAME };
/// The node that `NODES=2` adds, in the zone `z2`.
pub const NODE_2: Node = Node { name: "node-2" };

impl Node {
    /// The nodes of this cluster.
    pub fn all() -> impl Iterator<Item = Self> {
        [NODE_1, NODE_2].into_iter().filter(|node| state().join(node.name).exists())
    }

    /// A process in the node's namespaces.
    fn pid(self) -> u32 {
        match std::fs::read_to_string(state().join(self.name).join("pid")) {
            Ok(pid) => pid.trim().parse().expect("a process id"),
            Err(error) => panic!("there is no {}: boot the cluster with NODES=2 ({error})", self.name),
        }
    }

    /// Translates an absolute path on this node into a path that the harness can open.
    pub fn path(self, path: impl AsRef<Path>) -> PathBuf {
        match self {
            NODE_1 => path.as_ref().into(),
            _ => format!("/proc/{}/root{}", self.pid(), path.as_ref().display()).into(),
        }
    }

    /// The mounts at or below a path on this node.
    pub fn mounts(self, under: impl AsRef<Path>) -> Vec<Mount> {
        mounts(self.pid(), under)
    }

    /// Runs a command on the node. Returns its standard output, or all of its output if it fails.
    pub fn try_run(self, command: &[&str]) -> Result<String, String> {
        match self {
            NODE_1 => process::try_run(command, ""),
            _ => {
                let enter = ["nsenter", "--net", "--mount", "--uts", "--target", &self.pid().to_string()];
                process::try_run(&[&enter, command].concat(), "")
            }
        }
    }

    /// Sets or removes a label of the node.
    pub fn label(self, key: &str, value: Option<&str>) {
        api::patch(&format!("/api/v1/nodes/{}", self.name), &json!({"metadata": {"labels": {key: value}}}));
    }
}
