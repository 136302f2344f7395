//! Lists each way by which an object reaches a container of a pod.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::parser::{Pod, Stage};
use super::route::Route;
use super::uses::Uses;
use crate::policy::Policy;
use crate::source::{Kind, ObjectName};
use crate::spec::{EmptyDirs, PodVolumes, Refresh, Spec, is_own_volume};

/// One container's use of one object by one route.
#[derive(Clone, Debug)]
pub struct Use {
    /// The container's name.
    pub container: String,
    /// The container's stage in its lifecycle.
    pub stage: Stage,
    /// The Secret or ConfigMap that is used. `None` for a volume of the driver whose attributes this build cannot
    /// parse, for example because the driver is newer. Such a volume may use any object.
    pub object: Option<ObjectName>,
    /// How the object reaches the container.
    pub route: Route,
    /// The refresh mode, if the route is a volume of the driver.
    pub refresh: Option<Refresh>,
    /// The route's volume, under the name that the pod's author gave it.
    pub volume: Option<String>,
}

/// Returns every use of a Secret or ConfigMap in the pod, in the order of its containers.
pub fn all(pod: &Pod) -> Vec<Use> {
    let uses = Uses::of(pod);
    let names: Vec<_> = pod.containers().map(|(container, _)| container.name.as_str()).collect();
    let sources = PodVolumes::new(&pod.spec.volumes, &names);
    let by_name = || pod.spec.volumes.iter().filter_map(|volume| Some((volume["name"].as_str()?, volume)));
    let ours = by_name().filter(|(_, volume)| is_own_volume(volume));
    let ours: BTreeMap<_, _> = ours.map(|(name, volume)| (name, spec_of(&volume["csi"], &sources))).collect();
    let credentials: BTreeMap<_, _> = by_name().filter_map(|(name, it)| Some((name, credentials_of(it)?))).collect();
    let empty_dirs = EmptyDirs::new(&pod.spec.volumes, []);
    let secret = |name: &str| ObjectName { kind: Kind::Secret, name: name.to_owned() };

    let mut all = Vec::new();
    for (container, own) in pod.containers().filter_map(|(it, _)| Some((it, uses.container(&it.name)?))) {
        let mut found = BTreeSet::new();
        let mounted = || container.volume_mounts.iter().chain(&container.volume_devices).map(|mount| &mount.name);
        // A container that mounts the `envVolume` may read the file there itself.
        let by_kubelet = container.env.iter().filter_map(|it| it.value_from.as_ref()?.file_key_ref.as_ref());
        let read = by_kubelet.map(|reference| &reference.volume_name).chain(mounted());
        for volume in mounted().chain(read.flat_map(|empty_dir| empty_dirs.writers(empty_dir))) {
            let route = || Route::Driver { volume: volume.clone() };
            match ours.get(volume.as_str()) {
                Some(Some(spec)) => {
                    found.extend(spec.all_objects().map(|object| (route(), Some(object.clone()), Some(spec.refresh))));
                }
                // If a container has run, the driver accepted the attributes that this build cannot parse. If none has
                // run, the pod holds no value, and counting it would let one mistyped volume block every rotation in
                // the namespace.
                Some(None) if pod.has_started() => drop(found.insert((route(), None, None))),
                Some(None) | None => {}
            }
        }
        let mut add = |route, object| found.insert((route, Some(object), None));
        for mount in &own.mounts {
            uses.volumes[&mount.volume].sources.objects().for_each(|object| _ = add(mount.route(), object.clone()));
        }
        own.variables.variable_routes().for_each(|(_, object, route)| _ = add(route, object.clone()));
        if !matches!(own.stage, Stage::Finished { .. }) {
            for (volume, name) in mounted().filter_map(|volume| Some((volume, credentials.get(volume.as_str())?))) {
                add(Route::SecretRef { volume: volume.clone() }, secret(name));
            }
            let for_images = pod.spec.image_pull_secrets.iter().filter(|reference| !reference.name.is_empty());
            for_images.for_each(|reference| _ = add(Route::ImagePullSecrets, secret(&reference.name)));
        }
        let (container, stage) = (&own.name, own.stage);
        let to_use = |(route, object, refresh): (Route, _, _)| {
            let volume = route.volume().map(|name| sources.authors_name(name).to_owned());
            Use { container: container.clone(), stage, object, route, refresh, volume }
        };
        all.extend(found.into_iter().map(to_use));
    }
    all
}

fn spec_of(csi: &Value, sources: &PodVolumes) -> Option<Spec> {
    let attributes = csi["volumeAttributes"].as_object().into_iter().flatten();
    let attributes = attributes.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    Spec::parse(attributes, &Policy::lenient()).and_then(|spec| spec.with_volumes(sources)).ok()
}

/// Returns the name of the Secret that holds the credentials for mounting a volume, such as a CSI or Azure Files
/// volume.
fn credentials_of(volume: &Value) -> Option<&str> {
    let mut sources = volume.as_object()?.iter().filter(|(kind, _)| *kind != "secret");
    // A `csi` volume uses `nodePublishSecretRef`, an `azureFile` volume uses `secretName`, and all other kinds use
    // `secretRef`.
    sources.find_map(|(_, source)| {
        [&source["nodePublishSecretRef"]["name"], &source["secretRef"]["name"], &source["secretName"]]
            .into_iter()
            .find_map(Value::as_str)
    })
}
