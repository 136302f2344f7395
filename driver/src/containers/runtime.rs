//! Asks the container runtime what it has recorded of a container. The driver makes no other call to it.
//!
//! A record has the container's variables. So nothing here can be printed, and no error quotes the runtime.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use downward_csi_model::protocol::Doubt;
use downward_csi_proto::cri::runtime_service_client::RuntimeServiceClient;
use downward_csi_proto::cri::{ContainerState, ContainerStatusRequest, ContainerStatusResponse};
use hyper_util::rt::TokioIo;
use jiff::Timestamp;
use serde::Deserialize;
use tokio::net::UnixStream;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::process::Process;

/// Where k3s and RKE2, k0s, MicroK8s, CRI-O and containerd listen. A node can have containerd for Docker beside its
/// real runtime, so that comes last.
const SOCKETS: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/run/containerd/containerd.sock",
];
/// For one record, with the wait for its turn. A healthy runtime takes milliseconds.
const PATIENCE: Duration = Duration::from_millis(2500);
const CALLS_AT_ONCE: usize = 8;
/// A record has each variable twice, as JSON.
const MAX_BYTES: usize = 32 << 20;

/// The way to the node's runtime.
#[derive(Clone)]
pub struct Runtime {
    proc: PathBuf,
    /// Paths on the node.
    sockets: Vec<PathBuf>,
    /// A runtime deletes its socket when it stops, and must then count as down rather than as absent.
    was_found: Arc<AtomicBool>,
}

/// Connections for one round of questions. They open at the first question.
pub struct Session {
    clients: Vec<RuntimeServiceClient<Channel>>,
    turns: Semaphore,
}

/// One run of a container.
pub struct Record {
    pub created_at: Timestamp,
    pub is_running: bool,
    /// With `pod`, what kubelet has labelled it with.
    pub namespace: Option<String>,
    pub pod: Option<String>,
    /// All that its first process was given, the image's own included.
    pub variables: BTreeMap<String, String>,
    /// The names of those that came from kubelet. CRI-O does not tell.
    pub from_kubelet: Option<BTreeSet<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    runtime_spec: RuntimeSpec,
    config: Option<Config>,
}

#[derive(Deserialize)]
struct RuntimeSpec {
    process: Program,
}

#[derive(Deserialize)]
struct Program {
    env: Vec<String>,
}

#[derive(Deserialize)]
struct Config {
    envs: Option<Vec<Variable>>,
}

#[derive(Deserialize)]
struct Variable {
    key: String,
}

impl Runtime {
    /// `socket` is a path on the node. With none, the usual ones are tried.
    pub fn new(proc: PathBuf, socket: Option<&Path>) -> Self {
        // On the node `/var/run` is an absolute link, which from here would lead into the driver's own container.
        let direct =
            |path: &Path| path.strip_prefix("/var/run").map_or(path.into(), |rest| Path::new("/run").join(rest));
        let sockets = socket.map_or_else(|| SOCKETS.map(PathBuf::from).into(), |socket| vec![direct(socket)]);
        Self { proc, sockets, was_found: Arc::default() }
    }

    /// `None` if the node has no runtime that the driver can find. This blocks, and needs the async runtime's context.
    pub fn session(&self) -> Option<Session> {
        // The driver's parent is the runtime's own helper, so its root has the socket, and the chart mounts none.
        let parent = Process::own(&self.proc).stat().ok()??.parent;
        let below = |pid: i32| {
            let root = self.proc.join(format!("{pid}/root"));
            let paths = self.sockets.iter().map(|socket| root.join(socket.strip_prefix("/").unwrap_or(socket)));
            Vec::from_iter(paths.filter(|path| fs::metadata(path).is_ok_and(|found| found.file_type().is_socket())))
        };
        let found = [parent, 1].into_iter().map(below).find(|found| !found.is_empty()).unwrap_or_default();
        let was_found = self.was_found.fetch_or(!found.is_empty(), Ordering::Relaxed);
        (was_found || !found.is_empty())
            .then(|| Session { clients: found.into_iter().map(client).collect(), turns: Semaphore::new(CALLS_AT_ONCE) })
    }
}

fn client(socket: PathBuf) -> RuntimeServiceClient<Channel> {
    let connect = tower::service_fn(move |_| {
        let socket = socket.clone();
        async { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    let channel = Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect);
    RuntimeServiceClient::new(channel).max_decoding_message_size(MAX_BYTES)
}

impl Session {
    /// The record of the container with this ID.
    pub async fn record(&self, id: &str) -> Result<Record, Doubt> {
        let ask = async {
            let _turn = self.turns.acquire().await;
            let mut first_failure = None;
            for client in &self.clients {
                let request = ContainerStatusRequest { container_id: id.to_owned(), verbose: true };
                let failure = match client.clone().container_status(request).await {
                    Ok(response) => return Record::read(id, response.into_inner()).ok_or(Doubt::RuntimeUnreadable),
                    Err(status) if status.code() == Code::NotFound => Doubt::RuntimeForgot,
                    Err(status) if status.code() == Code::Unavailable => Doubt::RuntimeDown,
                    Err(_) => Doubt::RuntimeUnreadable,
                };
                first_failure.get_or_insert(failure);
            }
            Err(first_failure.unwrap_or(Doubt::RuntimeDown))
        };
        timeout(PATIENCE, ask).await.unwrap_or(Err(Doubt::RuntimeSlow))
    }
}

impl Record {
    fn read(id: &str, response: ContainerStatusResponse) -> Option<Self> {
        let mut status = response.status.filter(|status| status.id == id && status.created_at > 0)?;
        let info: Info = serde_json::from_str(response.info.get("info")?).ok()?;
        let split = |pair: &String| pair.split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
        Some(Self {
            created_at: Timestamp::from_nanosecond(status.created_at.into()).ok()?,
            is_running: status.state() == ContainerState::ContainerRunning,
            namespace: status.labels.remove("io.kubernetes.pod.namespace"),
            pod: status.labels.remove("io.kubernetes.pod.name"),
            variables: info.runtime_spec.process.env.iter().map(split).collect::<Option<_>>()?,
            from_kubelet: info
                .config
                .and_then(|config| config.envs)
                .map(|all| all.into_iter().map(|it| it.key).collect()),
        })
    }
}
