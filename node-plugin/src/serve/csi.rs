//! The CSI Identity and Node services: a thin layer over `Volumes`.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_driver::node::Volumes;
use downward_csi_driver::volumes::Error;
use downward_csi_model::DRIVER_NAME;
use downward_csi_model::call::Call;
use downward_csi_model::syntax::Refusal;
use downward_csi_proto::csi::identity_server::{Identity, IdentityServer};
use downward_csi_proto::csi::node_server::{Node, NodeServer};
use downward_csi_proto::csi::node_service_capability::{self, Rpc, rpc};
use downward_csi_proto::csi::volume_capability::AccessType;
use downward_csi_proto::csi::*;
use tokio::net::UnixListener;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tonic::transport::Server;
use tonic::{Code, Request, Response, Status};

use super::args::Args;
use super::metrics::Exporter;
use super::sockets::incoming;

type Answer<T> = Result<Response<T>, Status>;

/// The maximum length of an error message, in bytes. The message is sent in a header, and gRPC clients refuse large
/// headers.
const MAX_MESSAGE: usize = 4096;

/// The CSI services for one of the two driver names.
pub struct Plugin {
    name: &'static str,
    node_name: String,
    publish_wait: Duration,
    volumes: Arc<Volumes>,
    exporter: Arc<Exporter>,
}

impl Plugin {
    pub fn new(name: &'static str, args: &Args, volumes: Arc<Volumes>, exporter: Arc<Exporter>) -> Self {
        let publish_wait = Duration::from_secs(args.publish_wait_seconds);
        Self { name, node_name: args.node_name.clone(), publish_wait, volumes, exporter }
    }

    pub async fn serve(self, listener: UnixListener, stop: CancellationToken) -> Result<(), tonic::transport::Error> {
        let plugin = Arc::new(self);
        Server::builder()
            .add_service(IdentityServer::from_arc(plugin.clone()))
            .add_service(NodeServer::from_arc(plugin))
            .serve_with_incoming_shutdown(incoming(listener), stop.cancelled())
            .await
    }

    async fn call<T>(&self, method: &'static str, work: impl Future<Output = Result<T, Error>>) -> Answer<T> {
        let mut call = self.exporter.begin_call(method);
        let result = work.await.map(Response::new).map_err(status);
        call.code = result.as_ref().map_or_else(Status::code, |_| Code::Ok);
        result
    }

    async fn publish(&self, request: NodePublishVolumeRequest, wait: Duration) -> Result<(), Error> {
        require("volume_id", &request.volume_id)?;
        require("target_path", &request.target_path)?;
        let mount = match request.volume_capability.as_ref().and_then(|capability| capability.access_type.as_ref()) {
            Some(AccessType::Mount(mount)) => mount,
            Some(AccessType::Block(_)) => {
                Err(Refusal::one("a block volume is not supported: use an inline `csi` volume"))?
            }
            None => Err(Refusal::one("the request has no volume_capability with an access type"))?,
        };
        let call = Call {
            context: &request.volume_context,
            secrets: &request.secrets,
            read_only: request.readonly,
            mount_group: &mount.volume_mount_group,
        };
        self.volumes.publish(&request.target_path, &call, Instant::now() + wait).await
    }
}

fn status(error: Error) -> Status {
    let code = match error {
        Error::Refused(_) => Code::InvalidArgument,
        Error::Precondition(_) => Code::FailedPrecondition,
        Error::Limit(_) => Code::ResourceExhausted,
        Error::Unavailable(_) => Code::Unavailable,
        Error::NotFound => Code::NotFound,
        Error::Internal(_) => Code::Internal,
    };
    let mut message = error.to_string();
    if message.len() > MAX_MESSAGE {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE));
        message += "...";
    }
    Status::new(code, message)
}

fn require(field: &str, value: &str) -> Result<(), Refusal> {
    if value.is_empty() { Err(Refusal::one(format!("the request has no {field}"))) } else { Ok(()) }
}

/// Returns a little less than the caller's gRPC timeout, so that the caller gets an error that says why the volume is
/// waiting.
fn caller_timeout<T>(request: &Request<T>) -> Option<Duration> {
    let timeout = request.metadata().get("grpc-timeout")?.to_str().ok()?;
    let (amount, unit) = timeout.split_at_checked(timeout.len().checked_sub(1)?)?;
    let nanos = match unit {
        "H" => 3_600_000_000_000,
        "M" => 60_000_000_000,
        "S" => 1_000_000_000,
        "m" => 1_000_000,
        "u" => 1_000,
        "n" => 1,
        _ => return None,
    };
    let timeout = Duration::from_nanos(nanos).checked_mul(amount.parse().ok()?)?;
    Some(timeout - (timeout / 10).min(Duration::from_secs(1)))
}

#[tonic::async_trait]
impl Identity for Plugin {
    async fn get_plugin_info(&self, _: Request<GetPluginInfoRequest>) -> Answer<GetPluginInfoResponse> {
        let (name, vendor_version) = (self.name.to_owned(), env!("CARGO_PKG_VERSION").to_owned());
        self.call("GetPluginInfo", async { Ok(GetPluginInfoResponse { name, vendor_version, ..Default::default() }) })
            .await
    }

    async fn get_plugin_capabilities(
        &self,
        _: Request<GetPluginCapabilitiesRequest>,
    ) -> Answer<GetPluginCapabilitiesResponse> {
        self.call("GetPluginCapabilities", async { Ok(GetPluginCapabilitiesResponse::default()) }).await
    }

    async fn probe(&self, _: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        self.call("Probe", async { Ok(ProbeResponse { ready: Some(BoolValue { value: true }) }) }).await
    }
}

#[tonic::async_trait]
impl Node for Plugin {
    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let wait = caller_timeout(&request).map_or(self.publish_wait, |timeout| timeout.min(self.publish_wait));
        let work = async { self.publish(request.into_inner(), wait).await.map(|()| NodePublishVolumeResponse {}) };
        self.call("NodePublishVolume", work).await
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let NodeUnpublishVolumeRequest { volume_id, target_path } = request.into_inner();
        let work = async {
            require("volume_id", &volume_id)?;
            require("target_path", &target_path)?;
            self.volumes.unpublish(&target_path).await.map(|()| NodeUnpublishVolumeResponse {})
        };
        self.call("NodeUnpublishVolume", work).await
    }

    async fn node_get_capabilities(
        &self,
        _: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        // Kubelet asks for each volume's statistics every minute. Adopted volumes use the other driver name, which does
        // not offer statistics, to avoid that cost.
        let statistics = (self.name == DRIVER_NAME).then_some(rpc::Type::GetVolumeStats);
        let offer = |kind: rpc::Type| NodeServiceCapability {
            r#type: Some(node_service_capability::Type::Rpc(Rpc { r#type: kind.into() })),
        };
        let capabilities = statistics.into_iter().chain([rpc::Type::VolumeMountGroup]).map(offer).collect();
        self.call("NodeGetCapabilities", async { Ok(NodeGetCapabilitiesResponse { capabilities }) }).await
    }

    async fn node_get_info(&self, _: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        let info = NodeGetInfoResponse { node_id: self.node_name.clone(), max_volumes_per_node: 0 };
        self.call("NodeGetInfo", async { Ok(info) }).await
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let NodeGetVolumeStatsRequest { volume_id, volume_path } = request.into_inner();
        let work = async {
            require("volume_id", &volume_id)?;
            require("volume_path", &volume_path)?;
            let found = self.volumes.usage(&volume_path).await?;
            // Nothing can be written, so nothing is available.
            let usage = [(volume_usage::Unit::Bytes, found.bytes), (volume_usage::Unit::Inodes, found.inodes)].map(
                |(unit, used)| VolumeUsage {
                    available: 0,
                    total: used.cast_signed(),
                    used: used.cast_signed(),
                    unit: unit.into(),
                },
            );
            Ok(NodeGetVolumeStatsResponse { usage: usage.into() })
        };
        self.call("NodeGetVolumeStats", work).await
    }
}
