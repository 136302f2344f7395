//! Adds the variables, mounts and volumes that a pod's `env.downward.csi/` annotations ask for.
//!
//! The chart's `templates/variables.yaml` makes the same change. Change both together: the end-to-end tests compare them.

use std::rc::Rc;

use downward_csi_model::spec::{ENV_FILE, Refresh};
use downward_csi_model::syntax::yaml::Yaml;

use super::edit::{Edit, map, plain, string};
use super::volumes::driver_volume;
use crate::adoption::{Annotated, DRIVER_VOLUME, EMPTY_DIR};
use crate::manifest::lookup::text;

/// The mounts to add to each container. Both are needed, because kubelet sets up only the volumes that a container
/// mounts.
const MOUNTS: [(&str, &str); 2] = [(EMPTY_DIR, "/run/downward.csi/env"), (DRIVER_VOLUME, "/run/downward.csi/driver")];

/// Adds the annotations' variables to a pod spec. It adds only what is missing, so a second conversion changes nothing.
pub fn expand(spec: &mut Yaml, annotated: &Annotated, refresh: Refresh, driver: &str) {
    for key in ["initContainers", "containers"] {
        spec.items_at(key).for_each(|container| add_to_container(container, &annotated.names));
    }
    let Some(volumes) = spec.list("volumes") else { return };
    let env = string(&annotated.attribute);
    let earlier = volumes.iter_mut().find(|volume| text(volume, "name") == DRIVER_VOLUME);
    match earlier.and_then(|volume| Rc::make_mut(volume).field("csi")) {
        Some(csi) => {
            csi.field("driver").into_iter().for_each(|name| name.value = plain(driver).value);
            if let Some(attribute) = csi.entry("volumeAttributes").and_then(|attributes| attributes.entry("env")) {
                attribute.value = env.value;
            }
        }
        None => {
            let in_memory = map([("medium", plain("Memory"))]);
            volumes.push(map([("name", plain(EMPTY_DIR)), ("emptyDir", in_memory)]).into());
            let refresh = plain(&refresh.to_string());
            let attributes = map([("env", env), ("envVolume", plain(EMPTY_DIR)), ("refresh", refresh)]);
            volumes.push(driver_volume(DRIVER_VOLUME, driver, attributes));
        }
    }
}

fn add_to_container(container: &mut Yaml, names: &[&str]) {
    if let Some(env) = container.list("env") {
        let lacking = names.iter().filter(|name| !env.iter().any(|own| text(own, "name") == **name));
        let added: Vec<_> = lacking.map(|name| variable(name).into()).collect();
        // The added variables go first, because `$(NAME)` in a value can refer only to an earlier variable.
        env.splice(..0, added);
    }
    let Some(mounts) = container.list("volumeMounts") else { return };
    for (volume, path) in MOUNTS {
        if !mounts.iter().any(|mount| text(mount, "name") == volume) {
            let fields = [("name", volume), ("mountPath", path), ("readOnly", "true")];
            mounts.push(map(fields.map(|(key, value)| (key, plain(value)))).into());
        }
    }
}

/// Builds an item of `env` that reads the variable from the driver's file.
///
/// The reference is optional because kubelet treats an empty value as a missing one. The driver itself waits for the
/// values that are required.
fn variable(name: &str) -> Yaml {
    let reference = map([
        ("volumeName", plain(EMPTY_DIR)),
        ("path", plain(ENV_FILE)),
        ("key", string(name)),
        ("optional", plain("true")),
    ]);
    map([("name", string(name)), ("valueFrom", map([("fileKeyRef", reference)]))])
}
