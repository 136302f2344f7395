//! A mutating admission webhook on loopback, which imitates a sidecar injector.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use super::tls::acceptor;
use crate::cluster::{api, node};
use crate::support::wait::block_on;
use crate::workloads::namespace::Namespace;

const CONFIGURATIONS: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations";

type Patcher = Arc<dyn Fn(&Value) -> Value + Send + Sync>;
type Error = Box<dyn std::error::Error + Send + Sync>;

/// Patches the new pods of one namespace, until it is dropped.
pub struct Webhook {
    name: String,
    accepting: tokio::task::AbortHandle,
}

impl Webhook {
    /// Registers a webhook that answers with this JSON patch. The API server takes a moment to start calling it.
    pub fn start(namespace: &Namespace, patch: &Value) -> Self {
        let patch = patch.clone();
        Self::register(namespace, "Never", Arc::new(move |_| patch.clone()))
    }

    /// Registers a webhook that computes its patch from the pod. The API server calls it again if a later step of
    /// admission changes the pod.
    pub fn reinvoked(namespace: &Namespace, patch: fn(&Value) -> Value) -> Self {
        Self::register(namespace, "IfNeeded", Arc::new(patch))
    }

    fn register(namespace: &Namespace, reinvocation: &str, patch: Patcher) -> Self {
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).expect("listen");
        let url = format!("https://{}", listener.local_addr().expect("an address"));
        let tls = acceptor();
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, tls.clone(), patch.clone()));
            }
        };
        let accepting = block_on(async { tokio::spawn(accept).abort_handle() });

        let authority = std::fs::read(node::state().join("pki/ca.crt")).expect("read the cluster's CA");
        let webhook = json!({
            "name": "injector.example.com",
            "clientConfig": {"url": url, "caBundle": BASE64_STANDARD.encode(authority)},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods"]}],
            "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
            "sideEffects": "None",
            "reinvocationPolicy": reinvocation,
            "admissionReviewVersions": ["v1"],
        });
        api::create(CONFIGURATIONS, &json!({"metadata": {"name": namespace.name}, "webhooks": [webhook]}));
        Self { name: namespace.name.clone(), accepting }
    }
}

impl Drop for Webhook {
    fn drop(&mut self) {
        let _ = api::request("DELETE", &format!("{CONFIGURATIONS}/{}", self.name), &Value::Null);
        self.accepting.abort();
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, patch: Patcher) -> Result<(), Error> {
    let service = hyper::service::service_fn(move |request| answer(request, patch.clone()));
    let io = TokioIo::new(tls.accept(stream).await?);
    Ok(hyper::server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await?)
}

async fn answer(request: Request<Incoming>, patch: Patcher) -> Result<Response<Full<Bytes>>, Error> {
    let review: Value = serde_json::from_slice(&request.into_body().collect().await?.to_bytes())?;
    let patch = BASE64_STANDARD.encode(patch(&review["request"]["object"]).to_string());
    let response = json!({"uid": review["request"]["uid"], "allowed": true, "patchType": "JSONPatch", "patch": patch});
    let review = json!({"apiVersion": review["apiVersion"], "kind": "AdmissionReview", "response": response});
    Ok(Response::builder().header("content-type", "application/json").body(review.to_string().into())?)
}
