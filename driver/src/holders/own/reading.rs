//! Computes the key digests that a volume would have for the current versions of its objects. Each object is read with
//! the same identity that the volume uses.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use downward_csi_model::protocol::{Doubt, Question};
use downward_csi_model::render::{KeyDigests, Meta};
use downward_csi_model::source::{ObjectName, Version};
use downward_csi_model::spec::Spec;
use futures::future::join_all;
use tokio::time::timeout;

use super::volume::Volume;
use crate::context::Context;
use crate::holders::objects::{self, READ_TIMEOUT};
use crate::store::Records;

/// The key digests of each object's current version, or the reason why they are unknown.
pub type Now = BTreeMap<ObjectName, Result<Arc<KeyDigests>, Doubt>>;

/// Returns the current key digests of each of the volume's objects that the question is about.
pub async fn now(context: &Context, volume: &Volume, question: &Question) -> Now {
    let records = volume.records(context).await;
    let newest = records.as_ref().and_then(|records| records.snapshots.get(&records.newest)?.as_ref());
    let mut names = match newest {
        Some(key_digests) => key_digests.objects().collect(),
        None => objects_of(context, volume).await,
    };
    names.retain(|name| question.is_about(name));
    let Some(records) = &records else { return names.into_iter().map(|name| (name, Err(Doubt::NotMounted))).collect() };

    let known =
        Vec::from_iter(newest.into_iter().chain(&records.last_read).map(|known| Arc::new(known.clone().whole())));
    let find = async |name: ObjectName| {
        let seen = question.versions.iter().find(|seen| seen.object == name && seen.namespace == volume.pod.namespace);
        let now = match seen.and_then(|seen| known.iter().find(|known| known.is_of(&name, seen.version.as_ref()))) {
            Some(known) => return (name, Ok(known.clone()), false),
            // This read starts after the client's, so it returns the version that the client saw, or a newer one.
            None => read(context, volume, &name).await.map(Arc::new),
        };
        (name, now, true)
    };
    let found = join_all(names.into_iter().map(find)).await;
    let read =
        found.iter().filter_map(|(name, now, was_read)| Some((name, now.as_deref().ok().filter(|_| *was_read)?)));
    let news = read.filter(|(name, now)| !known.iter().any(|known| known.is_of(name, now.version(name))));
    remember(context, volume, records, news.map(|(_, now)| now.clone()).collect()).await;
    found.into_iter().map(|(name, now, _)| (name, now)).collect()
}

/// Lists a volume's objects from its status and spec, for when its snapshot has no key digests that name them.
async fn objects_of(context: &Context, volume: &Volume) -> BTreeSet<ObjectName> {
    let in_spec = spec(context, volume).await;
    volume.status.objects().chain(in_spec.iter().flat_map(|spec| spec.all_objects().cloned())).collect()
}

/// The volume's spec, with its built-in sources resolved. `None` until kubelet has published the volume to this run of
/// the driver.
async fn spec(context: &Context, volume: &Volume) -> Option<Arc<Spec>> {
    let spec = volume.status.plan.as_ref()?.spec.clone();
    if !spec.has_built_in_sources() {
        return Some(spec);
    }
    let built_in = volume.pod.volumes.clone();
    context.threads.run(&volume.pod.namespace, move || spec.with_volumes(&built_in).ok().map(Arc::new)).await
}

async fn read(context: &Context, volume: &Volume, name: &ObjectName) -> Result<KeyDigests, Doubt> {
    let (plan, spec) = volume.status.plan.as_ref().zip(spec(context, volume).await).ok_or(Doubt::NoToken)?;
    let identity = match spec.objects().contains(name) {
        true => plan.identity.clone(),
        false => context.cluster.identity_for_built_in(&plan.identity),
    };
    let object = timeout(READ_TIMEOUT, objects::read(context, &volume.pod.namespace, name, &identity)).await;
    let (name, object) = (name.clone(), object.map_err(|_| Doubt::ApiSlow)??);
    let views = volume.pod.views(volume.target.volume());
    Ok(context
        .threads
        .run(&volume.pod.namespace, move || KeyDigests::of(&spec, views, [(&name, object.as_deref())]))
        .await)
}

/// Stores the digests that were just read on the volume. The next question then needs no read, and a restarted driver
/// can answer it before kubelet has sent a token.
async fn remember(context: &Context, volume: &Volume, records: &Records, read: Vec<KeyDigests>) {
    let mut read = read.into_iter();
    let Some(mut all) = read.next() else { return };
    read.chain(records.last_read.clone()).for_each(|other| all.fill_from(other));
    let (storage, target) = (context.storage.clone(), volume.target.clone());
    let set = context.threads.run(&volume.pod.namespace, move || storage.set_last_read(&target, &all));
    drop(set.await.inspect_err(|error| tracing::debug!(%error, "cannot store the key digests that were read")));
}

/// The version of the object that a snapshot was made from, if the object existed.
pub fn version_in(meta: &Meta, name: &ObjectName) -> Option<Version> {
    let source = meta.sources.iter().find(|source| source.kind == name.kind.to_string() && source.name == name.name)?;
    Some(Version { uid: source.uid.clone(), resource_version: source.resource_version.clone() })
}
