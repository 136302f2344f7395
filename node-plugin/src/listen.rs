//! Serves HTTP on a port that any pod may reach.

use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::serve::Listener;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{Domain, Type};
use tokio::net::TcpListener;

pub const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
/// How long a client may take to send its request's headers. The driver has no memory limit, so connections are limited
/// in time, number and buffer size.
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);
const MAX_CONNECTIONS: usize = 256;
const MAX_BUFFER: usize = 16 << 10;

pub fn listen_on(port: u16) -> anyhow::Result<TcpListener> {
    listen(port).with_context(|| format!("cannot listen on port {port}: choose another with --http-port"))
}

/// Serves `router` on each connection that `listener` accepts.
pub async fn accept(mut listener: impl Listener, router: Router) -> Infallible {
    let mut open = std::collections::VecDeque::<tokio::task::JoinHandle<()>>::new();
    loop {
        let (stream, _) = listener.accept().await;
        open.retain(|connection| !connection.is_finished());
        // Close the oldest connection, so that idle connections cannot block kubelet's probe.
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

/// Listens with one socket for both IPv4 and IPv6, regardless of `net.ipv6.bindv6only`. Falls back to IPv4 if the
/// kernel has no IPv6.
fn listen(port: u16) -> io::Result<TcpListener> {
    match bind((Ipv6Addr::UNSPECIFIED, port).into()) {
        Err(error) if error.kind() != io::ErrorKind::AddrInUse => bind((Ipv4Addr::UNSPECIFIED, port).into()),
        bound => bound,
    }
}

/// Listens on the IPv4 and IPv6 loopback addresses, or on neither if `port` is 0. Only a process in the driver's pod or
/// a port forward can connect, and a port forward may use either address.
pub fn listen_on_loopback(port: u16) -> io::Result<Vec<TcpListener>> {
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

/// Builds a response with this content type, or status 500 if there is no body.
pub fn with_content_type(content_type: &'static str, body: Option<String>) -> Response {
    body.map(|body| ([(header::CONTENT_TYPE, content_type)], body))
        .ok_or(StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}
