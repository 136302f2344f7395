//! The target path, at which kubelet asks the driver to mount a volume.

use std::path::{Path, PathBuf};

use crate::syntax::{Refusal, names, quote};

/// A validated target path of the form `<kubeletDir>/pods/<uid>/volumes/kubernetes.io~csi/<volume>/mount`. The driver
/// mounts nowhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    path: PathBuf,
    pod_uid: String,
    volume: String,
}

impl Target {
    /// Validates the target path of a call, given kubelet's root directory.
    ///
    /// A path with `.`, `..` or a doubled slash is refused rather than cleaned, so that two targets are the same place
    /// only if they are the same string.
    pub fn parse(kubelet_dir: &Path, path: &str) -> Result<Self, Refusal> {
        let pods = kubelet_dir.components().collect::<PathBuf>().join("pods/");
        let below = pods.to_str().and_then(|pods| path.strip_prefix(pods)).unwrap_or_default();
        match below.splitn(6, '/').collect::<Vec<_>>()[..] {
            [uid, "volumes", "kubernetes.io~csi", volume, "mount"]
                if names::is_uid(uid) && names::is_subdomain(volume) =>
            {
                Ok(Self { path: path.into(), pod_uid: uid.to_owned(), volume: volume.to_owned() })
            }
            _ => Err(Refusal::one(format!(
                "the target path {} is not {}<uid>/volumes/kubernetes.io~csi/<volume>/mount: set the chart's \
                 kubeletDir (--kubelet-dir) to kubelet's root directory",
                quote(path),
                pods.display()
            ))),
        }
    }

    /// The full path at which the volume is mounted.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The UID of the pod whose directory holds the target.
    pub fn pod_uid(&self) -> &str {
        &self.pod_uid
    }

    /// The volume's name in the pod's spec.
    pub fn volume(&self) -> &str {
        &self.volume
    }

    /// Returns the target of another volume of the same pod.
    pub fn beside(&self, volume: &str) -> Self {
        let path = self.path.ancestors().nth(2).unwrap_or(&self.path).join(volume).join("mount");
        Self { path, pod_uid: self.pod_uid.clone(), volume: volume.to_owned() }
    }

    /// The directory in which kubelet keeps the pod's `emptyDir` volumes.
    pub fn empty_dirs(&self) -> PathBuf {
        self.path.ancestors().nth(3).unwrap_or(&self.path).join("kubernetes.io~empty-dir")
    }

    /// The directory in which kubelet creates the bind mounts for the volume's `subPath`s.
    pub fn subpaths_dir(&self) -> PathBuf {
        let pod = self.path.ancestors().nth(4).unwrap_or(&self.path);
        pod.join("volume-subpaths").join(&self.volume)
    }
}
