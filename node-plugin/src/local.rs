//! Calls a running driver over its Unix sockets.

use std::time::Duration;

use anyhow::Context;
use downward_csi_model::DRIVER_NAME;
use downward_csi_proto::csi::ProbeRequest;
use downward_csi_proto::csi::identity_client::IdentityClient;
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::UnixStream;
use tokio::time::timeout;
use tonic::transport::Endpoint;

use crate::paths::Paths;

const DEADLINE: Duration = Duration::from_secs(10);

/// Sends a CSI `Probe` call to the socket that kubelet uses.
pub async fn probe_csi(paths: &Paths) -> anyhow::Result<()> {
    let probe = async {
        let path = paths.csi_socket(DRIVER_NAME);
        let connect = tower::service_fn(move |_| {
            let path = path.clone();
            async { UnixStream::connect(path).await.map(TokioIo::new) }
        });
        let channel = Endpoint::from_static("http://localhost").connect_with_connector(connect).await?;
        IdentityClient::new(channel).probe(ProbeRequest {}).await?;
        anyhow::Ok(())
    };
    let answer = timeout(DEADLINE, probe).await.unwrap_or_else(|elapsed| Err(elapsed.into()));
    answer.map_err(|error| {
        anyhow::anyhow!("no driver answers on {}: {}", paths.csi_socket(DRIVER_NAME).display(), error.root_cause())
    })
}

/// Requests `route` on the admin socket, and returns the response's body. A request with a `body` is a POST.
pub async fn admin(paths: &Paths, route: &str, body: Option<String>) -> anyhow::Result<Vec<u8>> {
    let path = paths.admin_socket();
    let get = async {
        let stream = UnixStream::connect(&path).await.with_context(|| {
            format!("no driver answers on {}; run this in the driver's pod, with kubectl exec", path.display())
        })?;
        let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        let request = if body.is_some() { http::Request::post(route) } else { http::Request::get(route) };
        let request = request.header(http::header::HOST, "localhost").body(body.unwrap_or_default())?;
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = body.collect().await?.to_bytes();
        anyhow::ensure!(head.status.is_success(), "{}", String::from_utf8_lossy(&body).trim());
        Ok(body.into())
    };
    timeout(DEADLINE, get).await.context("the driver does not answer")?
}
