//! The status of one container, as its pod reports it. The status lags behind the actual processes by a second or more.

use downward_csi_model::pod::parser;
use jiff::Timestamp;

#[derive(Clone, Default)]
pub struct ContainerStatus {
    /// The runtime's ID of the container's last instance.
    pub id: Option<String>,
    pub is_running: bool,
    /// When the container started. `None` unless it is running.
    pub started_at: Option<Timestamp>,
    /// Whether the container is running and has passed its `postStart` hook and its startup probe.
    pub is_started: bool,
    /// When the container last terminated, according to the status, rounded down to the second.
    pub finished_at: Option<Timestamp>,
}

impl From<&parser::ContainerStatus> for ContainerStatus {
    fn from(status: &parser::ContainerStatus) -> Self {
        let running = status.state.running.as_ref();
        let ends = [&status.state, &status.last_state].map(|state| state.terminated.as_ref()?.finished_at);
        Self {
            finished_at: ends.into_iter().flatten().max(),
            id: status.id().map(str::to_owned),
            is_running: running.is_some(),
            started_at: running.and_then(|running| running.started_at),
            is_started: running.is_some() && status.started == Some(true),
        }
    }
}
