//! What all the volumes of the node share.

use std::sync::Arc;

use super::storage::Storage;
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::metrics::Metrics;
use crate::request::Policy;

pub struct Context {
    pub policy: Policy,
    pub cluster: Cluster,
    pub storage: Arc<dyn Storage>,
    pub budget: Arc<Budget>,
    pub metrics: Metrics,
}

/// Runs mount and file calls off the async threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
