//! Delays for retries, polls and rate limits. Retries and polls have jitter, so that nodes that failed together do not
//! return together.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

const FIRST: Duration = Duration::from_millis(250);
/// The longest pause while the API server is out.
pub const OUTAGE: Duration = Duration::from_secs(15);
/// Between reads that no watch prompts, while a pod waits to start.
pub const URGENT_POLL: Duration = Duration::from_secs(5);
/// Between reads that no watch prompts, once the volume is mounted.
pub const POLL: Duration = Duration::from_secs(60);

/// How soon a volume wants a read repeated that no watch will prompt.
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

/// Lets `burst` things happen at once, and then one for each `interval`.
pub struct RateLimit {
    interval: Duration,
    burst: u32,
    /// When everything so far would have been over, at one for each `interval`.
    drained: Instant,
}

impl RateLimit {
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, drained: Instant::now() }
    }

    /// How long until the next may happen.
    pub fn delay(&self) -> Duration {
        self.drained.duration_since(Instant::now()).saturating_sub(self.interval * (self.burst - 1))
    }

    /// Counts one, whether or not it has waited out its delay.
    pub fn spend(&mut self) {
        self.drained = self.drained.max(Instant::now()) + self.interval;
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
