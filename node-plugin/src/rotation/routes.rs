//! Finds in a pod's spec each way by which one of its containers uses the object. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_driver::DRIVER_NAME;
use downward_csi_driver::request::{EmptyDirs, PodVolumes, Policy, Refresh, Spec};
use downward_csi_driver::source::{Kind, ObjectName};
use serde_json::Value;

use super::pod::{Container, Pod, References};

/// One way by which the object reaches a container. Each `volume` is a name in the pod's spec.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// A volume of this driver, by its files or its variables. `refresh` is `None` if this binary cannot read the
    /// volume's attributes, as when the driver is newer. The volume may then use any object.
    Driver {
        volume: String,
        refresh: Option<Refresh>,
    },
    /// A `secret`, `configMap` or `projected` volume, mounted whole.
    BuiltIn {
        volume: String,
    },
    /// A `subPath` of such a volume, which kubelet does not update while the container runs.
    BuiltInSubPath {
        volume: String,
    },
    Env,
    EnvFrom,
    ImagePullSecrets,
    /// The credentials with which another kind of volume is mounted.
    SecretRef {
        volume: String,
    },
}

impl Route {
    /// Whether the node's driver knows what the container has by this route.
    pub fn is_tracked(&self) -> bool {
        matches!(self, Self::Driver { .. })
    }
}

/// Each container that has not finished, once for each of its routes to the object.
pub fn of_pod<'a>(pod: &'a Pod, object: &ObjectName) -> Vec<(&'a Container, Route)> {
    let names: Vec<_> = pod.declared_containers().map(|container| container.name.as_str()).collect();
    let sources = PodVolumes::new(&pod.spec.volumes, &names);
    let through_volume = |volume: &'a Value| {
        let name = volume["name"].as_str()?;
        let route = match volume["csi"]["driver"] == DRIVER_NAME {
            true => through_driver(name, &volume["csi"], &sources, pod, object),
            false => through_other_volume(name, volume, object),
        };
        Some((name, route?))
    };
    let volumes: BTreeMap<_, _> = pod.spec.volumes.iter().filter_map(through_volume).collect();
    let empty_dirs = EmptyDirs::new(&pod.spec.volumes, []);
    let pulls_images =
        object.kind == Kind::Secret && pod.spec.image_pull_secrets.iter().any(|secret| secret.name == object.name);

    let mut uses = Vec::new();
    for container in pod.unfinished_containers() {
        let mut routes = BTreeSet::new();
        for mount in container.volume_mounts.iter().chain(&container.volume_devices) {
            routes.extend(volumes.get(mount.name.as_str()).map(|route| match route.clone() {
                Route::BuiltIn { volume } if mount.has_sub_path() => Route::BuiltInSubPath { volume },
                route => route,
            }));
        }
        // A container that mounts the `envVolume` may read the file there itself.
        let by_kubelet = container.env.iter().map(|variable| &variable.value_from.file_key_ref.volume_name);
        let read = by_kubelet.chain(container.volume_mounts.iter().map(|mount| &mount.name));
        let writers = read.flat_map(|empty_dir| empty_dirs.writers(empty_dir));
        routes.extend(writers.filter_map(|writer| volumes.get(writer.as_str())).cloned());
        if container.env.iter().any(|variable| refers_to(&variable.value_from, object)) {
            routes.insert(Route::Env);
        }
        if container.env_from.iter().any(|source| refers_to(source, object)) {
            routes.insert(Route::EnvFrom);
        }
        if pulls_images {
            routes.insert(Route::ImagePullSecrets);
        }
        uses.extend(routes.into_iter().map(|route| (container, route)));
    }
    uses
}

fn refers_to(references: &References, object: &ObjectName) -> bool {
    match object.kind {
        Kind::Secret => references.secret_ref.name == object.name,
        Kind::ConfigMap => references.config_map_ref.name == object.name,
    }
}

fn through_driver(name: &str, csi: &Value, sources: &PodVolumes, pod: &Pod, object: &ObjectName) -> Option<Route> {
    let attributes = csi["volumeAttributes"].as_object().into_iter().flatten();
    let attributes = attributes.filter_map(|(key, value)| Some((key.as_str(), value.as_str()?)));
    let refresh = match Spec::parse(attributes, &Policy::lenient()).and_then(|spec| spec.with_volumes(sources)) {
        Ok(spec) if spec.objects().contains(object) || spec.built_in_objects().contains(object) => Some(spec.refresh),
        Ok(_) => return None,
        // A container has run, so the driver accepted what this binary cannot read.
        Err(_) if pod.has_started() => None,
        // The pod holds nothing. Counting it would let one mistyped volume hold up every rotation in the namespace.
        Err(_) => return None,
    };
    Some(Route::Driver { volume: name.to_owned(), refresh })
}

/// The driver's own reader of built-in volumes is of no use here. It refuses those that it could not serve, such as a
/// projection that also has a token, and kubelet serves those all the same.
fn through_other_volume(name: &str, volume: &Value, object: &ObjectName) -> Option<Route> {
    let is_named = |field: &Value| *field == object.name;
    let (source, name_field) = match object.kind {
        Kind::Secret => ("secret", "secretName"),
        Kind::ConfigMap => ("configMap", "name"),
    };
    let mut projections = volume["projected"]["sources"].as_array().into_iter().flatten();
    if is_named(&volume[source][name_field]) || projections.any(|projection| is_named(&projection[source]["name"])) {
        return Some(Route::BuiltIn { volume: name.to_owned() });
    }
    // `csi` has the first of these fields, `azureFile` the last, and all the other kinds of volume `secretRef`.
    let has_credentials = volume.as_object()?.values().any(|source| {
        is_named(&source["nodePublishSecretRef"]["name"])
            || is_named(&source["secretRef"]["name"])
            || is_named(&source["secretName"])
    });
    (object.kind == Kind::Secret && has_credentials).then(|| Route::SecretRef { volume: name.to_owned() })
}
