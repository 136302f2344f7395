//! What built-in volumes read of a pod. It can be large, and an annotation can hold a Secret's value, so it is read only
//! for the pods that use this driver, and none of these types can be printed.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

use crate::cluster::api::{Failure, parse};
use crate::request::PodVolumes;
use crate::source::{Content, PodDetails, Quantity, Resources};

type Texts = BTreeMap<String, String>;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DetailedPod {
    metadata: Metadata,
    spec: Spec,
    status: Status,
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
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

/// A container in the spec, or its status.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Container {
    name: String,
    resources: Option<ResourceLists>,
    /// In a status: the requests that kubelet has granted.
    allocated_resources: Option<Texts>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResourceLists {
    limits: Texts,
    requests: Texts,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    conditions: Vec<Condition>,
    container_statuses: Vec<Container>,
    init_container_statuses: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl DetailedPod {
    pub fn volumes(&self) -> Result<PodVolumes, Failure> {
        let volumes: Vec<Value> = parse(self.spec.volumes.as_ref().map_or("[]", |json| json.get()).as_bytes())?;
        let containers: Vec<_> = self.containers().map(|(container, _)| container.name.as_str()).collect();
        Ok(PodVolumes::new(&volumes, &containers))
    }

    pub fn details(self) -> PodDetails {
        let resources = self.granted_resources();
        let contents = |texts: Texts| texts.into_iter().map(|(key, value)| (key, Content::new(value))).collect();
        let Metadata { namespace, labels, annotations } = self.metadata;
        PodDetails { namespace, labels: contents(labels), annotations: contents(annotations), resources }
    }

    /// Each container and init container, with its status.
    fn containers(&self) -> impl Iterator<Item = (&Container, Option<&Container>)> {
        let statuses = || self.status.container_statuses.iter().chain(&self.status.init_container_statuses);
        let containers = self.spec.containers.iter().chain(&self.spec.init_containers);
        containers.map(move |container| (container, statuses().find(|status| status.name == container.name)))
    }

    /// Kubelet writes the resources that it has granted, and a resize in the spec may wait for that or never get it.
    /// Until then the status has the ones in force. The status alone would come too late: it shows a new limit only
    /// after the container has been restarted for it.
    fn granted_resources(&self) -> BTreeMap<String, Resources> {
        let of = |container: &Container| {
            let lists = container.resources.as_ref()?;
            Some(Resources { limits: Quantity::amounts(&lists.limits), requests: Quantity::amounts(&lists.requests) })
        };
        let allocated = |status: Option<&Container>| Some(Quantity::amounts(status?.allocated_resources.as_ref()?));
        let is_refused = self.status.conditions.iter().any(|is| is.r#type == "PodResizePending" && is.status == "True");
        let is_unanswered = self.containers().any(|(container, status)| {
            allocated(status).is_some_and(|requests| requests != of(container).unwrap_or_default().requests)
        });
        let granted = |(container, status): (&Container, Option<&Container>)| {
            let in_force = status.filter(|_| is_refused || is_unanswered).and_then(of).map(|in_force| Resources {
                // The requests in `resources` have been through the runtime, which rounds them.
                requests: allocated(status).unwrap_or(in_force.requests),
                limits: in_force.limits,
            });
            (container.name.clone(), in_force.or_else(|| of(container)).unwrap_or_default())
        };
        self.containers().map(granted).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// The CPU request and limit that count, where the spec asks for `request` and a limit of 4.
    fn cpu(request: &str, status: Value) -> [u128; 2] {
        let resources = json!({"requests": {"cpu": request}, "limits": {"cpu": "4"}});
        let pod = json!({"spec": {"containers": [{"name": "main", "resources": resources}]}, "status": status});
        let details = serde_json::from_str::<DetailedPod>(&pod.to_string()).unwrap().details();
        let Resources { requests, limits } = &details.resources["main"];
        [requests["cpu"].units(), limits["cpu"].units()]
    }

    #[test]
    fn a_resize_counts_once_kubelet_has_granted_it() {
        let status = |conditions: Value| {
            let resources = json!({"requests": {"cpu": "1001m"}, "limits": {"cpu": "2"}});
            let main = json!({"name": "main", "allocatedResources": {"cpu": "1"}, "resources": resources});
            json!({"conditions": conditions, "containerStatuses": [main]})
        };
        assert_eq!(cpu("3", json!({})), [3, 4], "a new pod");
        assert_eq!(cpu("3", status(json!([]))), [1, 2], "kubelet has not answered");
        assert_eq!(cpu("1", status(json!([{"type": "PodResizePending", "status": "True"}]))), [1, 2], "it has refused");
        assert_eq!(cpu("1000m", status(json!([]))), [1, 4], "it has granted it, and not yet applied it");
    }
}
