//! Reads what the API has now of a volume's objects, as that volume may, and compares snapshots with it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::timeout;

use super::holding::Part;
use super::volume::Volume;
use crate::cluster::{Answer, Cached, Failure};
use crate::request::Spec;
use crate::snapshot::{Imprints, Meta};
use crate::source::{ObjectName, Version};
use crate::store::Records;
use crate::volumes::context::Context;
use crate::volumes::output::Plan;

const PATIENCE: Duration = Duration::from_millis(2500);
const NO_TOKEN: &str = "the driver has no token of the pod to read the object with: after a restart of the driver, \
                        kubelet sends one within two minutes, unless the pod is terminating";

/// The volume's spec with its built-in sources looked up, if kubelet has published the volume to this run.
pub async fn spec(context: &Context, volume: &Volume) -> Option<Arc<Spec>> {
    let spec = volume.status.plan.as_ref()?.spec.clone();
    if !spec.has_built_in_sources() {
        return Some(spec);
    }
    let built_in = volume.pod.volumes.clone();
    context.threads.run(&volume.pod.namespace, move || spec.with_volumes(&built_in).ok().map(Arc::new)).await
}

/// The imprints of `names` as they are now, or why they cannot be had.
pub async fn read(context: &Context, volume: &Volume, names: BTreeSet<ObjectName>) -> Result<Imprints, String> {
    let (plan, spec) = volume.status.plan.as_ref().zip(spec(context, volume).await).ok_or(NO_TOKEN)?;
    let reads = try_join_all(names.iter().map(|name| read_one(context, plan, &spec, name)));
    let objects = timeout(PATIENCE, reads).await.map_err(|_| "the API server has not answered the driver")??;
    let views = volume.pod.views(volume.target.volume());
    let imprint = move || {
        let objects = objects.iter().map(|cached| cached.as_ref().map(|cached| &*cached.object));
        Imprints::of(&spec, views, names.iter().zip(objects))
    };
    Ok(context.threads.run(&volume.pod.namespace, imprint).await)
}

async fn read_one(
    context: &Context,
    plan: &Plan,
    spec: &Spec,
    name: &ObjectName,
) -> Result<Option<Arc<Cached>>, String> {
    let cluster = &context.cluster;
    let identity = match spec.objects().contains(name) {
        true => plan.identity.clone(),
        false => cluster.identity_for_built_in(&plan.identity),
    };
    // As for a first publish, this is a read that begins now. It opens no watch.
    let mut subscription = cluster.cache.subscribe(&plan.pod.namespace, name, &identity, true);
    let reading = loop {
        match subscription.reading() {
            Some(reading) => break reading,
            None => subscription.changed().await,
        }
    };
    match reading.answer {
        Answer::Present(cached) => Ok(Some(cached)),
        Answer::Absent => Ok(None),
        Answer::Forbidden => Err(format!("the pod's service account may no longer read {name}")),
        Answer::TooLarge(exceeded) => Err(format!("{name} is {exceeded}")),
        Answer::Failed(Failure::Unauthorized) if identity.lacks_token() => Err(NO_TOKEN.to_owned()),
        Answer::Failed(failure) => Err(format!("the driver cannot read {name}: {failure}")),
    }
}

/// Whether `part` shows the same of the object as `now` has. `None` if its snapshot has no imprints to tell by.
pub fn is_current(records: &Records, part: &Part, name: &ObjectName, now: &Imprints) -> Option<bool> {
    if let Some(imprints) = records.snapshots.get(&part.place)? {
        return imprints.shows_the_same(now, name, &part.path);
    }
    let meta = records.meta.as_ref().filter(|_| part.place == records.newest)?;
    now.is_of(name, version_in(meta, name).as_ref()).then_some(true)
}

/// The version of the object that a snapshot was made from, if the object existed.
pub fn version_in(meta: &Meta, name: &ObjectName) -> Option<Version> {
    let source = meta.sources.iter().find(|source| source.kind == name.kind.to_string() && source.name == name.name)?;
    Some(Version { uid: source.uid.clone(), resource_version: source.resource_version.clone() })
}
