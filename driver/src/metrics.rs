//! The metrics that this library updates. No metric label contains the name of a pod or an object.

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;

/// The library's counters, gauges and histograms. Clones update the same underlying values.
#[derive(Clone)]
pub struct Metrics {
    /// Requests to the API server, by verb, resource and status code.
    pub api_requests: Family<[(&'static str, String); 3], Counter>,
    /// Secrets and ConfigMaps that volumes follow.
    pub cached_objects: Gauge,
    /// Open watches on Secrets and ConfigMaps.
    pub watches: Gauge,
    /// The bytes that are saved in the current pools because volumes share files.
    pub shared_saved_bytes: Gauge,
    /// The number of snapshots that have been installed in volumes.
    pub snapshots: Counter,
    /// The seconds from when the driver learns of a change until the snapshot with that change is installed.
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

/// Creates a histogram whose buckets range from the time to update one volume to the timeout of a publish.
pub fn latency_histogram() -> Histogram {
    Histogram::new([0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0])
}

/// A contribution to a gauge, which is subtracted again when this value is dropped.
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
