//! What all the volumes of the node share.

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

/// Rendering and file calls. A namespace has two threads, so that one large render does not hold up even its own other
/// volumes, and the rest stay free for other namespaces.
pub const FILE_WORK: Concurrency = Concurrency { total: 8, per_namespace: 2, one_guaranteed: false };

pub struct Context {
    pub policy: Policy,
    pub cluster: Cluster,
    pub storage: Arc<dyn Storage>,
    /// Every call of `storage` that can take long runs here.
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
    /// Tells `notify::behind` that a volume has replaced a snapshot which a container may keep.
    pub snapshot_replaced: Notify,
    /// How many containers `notify::behind` last found on an old snapshot.
    pub containers_behind: AtomicUsize,
    /// Of how many it could not tell.
    pub containers_unsure: AtomicUsize,
}

impl Context {
    /// Runs `read`, which takes the newest state of a volume's sources without waiting, and numbers it. Of two volumes
    /// with the same sources and principals, the one with the higher number has nothing older.
    pub fn in_order<T>(&self, read: impl FnOnce() -> T) -> (T, u64) {
        let mut gathers = self.gathers.lock();
        *gathers += 1;
        (read(), *gathers)
    }

    /// What the pod's author calls the volume at `target`.
    pub fn authors_name(&self, target: &Target) -> String {
        let pod = self.cluster.pods.get(target.pod_uid());
        pod.as_ref().map_or(target.volume(), |pod| pod.volumes.authors_name(target.volume())).to_owned()
    }

    /// The namespace whose turn is used for work on `target`. Pods that the driver does not know share the empty name.
    pub fn namespace_of(&self, target: &Target) -> String {
        self.cluster.pods.get(target.pod_uid()).map(|pod| pod.namespace.clone()).unwrap_or_default()
    }
}
