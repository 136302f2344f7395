//! Resumes volumes from an earlier run of the driver as soon as the node's pods are listed, without waiting for kubelet
//! to republish them. This applies to each volume that needs no token from kubelet, or that kubelet will never publish
//! again.

use std::collections::HashMap;
use std::sync::Arc;

use downward_csi_model::call::{Call, Target};
use downward_csi_model::spec::{KUBELET_PREFIX, Refresh, Spec};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;

use crate::cluster::InlineVolume;
use crate::context::Context;
use crate::kube::NodeIdentity;
use crate::volumes::{Message, Registry, Request, Worker};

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
    let (namespace, is_republished) = (volume.pod.namespace.clone(), volume.is_republished);
    let request = as_kubelet_would(volume, &target);
    let (own_context, own_target) = (context.clone(), target.clone());
    let examine = move || {
        let parsed = request.parse(&own_target, &own_context.policy);
        let can_go_on = parsed.is_ok_and(|publish| !needs_token(&publish.spec, own_target.pod_uid(), &own_context));
        (can_go_on || !is_republished).then_some(request)
    };
    let Some(request) = context.threads.run(&namespace, examine).await else { return };
    let locked = &mut *registry.lock();
    // Kubelet may have published or unpublished the volume meanwhile.
    if !locked.stopping && locked.inherited.contains_key(&target) {
        drop(Worker::of(context, registry, locked, target).send(|_| Message::Republished(request)));
    }
}

/// True when the volume needs its pod's token in order to refresh.
fn needs_token(spec: &Spec, pod_uid: &str, context: &Context) -> bool {
    let built_in_needs_token = || {
        let in_pod = context.cluster.pods.get(pod_uid).and_then(|pod| spec.with_volumes(&pod.volumes).ok());
        context.cluster.node_identity == NodeIdentity::Off
            && in_pod.is_none_or(|spec| !spec.built_in_objects().is_empty())
    };
    spec.refresh != Refresh::Never
        && (!spec.objects().is_empty() || spec.has_built_in_sources() && built_in_needs_token())
}

fn as_kubelet_would(InlineVolume { pod, mut attributes, fs_group, .. }: InlineVolume, target: &Target) -> Box<Request> {
    let from_kubelet = [
        ("pod.namespace", pod.namespace),
        ("pod.name", pod.name),
        ("pod.uid", pod.uid),
        ("serviceAccount.name", pod.service_account),
        ("ephemeral", "true".to_owned()),
    ];
    // Drop any attribute that the pod has set under kubelet's prefix. Above all, a pod must not supply its own token.
    attributes.retain(|key, _| !key.starts_with(KUBELET_PREFIX));
    attributes.extend(from_kubelet.map(|(key, value)| (format!("{KUBELET_PREFIX}{key}"), value)));
    let mount_group = &fs_group.map(|group| group.to_string()).unwrap_or_default();
    Request::new(&Call { context: &attributes, secrets: &HashMap::new(), read_only: true, mount_group }, target)
}
