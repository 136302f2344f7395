//! A pod of random containers, and a second pod with a twin of each that starts on the changed objects.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;
use sanity_tests::*;

use super::generate::{FILE, FILES, Group, IMAGE_VARIABLES, Object};

pub const CONTAINERS_PER_POD: usize = 20;
const CONTAINERS_PER_GROUP: usize = 2;
const IMAGE: &str = "localhost/with-variables:1";

pub type Environment = BTreeMap<String, String>;

pub struct Twins {
    /// The name of the first pod.
    pub name: String,
    pub groups: Vec<Group>,
    /// The `env` and `envFrom` of each container.
    pub variables: Vec<Value>,
    pods: [Pod; 2],
    /// Where each container writes its environment.
    output: tempfile::TempDir,
}

/// Loads the containers' image, which is busybox with [`IMAGE_VARIABLES`].
pub fn load_image() {
    let config = json!({"Env": IMAGE_VARIABLES.map(|(name, value)| format!("{name}={value}"))}).to_string();
    let [pack, root] = [node::repository().join("deploy/image/pack"), node::state().join("busybox")];
    let script = r#""$0" "$@" | ctr -n k8s.io images import -"#;
    node::run(&[
        "bash",
        "-eo",
        "pipefail",
        "-c",
        script,
        &pack.to_string_lossy(),
        &root.to_string_lossy(),
        IMAGE,
        &config,
    ]);
}

/// Creates, replaces or deletes the object.
pub fn write(ns: &Namespace, Object { kind, name, data }: &Object) {
    match data {
        Some(data) => drop(ns.put(*kind, name, &Vec::from_iter(data.iter().map(|(key, value)| (&**key, value))))),
        None => ns.delete(*kind, name),
    }
}

/// A container that writes the environment which its first process was given, and then exits or sleeps.
fn container(index: usize, variables: Value, file: &str, sleeps: bool) -> Value {
    let script = format!(
        "/bin/cat /proc/$$$$/environ >/out/{file}; {}",
        if sleeps { "exec /bin/sleep 2147483647" } else { ":" }
    );
    let mut container = json!({
        "name": format!("c{index}"), "image": IMAGE, "imagePullPolicy": "Never", "command": ["/bin/sh", "-c", script],
        "volumeMounts": [{"name": "out", "mountPath": "/out"}],
    });
    merge(&mut container, variables);
    container
}

/// A pod with these containers, preceded by an init container that writes the file for the `fileKeyRef`s.
fn pod(name: &str, output: &Path, init_containers: Vec<Value>, containers: Vec<Value>) -> PodSpec {
    let spec = PodSpec::new(name).any_volume(FILES, json!({"emptyDir": {}}));
    let spec = spec.with_container(json!({"command": ["sh", "-c", format!("printf %s \"$0\" >/{FILES}/env"), FILE]}));
    let writer = spec.0["spec"]["containers"][0].clone();
    let init_containers = Value::from_iter([writer].into_iter().chain(init_containers));
    spec.any_volume("out", json!({"hostPath": {"path": output}}))
        .with_spec(json!({"initContainers": init_containers, "containers": containers}))
}

impl Twins {
    /// Creates the objects and both pods. `address` is the address of the Service `cache`.
    ///
    /// A twin names a copy of the changed object, so that it cannot get the earlier data from kubelet's cache.
    pub fn start(ns: &Namespace, seed: usize, address: &str) -> Self {
        let (rng, name) = (&mut Rng::with_seed(seed as u64), format!("seed-{seed}"));
        let groups =
            (0..CONTAINERS_PER_POD / CONTAINERS_PER_GROUP).map(|it| Group::new(rng, &format!("{name}-{it}"), address));
        let groups = Vec::from_iter(groups);
        let (mut variables, mut originals, mut twins) = (Vec::new(), Vec::new(), Vec::new());
        for group in &groups {
            let copy = Object { name: format!("{}-changed", group.changed.name), ..group.changed.clone() };
            group.objects.iter().chain([&copy]).filter(|it| it.data.is_some()).for_each(|object| write(ns, object));
            for _ in 0..CONTAINERS_PER_GROUP {
                let (index, own) = (variables.len(), group.variables(rng));
                let of_twin = serde_json::from_str(&own.to_string().replace(&group.changed.name, &copy.name)).unwrap();
                // The first container is an init container, and exits.
                originals.push(container(index, own.clone(), &format!("{index}"), index > 0));
                twins.push(container(index, of_twin, &format!("{index}-twin"), false));
                variables.push(own);
            }
        }
        // The second container is a sidecar.
        originals[1]["restartPolicy"] = "Always".into();
        let (ordinary, output) = (originals.split_off(2), tempfile::tempdir_in("/run").unwrap());
        let specs = [
            pod(&name, output.path(), originals, ordinary),
            pod(&format!("twin-{seed}"), output.path(), Vec::new(), twins).with_spec(json!({"restartPolicy": "Never"})),
        ];
        let links = json!({"enableServiceLinks": rng.u8(..4) > 0});
        Self { pods: specs.map(|spec| ns.start(&spec.with_spec(links.clone()))), name, groups, variables, output }
    }

    pub fn group_of(&self, container: usize) -> &Group {
        &self.groups[container / CONTAINERS_PER_GROUP]
    }

    /// The real environment of each container and of its twin, once the first pod runs and the second has finished.
    pub fn environments(&self) -> Vec<[Environment; 2]> {
        let read = |file: String| {
            let text = eventually(&format!("the container {file} of {} has started", self.name), || {
                std::fs::read_to_string(self.output.path().join(&file)).ok().filter(|text| text.ends_with('\0'))
            });
            let pairs = text.split('\0').filter_map(|pair| pair.split_once('='));
            pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
        };
        let environments =
            (0..CONTAINERS_PER_POD).map(|it| [format!("{it}"), format!("{it}-twin")].map(read)).collect();
        super::super::ready(self.pods[0].clone());
        eventually("the twins have finished", || self.pods[1].object()["status"]["phase"] == "Succeeded");
        environments
    }
}
