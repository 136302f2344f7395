//! A CSI server between csi-sanity and a rig's driver. It supplies what kubelet and a Controller service would.
//!
//! When csi-sanity publishes a volume that the adapter created, the adapter adds a pod's context and token, sets
//! `readonly`, and moves the target into kubelet's directory. csi-sanity's own path is a symlink to that target, so the
//! spec "should remove target path" checks the driver's work. The adapter forwards every Identity and Node call to the
//! driver, and returns the driver's response.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use downward_csi_proto::csi::identity_server::{Identity, IdentityServer};
use downward_csi_proto::csi::node_server::{Node, NodeServer};
use downward_csi_proto::csi::{identity_client::IdentityClient, node_client::NodeClient, *};
use parking_lot::Mutex;
use tonic::transport::{Channel, Server};
use tonic::{Request, Response, Status};

use self::controller::controller_server::{Controller, ControllerServer};
use self::controller::*;
use super::rig::Rig;
use super::volume::{RigPod, Volume};
use crate::support::wait::block_on;

mod controller {
    tonic::include_proto!("csi.v1");
}

type Answer<T> = Result<Response<T>, Status>;

pub struct Adapter {
    driver: Channel,
    pod: RigPod,
    attributes: &'static [(&'static str, &'static str)],
    /// The target path that csi-sanity sends in its requests.
    target: PathBuf,
    volumes: Mutex<HashMap<String, Volume>>,
    /// The files at the target after each publish that succeeded.
    pub published: Mutex<Vec<std::collections::BTreeMap<String, String>>>,
}

impl Adapter {
    /// Serves on `socket` for as long as the program runs. `mount_dir` is csi-sanity's `--csi.mountdir`.
    pub fn serve(
        rig: &Rig,
        pod: RigPod,
        attributes: &'static [(&'static str, &'static str)],
        socket: &Path,
        mount_dir: &Path,
    ) -> Arc<Self> {
        let (driver, target) = (rig.channel(), mount_dir.join("target"));
        let adapter =
            Arc::new(Self { driver, pod, attributes, target, volumes: Mutex::default(), published: Mutex::default() });
        let router = Server::builder()
            .add_service(IdentityServer::from_arc(adapter.clone()))
            .add_service(ControllerServer::from_arc(adapter.clone()))
            .add_service(NodeServer::from_arc(adapter.clone()));
        block_on(async {
            let listener = tokio::net::UnixListener::bind(socket).expect("listen");
            let accept = futures::stream::poll_fn(move |cx| listener.poll_accept(cx).map_ok(|(io, _)| io).map(Some));
            tokio::spawn(router.serve_with_incoming(accept));
        });
        adapter
    }

    /// If the call is about one of the adapter's volumes at csi-sanity's target, points `path` at the real target.
    fn translate(&self, id: &str, path: &mut String) -> Option<Volume> {
        let volume = self.volumes.lock().get(id).filter(|_| self.target == Path::new(path)).cloned()?;
        path.clone_from(&volume.request.target_path);
        Some(volume)
    }

    fn node(&self) -> NodeClient<Channel> {
        NodeClient::new(self.driver.clone())
    }

    fn identity(&self) -> IdentityClient<Channel> {
        IdentityClient::new(self.driver.clone())
    }
}

#[tonic::async_trait]
impl Controller for Adapter {
    async fn create_volume(&self, request: Request<CreateVolumeRequest>) -> Answer<CreateVolumeResponse> {
        let volume_id = request.into_inner().name;
        let volume = self.pod.volume(&format!("v{}", fastrand::u32(..)), self.attributes);
        // The link dangles until the driver creates the real target, and again after the driver removes it.
        std::os::unix::fs::symlink(volume.path(""), &self.target)?;
        self.volumes.lock().insert(volume_id.clone(), volume);
        Ok(Response::new(CreateVolumeResponse { volume: Some(create_volume_response::Volume { volume_id }) }))
    }

    async fn delete_volume(&self, request: Request<DeleteVolumeRequest>) -> Answer<DeleteVolumeResponse> {
        if self.volumes.lock().remove(&request.get_ref().volume_id).is_some() {
            std::fs::remove_file(&self.target)?;
        }
        Ok(Response::new(DeleteVolumeResponse {}))
    }

    async fn controller_get_capabilities(
        &self,
        _: Request<ControllerGetCapabilitiesRequest>,
    ) -> Answer<ControllerGetCapabilitiesResponse> {
        use controller_service_capability::{Rpc, rpc::Type};
        let rpc = Some(Rpc { r#type: Type::CreateDeleteVolume.into() });
        Ok(Response::new(ControllerGetCapabilitiesResponse { capabilities: vec![ControllerServiceCapability { rpc }] }))
    }
}

#[tonic::async_trait]
impl Identity for Adapter {
    async fn get_plugin_info(&self, request: Request<GetPluginInfoRequest>) -> Answer<GetPluginInfoResponse> {
        self.identity().get_plugin_info(request.into_inner()).await
    }

    async fn get_plugin_capabilities(
        &self,
        request: Request<GetPluginCapabilitiesRequest>,
    ) -> Answer<GetPluginCapabilitiesResponse> {
        use plugin_capability::{Service, Type, service};
        let mut answer = self.identity().get_plugin_capabilities(request.into_inner()).await?;
        let controller = Type::Service(Service { r#type: service::Type::ControllerService.into() });
        answer.get_mut().capabilities.push(PluginCapability { r#type: Some(controller) });
        Ok(answer)
    }

    async fn probe(&self, request: Request<ProbeRequest>) -> Answer<ProbeResponse> {
        self.identity().probe(request.into_inner()).await
    }
}

#[tonic::async_trait]
impl Node for Adapter {
    async fn node_publish_volume(
        &self,
        request: Request<NodePublishVolumeRequest>,
    ) -> Answer<NodePublishVolumeResponse> {
        let mut request = request.into_inner();
        let volume = self.translate(&request.volume_id, &mut request.target_path);
        if let Some(volume) = &volume {
            request.volume_context.extend(volume.request.volume_context.clone());
            request.readonly = true;
        }
        let answer = self.node().node_publish_volume(request).await?;
        self.published.lock().extend(volume.map(|volume| volume.tree()));
        Ok(answer)
    }

    async fn node_unpublish_volume(
        &self,
        request: Request<NodeUnpublishVolumeRequest>,
    ) -> Answer<NodeUnpublishVolumeResponse> {
        let mut request = request.into_inner();
        self.translate(&request.volume_id, &mut request.target_path);
        self.node().node_unpublish_volume(request).await
    }

    async fn node_get_volume_stats(
        &self,
        request: Request<NodeGetVolumeStatsRequest>,
    ) -> Answer<NodeGetVolumeStatsResponse> {
        let mut request = request.into_inner();
        self.translate(&request.volume_id, &mut request.volume_path);
        self.node().node_get_volume_stats(request).await
    }

    async fn node_get_capabilities(
        &self,
        request: Request<NodeGetCapabilitiesRequest>,
    ) -> Answer<NodeGetCapabilitiesResponse> {
        self.node().node_get_capabilities(request.into_inner()).await
    }

    async fn node_get_info(&self, request: Request<NodeGetInfoRequest>) -> Answer<NodeGetInfoResponse> {
        self.node().node_get_info(request.into_inner()).await
    }
}
