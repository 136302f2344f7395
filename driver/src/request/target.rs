//! The path at which kubelet wants a volume.

use std::path::{Path, PathBuf};

use super::{Refusal, names, quote};

/// `<kubeletDir>/pods/<uid>/volumes/kubernetes.io~csi/<volume>/mount`. The driver mounts nowhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Target {
    path: PathBuf,
    pod_uid: String,
    volume: String,
}

impl Target {
    /// Takes only the one spelling of each path, so that equal targets are equal strings.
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

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn pod_uid(&self) -> &str {
        &self.pod_uid
    }

    pub fn volume(&self) -> &str {
        &self.volume
    }

    /// Where kubelet binds the volume's `subPath` mounts.
    pub fn subpaths_dir(&self) -> PathBuf {
        let pod = self.path.ancestors().nth(4).unwrap_or(&self.path);
        pod.join("volume-subpaths").join(&self.volume)
    }
}
