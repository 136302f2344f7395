//! The pods and volumes of a [`Rig`](crate::Rig), with the data that kubelet would send for them.

use std::path::PathBuf;

use downward_csi_proto::csi::volume_capability::{AccessMode, AccessType, MountVolume, access_mode::Mode};
use downward_csi_proto::csi::{NodePublishVolumeRequest, VolumeCapability};
use serde_json::json;

use crate::cluster::api;
use crate::support::files::Files;
use crate::workloads::pod::Pod;

pub const TOKENS_KEY: &str = "csi.storage.k8s.io/serviceAccount.tokens";

/// A pod on a rig's node. It exists in the API and nothing runs it.
#[derive(Clone, Debug)]
pub struct RigPod {
    pub pod: Pod,
    pub account: String,
    pub token: String,
    pub(crate) kubelet_dir: PathBuf,
    pub(crate) host_root: Files,
}

impl std::ops::Deref for RigPod {
    type Target = Pod;
    fn deref(&self) -> &Pod {
        &self.pod
    }
}

impl RigPod {
    pub fn new_token(&self) -> String {
        api::token(&self.namespace, &self.account, Some((&self.name, &self.uid)))
    }

    /// A path in kubelet's directory for the pod, as the rig's host sees it.
    pub fn on_host(&self, path: &str) -> Files {
        self.host_root.dir(&format!("{}/pods/{}/{path}", self.kubelet_dir.display(), self.uid))
    }

    /// Like [`volume`](Self::volume), with the attributes that this volume has in the pod's spec.
    pub fn own_volume(&self, name: &str) -> Volume {
        let pod = self.object();
        let volumes = pod["spec"]["volumes"].as_array().expect("volumes");
        let volume = volumes.iter().find(|volume| volume["name"] == name).expect("a volume of that name");
        let attributes = volume["csi"]["volumeAttributes"].as_object().expect("attributes").iter();
        self.volume(name, &Vec::from_iter(attributes.map(|(key, value)| (&**key, value.as_str().expect("a string")))))
    }

    /// Prepares a volume as kubelet does before the first publish: creates the target's parent directory, and builds
    /// the request.
    pub fn volume(&self, name: &str, attributes: &[(&str, &str)]) -> Volume {
        let parent = self.kubelet_dir.join(format!("pods/{}/volumes/kubernetes.io~csi/{name}", self.uid));
        std::fs::create_dir_all(&parent).expect("make the target's parent");
        let target_path = format!("{}/mount", parent.display());
        let from_kubelet = [
            ("pod.name", self.name.as_str()),
            ("pod.namespace", &self.namespace),
            ("pod.uid", &self.uid),
            ("serviceAccount.name", &self.account),
            ("ephemeral", "true"),
        ];
        let from_kubelet = from_kubelet.map(|(key, value)| (format!("csi.storage.k8s.io/{key}"), value.to_owned()));
        let mut volume = Volume {
            target: self.host_root.dir(&target_path),
            request: NodePublishVolumeRequest {
                volume_id: format!("csi-{}-{name}", self.uid),
                target_path,
                volume_capability: Some(VolumeCapability {
                    access_type: Some(AccessType::Mount(MountVolume::default())),
                    access_mode: Some(AccessMode { mode: Mode::SingleNodeWriter.into() }),
                }),
                readonly: true,
                volume_context: attributes.iter().map(|&(k, v)| (k.into(), v.into())).chain(from_kubelet).collect(),
                ..Default::default()
            },
        };
        volume.set_token(&self.token);
        volume
    }
}

/// A volume of a [`RigPod`]. It derefs to its target, which is what a container would get if it started now.
#[derive(Clone, Debug)]
pub struct Volume {
    pub request: NodePublishVolumeRequest,
    target: Files,
}

impl std::ops::Deref for Volume {
    type Target = Files;
    fn deref(&self) -> &Files {
        &self.target
    }
}

impl Volume {
    /// Sets the token that the next publish carries.
    pub fn set_token(&mut self, token: &str) {
        let expiry = jiff::Timestamp::now() + jiff::SignedDuration::from_mins(55);
        let tokens = json!({"": {"token": token, "expirationTimestamp": format!("{expiry:.0}")}});
        self.request.volume_context.insert(TOKENS_KEY.into(), tokens.to_string());
    }
}
