//! What one node's driver says of the pods that it was asked about.
//!
//! The driver may be older or newer than this binary. So fields that are not known here are passed over, and words stay
//! strings, to be read by whoever knows what an unfamiliar one should count as.

use serde::Deserialize;

const VERSION: u32 = 1;

#[derive(Debug, Deserialize)]
pub struct Answer {
    version: u32,
    #[serde(default)]
    pods: Vec<PodAnswer>,
}

#[derive(Debug, Deserialize)]
struct PodAnswer {
    uid: String,
    #[serde(default)]
    volumes: Vec<VolumeAnswer>,
}

#[derive(Debug, Deserialize)]
pub struct VolumeAnswer {
    name: String,
    /// Why the volume cannot take a new snapshot, such as `forbidden`.
    pub blocked: Option<String>,
    #[serde(default)]
    pub containers: Vec<ContainerAnswer>,
}

#[derive(Debug, Deserialize)]
pub struct ContainerAnswer {
    pub name: String,
    pub state: String,
    /// Why the state is `unknown`.
    pub cause: Option<String>,
}

impl Answer {
    /// Reads a response's body. The error never quotes it.
    pub fn parse(body: &[u8]) -> Result<Self, String> {
        match serde_json::from_slice::<Self>(body) {
            Ok(answer) if answer.version == VERSION => Ok(answer),
            _ => Err("its answer has a form that this command does not know: use the driver's version of it".into()),
        }
    }

    pub fn volume(&self, pod_uid: &str, name: &str) -> Option<&VolumeAnswer> {
        self.pods.iter().find(|pod| pod.uid == pod_uid)?.volumes.iter().find(|volume| volume.name == name)
    }
}
