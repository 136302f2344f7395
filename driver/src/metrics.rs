//! What the library counts as it works. No label names a pod or an object.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

/// A clone counts into the same values.
#[derive(Clone)]
pub struct Metrics {
    /// Requests to the API server, by verb, resource and status code.
    pub api_requests: Family<[(&'static str, String); 3], Counter>,
    /// Secrets and ConfigMaps that volumes follow.
    pub cached_objects: Gauge,
    /// Open watches of those objects.
    pub watches: Gauge,
    /// Memory that sharing saves in the current pools.
    pub shared_saved_bytes: Gauge,
    /// Snapshots installed.
    pub snapshots: Counter,
    /// Seconds from word of a change to its snapshot.
    pub refresh_duration: Histogram,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            api_requests: Family::default(),
            cached_objects: Gauge::default(),
            watches: Gauge::default(),
            shared_saved_bytes: Gauge::default(),
            snapshots: Counter::default(),
            refresh_duration: latency_histogram(),
        }
    }
}

/// Buckets from a swap of one volume to a publish that waits out its whole time.
pub fn latency_histogram() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0])
}

/// An amount that stays in a gauge until this is dropped.
pub(crate) struct Share {
    gauge: Gauge,
    amount: i64,
}

impl Share {
    pub fn new(gauge: &Gauge, amount: i64) -> Self {
        gauge.inc_by(amount);
        Self { gauge: gauge.clone(), amount }
    }

    pub fn add(&mut self, amount: i64) {
        self.gauge.inc_by(amount);
        self.amount += amount;
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.gauge.dec_by(self.amount);
    }
}
