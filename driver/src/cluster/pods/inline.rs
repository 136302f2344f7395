//! Reads this driver's volumes from a pod's spec. The spec has everything that a publish request has, except the token.

use std::collections::HashMap;

use downward_csi_model::DRIVER_NAME;
use downward_csi_model::call::PodIdentity;
use downward_csi_model::pod::Pod;
use downward_csi_model::spec::is_own_volume;

pub struct InlineVolume {
    pub pod: PodIdentity,
    pub name: String,
    pub attributes: HashMap<String, String>,
    pub fs_group: Option<u32>,
    /// Whether kubelet publishes the volume again at each sync of the pod.
    pub is_republished: bool,
}

pub fn of(Pod { metadata, spec, .. }: Pod) -> Vec<InlineVolume> {
    let (namespace, name, uid) = (metadata.namespace, metadata.name, metadata.uid);
    let pod = PodIdentity { namespace, name, uid, service_account: spec.service_account_name };
    let ours = spec.volumes.into_iter().filter(is_own_volume).map(|mut volume| InlineVolume {
        pod: pod.clone(),
        name: volume["name"].as_str().unwrap_or_default().to_owned(),
        fs_group: spec.security_context.fs_group,
        is_republished: volume["csi"]["driver"] == DRIVER_NAME,
        attributes: serde_json::from_value(volume["csi"]["volumeAttributes"].take()).unwrap_or_default(),
    });
    ours.collect()
}
