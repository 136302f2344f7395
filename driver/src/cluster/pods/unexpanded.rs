//! Tells a pod that its `env.downward.csi/` annotations have done nothing, as on a cluster that is too old for them.

use std::sync::Arc;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::timeout;

use super::details::DetailedPod;
use super::facts::PodFacts;
use crate::cluster::events::{Event, Events};

/// A namespace that makes such pods faster than Events may be posted must not pile up tasks.
const PATIENCE: Duration = Duration::from_secs(60);
const MESSAGE: &str = "the env.downward.csi/ annotations have set no variable. They need the chart's nodeIdentity and \
                       adoption, on Kubernetes 1.36 or later. On 1.35, pass the manifest through `downward-csi convert`. \
                       Before that, have a shell source a file of the volume";

/// `json` is the text that `pod` was read from.
pub fn warn(events: &Arc<Events>, pod: &PodFacts, json: &RawValue) {
    if pod.empty_dirs.has_variables() || !DetailedPod::asks_for_variables(json) {
        return;
    }
    let (events, pod) = (events.clone(), pod.identity());
    tokio::spawn(async move {
        let event = Event { warning: true, reason: "VariablesIgnored", message: MESSAGE.to_owned() };
        if !matches!(timeout(PATIENCE, events.post(&pod, &event)).await, Ok(Ok(()))) {
            tracing::debug!("cannot post an Event");
        }
    });
}
