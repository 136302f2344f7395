//! A proxy in front of the API server that asks for the adoption of every pod which is created through it.
//!
//! Kubernetes' tests create pods that have no controller, and such a pod is adopted only if it has the label itself.
//! No admission policy or webhook can add that label, because the policy that adopts a pod may run before it.

use http::{Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::rt::TokioIo;
use kube::client::Body;
use sanity_tests::*;
use tokio::net::TcpListener;

/// Serves on loopback, as the cluster's administrator, until the program ends. Returns the proxy's URL.
pub fn start() -> String {
    let listener = block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (url, upstream) = (format!("http://{}", listener.local_addr().unwrap()), api::administrator());
    let accept = async move {
        while let Ok((stream, _)) = listener.accept().await {
            let upstream = upstream.clone();
            let service = hyper::service::service_fn(move |request| forward(request, upstream.clone()));
            let connection = hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            tokio::spawn(connection.with_upgrades());
        }
    };
    block_on(async { drop(tokio::spawn(accept)) });
    url
}

async fn forward(mut request: Request<Incoming>, upstream: kube::Client) -> anyhow::Result<Response<Body>> {
    let from_client = hyper::upgrade::on(&mut request);
    let (mut head, body) = request.into_parts();
    let mut body = body.collect().await?.to_bytes().to_vec();
    let pod = match head.uri.path().rsplit('/').next() {
        Some("pods") => Some(""),
        Some("replicationcontrollers") => Some("/spec/template"),
        _ => None,
    };
    if let (&Method::POST, Some(pod)) = (&head.method, pod) {
        let mut object: Value = serde_json::from_slice(&body)?;
        object.pointer_mut(pod).unwrap()["metadata"]["labels"][adoption::LABEL] = "live".into();
        body = object.to_string().into_bytes();
    }
    head.headers.remove(header::CONTENT_LENGTH);
    let mut response = upstream.send(Request::from_parts(head, body.into())).await?;
    // Forward upgraded connections, such as those of `kubectl exec`.
    if response.status() == StatusCode::SWITCHING_PROTOCOLS {
        let to_server = hyper::upgrade::on(&mut response);
        tokio::spawn(async move {
            let (mut client, mut server) = (TokioIo::new(from_client.await?), TokioIo::new(to_server.await?));
            anyhow::Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await?)
        });
    }
    Ok(response)
}
