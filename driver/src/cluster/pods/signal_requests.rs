//! Reads a pod's `signal.downward.csi/CONTAINER` annotations. No I/O.

use downward_csi_model::pod::reload::{SIGNAL_PREFIX, Signal};

use super::facts::PodFacts;
use super::status::ContainerStatus;

/// A container that wants a signal when a volume changes.
pub struct Request {
    pub container: String,
    pub signal: Signal,
    pub status: ContainerStatus,
}

/// The valid requests that concern `volume`.
pub fn of(pod: &PodFacts, volume: &str) -> Vec<Request> {
    let requests = pod.details.annotations.iter().filter_map(|(key, value)| {
        let container = key.strip_prefix(SIGNAL_PREFIX)?;
        let signal = Signal::parse(str::from_utf8(value.bytes()).ok()?)?;
        let mount = pod.whole_live_mounts(container).find(|mount| mount.volume == volume)?;
        Some(Request { container: container.to_owned(), signal, status: mount.status.clone() })
    });
    requests.collect()
}
