//! The few fields that the driver keeps of a pod.

use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::Instant;

use crate::cluster::wire::Metadata;
use crate::{DRIVER_NAME, source};

pub struct PodFacts {
    pub source: source::Pod,
    pub namespace: String,
    pub service_account: String,
    pub deleting: bool,
    /// When the driver first saw these owner references. An owner that was read since then is fresh for this pod.
    pub references_seen: Instant,
    mounts: Vec<Mount>,
}

/// One container's use of one of this driver's volumes.
pub struct Mount {
    volume: String,
    pub container: String,
    pub sub_path: bool,
    /// `None` unless the container is running.
    pub started_at: Option<Timestamp>,
    run_as_user: Option<u32>,
    ephemeral: bool,
}

impl PodFacts {
    pub fn new(pod: Pod, previous: Option<&Self>) -> Self {
        let Pod { metadata, spec, status } = pod;
        let statuses =
            [&status.container_statuses, &status.init_container_statuses, &status.ephemeral_container_statuses];
        let ours = |name: &str| {
            spec.volumes.iter().any(|v| v.name == name && v.csi.as_ref().is_some_and(|csi| csi.driver == DRIVER_NAME))
        };
        let lasting = spec.init_containers.iter().chain(&spec.containers).map(|container| (container, false));
        let mut mounts = Vec::new();
        for (container, ephemeral) in lasting.chain(spec.ephemeral_containers.iter().map(|container| (container, true)))
        {
            let status = statuses.into_iter().flatten().find(|status| status.name == container.name);
            mounts.extend(container.volume_mounts.iter().filter(|mount| ours(&mount.name)).map(|mount| Mount {
                volume: mount.name.clone(),
                container: container.name.clone(),
                sub_path: !mount.sub_path.is_empty() || !mount.sub_path_expr.is_empty(),
                started_at: status.and_then(|status| status.state.running.as_ref()?.started_at),
                run_as_user: container.security_context.run_as_user.or(spec.security_context.run_as_user),
                ephemeral,
            }));
        }
        let unchanged = previous.filter(|previous| previous.source.owner_references == metadata.owner_references);
        Self {
            references_seen: unchanged.map_or_else(Instant::now, |previous| previous.references_seen),
            source: source::Pod {
                version: metadata.version(),
                name: metadata.name,
                owner_references: metadata.owner_references,
            },
            namespace: metadata.namespace,
            service_account: spec.service_account_name,
            deleting: metadata.deletion_timestamp.is_some(),
            mounts,
        }
    }

    pub fn mounts(&self, volume: &str) -> impl Iterator<Item = &Mount> {
        self.mounts.iter().filter(move |mount| mount.volume == volume)
    }

    /// The `runAsUser` that the containers mounting `volume` have in common. A debug container does not change it.
    pub fn run_as_user(&self, volume: &str) -> Option<u32> {
        let mut users = self.mounts(volume).filter(|mount| !mount.ephemeral).map(|mount| mount.run_as_user);
        let first = users.next()?;
        first.filter(|_| users.all(|user| user == first))
    }
}

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub node_name: String,
    service_account_name: String,
    security_context: SecurityContext,
    volumes: Vec<Volume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecurityContext {
    run_as_user: Option<u32>,
}

#[derive(Deserialize)]
struct Volume {
    name: String,
    csi: Option<Csi>,
}

#[derive(Deserialize)]
struct Csi {
    driver: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Container {
    name: String,
    security_context: SecurityContext,
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct VolumeMount {
    name: String,
    sub_path: String,
    sub_path_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: State,
}

#[derive(Default, Deserialize)]
struct State {
    running: Option<Running>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn run_as_user_is_what_the_mounting_containers_share() {
        let container = |user: Option<u32>, volumes: &[&str]| {
            let mounts: Vec<_> = volumes.iter().map(|name| json!({"name": name})).collect();
            json!({"name": "c", "securityContext": {"runAsUser": user}, "volumeMounts": mounts})
        };
        let pod = json!({"metadata": {}, "spec": {
            "securityContext": {"runAsUser": 1000},
            "volumes": (["agreed", "split", "own", "unused"].map(|name| json!({"name": name, "csi": {"driver": DRIVER_NAME}}))),
            "initContainers": [container(Some(0), &["split", "own"])],
            "containers": [container(None, &["agreed", "split"]), container(Some(1000), &["agreed"])],
            "ephemeralContainers": [container(Some(0), &["agreed"])],
        }});
        let facts = PodFacts::new(serde_json::from_value(pod).unwrap(), None);
        let users = ["agreed", "split", "own", "unused"].map(|volume| facts.run_as_user(volume));
        assert_eq!(users, [Some(1000), None, Some(0), None]);
    }
}
