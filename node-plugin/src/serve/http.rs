//! The driver's HTTP endpoints. The probes and metrics are served on a TCP port, and `/holders` on a loopback port. The
//! admin socket serves all of them, and `/inspect` too. No route redirects.

use std::convert::Infallible;
use std::sync::Arc;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use downward_csi_driver::node::{Standby, Volumes};
use futures::future::join_all;
use tokio::sync::watch;

use super::metrics::Exporter;
use super::sockets::Socket;
use crate::listen::{METRICS_TYPE, accept, listen_on, listen_on_loopback, with_content_type};
use crate::paths::Paths;

pub struct Routes {
    pub paths: Paths,
    pub volumes: Arc<Volumes>,
    pub exporter: Arc<Exporter>,
    pub registered: watch::Receiver<bool>,
}

impl Routes {
    pub async fn serve(self, port: u16, query_port: u16) -> anyhow::Result<()> {
        let tcp = listen_on(port)?;
        let loopback = listen_on_loopback(query_port)
            .with_context(|| format!("cannot listen on port {query_port}: choose another with --query-port"))?;
        let (_socket, unix) = Socket::bind(self.paths.admin_socket())?;
        tracing::info!(port = tcp.local_addr()?.port(), "serving");

        let public =
            Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz)).route("/metrics", get(metrics));
        // `/holders` and `/inspect` reveal the names of pods and Secrets, so they are not served to the network.
        let query = Router::new().route("/holders", post(holders));
        let admin = public.clone().merge(query.clone()).route("/inspect", get(inspect));
        let routes = Arc::new(self);
        let [public, query, admin] = [public, query, admin].map(|router| router.with_state(routes.clone()));
        tokio::join!(
            accept(tcp, public),
            accept(unix, admin),
            join_all(loopback.into_iter().map(|listener| accept(listener, query.clone()))),
        );
        Ok(())
    }
}

/// Answers the probes while another driver serves the node. This driver reports ready once it has shown that it could
/// take over, and Kubernetes then stops the other driver.
pub async fn stand_by(standby: Standby, paths: &Paths, port: u16) -> anyhow::Result<Infallible> {
    let readyz = async |State(standby): State<Arc<Standby>>| match standby.unreadiness() {
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
        None => (StatusCode::OK, "standing by\n".to_owned()),
    };
    let router = Router::new()
        .route("/healthz", get("standing by\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(async || with_content_type(METRICS_TYPE, Some("# EOF\n".to_owned()))))
        .fallback((
            StatusCode::SERVICE_UNAVAILABLE,
            "this driver is on standby: ask the older driver pod on this node\n",
        ))
        .layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)))
        .with_state(Arc::new(standby));
    let (tcp, (_socket, unix)) = (listen_on(port)?, Socket::bind(paths.admin_socket())?);
    tracing::info!(port = tcp.local_addr()?.port(), "standing by");
    Ok(tokio::join!(accept(tcp, router.clone()), accept(unix, router)).0)
}

/// The liveness probe. It fails only if kubelet could not call the driver, which a restart fixes. It does not depend on
/// the API server.
async fn healthz(State(routes): State<Arc<Routes>>) -> (StatusCode, String) {
    match crate::local::probe_csi(&routes.paths).await {
        Ok(()) => (StatusCode::OK, "ok\n".to_owned()),
        Err(error) => (StatusCode::SERVICE_UNAVAILABLE, format!("{error:#}\n")),
    }
}

async fn readyz(State(routes): State<Arc<Routes>>) -> (StatusCode, String) {
    if let Some(cause) = routes.volumes.unreadiness() {
        return (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"));
    }
    if *routes.registered.borrow() {
        return healthz(State(routes)).await;
    }
    let cause = "kubelet has not registered the driver: check that the chart's kubeletDir is kubelet's --root-dir\n";
    (StatusCode::SERVICE_UNAVAILABLE, cause.to_owned())
}

async fn metrics(State(routes): State<Arc<Routes>>) -> Response {
    with_content_type(METRICS_TYPE, routes.exporter.encode().ok())
}

async fn inspect(State(routes): State<Arc<Routes>>) -> Response {
    with_content_type("application/json", serde_json::to_string(&routes.volumes.inspect().await).ok())
}

async fn holders(State(routes): State<Arc<Routes>>, body: Bytes) -> Response {
    match serde_json::from_slice(&body) {
        Ok(query) => {
            with_content_type("application/json", serde_json::to_string(&routes.volumes.holders(&query).await).ok())
        }
        Err(error) => (StatusCode::BAD_REQUEST, format!("the query is not valid: {error}\n")).into_response(),
    }
}
