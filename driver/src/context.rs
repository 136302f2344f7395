//! The state and services that all volumes on the node share.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use downward_csi_model::call::Target;
use downward_csi_model::policy::Policy;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::containers::{Runtime, Scanner};
use crate::metrics::Metrics;
use crate::reservations::Reservations;
use crate::store::{Histories, PodDirectories, Storage};
use crate::turns::{Concurrency, Threads};

/// The thread limits for rendering and file operations. A namespace gets two threads, so that one large render does not
/// delay even the other volumes of that namespace. The remaining threads stay free for other namespaces.
pub const FILE_WORK: Concurrency = Concurrency { total: 8, per_namespace: 2, one_guaranteed: false };

pub struct Context {
    pub policy: Policy,
    pub cluster: Cluster,
    pub storage: Arc<dyn Storage>,
    /// The threads that run every potentially slow call to `storage`.
    pub threads: Threads,
    pub budget: Arc<Budget>,
    pub metrics: Metrics,
    /// How many times `in_order` has run.
    pub gathers: Mutex<u64>,
    pub reservations: Reservations,
    pub scanner: Scanner,
    pub runtime: Runtime,
    pub pod_directories: PodDirectories,
    pub histories: Arc<Histories>,
    /// Notifies `notify::behind` that a volume has replaced a snapshot that a container may still be using.
    pub snapshot_replaced: Notify,
    /// The number of running containers that `notify::behind` found on an old snapshot in its last check.
    pub containers_behind: AtomicUsize,
    /// The number of running containers whose snapshot `notify::behind` could not identify in its last check.
    pub containers_unsure: AtomicUsize,
}

impl Context {
    /// Runs `read`, and returns its result with a sequence number. `read` must fetch the latest state of a volume's
    /// sources without blocking. If two volumes have the same sources and principals, the volume with the higher number
    /// has data that is at least as new as the other's.
    pub fn in_order<T>(&self, read: impl FnOnce() -> T) -> (T, u64) {
        let mut gathers = self.gathers.lock();
        *gathers += 1;
        (read(), *gathers)
    }

    /// Returns the name that the pod's author gave to the volume at `target`. For an adopted volume, this is the name
    /// of the original volume.
    pub fn authors_name(&self, target: &Target) -> String {
        let pod = self.cluster.pods.get(target.pod_uid());
        pod.as_ref().map_or(target.volume(), |pod| pod.volumes.authors_name(target.volume())).to_owned()
    }

    /// Returns the namespace under which work on `target` is queued. All pods that the driver does not know share the
    /// empty name.
    pub fn namespace_of(&self, target: &Target) -> String {
        self.cluster.pods.get(target.pod_uid()).map(|pod| pod.namespace.clone()).unwrap_or_default()
    }
}
