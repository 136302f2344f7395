//! The name of the first node, and the directories that the test cluster uses.

use std::path::PathBuf;

pub const NAME: &str = "node-1";
pub const KUBELET_DIR: &str = "/var/lib/kubelet";

/// The cluster's state directory.
pub fn state() -> PathBuf {
    match std::env::var_os("STATE").map(PathBuf::from) {
        Some(state) if state.join("admin.kubeconfig").exists() => state,
        _ => panic!(
            "this needs the test cluster: use `make test`, or `sanity-tests/cluster up`, \
             `sanity-tests/cluster install` and then `sanity-tests/cluster run PROGRAM`"
        ),
    }
}

/// The top of the checkout.
pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("../..")
}
