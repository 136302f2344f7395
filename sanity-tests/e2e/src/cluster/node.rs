//! The test cluster's first node, on which the harness runs. [`Node`](crate::Node) reaches the second as well.

use super::nodes::NODE_1;
pub use super::paths::{KUBELET_DIR, NAME, repository, state};
pub use crate::support::http::http_get;
pub use crate::support::process::{Outage, heap, is_running, pause, run, signal, try_run};

/// Sets or removes a label of the node.
pub fn label(key: &str, value: Option<&str>) {
    NODE_1.label(key, value);
}

/// Runs `sanity-tests/cluster` with these arguments.
#[track_caller]
pub fn cluster(arguments: &[&str]) -> String {
    try_cluster(arguments).unwrap_or_else(|output| panic!("cluster {arguments:?} failed: {output}"))
}

/// Runs `sanity-tests/cluster` with these arguments, and returns all of its output as the error if it fails.
pub fn try_cluster(arguments: &[&str]) -> Result<String, String> {
    try_run(&[&[concat!(env!("CARGO_MANIFEST_DIR"), "/../cluster")], arguments].concat(), "")
}

/// The name of an image with busybox, curl, PostgreSQL, nginx and Redis. The first call loads it into the cluster.
pub fn examples_image() -> &'static str {
    static LOADED: std::sync::Once = std::sync::Once::new();
    LOADED.call_once(|| drop(run(&[concat!(env!("CARGO_MANIFEST_DIR"), "/../lab/examples-image")])));
    "localhost/examples:1"
}

/// Kills `apiserver`, `kubelet` or node-2's `kubelet-2`. Dropping the result starts the service, and waits for it.
pub fn hold(service: &'static str) -> Outage {
    cluster(&["stop", service]);
    Outage::until_dropped(move || drop(cluster(&["start", service])))
}

/// Restarts the API server with these additional flags. Dropping the result restarts it without them.
pub fn with_api_server_flags(flags: &[&str]) -> Outage {
    let set = |flags: String| {
        std::fs::write(state().join("apiserver.flags"), flags).expect("write the flags");
        drop(hold("apiserver"));
    };
    let restore = Outage::until_dropped(move || set(String::new()));
    set(flags.join("\n"));
    restore
}
