//! Tells each pod of the node, adopted or not, when an annotation about reloading cannot work.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::Context;
use super::notifier::post_in_background;
use crate::cluster::Event;
use crate::uses::reload::RELOADS;

pub async fn run(context: Arc<Context>) {
    let mut changes = context.cluster.pods.changes();
    // By the pod's UID and the Event's reason and message, so that a fault is told once for as long as it stands.
    let mut told = HashMap::new();
    loop {
        let mut earlier = std::mem::take(&mut told);
        for pod in context.cluster.pods.all().iter().filter(|pod| !pod.faults.is_empty()) {
            for (reason, is_reloads) in [("SignalInvalid", false), ("ReloadsInvalid", true)] {
                let faults = pod.faults.iter().filter(|(key, _)| (key == RELOADS) == is_reloads);
                let message = Vec::from_iter(faults.map(|(_, message)| message.as_str())).join("; ");
                if message.is_empty() || pod.uses.containers.is_empty() {
                    continue;
                }
                let key = (pod.source.version.uid.clone(), reason, message.clone());
                let post = || post_in_background(&context, pod.identity(), Event { warning: true, reason, message });
                let posting = earlier.remove(&key).unwrap_or_else(post);
                told.insert(key, posting);
            }
        }
        drop(earlier);
        // The context holds the sender.
        drop(changes.changed().await);
    }
}
