//! Where the driver's sockets are. `serve`, `inspect` and `probe` read the same variables, so the last two need no flags
//! in the driver's pod.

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

    /// `name` is one of the driver's two.
    pub fn csi_socket(&self, name: &str) -> PathBuf {
        self.plugin_dir().join(if name == DRIVER_NAME { "csi.sock" } else { "node.sock" })
    }

    /// Kubelet sends this path, percent-encoded, as `:authority`. h2 accepts that only as the user part before an `@`.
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
