//! Registers the driver with kubelet, which needs no sidecar: kubelet calls each socket in its registry directory.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use downward_csi_driver::DRIVER_NAME;
use downward_csi_proto::registration::registration_server::{Registration, RegistrationServer};
use downward_csi_proto::registration::{InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse};
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::sockets::{Socket, incoming};
use crate::paths::Paths;

/// How often the socket file is checked, and how long a refusal is left to stand.
const PAUSE: Duration = Duration::from_secs(2);

/// Creates the socket again, which registers again, whenever it vanishes or kubelet reports a failure.
pub async fn keep_registered(paths: &Paths, registered: watch::Sender<bool>) -> anyhow::Result<()> {
    let endpoint = paths.csi_socket().to_string_lossy().into_owned();
    loop {
        let (socket, listener) = Socket::bind(paths.registration_socket())?;
        let registrar =
            Arc::new(Registrar { endpoint: endpoint.clone(), registered: registered.clone(), failed: Notify::new() });
        let server =
            Server::builder().serve_with_incoming(RegistrationServer::from_arc(registrar.clone()), incoming(listener));
        let vanished = async {
            while socket.is_in_place() {
                sleep(PAUSE).await;
            }
            tracing::warn!("the registration socket has gone; registering again");
        };
        let refused = async {
            registrar.failed.notified().await;
            sleep(PAUSE).await;
        };
        tokio::select! {
            ended = server => return ended.context("the registration server failed"),
            () = vanished => {}
            () = refused => {}
        }
        registered.send_replace(false);
    }
}

struct Registrar {
    endpoint: String,
    registered: watch::Sender<bool>,
    failed: Notify,
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: DRIVER_NAME.to_owned(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        self.registered.send_replace(plugin_registered);
        if plugin_registered {
            tracing::info!("registered with kubelet");
        } else {
            tracing::warn!(error, "kubelet refused the registration; trying again");
            self.failed.notify_one();
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
