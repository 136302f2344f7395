//! The flags of `serve`.

use std::path::PathBuf;

use clap::ValueEnum;
use downward_csi_client::policy::PolicyArgs;
use downward_csi_driver::kube::NodeIdentity;
use downward_csi_driver::node::Config;
use downward_csi_driver::store::{self, SwapMethod};
use downward_csi_model::limits::Limits;
use downward_csi_model::syntax::is_label_key;

use crate::logging::{Format, Level};
use crate::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// The name of the Node that this driver runs on
    #[arg(long, env = "DOWNWARD_CSI_NODE_NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub node_name: String,
    #[command(flatten)]
    pub paths: Paths,
    /// The port of /healthz, /readyz and /metrics; 0 picks a free one
    #[arg(long, env = "DOWNWARD_CSI_HTTP_PORT", default_value_t = 9808)]
    pub http_port: u16,
    /// The loopback port on which the driver answers `downward-csi holders`; 0 turns it off
    #[arg(long, env = "DOWNWARD_CSI_QUERY_PORT", default_value_t = 0)]
    pub query_port: u16,
    /// The SELinux context of every volume, such as system_u:object_r:container_file_t:s0
    #[arg(long, env = "DOWNWARD_CSI_SELINUX_CONTEXT")]
    selinux_context: Option<String>,
    /// Whether to use this node's identity to read Pods, the Node, and the Secrets and ConfigMaps of built-in volumes;
    /// needs Kubernetes 1.36
    #[arg(long, env = "DOWNWARD_CSI_NODE_IDENTITY", default_value = "false", ignore_case = true)]
    #[arg(num_args = 0..=1, default_missing_value = "true")]
    node_identity: AsNode,
    /// Set the condition downward.csi/Current on pods that have automatic rollouts turned on and have an old value;
    /// needs --node-identity
    #[arg(long, env = "DOWNWARD_CSI_CONDITIONS")]
    conditions: bool,
    /// The container runtime's socket, as a path on the node [default: the usual socket of containerd, k3s or CRI-O]
    #[arg(long, env = "DOWNWARD_CSI_RUNTIME_SOCKET", value_name = "PATH", value_parser = socket_path)]
    runtime_socket: Option<PathBuf>,
    /// A directory on tmpfs in which the driver saves what it has observed of each pod, so that this survives a restart
    /// of the driver
    #[arg(long, env = "DOWNWARD_CSI_HISTORY_DIR", value_name = "DIRECTORY")]
    history_dir: Option<PathBuf>,
    /// The key of a taint to remove from this node once kubelet has registered the driver
    #[arg(long, env = "DOWNWARD_CSI_STARTUP_TAINT", value_name = "KEY", value_parser = taint_key)]
    pub startup_taint: Option<String>,
    /// How a volume's mount is replaced when it gets a new snapshot
    #[arg(long, env = "DOWNWARD_CSI_SWAP", default_value = "auto", ignore_case = true)]
    swap: Swap,
    /// How long a request to mount a volume waits for a source, such as a Secret, before it fails and kubelet retries
    #[arg(long, env = "DOWNWARD_CSI_PUBLISH_WAIT_SECONDS", default_value_t = 110, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub publish_wait_seconds: u64,
    /// The least severe level to log
    #[arg(long, env = "DOWNWARD_CSI_LOG_LEVEL", default_value = "info", ignore_case = true)]
    pub log_level: Level,
    /// The log format
    #[arg(long, env = "DOWNWARD_CSI_LOG_FORMAT", default_value = "text", ignore_case = true)]
    pub log_format: Format,
    /// The name of this cluster, which pods read as ${cluster:name}
    #[arg(long, env = "DOWNWARD_CSI_CLUSTER_NAME", value_name = "NAME")]
    cluster_name: Option<String>,
    #[command(flatten)]
    policy: PolicyArgs,
    /// The maximum total size of a volume's files, in bytes
    #[arg(long, env = "DOWNWARD_CSI_MAX_VOLUME_BYTES", default_value_t = Limits::DEFAULT.volume_bytes)]
    max_volume_bytes: u64,
    /// The maximum memory for one namespace, in bytes. It counts cached objects, and tmpfs that is not yet freed
    #[arg(long, env = "DOWNWARD_CSI_MAX_NAMESPACE_BYTES", default_value_t = Limits::DEFAULT.namespace_bytes)]
    max_namespace_bytes: u64,
    /// The maximum memory for the whole node, in bytes. It counts cached objects, and tmpfs that is not yet freed
    #[arg(long, env = "DOWNWARD_CSI_MAX_NODE_BYTES", default_value_t = Limits::DEFAULT.node_bytes)]
    pub max_node_bytes: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Swap {
    /// Use `beneath` if the kernel supports it, and otherwise `tuck`
    Auto,
    /// Use MOVE_MOUNT_BENEATH, which needs Linux 6.5
    Beneath,
    /// Use plain mount(2) and mount propagation
    Tuck,
}

#[derive(Clone, Copy, ValueEnum)]
enum AsNode {
    /// Read with the driver's own service account, and with each pod's token
    False,
    /// Read as the node, and fall back to `false` if that is refused
    Transition,
    /// Read as the node
    True,
}

fn taint_key(text: &str) -> Result<String, &'static str> {
    let key = Some(text.to_owned()).filter(|key| is_label_key(key));
    key.ok_or("give only the taint's key, such as downward.csi/not-ready, with no value or effect")
}

/// Parses a socket path. Also accepts a `unix://` URL, as in kubelet's `containerRuntimeEndpoint`.
fn socket_path(text: &str) -> Result<PathBuf, &'static str> {
    let path = text.trim().strip_prefix("unix://").unwrap_or(text.trim());
    Some(PathBuf::from(path))
        .filter(|path| path.is_absolute())
        .ok_or("give an absolute path, such as /run/crio/crio.sock")
}

impl Args {
    pub fn node_identity(&self) -> NodeIdentity {
        match self.node_identity {
            AsNode::False => NodeIdentity::Off,
            AsNode::Transition => NodeIdentity::Transition,
            AsNode::True => NodeIdentity::On,
        }
    }

    pub fn config(&self) -> anyhow::Result<Config> {
        let mut policy = self.policy.policy(Limits {
            volume_bytes: self.max_volume_bytes,
            namespace_bytes: self.max_namespace_bytes,
            node_bytes: self.max_node_bytes,
            ..Limits::DEFAULT
        })?;
        policy.cluster_name = self.cluster_name.clone().filter(|name| !name.is_empty());
        let selinux_context = self.selinux_context.clone().filter(|context| !context.is_empty());
        anyhow::ensure!(
            !selinux_context.iter().any(|context| context.contains('"')),
            "--selinux-context must not contain quotes"
        );
        anyhow::ensure!(
            !self.conditions || self.node_identity() != NodeIdentity::Off,
            "--conditions needs --node-identity"
        );
        let store = store::Config {
            kubelet_dir: self.paths.kubelet_dir.clone(),
            work_dir: self.paths.work_dir.clone(),
            swap: match self.swap {
                Swap::Auto => None,
                Swap::Beneath => Some(SwapMethod::Beneath),
                Swap::Tuck => Some(SwapMethod::Tuck),
            },
            selinux_context,
        };
        let (history_dir, runtime_socket) = (self.history_dir.clone(), self.runtime_socket.clone());
        Ok(Config {
            node_name: self.node_name.clone(),
            policy,
            store,
            history_dir,
            runtime_socket,
            conditions: self.conditions,
        })
    }
}
