//! The parts of a Pod that the commands read. The values of variables are left out, since they may be secret.

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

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
    pub uid: String,
    pub deletion_timestamp: Option<Timestamp>,
    owner_references: Vec<Owner>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
    controller: bool,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodSpec {
    pub node_name: Option<String>,
    pub host_network: bool,
    pub image_pull_secrets: Vec<Named>,
    /// In the API's own form, which is what the driver's parser takes.
    pub volumes: Vec<Value>,
    pub containers: Vec<Container>,
    init_containers: Vec<Container>,
    ephemeral_containers: Vec<Container>,
    restart_policy: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub env: Vec<Variable>,
    pub env_from: Vec<References>,
    pub volume_mounts: Vec<Mount>,
    pub volume_devices: Vec<Mount>,
    pub ports: Vec<Port>,
    restart_policy: Option<String>,
    restart_policy_rules: Vec<IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub value_from: References,
}

/// The object that an item of `envFrom`, or the `valueFrom` of a variable, refers to.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct References {
    #[serde(alias = "secretKeyRef")]
    pub secret_ref: Named,
    #[serde(alias = "configMapKeyRef")]
    pub config_map_ref: Named,
    pub file_key_ref: FileKeyRef,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileKeyRef {
    pub volume_name: String,
}

/// A reference by name. The name is empty where there is no reference.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Named {
    pub name: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Mount {
    pub name: String,
    sub_path: String,
    sub_path_expr: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Port {
    pub name: String,
    pub container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct PodStatus {
    pub phase: String,
    container_statuses: Vec<ContainerStatus>,
    init_container_statuses: Vec<ContainerStatus>,
    ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
    last_state: ContainerState,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    running: Option<Running>,
    terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    started_at: Option<Timestamp>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Terminated {
    exit_code: i32,
}

impl Metadata {
    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller)
    }
}

impl Mount {
    pub fn has_sub_path(&self) -> bool {
        !self.sub_path.is_empty() || !self.sub_path_expr.is_empty()
    }
}

impl Pod {
    /// The init containers, and then the ordinary ones.
    pub fn declared_containers(&self) -> impl Iterator<Item = &Container> {
        self.spec.init_containers.iter().chain(&self.spec.containers)
    }

    /// The containers of every type that run, or may yet run.
    pub fn unfinished_containers(&self) -> Vec<&Container> {
        if ["Succeeded", "Failed"].contains(&self.status.phase.as_str()) {
            return Vec::new();
        }
        let pod_policy = self.spec.restart_policy.as_str();
        let init_policy = if pod_policy == "Never" { "Never" } else { "OnFailure" };
        let init = self.spec.init_containers.iter().map(|container| (container, init_policy));
        let ordinary = self.spec.containers.iter().map(|container| (container, pod_policy));
        let ephemeral = self.spec.ephemeral_containers.iter().map(|container| (container, "Never"));
        let all = init.chain(ordinary).chain(ephemeral);
        all.filter(|(container, policy)| !self.has_finished(container, policy))
            .map(|(container, _)| container)
            .collect()
    }

    /// Whether the container has exited for good. `default_policy` applies unless it has a restart policy of its own.
    fn has_finished(&self, container: &Container, default_policy: &str) -> bool {
        let Some(exit) = self.state_of(container).and_then(|state| state.terminated.as_ref()) else { return false };
        // A rule can restart a container whatever its policy says.
        container.restart_policy_rules.is_empty()
            && match container.restart_policy.as_deref().unwrap_or(default_policy) {
                "Never" => true,
                "OnFailure" => exit.exit_code == 0,
                _ => false,
            }
    }

    /// When the container's current run began. `None` before its first run and between two runs.
    pub fn running_since(&self, container: &Container) -> Option<Timestamp> {
        self.state_of(container)?.running.as_ref()?.started_at
    }

    /// Whether any container has ever run.
    pub fn has_started(&self) -> bool {
        let mut states = self.statuses().flat_map(|status| [&status.state, &status.last_state]);
        states.any(|state| state.running.is_some() || state.terminated.is_some())
    }

    fn state_of(&self, container: &Container) -> Option<&ContainerState> {
        self.statuses().find(|status| status.name == container.name).map(|status| &status.state)
    }

    fn statuses(&self) -> impl Iterator<Item = &ContainerStatus> {
        let status = &self.status;
        let declared = status.init_container_statuses.iter().chain(&status.container_statuses);
        declared.chain(&status.ephemeral_container_statuses)
    }
}
