//! Registers the driver with kubelet, which needs no sidecar: kubelet calls each socket in its registry directory.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use downward_csi_model::DRIVER_NAMES;
use downward_csi_proto::registration::registration_server::{Registration, RegistrationServer};
use downward_csi_proto::registration::{InfoRequest, PluginInfo, RegistrationStatus, RegistrationStatusResponse};
use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tonic::transport::Server;
use tonic::{Request, Response, Status};

use super::sockets::{Socket, incoming};
use crate::paths::Paths;

/// How often the socket file is checked, and how long to wait before retrying a registration that kubelet refused.
const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Registers both of the driver's names. `registered` is true while kubelet has both.
pub async fn keep_registered(paths: &Paths, registered: watch::Sender<bool>) -> anyhow::Result<()> {
    let names = Arc::new(Names { known: Mutex::default(), all: registered });
    try_join_all(DRIVER_NAMES.map(|name| keep_name_registered(paths, name, names.clone()))).await.map(drop)
}

/// The names that kubelet has registered.
struct Names {
    known: Mutex<BTreeSet<&'static str>>,
    all: watch::Sender<bool>,
}

impl Names {
    fn set(&self, name: &'static str, is_registered: bool) {
        let mut known = self.known.lock();
        known.remove(name);
        known.extend(is_registered.then_some(name));
        self.all.send_replace(known.len() == DRIVER_NAMES.len());
    }
}

/// Keeps one driver name registered. Whenever the socket disappears or kubelet reports a failure, it recreates the
/// socket, which makes kubelet register the driver again.
async fn keep_name_registered(paths: &Paths, name: &'static str, names: Arc<Names>) -> anyhow::Result<()> {
    let endpoint = paths.csi_socket(name).to_string_lossy().into_owned();
    loop {
        let (socket, listener) = Socket::bind(paths.registration_socket(name))?;
        let registrar =
            Arc::new(Registrar { name, endpoint: endpoint.clone(), names: names.clone(), failed: Notify::new() });
        let server =
            Server::builder().serve_with_incoming(RegistrationServer::from_arc(registrar.clone()), incoming(listener));
        let vanished = async {
            while socket.is_in_place() {
                sleep(RETRY_INTERVAL).await;
            }
            tracing::warn!("the registration socket has gone; registering again");
        };
        let refused = async {
            registrar.failed.notified().await;
            sleep(RETRY_INTERVAL).await;
        };
        tokio::select! {
            ended = server => return ended.context("the registration server failed"),
            () = vanished => {}
            () = refused => {}
        }
        names.set(name, false);
    }
}

struct Registrar {
    name: &'static str,
    endpoint: String,
    names: Arc<Names>,
    failed: Notify,
}

#[tonic::async_trait]
impl Registration for Registrar {
    async fn get_info(&self, _: Request<InfoRequest>) -> Result<Response<PluginInfo>, Status> {
        Ok(Response::new(PluginInfo {
            r#type: "CSIPlugin".to_owned(),
            name: self.name.to_owned(),
            endpoint: self.endpoint.clone(),
            supported_versions: vec!["1.0.0".to_owned()],
        }))
    }

    async fn notify_registration_status(
        &self,
        request: Request<RegistrationStatus>,
    ) -> Result<Response<RegistrationStatusResponse>, Status> {
        let RegistrationStatus { plugin_registered, error } = request.into_inner();
        self.names.set(self.name, plugin_registered);
        if plugin_registered {
            tracing::info!(name = self.name, "registered with kubelet");
        } else {
            tracing::warn!(name = self.name, error, "kubelet refused the registration; trying again");
            self.failed.notify_one();
        }
        Ok(Response::new(RegistrationStatusResponse {}))
    }
}
