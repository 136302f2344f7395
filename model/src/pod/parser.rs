//! Parses a Pod's JSON. Variables and annotations can contain secret values, so the types that hold them cannot be
//! printed.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use crate::source::{self, Content, Owner, OwnerReference, PodDetails, Quantity, Version};

/// The waiting reasons which mean that a container cannot start until someone intervenes. A container that waits for
/// any other reason may start at any moment.
const STUCK: [&str; 5] =
    ["CreateContainerConfigError", "ErrImageNeverPull", "ErrImagePull", "ImagePullBackOff", "InvalidImageName"];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: PodSpec,
    pub status: PodStatus,
}

/// The metadata of a Pod or of a ReplicaSet.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub service_account_name: String,
    pub host_network: bool,
    hostname: Option<String>,
    pub runtime_class_name: Option<String>,
    pub security_context: SecurityContext,
    pub image_pull_secrets: Vec<Reference>,
    /// The pod's volumes as raw JSON, which is the form that the volume parsers take.
    pub volumes: Vec<Value>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    restart_policy: String,
    pub termination_grace_period_seconds: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<u32>,
    pub fs_group: Option<u32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<Sources>,
    pub volume_mounts: Vec<Mount>,
    pub volume_devices: Vec<Mount>,
    pub ports: Vec<Port>,
    pub resources: Resources,
    pub security_context: SecurityContext,
    pub liveness_probe: Option<Probe>,
    restart_policy: Option<String>,
    restart_policy_rules: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Probe {
    pub initial_delay_seconds: u32,
    pub period_seconds: u32,
    pub timeout_seconds: u32,
    pub failure_threshold: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub name: String,
    pub value: String,
    pub value_from: Option<Sources>,
}

/// An item of `envFrom`, or the `valueFrom` of a variable.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Sources {
    pub prefix: String,
    #[serde(alias = "secretKeyRef")]
    pub secret_ref: Option<Reference>,
    #[serde(alias = "configMapKeyRef")]
    pub config_map_ref: Option<Reference>,
    pub file_key_ref: Option<FileKeyRef>,
    pub field_ref: Option<FieldRef>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FieldRef {
    pub field_path: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileKeyRef {
    pub volume_name: String,
    pub path: String,
    pub key: String,
    pub optional: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub name: String,
    pub key: String,
    pub optional: bool,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mount {
    pub name: String,
    pub mount_path: String,
    pub read_only: bool,
    pub sub_path: String,
    pub sub_path_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub name: String,
    pub container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    limits: BTreeMap<String, String>,
    requests: BTreeMap<String, String>,
    claims: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodStatus {
    pub phase: String,
    pub conditions: Vec<Condition>,
    #[serde(rename = "hostIP")]
    host_ip: Option<String>,
    #[serde(rename = "podIP")]
    pod_ip: Option<String>,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Timestamp>,
    pub observed_generation: Option<i64>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerStatus {
    pub name: String,
    pub state: ContainerState,
    pub last_state: ContainerState,
    pub restart_count: u32,
    pub started: Option<bool>,
    /// The container's ID, in the form `RUNTIME://ID`.
    #[serde(rename = "containerID")]
    container_id: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub running: Option<Running>,
    pub waiting: Option<Waiting>,
    pub terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Terminated {
    pub exit_code: i32,
    pub reason: String,
    pub started_at: Option<Timestamp>,
    pub finished_at: Option<Timestamp>,
}

/// Which of the pod spec's three container lists a container is in.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Init,
    Ordinary,
    Ephemeral,
}

/// A container's stage in its lifecycle, according to the pod's status. The status lags by a second or more, and its
/// times are rounded down to the second.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// The container has not run yet, or is between two runs. `is_stuck` is true if it cannot start until someone
    /// intervenes.
    Waiting {
        is_stuck: bool,
    },
    Running {
        since: Option<Timestamp>,
    },
    /// The container is an init container that has completed. `from` and `to` are the start and the end of its run.
    Finished {
        from: Timestamp,
        to: Timestamp,
    },
}

impl Metadata {
    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&Owner> {
        source::controller(&self.owner_references).map(|reference| &reference.owner)
    }

    pub fn version(&self) -> Version {
        Version { uid: self.uid.clone(), resource_version: self.resource_version.clone() }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }
}

impl Container {
    pub fn may_copy(&self, role: Role) -> bool {
        role == Role::Init && self.restart_policy.as_deref() != Some("Always")
    }
}

impl Mount {
    pub fn is_whole(&self) -> bool {
        self.sub_path.is_empty() && self.sub_path_expr.is_empty()
    }
}

impl Resources {
    /// True if the container requests a device, either by a claim or by a resource whose name has a domain, such as
    /// `nvidia.com/gpu`.
    pub fn has_devices(&self) -> bool {
        !self.claims.is_empty() || self.limits.keys().any(|name| name.contains('/'))
    }
}

impl ContainerStatus {
    /// The runtime's ID of the container's last run.
    pub fn id(&self) -> Option<&str> {
        self.container_id.split_once("://").map(|(_, id)| id)
    }

    /// The name of the runtime that made the container's last run, such as `containerd`.
    pub fn runtime(&self) -> Option<&str> {
        self.container_id.split_once("://").map(|(runtime, _)| runtime)
    }
}

impl Pod {
    /// Returns all containers with their roles: first the init containers, then the ordinary ones, then the ephemeral
    /// ones.
    pub fn containers(&self) -> impl Iterator<Item = (&Container, Role)> {
        let PodSpec { init_containers, containers, ephemeral_containers, .. } = &self.spec;
        let lists =
            [(init_containers, Role::Init), (containers, Role::Ordinary), (ephemeral_containers, Role::Ephemeral)];
        lists.into_iter().flat_map(|(list, role)| list.iter().map(move |container| (container, role)))
    }

    /// Returns the init containers and the ordinary containers. Unlike the ephemeral containers, this set never
    /// changes.
    pub fn lasting_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    /// The value of a `fieldRef`, if the field cannot change while a container runs.
    pub fn fixed_field(&self, path: &str) -> Option<&str> {
        match path {
            "metadata.name" => Some(&self.metadata.name),
            "metadata.namespace" => Some(&self.metadata.namespace),
            "metadata.uid" => Some(&self.metadata.uid),
            "spec.serviceAccountName" => Some(&self.spec.service_account_name),
            "spec.nodeName" => self.spec.node_name.as_deref(),
            "status.hostIP" => self.status.host_ip.as_deref(),
            "status.podIP" => self.status.pod_ip.as_deref(),
            _ => None,
        }
    }

    /// The usual host name of the pod's containers. A node's own host name can differ from its name in the API.
    pub fn hostname(&self) -> &str {
        let given = if self.spec.host_network { &self.spec.node_name } else { &self.spec.hostname };
        given.as_deref().unwrap_or(&self.metadata.name)
    }

    /// True if the pod has succeeded or failed, so none of its containers will start again.
    pub fn is_finished(&self) -> bool {
        ["Succeeded", "Failed"].contains(&self.status.phase.as_str())
    }

    /// Returns the pod's fields that the downward API exposes. Like kubelet, this takes resources from the spec, even
    /// while a resize has not been granted yet.
    pub fn details(&self) -> PodDetails {
        let resources = self.lasting_containers().map(|Container { name, resources, .. }| {
            let [limits, requests] = [&resources.limits, &resources.requests].map(Quantity::amounts);
            (name.clone(), source::Resources { limits, requests })
        });
        let [labels, annotations] = [&self.metadata.labels, &self.metadata.annotations]
            .map(|texts| texts.iter().map(|(key, value)| (key.clone(), Content::new(value.clone()))).collect());
        PodDetails {
            namespace: self.metadata.namespace.clone(),
            service_account: self.spec.service_account_name.clone(),
            labels,
            annotations,
            resources: resources.collect(),
        }
    }

    /// The status of each container, by its name.
    pub fn statuses(&self) -> HashMap<&str, &ContainerStatus> {
        let status = &self.status;
        let all = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
        all.into_iter().flatten().map(|status| (status.name.as_str(), status)).collect()
    }

    /// Returns a container's stage. Returns `None` if the container will not run again and nothing that it read can
    /// still be in use.
    pub fn stage(&self, container: &Container, role: Role, status: Option<&ContainerStatus>) -> Option<Stage> {
        if self.is_finished() {
            return None;
        }
        let Some(ContainerStatus { state, .. }) = status else { return Some(Stage::Waiting { is_stuck: false }) };
        if let Some(running) = &state.running {
            return Some(Stage::Running { since: running.started_at });
        }
        let Some(exit) = &state.terminated else {
            let is_stuck = state.waiting.as_ref().is_some_and(|waiting| STUCK.contains(&waiting.reason.as_str()));
            return Some(Stage::Waiting { is_stuck });
        };
        if container.may_copy(role) && exit.exit_code == 0 {
            let (from, to) = (exit.started_at.unwrap_or(Timestamp::MIN), exit.finished_at.unwrap_or(Timestamp::MAX));
            return Some(Stage::Finished { from, to });
        }
        let pod_policy = if role == Role::Ephemeral { "Never" } else { &self.spec.restart_policy };
        let is_over = match container.restart_policy.as_deref().unwrap_or(pod_policy) {
            "Never" => true,
            "OnFailure" => exit.exit_code == 0,
            _ => false,
        };
        // An item of `restartPolicyRules` can restart a container regardless of its restart policy.
        (!is_over || !container.restart_policy_rules.is_empty()).then_some(Stage::Waiting { is_stuck: false })
    }

    /// Whether any container has ever run.
    pub fn has_started(&self) -> bool {
        let mut states = self.statuses().into_values().flat_map(|status| [&status.state, &status.last_state]);
        states.any(|state| state.running.is_some() || state.terminated.is_some())
    }

    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }
}
