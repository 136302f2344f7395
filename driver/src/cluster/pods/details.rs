//! What built-in volumes read of a pod. It can be large, and an annotation can hold a Secret's value, so it is read
//! only for the pods that use this driver, and none of these types can be printed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use super::wire;
use crate::cluster::api::{Failure, parse};
use crate::request::{ENV_ANNOTATION_PREFIX, EmptyDirs, PodVolumes};
use crate::source::{Content, PodDetails, Quantity, Resources};

type Texts = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DetailedPod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    labels: Texts,
    annotations: Texts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    /// Left as text, since they never change and so are read only once.
    volumes: Option<Box<RawValue>>,
    service_account_name: String,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    resources: ResourceLists,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceLists {
    limits: Texts,
    requests: Texts,
}

impl DetailedPod {
    /// `spec` is the same pod's.
    pub fn volumes(&self, spec: &wire::Spec) -> Result<(PodVolumes, EmptyDirs), Failure> {
        let volumes: Vec<Value> = parse(self.spec.volumes.as_ref().map_or("[]", |json| json.get()).as_bytes())?;
        let containers: Vec<_> = self.containers().map(|container| container.name.as_str()).collect();
        let mounts = spec.init_containers.iter().chain(&spec.containers).flat_map(|container| &container.volume_mounts);
        let empty_dirs = EmptyDirs::new(&volumes, mounts.map(|mount| (mount.name.as_str(), mount.read_only)));
        Ok((PodVolumes::new(&volumes, &containers), empty_dirs))
    }

    /// Whether an annotation of this pod asks for a variable.
    pub fn asks_for_variables(json: &RawValue) -> bool {
        let has_key = |pod: Self| pod.metadata.annotations.keys().any(|key| key.starts_with(ENV_ANNOTATION_PREFIX));
        json.get().contains(ENV_ANNOTATION_PREFIX) && parse(json.get().as_bytes()).is_ok_and(has_key)
    }

    pub fn details(self) -> PodDetails {
        // Kubelet's files show what the spec asks for, even while a resize has not been granted.
        let resources = self.containers().map(|Container { name, resources }| {
            let [limits, requests] = [&resources.limits, &resources.requests].map(Quantity::amounts);
            (name.clone(), Resources { limits, requests })
        });
        let resources = resources.collect();
        let contents = |texts: Texts| texts.into_iter().map(|(key, value)| (key, Content::new(value))).collect();
        let Metadata { namespace, labels, annotations } = self.metadata;
        PodDetails {
            namespace,
            service_account: self.spec.service_account_name,
            labels: contents(labels),
            annotations: contents(annotations),
            resources,
        }
    }

    fn containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.containers.iter().chain(&self.spec.init_containers)
    }
}
