//! The Prometheus metrics. No label holds the name of a pod or an object.

use std::sync::Arc;
use std::time::Instant;

use downward_csi_driver::budget::Holder;
use downward_csi_driver::metrics::latency_histogram;
use downward_csi_driver::node::Volumes;
use downward_csi_driver::volumes::State;
use downward_csi_model::protocol::Reason;
use downward_csi_model::spec::Refresh;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;
use tokio::sync::watch;
use tonic::Code;

type CallLabels = [(&'static str, String); 2];

pub struct Exporter {
    volumes: Arc<Volumes>,
    registered: watch::Receiver<bool>,
    node_limit: u64,
    calls: Family<CallLabels, Counter>,
    call_duration: Family<CallLabels, Histogram>,
}

/// A CSI call in progress. It records the call's metrics when it is dropped, so that a cancelled call is counted too.
pub struct OpenCall<'a> {
    exporter: &'a Exporter,
    method: &'static str,
    start: Instant,
    pub code: Code,
}

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let code = if self.code == Code::Ok { "OK".to_owned() } else { format!("{:?}", self.code) };
        let labels = [("method", self.method.to_owned()), ("code", code)];
        self.exporter.calls.get_or_create(&labels).inc();
        self.exporter.call_duration.get_or_create(&labels).observe(self.start.elapsed().as_secs_f64());
    }
}

impl Exporter {
    pub fn new(volumes: Arc<Volumes>, registered: watch::Receiver<bool>, node_limit: u64) -> Self {
        let call_duration = Family::new_with_constructor(latency_histogram as fn() -> Histogram);
        Self { volumes, registered, node_limit, calls: Family::default(), call_duration }
    }

    pub fn begin_call(&self, method: &'static str) -> OpenCall<'_> {
        OpenCall { exporter: self, method, start: Instant::now(), code: Code::Cancelled }
    }

    pub fn encode(&self) -> Result<String, std::fmt::Error> {
        let mut registry = Registry::with_prefix("downward_csi");
        self.register_counts(&mut registry);
        self.register_state(&mut registry);
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &registry).map(|()| to_prometheus_text(&text))
    }

    fn register_counts(&self, registry: &mut Registry) {
        let own = self.volumes.metrics().clone();
        registry.register("calls", "CSI calls", self.calls.clone());
        registry.register("call_duration_seconds", "Time to answer a CSI call", self.call_duration.clone());
        registry.register("api_requests", "Requests to the API server", own.api_requests);
        registry.register("cached_objects", "Secrets and ConfigMaps that are cached for volumes", own.cached_objects);
        registry.register("watches", "Open watches of Secrets and ConfigMaps", own.watches);
        registry.register(
            "shared_saved_bytes",
            "Memory that is saved by sharing identical data between volumes",
            own.shared_saved_bytes,
        );
        registry.register("snapshots", "Snapshots installed", own.snapshots);
        registry.register(
            "refresh_duration_seconds",
            "Time from the notification of a change until its snapshot is installed",
            own.refresh_duration,
        );
    }

    /// Registers the gauges that describe the driver's state. They are computed at each scrape, so they cannot drift
    /// from the volumes.
    fn register_state(&self, registry: &mut Registry) {
        let volumes = self.volumes.report().volumes;
        let blocked = || volumes.iter().filter_map(|volume| volume.blocked.as_ref());
        let single = |value: u64| ConstGauge::new(value.cast_signed());

        let by_mode = [Refresh::OnRestart, Refresh::Live, Refresh::Never].map(|mode| {
            let count =
                volumes.iter().filter(|volume| volume.state == State::Mounted && volume.refresh == Some(mode)).count();
            (mode.to_string(), count as u64)
        });
        registry.register("volumes", "Mounted volumes that the driver manages", labelled("refresh", by_mode));
        let awaiting = volumes.iter().filter(|volume| volume.state == State::AwaitingRepublish).count() as u64;
        registry.register(
            "volumes_awaiting_republish",
            "Volumes that are waiting for kubelet to publish them again after a restart of the driver",
            single(awaiting),
        );

        let by_reason = Reason::ALL.map(|reason| {
            (
                downward_csi_client::terminal::word(reason),
                blocked().filter(|cause| cause.reason == reason).count() as u64,
            )
        });
        registry.register(
            "blocked_volumes",
            "Volumes that are waiting to be mounted, or cannot refresh",
            labelled("reason", by_reason),
        );
        let oldest = blocked().map(|cause| cause.seconds).max().unwrap_or(0);
        registry.register(
            "oldest_blocked_seconds",
            "The longest time for which any currently blocked volume has been blocked",
            single(oldest),
        );

        registry.register(
            "containers_on_old_snapshot",
            "Running containers that have an older snapshot than their volume",
            single(self.volumes.containers_on_old_snapshot() as u64),
        );
        registry.register(
            "containers_unsure",
            "Running containers whose snapshot the driver could not identify",
            single(self.volumes.containers_unsure() as u64),
        );

        let held = [("cache", Holder::Cache), ("tmpfs", Holder::Tmpfs)]
            .map(|(name, holder)| (name.to_owned(), self.volumes.budget().held(holder)));
        registry.register(
            "held_bytes",
            "Memory in the driver's cache, and in the kernel for tmpfs not yet freed",
            labelled("holder", held),
        );
        registry.register(
            "held_bytes_limit",
            "The node's limit on the memory for the cache and for tmpfs",
            single(self.node_limit),
        );
        let api_up = self.volumes.is_api_up().into();
        registry.register(
            "api_up",
            "1 if the API server answers requests from the driver's own service account",
            single(api_up),
        );
        let registered = (*self.registered.borrow()).into();
        registry.register("registered", "1 if kubelet has registered the driver", single(registered));
    }
}

/// Converts the library's OpenMetrics output to Prometheus's text format, which every scraper and `promtool` can read.
/// The only difference here is that OpenMetrics describes the counter `x_total` as `x`.
fn to_prometheus_text(open_metrics: &str) -> String {
    let counters = open_metrics.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"));
    counters.fold(open_metrics.to_owned(), |text, name| text.replace(&format!(" {name} "), &format!(" {name}_total ")))
}

fn labelled(
    label: &'static str,
    values: impl IntoIterator<Item = (String, u64)>,
) -> Family<[(&'static str, String); 1], Gauge> {
    let family = Family::<_, Gauge>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value.cast_signed());
    }
    family
}
