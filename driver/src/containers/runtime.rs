//! Queries the container runtime for the status of containers and images. The driver makes no other calls to the
//! runtime.
//!
//! A record contains the container's environment variables, which may be secret. So no type here implements `Debug`,
//! and no error quotes the runtime's response.

use std::collections::HashMap;
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use downward_csi_model::protocol::Doubt;
use downward_csi_proto::cri::image_service_client::ImageServiceClient;
use downward_csi_proto::cri::runtime_service_client::RuntimeServiceClient;
use downward_csi_proto::cri::{ContainerStatusRequest, ImageSpec, ImageStatusRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::UnixStream;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::timeout;
use tonic::Code;
use tonic::transport::{Channel, Endpoint};

use super::process::Process;
use super::record::{Record, Variables, variables_of_image};

/// The socket paths of k3s and RKE2, k0s, MicroK8s, CRI-O and containerd. The default containerd path is last, because
/// a node can run containerd for Docker in addition to the runtime that kubelet uses.
const SOCKETS: [&str; 5] = [
    "/run/k3s/containerd/containerd.sock",
    "/run/k0s/containerd.sock",
    "/var/snap/microk8s/common/run/containerd.sock",
    "/run/crio/crio.sock",
    "/run/containerd/containerd.sock",
];
/// The timeout for fetching one record, including the wait for a free slot. A healthy runtime takes milliseconds.
const REQUEST_TIMEOUT: Duration = Duration::from_millis(2500);
const CALLS_AT_ONCE: usize = 8;
/// The maximum size of a response. A record contains each variable twice, encoded as JSON.
const MAX_BYTES: usize = 32 << 20;

/// Locates the node's container runtime, and opens sessions with it.
#[derive(Clone)]
pub struct Runtime {
    proc: PathBuf,
    /// The socket paths to try, as paths on the node.
    sockets: Vec<PathBuf>,
    /// Whether a socket has ever been found. A runtime deletes its socket when it stops, and must then be reported as
    /// down rather than as absent.
    was_found: Arc<AtomicBool>,
}

/// The connections for one batch of queries to the runtime. They are opened by the first query.
pub struct Session {
    channels: Vec<Channel>,
    turns: Semaphore,
    /// The variables of each image that has been queried, by image ID. `None` if the runtime does not report them.
    images: Mutex<HashMap<String, Arc<OnceCell<Option<Variables>>>>>,
}

impl Runtime {
    /// `socket` is the path of the runtime's socket on the node. If it is `None`, the well-known paths are tried.
    pub fn new(proc: PathBuf, socket: Option<&Path>) -> Self {
        // On the node, `/var/run` is an absolute symbolic link, which the driver would resolve inside its own
        // container.
        let direct =
            |path: &Path| path.strip_prefix("/var/run").map_or(path.into(), |rest| Path::new("/run").join(rest));
        let sockets = socket.map_or_else(|| SOCKETS.map(PathBuf::from).into(), |socket| vec![direct(socket)]);
        Self { proc, sockets, was_found: Arc::default() }
    }

    /// Starts a session, or returns `None` if the driver has never found a runtime on the node. This call blocks, and
    /// must run in the context of the async runtime.
    pub fn session(&self) -> Option<Session> {
        // The driver's parent process belongs to the container runtime, so the socket can be reached through that
        // process's root. The chart therefore does not need to mount the socket.
        let parent = Process::own(&self.proc).stat().ok()??.parent;
        let below = |pid: i32| {
            let root = self.proc.join(format!("{pid}/root"));
            let paths = self.sockets.iter().map(|socket| root.join(socket.strip_prefix("/").unwrap_or(socket)));
            Vec::from_iter(paths.filter(|path| fs::metadata(path).is_ok_and(|found| found.file_type().is_socket())))
        };
        let found = [parent, 1].into_iter().map(below).find(|found| !found.is_empty()).unwrap_or_default();
        let was_found = self.was_found.fetch_or(!found.is_empty(), Ordering::Relaxed);
        (was_found || !found.is_empty()).then(|| Session {
            channels: found.into_iter().map(channel).collect(),
            turns: Semaphore::new(CALLS_AT_ONCE),
            images: Mutex::default(),
        })
    }
}

fn channel(socket: PathBuf) -> Channel {
    let connect = tower::service_fn(move |_| {
        let socket = socket.clone();
        async { UnixStream::connect(socket).await.map(TokioIo::new) }
    });
    Endpoint::from_static("http://localhost").connect_with_connector_lazy(connect)
}

impl Session {
    /// The record of the container with this ID.
    pub async fn record(&self, id: &str) -> Result<Record, Doubt> {
        let ask = async {
            let _turn = self.turns.acquire().await;
            let mut first_failure = None;
            for channel in &self.channels {
                let mut client = RuntimeServiceClient::new(channel.clone()).max_decoding_message_size(MAX_BYTES);
                let request = ContainerStatusRequest { container_id: id.to_owned(), verbose: true };
                let failure = match client.container_status(request).await {
                    Ok(response) => return Record::read(id, response.into_inner()).ok_or(Doubt::RuntimeUnreadable),
                    Err(status) if status.code() == Code::NotFound => Doubt::RuntimeForgot,
                    Err(status) if status.code() == Code::Unavailable => Doubt::RuntimeDown,
                    Err(_) => Doubt::RuntimeUnreadable,
                };
                first_failure.get_or_insert(failure);
            }
            Err(first_failure.unwrap_or(Doubt::RuntimeDown))
        };
        timeout(REQUEST_TIMEOUT, ask).await.unwrap_or(Err(Doubt::RuntimeSlow))
    }

    /// The record of the container with this ID, with its [`Record::defaults`] if the runtime describes its image.
    pub async fn record_with_defaults(&self, id: &str) -> Result<Record, Doubt> {
        let ask = async {
            let record = self.record(id).await?;
            let image = self.images.lock().entry(record.image.clone()).or_default().clone();
            let variables = image.get_or_init(|| self.variables_of_image(&record.image)).await;
            Ok(record.with_image(variables.as_ref()))
        };
        timeout(REQUEST_TIMEOUT, ask).await.unwrap_or(Err(Doubt::RuntimeSlow))
    }

    async fn variables_of_image(&self, image: &str) -> Option<Variables> {
        for channel in &self.channels {
            let request = ImageStatusRequest { image: Some(ImageSpec { image: image.to_owned() }), verbose: true };
            let response = ImageServiceClient::new(channel.clone()).image_status(request).await;
            if let Some(variables) = response.ok().and_then(|response| variables_of_image(response.get_ref())) {
                return Some(variables);
            }
        }
        None
    }
}
