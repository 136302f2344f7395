//! Takes back, as soon as the node's pods are listed, each inherited volume that needs no token from kubelet.

use std::collections::HashMap;
use std::sync::Arc;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::calls::{Message, Request};
use super::context::Context;
use super::registry::Registry;
use super::worker::Worker;
use crate::cluster::InlineVolume;
use crate::request::{Call, KUBELET_PREFIX, Refresh, Spec, Target};

pub async fn run(context: Arc<Context>, registry: Arc<Mutex<Registry>>) {
    let listed = context.cluster.pods.first_list().await;
    let key = |target: &Target| ((target.pod_uid().to_owned(), target.volume().to_owned()), target.clone());
    let mut inherited: HashMap<_, _> = registry.lock().inherited.keys().map(key).collect();
    let found = listed.into_iter().filter_map(|volume| {
        let target = inherited.remove(&(volume.pod.uid.clone(), volume.name.clone()))?;
        Some(resume(&context, &registry, target, volume))
    });
    found.collect::<FuturesUnordered<_>>().collect::<()>().await;
}

async fn resume(context: &Arc<Context>, registry: &Arc<Mutex<Registry>>, target: Target, volume: InlineVolume) {
    let namespace = volume.pod.namespace.clone();
    let request = as_kubelet_would(volume, &target);
    let (own_context, own_target) = (context.clone(), target.clone());
    let examine = move || {
        let spec = request.parse(&own_target, &own_context.policy).ok()?.spec;
        (!needs_token(&spec, &own_context)).then_some(request)
    };
    let Some(request) = context.threads.run(&namespace, examine).await else { return };
    let locked = &mut *registry.lock();
    // Kubelet may have published or unpublished the volume meanwhile.
    if !locked.stopping && locked.inherited.contains_key(&target) {
        drop(Worker::of(context, registry, locked, target).send(|_| Message::Republished(request)));
    }
}

/// Whether the volume can refresh only with a token of its pod.
fn needs_token(spec: &Spec, _context: &Context) -> bool {
    spec.refresh != Refresh::Never && !spec.objects().is_empty()
}

fn as_kubelet_would(InlineVolume { pod, mut attributes, fs_group, .. }: InlineVolume, target: &Target) -> Box<Request> {
    let from_kubelet = [
        ("pod.namespace", pod.namespace),
        ("pod.name", pod.name),
        ("pod.uid", pod.uid),
        ("serviceAccount.name", pod.service_account),
        ("ephemeral", "true".to_owned()),
    ];
    // Kubelet's own values win over any that the pod has set under its prefix, a token above all.
    attributes.retain(|key, _| !key.starts_with(KUBELET_PREFIX));
    attributes.extend(from_kubelet.map(|(key, value)| (format!("{KUBELET_PREFIX}{key}"), value)));
    let mount_group = &fs_group.map(|group| group.to_string()).unwrap_or_default();
    Request::new(&Call { context: &attributes, secrets: &HashMap::new(), read_only: true, mount_group }, target)
}
