//! Backs up and restores the test cluster's etcd.

use super::node;
use crate::support::files::Files;

fn in_state_directory(script: &str) {
    node::run(&["sh", "-ec", &format!("cd \"$0\"; {script}"), &node::state().to_string_lossy()]);
}

/// Copies etcd's data. The copy is what a crash would leave, which etcd recovers from.
pub fn back_up() {
    let _paused = node::pause(Files::new(node::state()).text("etcd.pid").trim().parse().expect("a process id"));
    in_state_directory("rm -rf etcd.copy; cp -a etcd etcd.copy");
}

/// Restarts etcd from the last backup, and restarts the API server with it.
pub fn restore() {
    let (api_server, etcd) = (node::hold("apiserver"), node::hold("etcd"));
    in_state_directory("rm -r etcd; cp -a etcd.copy etcd");
    drop((etcd, api_server));
}
