//! The paths of the driver's sockets. `serve`, `inspect` and `probe` read the same environment variables, so `inspect`
//! and `probe` need no flags in the driver's pod.

use std::path::{Component, PathBuf};

use downward_csi_model::DRIVER_NAME;

#[derive(Clone, clap::Args)]
pub struct Paths {
    /// Kubelet's root directory, at the same path as on the host
    #[arg(long, env = "DOWNWARD_CSI_KUBELET_DIR", default_value = "/var/lib/kubelet", value_parser = absolute)]
    pub kubelet_dir: PathBuf,
    /// A writable directory that only this driver uses, for its private mounts and its admin socket
    #[arg(long, env = "DOWNWARD_CSI_WORK_DIR", default_value = "/run/downward-csi", value_parser = absolute)]
    pub work_dir: PathBuf,
}

impl Paths {
    pub fn plugin_dir(&self) -> PathBuf {
        self.kubelet_dir.join("plugins").join(DRIVER_NAME)
    }

    /// Returns the path of the CSI socket for `name`, which is one of the two driver names.
    pub fn csi_socket(&self, name: &str) -> PathBuf {
        self.plugin_dir().join(if name == DRIVER_NAME { "csi.sock" } else { "node.sock" })
    }

    /// Returns the path of the registration socket for the driver name `name`.
    ///
    /// The file name has an `@` because kubelet sends this path, percent-encoded, as the HTTP/2 `:authority`. The h2
    /// crate accepts percent-encoding there only in the user part, before an `@`.
    pub fn registration_socket(&self, name: &str) -> PathBuf {
        self.kubelet_dir.join("plugins_registry").join(format!("{name}@reg.sock"))
    }

    pub fn admin_socket(&self) -> PathBuf {
        self.work_dir.join("admin.sock")
    }
}

fn absolute(text: &str) -> Result<PathBuf, &'static str> {
    let path: PathBuf = PathBuf::from(text).components().collect();
    let plain = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    plain.then_some(path).ok_or("give an absolute path with no `..` in it")
}
