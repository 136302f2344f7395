//! Digests the part of an object that one pod uses, so that changes to other keys can be ignored. No I/O.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use downward_csi_model::pod::{KubeletSources, Objects};
use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::{Digester, Object, ObjectName};
use downward_csi_model::spec::Spec;

use crate::cluster::PodFacts;
use crate::holders::{Volume, bound_path};
use crate::store::RouteDigests;

/// The route name for the variables and built-in volumes that kubelet provides. It is empty, so it cannot clash with a
/// volume's name.
const KUBELET: &str = "";

/// Returns, for each of `objects`, the digests of the data that the pod uses. `volumes` are the pod's volumes. This can
/// be slow.
///
/// A volume has no digest until kubelet has published it to the current driver process, because its spec is not known
/// before then.
pub fn digests(pod: &PodFacts, volumes: &[Volume], objects: &Objects) -> BTreeMap<ObjectName, RouteDigests> {
    let mut digesters = BTreeMap::<&ObjectName, BTreeMap<&str, Digester>>::new();
    let mut add_sources = |sources: &KubeletSources, is_seen: &dyn Fn(&str) -> bool| {
        let expected = sources.expected(objects);
        for (name, object) in sources.objects().filter_map(|name| objects.get_key_value(name)) {
            // This tag is part of digests that are stored in the pod's history, so it must not change.
            let digester = digesters.entry(name).or_default().entry(KUBELET).or_default().field("supply");
            match &expected {
                Some(expected) => expected.digest_values_of(name, is_seen, digester),
                // The values are too large to work out what kubelet would produce, so every key counts as used.
                None => object.data.iter().for_each(|(key, value)| _ = digester.field(key).digest(value.digest())),
            }
        }
    };
    for container in &pod.uses.containers {
        add_sources(&container.variables, &|_| true);
        for mount in &container.mounts {
            // With no record of the container's variables, a `subPathExpr` counts as the whole volume.
            let path = bound_path(mount, None).unwrap_or_default();
            add_sources(&pod.uses.volumes[&mount.volume].sources, &|name| Path::new(name).starts_with(&path));
        }
    }
    for volume in volumes {
        let Some(spec) = spec_of(pod, volume) else { continue };
        let own = volume.target.volume();
        let used: BTreeMap<_, &Object> =
            spec.all_objects().filter_map(|name| objects.get_key_value(name)).map(|(name, it)| (name, &**it)).collect();
        let key_digests =
            KeyDigests::of(&spec, pod.views(own), used.iter().map(|(name, object)| (*name, Some(*object))));
        for name in used.into_keys() {
            let digester = digesters.entry(name).or_default().entry(own).or_default();
            pod.mounts(own)
                .for_each(|it| key_digests.digest_mount(name, it.plain_sub_path().unwrap_or_default(), digester));
            pod.readers(own).for_each(|reader| key_digests.digest_variables(name, &reader.variables, digester));
        }
    }
    let finish = |(route, digester): (&str, Digester)| (route.to_owned(), digester.finish().shortened());
    digesters.into_iter().map(|(name, routes)| (name.clone(), routes.into_iter().map(finish).collect())).collect()
}

/// True if [`digests`] covers all of the pod's volumes, so that equal digests show that the pod's data is the same.
pub fn covers(pod: &PodFacts, volumes: &[Volume]) -> bool {
    volumes.iter().all(|volume| spec_of(pod, volume).is_some())
}

/// The volume's spec, with its built-in sources looked up.
fn spec_of(pod: &PodFacts, volume: &Volume) -> Option<Arc<Spec>> {
    let spec = &volume.status.plan.as_ref()?.spec;
    if spec.has_built_in_sources() { spec.with_volumes(&pod.volumes).ok().map(Arc::new) } else { Some(spec.clone()) }
}
