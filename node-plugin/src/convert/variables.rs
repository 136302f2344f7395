//! Adds to a pod spec what its `env.downward.csi/` annotations stand for.
//!
//! The chart's `templates/variables.yaml` makes the same change. Change both together: the end-to-end tests compare them.

use downward_csi_driver::request::{ENV_FILE, Refresh};

use super::node::Node;
use crate::check::annotations::{Annotated, DRIVER_VOLUME, EMPTY_DIR};

/// Kubelet sets up only the volumes that a container mounts.
const MOUNTS: [(&str, &str); 2] = [(EMPTY_DIR, "/run/downward.csi/env"), (DRIVER_VOLUME, "/run/downward.csi/driver")];

/// Adds only what the spec lacks, so that a second conversion changes nothing.
pub fn expand(spec: &mut Node, annotated: &Annotated, refresh: Refresh, driver: &str) {
    for key in ["initContainers", "containers"] {
        spec.items(key).iter_mut().for_each(|container| add_to_container(container, &annotated.names));
    }
    let Some(volumes) = spec.list("volumes") else { return };
    let env = Node::string(&annotated.attribute);
    let earlier = volumes.iter_mut().find(|volume| volume.has("name", DRIVER_VOLUME));
    match earlier.and_then(|volume| volume.field("csi")) {
        Some(csi) => {
            csi.field("driver").into_iter().for_each(|name| name.content = Node::plain(driver).content);
            if let Some(attribute) = csi.entry("volumeAttributes").and_then(|attributes| attributes.entry("env")) {
                attribute.content = env.content;
            }
        }
        None => {
            let in_memory = Node::map([("medium", Node::plain("Memory"))]);
            volumes.push(Node::map([("name", Node::plain(EMPTY_DIR)), ("emptyDir", in_memory)]));
            let refresh = Node::plain(&refresh.to_string());
            let attributes = Node::map([("env", env), ("envVolume", Node::plain(EMPTY_DIR)), ("refresh", refresh)]);
            volumes.push(Node::driver_volume(DRIVER_VOLUME, driver, attributes));
        }
    }
}

fn add_to_container(container: &mut Node, names: &[&str]) {
    if let Some(env) = container.list("env") {
        let lacking = names.iter().filter(|name| !env.iter().any(|own| own.has("name", name)));
        let added: Vec<_> = lacking.map(|name| variable(name)).collect();
        // They go first, since a value can use `$(NAME)` only of the variables above it.
        env.splice(..0, added);
    }
    let Some(mounts) = container.list("volumeMounts") else { return };
    for (volume, path) in MOUNTS {
        if !mounts.iter().any(|mount| mount.has("name", volume)) {
            let fields = [("name", volume), ("mountPath", path), ("readOnly", "true")];
            mounts.push(Node::map(fields.map(|(key, value)| (key, Node::plain(value)))));
        }
    }
}

/// It is optional because kubelet takes an empty value for a missing one. The driver itself waits for what is required.
fn variable(name: &str) -> Node {
    let reference = Node::map([
        ("volumeName", Node::plain(EMPTY_DIR)),
        ("path", Node::plain(ENV_FILE)),
        ("key", Node::string(name)),
        ("optional", Node::plain("true")),
    ]);
    Node::map([("name", Node::string(name)), ("valueFrom", Node::map([("fileKeyRef", reference)]))])
}
