//! Reads a pod's `signal.downward.csi/CONTAINER` annotations. No I/O.

use crate::cluster::{ContainerStatus, PodFacts};
use crate::containers::Signal;
use crate::request::quote;

const PREFIX: &str = "signal.downward.csi/";
/// Keeps an Event readable.
const MAX_FAULTS: usize = 4;

/// A container that wants a signal when a volume changes.
pub struct Request {
    pub container: String,
    pub signal: Signal,
    pub status: ContainerStatus,
}

/// The requests that concern `volume`, and what is wrong with any of the pod's annotations.
pub fn of(pod: &PodFacts, volume: &str) -> (Vec<Request>, Vec<String>) {
    let (mut requests, mut faults) = (Vec::new(), Vec::new());
    for (key, value) in &pod.details.annotations {
        let Some(container) = key.strip_prefix(PREFIX) else { continue };
        let signal = str::from_utf8(value.bytes()).ok().and_then(Signal::parse);
        let mounts: Vec<_> = pod.whole_live_mounts(container).collect();
        let fault = match signal {
            None => "names no signal that the driver sends: write SIGHUP, SIGUSR1 or SIGUSR2",
            Some(_) if !pod.has_container(container) => "names no container of the pod: end it with a container's name",
            Some(_) if mounts.is_empty() => {
                "has no effect: give the container a volume with refresh: live, and mount it with no subPath"
            }
            Some(signal) => {
                let own = mounts.into_iter().find(|mount| mount.volume == volume);
                requests.extend(own.map(|own| Request {
                    container: container.into(),
                    signal,
                    status: own.status.clone(),
                }));
                continue;
            }
        };
        if faults.len() < MAX_FAULTS {
            faults.push(format!("the annotation {} {fault}", quote(key)));
        }
    }
    (requests, faults)
}
