//! The cache's entry for one object, which the object's reader tasks and watcher task share.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::source::ObjectName;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::access::{AccessState, Answer};
use super::bodies::Bodies;
use super::identity::Principal;
use crate::kube::Api;
use crate::metrics::Metrics;

/// Identifies an object by its namespace, kind and name.
pub type Key = (String, ObjectName);

/// A shared value with a background task. The task is aborted when the `Running` is dropped.
pub struct Running<T> {
    pub shared: Arc<T>,
    _task: AbortOnDropHandle<()>,
}

impl<T> Running<T> {
    pub fn new<F: Future<Output = ()> + Send + 'static>(shared: T, task: impl FnOnce(Arc<T>) -> F) -> Self {
        let shared = Arc::new(shared);
        Self { _task: AbortOnDropHandle::new(tokio::spawn(task(shared.clone()))), shared }
    }
}

/// The cache's state for one object.
pub struct Entry {
    pub api: Arc<Api>,
    pub metrics: Metrics,
    pub key: Key,
    pub access_states: Mutex<HashMap<Principal, Running<AccessState>>>,
    pub bodies: Bodies,
    /// What the watch last reported.
    pub hint: watch::Sender<Hint>,
    /// The time since which the object has had no watch. `None` while a watch is open.
    pub unwatched: watch::Sender<Option<Instant>>,
    /// Wakes the watcher task when a consumer, a token or a permission has been added or removed.
    pub consumers_changed: Notify,
}

/// The latest report from an object's watch. It tells the reader tasks that they may need to read the object again.
#[derive(Clone)]
pub struct Hint {
    /// The state of the object according to the open watch. Holding it here also keeps the data in memory for the reads
    /// that are about to need it.
    pub state: Option<Answer>,
    /// Whether the watch was opened as the node.
    pub from_node: bool,
    pub at: Instant,
}
