//! Parses the responses of containerd and CRI-O about a container and its image. No I/O.
//!
//! Both responses contain environment variables, which may be secret, so no type here implements `Debug`.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_proto::cri::{ContainerState, ContainerStatusResponse, ImageStatusResponse};
use jiff::Timestamp;
use serde::Deserialize;

/// The `PATH` that both runtimes set unless the image or kubelet does.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The values of environment variables, by name.
pub type Variables = BTreeMap<String, String>;

/// The container runtime's record of one run of a container.
pub struct Record {
    pub created_at: Timestamp,
    pub is_running: bool,
    /// The pod's namespace. This field and `pod` come from the labels that kubelet puts on the container.
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// All variables that the container's first process was started with, including those from the image.
    pub variables: Variables,
    /// The names of the variables that came from kubelet. `None` under CRI-O, which does not report this.
    pub from_kubelet: Option<BTreeSet<String>>,
    /// The variables that the image and the runtime set unless kubelet does. `None` if the image has not been read.
    pub defaults: Option<Variables>,
    /// The runtime's ID of the image.
    pub(super) image: String,
    /// The variables that the runtime sets unless the image or kubelet does.
    runtime_defaults: Variables,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ContainerInfo {
    runtime_spec: RuntimeSpec,
    config: Option<Config>,
}

#[derive(Deserialize)]
struct RuntimeSpec {
    process: Program,
    hostname: Option<String>,
}

#[derive(Deserialize)]
struct Program {
    env: Vec<String>,
    #[serde(default)]
    terminal: bool,
}

#[derive(Deserialize)]
struct Config {
    envs: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
struct Variable {
    key: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ImageInfo {
    image_spec: Image,
}

#[derive(Deserialize)]
struct Image {
    config: ImageConfig,
}

#[derive(Deserialize)]
struct ImageConfig {
    #[serde(rename = "Env")]
    env: Option<Vec<String>>,
}

impl Record {
    pub(super) fn read(id: &str, response: ContainerStatusResponse) -> Option<Self> {
        let mut status = response.status.filter(|status| status.id == id && status.created_at > 0)?;
        let ContainerInfo { runtime_spec, config } = serde_json::from_str(response.info.get("info")?).ok()?;
        let from_kubelet = config.and_then(|config| config.envs).map(|all| all.into_iter().map(|it| it.key).collect());
        Some(Self {
            created_at: Timestamp::from_nanosecond(status.created_at.into()).ok()?,
            is_running: status.state() == ContainerState::ContainerRunning,
            namespace: status.labels.remove("io.kubernetes.pod.namespace"),
            pod: status.labels.remove("io.kubernetes.pod.name"),
            variables: runtime_spec.process.env.iter().map(|pair| split(pair)).collect::<Option<_>>()?,
            defaults: None,
            image: if status.image_id.is_empty() { status.image_ref } else { status.image_id },
            runtime_defaults: runtime_spec.defaults(from_kubelet.is_none()),
            from_kubelet,
        })
    }

    /// Sets `defaults`, given the variables of the container's image.
    pub(super) fn with_image(self, image: Option<&Variables>) -> Self {
        let defaults = image.map(|image| self.runtime_defaults.clone().into_iter().chain(image.clone()).collect());
        Self { defaults, ..self }
    }
}

impl RuntimeSpec {
    fn defaults(&self, is_cri_o: bool) -> Variables {
        let defaults = [
            ("PATH", Some(DEFAULT_PATH)),
            ("HOSTNAME", self.hostname.as_deref()),
            ("TERM", (is_cri_o || self.process.terminal).then_some("xterm")),
            // OpenShift has this in CRI-O's `default_env`.
            ("NSS_SDB_USE_CACHE", is_cri_o.then_some("no")),
        ];
        defaults.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned()))).collect()
    }
}

/// Returns the variables that an image sets. Returns `None` if the runtime no longer has the image, or if its response
/// has an unknown format.
pub(super) fn variables_of_image(response: &ImageStatusResponse) -> Option<Variables> {
    let info: ImageInfo = serde_json::from_str(response.info.get("info")?).ok()?;
    Some(info.image_spec.config.env.iter().flatten().filter_map(|pair| split(pair)).collect())
}

fn split(pair: &str) -> Option<(String, String)> {
    pair.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()))
}
