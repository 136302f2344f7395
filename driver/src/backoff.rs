//! Delays for retries and polls. All have jitter, so that nodes that failed together do not return together.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const FIRST: Duration = Duration::from_millis(250);
/// The longest pause while the API server is out.
pub const OUTAGE: Duration = Duration::from_secs(15);
/// Between reads that no watch prompts, while a publish waits and otherwise.
pub const URGENT_POLL: Duration = Duration::from_secs(5);
pub const POLL: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// One that starts at its cap.
    pub fn exhausted() -> Self {
        Self { failures: u32::MAX }
    }

    /// Doubles with each call, up to `cap`.
    pub fn next(&mut self, cap: Duration) -> Duration {
        let delay = FIRST.saturating_mul(1 << self.failures.min(16)).min(cap);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// Sleeps until `time`. With none it gives `None` at once, which disables an arm of `select!`.
pub async fn at(time: Option<Instant>) -> Option<()> {
    sleep_until(time?).await;
    Some(())
}

/// A factor that shortens a poll by up to a tenth.
pub fn jitter() -> f64 {
    0.9 + fastrand::f64() / 10.0
}
