//! Posts a warning Event on any pod of the node, adopted or not, that has an annotation which cannot take effect.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::pod::reload::RELOADS;

use crate::cluster::{Event, PodFacts};
use crate::context::Context;

const VARIABLES_IGNORED: &str = "the env.downward.csi/ annotations did not set any variables. They need \
    Kubernetes 1.36 or later, with nodeIdentity and adoption enabled in the chart. On 1.35, pass the manifest through \
    `downward-csi convert`. On earlier versions, write the variables to a file in the volume and source it from \
    a shell";

pub async fn run(context: Arc<Context>) {
    let mut changes = context.cluster.pods.changes();
    // The Events that have been posted, by pod UID, reason and message. Each problem is reported only once while it
    // lasts.
    let mut told = HashMap::new();
    loop {
        let mut earlier = std::mem::take(&mut told);
        for pod in context.cluster.pods.all() {
            for (reason, message) in warnings(&pod) {
                let key = (pod.source.version.uid.clone(), reason, message.clone());
                let event = Event { warning: true, reason, message };
                let post = || context.cluster.events.post_in_background(pod.identity(), event);
                let posting = earlier.remove(&key).unwrap_or_else(post);
                told.insert(key, posting);
            }
        }
        drop(earlier);
        // This cannot fail, because the context keeps the sender alive.
        drop(changes.changed().await);
    }
}

/// Returns the reason and the message of each warning Event that the pod should get.
fn warnings(pod: &PodFacts) -> impl Iterator<Item = (&'static str, String)> {
    let about_reloading = [("SignalInvalid", false), ("ReloadsInvalid", true)].map(|(reason, is_reloads)| {
        let faults = pod.faults.iter().filter(|(key, _)| (key == RELOADS) == is_reloads);
        (reason, Vec::from_iter(faults.map(|(_, message)| message.as_str())).join("; "))
    });
    let is_running = !pod.uses.containers.is_empty();
    let about_reloading = about_reloading.into_iter().filter(move |(_, message)| is_running && !message.is_empty());
    about_reloading.chain(pod.has_ignored_variables.then(|| ("VariablesIgnored", VARIABLES_IGNORED.to_owned())))
}
