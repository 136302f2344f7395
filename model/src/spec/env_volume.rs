//! Decides which of a pod's `emptyDir` volumes the driver may write variables to.

use std::collections::BTreeMap;

use serde_json::Value;

use super::built_in::attribute;
use crate::syntax::{Refusal, quote};

/// The `emptyDir` volumes in a pod's spec, keyed by name.
#[derive(Debug, Default)]
pub struct EmptyDirs(BTreeMap<String, EmptyDir>);

#[derive(Debug, Default)]
struct EmptyDir {
    is_in_memory: bool,
    is_mounted: bool,
    is_writable: bool,
    /// The names of the driver's volumes that use this `emptyDir` as their `envVolume`.
    writers: Vec<String>,
}

impl EmptyDirs {
    /// Reads the items of a pod's `volumes`. `mounts` has the volume's name and `readOnly` for each `volumeMount` of
    /// its containers and init containers.
    pub fn new<'a>(volumes: &[Value], mounts: impl IntoIterator<Item = (&'a str, bool)>) -> Self {
        let read = |volume: &Value| {
            let is_in_memory = volume.get("emptyDir")?["medium"] == "Memory";
            Some((volume["name"].as_str()?.to_owned(), EmptyDir { is_in_memory, ..EmptyDir::default() }))
        };
        let mut all: BTreeMap<_, _> = volumes.iter().filter_map(read).collect();
        for volume in volumes {
            if let Some(empty_dir) = attribute(volume, "envVolume").and_then(|name| all.get_mut(name)) {
                empty_dir.writers.extend(volume["name"].as_str().map(str::to_owned));
            }
        }
        for (name, is_read_only) in mounts {
            if let Some(empty_dir) = all.get_mut(name) {
                empty_dir.is_mounted = true;
                empty_dir.is_writable |= !is_read_only;
            }
        }
        Self(all)
    }

    /// The names of the driver's volumes that keep their variables in this `emptyDir`.
    pub fn writers(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], |empty_dir| &empty_dir.writers)
    }

    /// True if one of the driver's volumes uses any of these `emptyDir` volumes as its `envVolume`.
    pub fn has_variables(&self) -> bool {
        self.0.values().any(|empty_dir| !empty_dir.writers.is_empty())
    }

    /// Checks that the volume `name` can be an `envVolume`. The error says how to correct it.
    pub fn check(&self, name: &str) -> Result<(), Refusal> {
        let fault = match self.0.get(name) {
            None => "is not an emptyDir of the pod: add one, with medium: Memory",
            Some(EmptyDir { is_in_memory: false, .. }) => "would put the values on disk: give it medium: Memory",
            Some(EmptyDir { is_writable: true, .. }) => {
                "could be changed by a container: give each of its volumeMounts readOnly: true"
            }
            Some(EmptyDir { is_mounted: false, .. }) => {
                "is mounted by no container, so kubelet will not set it up: add a volumeMount with readOnly: true"
            }
            Some(EmptyDir { writers, .. }) if writers.len() > 1 => {
                "is also the envVolume of another volume: give each volume its own emptyDir"
            }
            Some(_) => return Ok(()),
        };
        Err(Refusal::one(format!("envVolume: {} {fault}", quote(name))))
    }
}
