//! What a pod's spec says of this driver's volumes. It is all that a publish says, but for the token.

use std::collections::HashMap;

use serde::Deserialize;
use serde_json::value::RawValue;

use crate::cluster::api::parse;
use crate::cluster::wire::Metadata;
use crate::request::PodIdentity;
use crate::{DRIVER_NAME, DRIVER_NAMES};

pub struct InlineVolume {
    pub pod: PodIdentity,
    pub name: String,
    pub attributes: HashMap<String, String>,
    pub fs_group: Option<u32>,
    /// Whether kubelet publishes it again at each sync of the pod.
    pub is_republished: bool,
}

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    service_account_name: String,
    security_context: SecurityContext,
    volumes: Vec<Volume>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SecurityContext {
    fs_group: Option<u32>,
}

#[derive(Deserialize)]
struct Volume {
    name: String,
    csi: Option<Csi>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Csi {
    driver: String,
    volume_attributes: HashMap<String, String>,
}

/// Gives none for a pod that cannot be read.
pub fn of(pod: &RawValue) -> Vec<InlineVolume> {
    let Ok(Pod { metadata, spec }) = parse(pod.get().as_bytes()) else { return Vec::new() };
    let Metadata { namespace, name, uid, .. } = metadata;
    let pod = PodIdentity { namespace, name, uid, service_account: spec.service_account_name };
    let fs_group = spec.security_context.fs_group;
    let ours = spec.volumes.into_iter().filter_map(|Volume { name, csi }| {
        let csi = csi.filter(|csi| DRIVER_NAMES.contains(&&*csi.driver))?;
        let is_republished = csi.driver == DRIVER_NAME;
        Some(InlineVolume { pod: pod.clone(), name, attributes: csi.volume_attributes, fs_group, is_republished })
    });
    ours.collect()
}
