//! Limits the rate of the driver's writes, so that the API server can handle writes from every node at once.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::sleep;

use crate::backoff::RateLimit;
use crate::turns::{Concurrency, Turns};

/// A rate limiter for writes that is shared fairly among namespaces.
pub struct Pacer {
    limit: Mutex<RateLimit>,
    /// Decides which namespace's write is sent next.
    turns: Turns,
}

impl Pacer {
    /// Creates a pacer that allows `burst` writes at once, and then one write per `interval`.
    pub fn new(interval: Duration, burst: u32) -> Self {
        let turns = Turns::new(Concurrency { total: 1, per_namespace: 1, one_guaranteed: false });
        Self { limit: Mutex::new(RateLimit::new(interval, burst)), turns }
    }

    /// Waits until one write may be sent. Namespaces take turns.
    pub async fn wait(&self, namespace: &str) {
        let _turn = self.turns.take(namespace).await;
        let delay = self.limit.lock().delay();
        sleep(delay).await;
        self.limit.lock().spend();
    }
}
