//! The probes and metrics on a TCP port, `/holders` on a port of the loopback address, and all of those with `/inspect`
//! on a Unix socket. No route redirects.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::Listener;
use downward_csi_driver::node::{Standby, Volumes};
use futures::future::join_all;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{Domain, Type};
use tokio::net::TcpListener;
use tokio::sync::watch;

use super::metrics::{self, Exporter};
use super::sockets::Socket;
use crate::paths::Paths;

/// Any pod can reach the port, and the driver has no memory limit, so connections are bounded in time and number.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
const MAX_BUFFER: usize = 16 << 10;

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
        // The names of pods and Secrets are not for the network.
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

/// Answers the probes while another driver serves the node. It is ready once it has shown that it could take over, and
/// Kubernetes then ends the other.
pub async fn stand_by(standby: Standby, paths: &Paths, port: u16) -> anyhow::Result<Infallible> {
    let readyz = async |State(standby): State<Arc<Standby>>| match standby.unreadiness() {
        Some(cause) => (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n")),
        None => (StatusCode::OK, "standing by\n".to_owned()),
    };
    let router = Router::new()
        .route("/healthz", get("standing by\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(async || typed(metrics::CONTENT_TYPE, Some("# EOF\n".to_owned()))))
        .fallback((StatusCode::SERVICE_UNAVAILABLE, "this driver stands by: ask the node's older one\n"))
        .layer(map_response(async |response: Response| ([(header::CONNECTION, "close")], response)))
        .with_state(Arc::new(standby));
    let (tcp, (_socket, unix)) = (listen_on(port)?, Socket::bind(paths.admin_socket())?);
    tracing::info!(port = tcp.local_addr()?.port(), "standing by");
    Ok(tokio::join!(accept(tcp, router.clone()), accept(unix, router)).0)
}

fn listen_on(port: u16) -> anyhow::Result<TcpListener> {
    listen(port).with_context(|| format!("cannot listen on port {port}: choose another with --http-port"))
}

async fn accept(mut listener: impl Listener, router: Router) -> Infallible {
    let mut open = std::collections::VecDeque::<tokio::task::JoinHandle<()>>::new();
    loop {
        let (stream, _) = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        // The oldest goes, so that idle connections cannot keep kubelet's probe out.
        if open.len() >= MAX_CONNECTIONS {
            open.pop_front().inspect(|oldest| oldest.abort());
        }
        let connection = hyper::server::conn::http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(REQUEST_DEADLINE)
            .max_buf_size(MAX_BUFFER)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        open.push_back(tokio::spawn(async { drop(connection.await) }));
    }
}

/// One socket for both families, whatever `net.ipv6.bindv6only` says, or for IPv4 where the kernel has no IPv6.
fn listen(port: u16) -> io::Result<TcpListener> {
    match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        bound => bound,
    }
}

/// Only a process in the driver's pod can reach these, or a port forward, which may dial either family.
fn listen_on_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
    if port == 0 {
        return Ok(Vec::new());
    }
    let ipv4 = bind((Ipv4Addr::LOCALHOST, port).into())?;
    match bind((Ipv6Addr::LOCALHOST, port).into()) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => Ok(vec![ipv4]),
        ipv6 => Ok(vec![ipv4, ipv6?]),
    }
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = socket2::Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// Fails only if kubelet could not call the driver, which a restart mends. The API server plays no part.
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
    typed(metrics::CONTENT_TYPE, routes.exporter.encode().ok())
}

async fn inspect(State(routes): State<Arc<Routes>>) -> Response {
    typed("application/json", serde_json::to_string(&routes.volumes.inspect().await).ok())
}

async fn holders(State(routes): State<Arc<Routes>>, body: Bytes) -> Response {
    match serde_json::from_slice(&body) {
        Ok(query) => typed("application/json", serde_json::to_string(&routes.volumes.holders(&query).await).ok()),
        Err(error) => (StatusCode::BAD_REQUEST, format!("the query is not valid: {error}\n")).into_response(),
    }
}

fn typed(content_type: &'static str, body: Option<String>) -> Response {
    body.map(|body| ([(header::CONTENT_TYPE, content_type)], body))
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}
