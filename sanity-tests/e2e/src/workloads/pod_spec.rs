//! Pod manifests.

use serde_json::{Map, Value, json};

use crate::cluster::node;
use crate::cluster::nodes::Node;

/// The service account that every namespace has, and that pods use unless told otherwise.
pub const ACCOUNT: &str = "app";

/// A busybox pod on `node-1`, with one idle container named `main`.
#[derive(Clone, Debug)]
pub struct PodSpec(pub Value);

impl PodSpec {
    pub fn new(name: &str) -> Self {
        Self(json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "labels": {"app": name}},
            "spec": {
                "nodeName": node::NAME,
                // Setting up a network is much of what a pod costs.
                "hostNetwork": true,
                "serviceAccountName": ACCOUNT,
                "automountServiceAccountToken": false,
                "terminationGracePeriodSeconds": 1,
                "volumes": [],
                "containers": [{
                    "name": "main", "image": "localhost/busybox:1", "imagePullPolicy": "Never", "volumeMounts": [],
                    "command": ["sh", "-c", "trap exit TERM; sleep 2147483647 & wait"],
                }],
            },
        }))
    }

    /// Adds a volume of the driver, mounted at `/<name>`.
    pub fn volume(self, name: &str, attributes: &[(&str, &str)]) -> Self {
        let attributes: Map<_, _> = attributes.iter().map(|&(key, value)| (key.into(), value.into())).collect();
        self.any_volume(
            name,
            json!({"csi": {"driver": "downward.csi", "readOnly": true, "volumeAttributes": attributes}}),
        )
    }

    /// Adds a volume of the driver with these variables and attributes, and the `emptyDir` `<name>-env`. The last
    /// container gets each variable that is not empty.
    pub fn variables(mut self, name: &str, variables: &[(&str, &str)], attributes: &[(&str, &str)]) -> Self {
        let empty_dir = format!("{name}-env");
        push(&mut self.0["spec"]["volumes"], json!({"name": empty_dir, "emptyDir": {"medium": "Memory"}}));
        let mut env = self.last_container()["env"].as_array().cloned().unwrap_or_default();
        env.extend(variables.iter().map(|(key, _)| {
            let reference = json!({"volumeName": empty_dir, "path": "env", "key": key, "optional": true});
            json!({"name": key, "valueFrom": {"fileKeyRef": reference}})
        }));
        let text = Value::from_iter(variables.iter().copied()).to_string();
        self.with_container(json!({"env": env}))
            .mount(json!({"name": empty_dir, "mountPath": format!("/{empty_dir}"), "readOnly": true}))
            .volume(name, &[&[("env", &*text), ("envVolume", &*empty_dir)], attributes].concat())
    }

    /// Adds a volume of any type, mounted at `/<name>`.
    pub fn any_volume(mut self, name: &str, mut source: Value) -> Self {
        source["name"] = name.into();
        push(&mut self.0["spec"]["volumes"], source);
        self.mount(json!({"name": name, "mountPath": format!("/{name}")}))
    }

    /// Adds a `volumeMount` to the last container.
    pub fn mount(mut self, mount: Value) -> Self {
        push(&mut self.last_container()["volumeMounts"], mount);
        self
    }

    pub fn sub_path(self, volume: &str, sub_path: &str, at: &str) -> Self {
        self.mount(json!({"name": volume, "subPath": sub_path, "mountPath": at}))
    }

    /// Adds a copy of the last container, with its mounts.
    pub fn container(mut self, name: &str) -> Self {
        let mut container = self.last_container().clone();
        container["name"] = name.into();
        push(&mut self.0["spec"]["containers"], container);
        self
    }

    /// Makes the last container run a script, and then idle if the script succeeds.
    pub fn script(self, script: &str) -> Self {
        let script = format!("set -e; trap exit TERM\n{script}\nsleep 2147483647 & wait");
        // Kubernetes reads `$$` as `$` in a command.
        self.with_container(json!({"command": ["sh", "-c", script.replace('$', "$$")]}))
    }

    /// Serves a built-in volume through the driver. Renames the built-in volume `name` to `downward-source-N`, and adds
    /// a CSI volume called `name` whose `from` refers to it. The CSI volume also gets `attributes`.
    pub fn behind_from(mut self, name: &str, attributes: &[(&str, &str)]) -> Self {
        let volumes = self.0["spec"]["volumes"].as_array_mut().expect("an array");
        let source = format!("downward-source-{}", volumes.iter().filter(|volume| volume["csi"].is_object()).count());
        volumes.iter_mut().find(|volume| volume["name"] == name).expect("a volume of that name")["name"] =
            json!(source);
        let attributes: Map<_, _> =
            attributes.iter().chain(&[("from", &*source)]).map(|&(key, value)| (key.into(), value.into())).collect();
        let csi = json!({"driver": "downward.csi", "readOnly": true, "volumeAttributes": attributes});
        volumes.push(json!({"name": name, "csi": csi}));
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    /// Gives the pod another name, and leaves its labels as they are.
    pub fn named(mut self, name: &str) -> Self {
        self.0["metadata"]["name"] = name.into();
        self
    }

    pub fn account(self, account: &str) -> Self {
        self.with_spec(json!({"serviceAccountName": account}))
    }

    /// Puts the pod on this node.
    pub fn on(self, node: Node) -> Self {
        self.with_spec(json!({"nodeName": node.name}))
    }

    /// Merges `patch` into the pod's `spec`.
    pub fn with_spec(mut self, patch: Value) -> Self {
        merge(&mut self.0["spec"], patch);
        self
    }

    /// Merges `patch` into the last container.
    pub fn with_container(mut self, patch: Value) -> Self {
        merge(self.last_container(), patch);
        self
    }

    /// A `Deployment`, `DaemonSet`, `ReplicaSet`, `StatefulSet`, `Job` or `CronJob` of this pod, under its name.
    /// Its pods have the label `app=<name>`.
    pub fn workload(&self, kind: &str) -> Value {
        let (name, labels) = (&self.0["metadata"]["name"], &self.0["metadata"]["labels"]);
        let mut template = json!({"metadata": {"labels": labels}, "spec": self.0["spec"]});
        if let Some(annotations) = self.0["metadata"].get("annotations") {
            template["metadata"]["annotations"] = annotations.clone();
        }
        if kind.ends_with("Job") {
            template["spec"]["restartPolicy"] = "OnFailure".into();
        }
        let (version, spec) = match kind {
            "Job" => ("batch/v1", json!({"template": template})),
            "CronJob" => {
                ("batch/v1", json!({"schedule": "* * * * *", "jobTemplate": {"spec": {"template": template}}}))
            }
            _ => ("apps/v1", json!({"selector": {"matchLabels": labels}, "template": template})),
        };
        json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
    }

    fn last_container(&mut self) -> &mut Value {
        self.0["spec"]["containers"].as_array_mut().and_then(|all| all.last_mut()).expect("a container")
    }
}

fn push(array: &mut Value, item: Value) {
    array.as_array_mut().expect("an array").push(item);
}

/// Merges `patch` into `target`. Objects are merged key by key, and any other value replaces the old value.
pub fn merge(target: &mut Value, patch: Value) {
    match patch {
        Value::Object(fields) if target.is_object() => fields.into_iter().for_each(|(k, v)| merge(&mut target[k], v)),
        other => *target = other,
    }
}
