//! Works out how much memory a pod's unmounted volumes would need, by reading their objects one at a time.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use downward_csi_model::call::Target;
use downward_csi_model::limits::Exceeded;
use downward_csi_model::render::values_used;
use downward_csi_model::spec::{Refresh, Spec};

use crate::cluster::{Answer, Fresh, Identity, PodFacts};
use crate::context::Context;
use crate::reservations::Needs;
use crate::store::memory::cost;

/// Estimates the memory that each of the pod's unmounted volumes needs. An object that cannot be read counts as zero,
/// because its volume will soon be blocked and report why.
pub async fn needs(
    context: &Arc<Context>,
    pod: &Arc<PodFacts>,
    target: &Target,
    identity: &Identity,
) -> Result<Needs, Exceeded> {
    let Context { cluster, .. } = &**context;
    let volumes = unmounted(context, pod, target).await;
    let mut needs: Needs = volumes.iter().map(|(name, _)| (name.clone(), 0)).collect();
    let mut add = |volume: &str, bytes| needs.get_mut(volume).into_iter().for_each(|total| *total += bytes);
    // The cache drops objects that only `never` volumes use, so it needs room for only the largest of them.
    let mut largest_transient = 0;
    for name in BTreeSet::from_iter(volumes.iter().flat_map(|(_, spec)| spec.all_objects())) {
        let users = || volumes.iter().filter(|(_, spec)| spec.all_objects().any(|used| used == name));
        let reader = match users().any(|(_, spec)| spec.built_in_objects().contains(name)) {
            true => cluster.identity_for_built_in(identity),
            false => identity.clone(),
        };
        let was_followed = cluster.cache.holds(&pod.namespace, name);
        let cached = match cluster.cache.subscribe(&pod.namespace, name, &reader, Fresh::Now).first_answer().await {
            Answer::Present(cached) => cached,
            Answer::TooLarge(exceeded) => return Err(exceeded),
            Answer::Absent | Answer::Forbidden | Answer::Failed(_) => continue,
        };
        let is_held = was_followed || cluster.cache.keeps(&cached);
        match users().find(|(_, spec)| spec.refresh != Refresh::Never) {
            _ if is_held => {}
            Some((volume, _)) => add(volume, cached.cost()),
            None => largest_transient = cached.cost().max(largest_transient),
        }
        // If the node already holds the object, assume that a volume which can share its files will do so.
        let mut in_pools = HashSet::new();
        for (volume, spec) in users().filter(|(_, spec)| !(is_held && spec.is_shared())) {
            let is_pooled = spec.is_shared() && spec.refresh != Refresh::Live;
            let values = values_used(spec, name, &cached.object).into_iter();
            let new = values.filter(|value| !is_pooled || in_pools.insert(*value.digest()));
            add(volume, new.map(|value| cost::of_file(value.bytes().len())).sum());
        }
    }
    add(target.volume(), largest_transient);
    Ok(needs)
}

/// The pod's valid volumes that kubelet will publish and that are not mounted yet.
pub async fn unmounted(context: &Arc<Context>, pod: &Arc<PodFacts>, target: &Target) -> Vec<(String, Spec)> {
    let inline = context.cluster.pods.inline_volumes(&pod.identity()).await.unwrap_or_default();
    let (own_context, own_pod, target) = (context.clone(), pod.clone(), target.clone());
    let examine = move || {
        let asked_for = own_pod.mounted_volumes();
        let lacking = inline.into_iter().filter(|volume| {
            asked_for.contains(&*volume.name)
                && !matches!(own_context.storage.is_mounted(&target.beside(&volume.name)), Ok(true))
        });
        let parsed = lacking.filter_map(|volume| {
            let spec = Spec::parse(&volume.attributes, &own_context.policy).ok()?;
            Some((volume.name, spec.with_volumes(&own_pod.volumes).ok()?))
        });
        parsed.collect()
    };
    context.threads.run(&pod.namespace, examine).await
}
