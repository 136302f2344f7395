//! One scrape of a driver's metrics.

use super::http::http_get;

#[derive(Debug)]
pub struct Metrics(pub String);

impl Metrics {
    pub fn scrape(address: &str) -> Self {
        let (code, body) = http_get(address, "/metrics").expect("scrape the driver");
        assert_eq!(code, 200, "{body}");
        Self(body)
    }

    /// The sum of the series of `downward_csi_<name>` that have all of `labels`. An unknown name is an error.
    #[track_caller]
    pub fn sum(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let name = format!("downward_csi_{name}");
        assert!(self.0.contains(name.trim_end_matches("_total")), "no metric {name} in:\n{}", self.0);
        let series = self.0.lines().filter_map(|line| line.strip_prefix(&name)).filter(|s| s.starts_with(['{', ' ']));
        series
            .filter(|series| labels.iter().all(|(key, value)| series.contains(&format!("{key}=\"{value}\""))))
            .filter_map(|series| series.rsplit(' ').next()?.parse::<f64>().ok())
            .sum()
    }

    /// Like [`sum`](Self::sum), for a metric whose value is a whole number.
    #[track_caller]
    pub fn count(&self, name: &str, labels: &[(&str, &str)]) -> u64 {
        self.sum(name, labels) as u64
    }

    /// Asserts that neither cause of the critical alert `DownwardCSIVolumesFailing` is present: no volume is blocked by
    /// a mount error, and the driver can reach the API server.
    #[track_caller]
    pub fn assert_no_critical_alert(&self) {
        assert_eq!(self.count("blocked_volumes", &[("reason", "mount")]), 0, "volumes are blocked as mount");
        assert_eq!(self.count("api_up", &[]), 1, "the driver takes the API server to be down");
    }
}
