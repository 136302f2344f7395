//! The fields that the driver reads from a pod's JSON. A pod can hold Secret values, so none of these can be printed.

use jiff::Timestamp;
use serde::Deserialize;

use crate::DRIVER_NAMES;
use crate::cluster::wire::Metadata;

#[derive(Deserialize)]
pub struct Pod {
    pub metadata: Metadata,
    pub spec: Spec,
    #[serde(default)]
    pub status: Status,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Spec {
    pub node_name: String,
    pub service_account_name: String,
    pub runtime_class_name: Option<String>,
    pub security_context: SecurityContext,
    pub volumes: Vec<Volume>,
    pub containers: Vec<Container>,
    pub init_containers: Vec<Container>,
    pub ephemeral_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SecurityContext {
    pub run_as_user: Option<u32>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Volume {
    pub name: String,
    csi: Option<Csi>,
    pub host_path: Option<HostPath>,
    #[serde(alias = "configMap", alias = "downwardAPI")]
    secret: Option<Items>,
    projected: Option<Projected>,
}

impl Volume {
    pub fn is_ours(&self) -> bool {
        self.csi.as_ref().is_some_and(|csi| DRIVER_NAMES.contains(&&*csi.driver))
    }

    /// The paths that the `items` of a `secret`, `configMap`, `downwardAPI` or `projected` volume name. `None` for a
    /// volume of any other kind.
    pub fn item_paths(&self) -> Option<impl Iterator<Item = &str>> {
        let projections = self.projected.iter().flat_map(|projected| projected.sources.iter().flatten());
        let lists = self.secret.iter().chain(projections.filter_map(|projection| projection.secret.as_ref()));
        let paths = lists.flat_map(|list| &list.items).map(|item| item.path.as_str());
        (self.secret.is_some() || self.projected.is_some()).then_some(paths)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HostPath {
    pub r#type: String,
}

#[derive(Deserialize)]
struct Projected {
    sources: Option<Vec<Projection>>,
}

#[derive(Deserialize)]
struct Projection {
    #[serde(alias = "configMap", alias = "downwardAPI")]
    secret: Option<Items>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Items {
    items: Vec<Item>,
}

#[derive(Deserialize)]
struct Item {
    path: String,
}

#[derive(Deserialize)]
struct Csi {
    driver: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    pub name: String,
    pub security_context: SecurityContext,
    pub volume_mounts: Vec<VolumeMount>,
    pub env: Vec<Variable>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Variable {
    pub value_from: ValueFrom,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ValueFrom {
    pub file_key_ref: Option<FileKeyRef>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FileKeyRef {
    pub volume_name: String,
    pub key: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VolumeMount {
    pub name: String,
    pub mount_path: String,
    pub sub_path: String,
    pub sub_path_expr: String,
    pub read_only: bool,
}

impl VolumeMount {
    /// Whether this mounts a part of the volume, and not the whole.
    pub fn is_partial(&self) -> bool {
        !self.sub_path.is_empty() || !self.sub_path_expr.is_empty()
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Status {
    pub phase: String,
    pub conditions: Vec<Condition>,
    pub container_statuses: Vec<ContainerStatus>,
    pub init_container_statuses: Vec<ContainerStatus>,
    pub ephemeral_container_statuses: Vec<ContainerStatus>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub r#type: String,
    pub status: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ContainerStatus {
    pub name: String,
    pub state: State,
    pub last_state: State,
    /// The runtime's name, `://` and the ID.
    #[serde(rename = "containerID")]
    pub container_id: String,
    pub started: Option<bool>,
}

#[derive(Default, Deserialize)]
pub struct State {
    pub running: Option<Running>,
    pub waiting: Option<Waiting>,
    pub terminated: Option<Terminated>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Terminated {
    pub finished_at: Option<Timestamp>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Waiting {
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Running {
    pub started_at: Option<Timestamp>,
}
