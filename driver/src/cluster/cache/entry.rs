//! What the cache has for one object, which its reader and its watcher share.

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

/// A namespace, and an object in it.
pub type Key = (String, ObjectName);

/// Something with a task that ends when this is dropped.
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

/// One object.
pub struct Entry {
    pub api: Arc<Api>,
    pub metrics: Metrics,
    pub key: Key,
    pub access_states: Mutex<HashMap<Principal, Running<AccessState>>>,
    pub bodies: Bodies,
    /// What the watch last reported.
    pub hint: watch::Sender<Hint>,
    /// Since when there has been no watch, if there is none.
    pub unwatched: watch::Sender<Option<Instant>>,
    /// Tells the watcher that a consumer, a token or a permission has come or gone.
    pub consumers_changed: Notify,
}

#[derive(Clone)]
pub struct Hint {
    /// The object as the open watch has it. This also keeps the body for the reads that are about to ask for it.
    pub state: Option<Answer>,
    /// Whether that watch was opened as the node.
    pub from_node: bool,
    pub at: Instant,
}
