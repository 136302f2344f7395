//! Delays for retries, polls and rate limits. Retries and polls have jitter, so that nodes that failed at the same time
//! do not all retry at the same time.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const FIRST: Duration = Duration::from_millis(250);
/// The longest delay between retries while the API server is unavailable.
pub const OUTAGE: Duration = Duration::from_secs(15);
/// The polling interval while a pod is waiting to start. Polling is used when no watch would trigger a read.
pub const URGENT_POLL: Duration = Duration::from_secs(5);
/// The polling interval once the volume is mounted. Polling is used when no watch would trigger a read.
pub const POLL: Duration = Duration::from_secs(60);

/// How often a volume wants a read to be repeated when no watch would trigger it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Urgent,
    Relaxed,
}

impl Pace {
    pub fn interval(self) -> Duration {
        match self {
            Self::Urgent => URGENT_POLL,
            Self::Relaxed => POLL,
        }
    }
}

/// Exponential backoff with jitter.
#[derive(Default)]
pub struct Backoff {
    failures: u32,
}

impl Backoff {
    /// Creates a backoff whose first delay is already at the cap.
    pub fn exhausted() -> Self {
        Self { failures: u32::MAX }
    }

    /// Returns the next delay. The delay doubles with each call, up to `cap`, and jitter shortens it by up to half.
    pub fn next(&mut self, cap: Duration) -> Duration {
        let delay = FIRST.saturating_mul(1 << self.failures.min(16)).min(cap);
        self.failures = self.failures.saturating_add(1);
        delay.mul_f64(0.5 + fastrand::f64() / 2.0)
    }
}

/// A rate limiter that allows `burst` operations at once, and then one operation per `interval`.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// The time at which all operations so far would have finished, at a rate of one per `interval`.
    drained: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, drained: Instant::now() }
    }

    /// Returns how long the next operation must wait.
    pub fn delay(&self) -> Duration {
        self.drained.duration_since(Instant::now()).saturating_sub(self.interval * (self.burst - 1))
    }

    /// Counts one operation, whether or not the caller has waited for `delay`.
    pub fn spend(&mut self) {
        self.drained = self.drained.max(Instant::now()) + self.interval;
    }
}

/// Sleeps until `time`. If `time` is `None`, returns `None` immediately, which disables an arm of `select!`.
pub async fn at(time: Option<Instant>) -> Option<()> {
    sleep_until(time?).await;
    Some(())
}

/// Returns a random factor that shortens a polling interval by up to a tenth.
pub fn jitter() -> f64 {
    0.9 + fastrand::f64() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_rate_limit_allows_its_burst_and_earns_it_back() {
        let mut limit = RateLimit::new(Duration::from_secs(10), 3);
        let mut delays = || {
            [(); 5].map(|()| {
                let delay = limit.delay();
                limit.spend();
                delay.as_secs()
            })
        };
        assert_eq!(delays(), [0, 0, 0, 10, 20]);
        tokio::time::sleep(Duration::from_secs(3600)).await;
        assert_eq!(delays(), [0, 0, 0, 10, 20]);
    }
}
