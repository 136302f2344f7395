//! Requests to the API server, each with the token that its caller gives.
//!
//! A response can hold a Secret, so no error here quotes a body or a parser's message about one.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{BoxStream, TryStreamExt};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, RETRY_AFTER, USER_AGENT};
use http::{HeaderValue, Method, Request, Response, StatusCode, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;

use super::impersonation::Impersonation;
use super::throttle::Throttle;
use super::wire;
use crate::backoff::at;
use crate::metrics::Metrics;
use crate::turns::{Concurrency, Turn, Turns};

/// For the whole of a plain request, and for the start of a watch.
const DEADLINE: Duration = Duration::from_secs(20);
/// Of one object. A list has no bound, or a few huge pods could keep the driver from seeing all the others.
pub const MAX_OBJECT: usize = 32 << 20;

/// Reads on behalf of a namespace. This bounds the memory of answers that are not yet counted, and the burst after a
/// restart.
const READS: Concurrency = Concurrency { total: 32, per_namespace: 16, one_guaranteed: true };

/// The body of a response, as it arrives.
pub type Body = BoxStream<'static, io::Result<Bytes>>;

/// Carries a request, whose URI is a path and query, to the API server. It adds no credential and follows no redirect.
pub trait Transport: Send + Sync {
    /// Gives the response as soon as its head has arrived, whatever its status.
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>>;
}

/// The way to the API server, and the driver's own token for it.
#[derive(Clone)]
pub struct Endpoint {
    /// Carries the requests of every identity.
    pub transport: Arc<dyn Transport>,
    /// For the Node, its pods, owners and Events.
    pub token: OwnToken,
}

/// Where the token of the driver's own account comes from.
#[derive(Clone)]
pub enum OwnToken {
    /// One that never changes, as in a kubeconfig.
    Fixed(SecretString),
    /// Read at each use, because kubelet renews it.
    File(PathBuf),
}

/// Whether the driver acts as its node, under constrained impersonation. The API server then allows it what it allows
/// that node's kubelet, and no more.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeIdentity {
    /// The driver's own account reads Pods and Nodes, and each pod's token its objects.
    #[default]
    Off,
    /// As `On`, but a request that is refused as the node is tried as under `Off`. So this works under either set of
    /// rules, while Helm has changed those and the drivers have not all rolled.
    Transition,
    /// The node reads its pods, its Node, and the objects that its pods' built-in volumes name.
    On,
}

/// Whom a request is sent as.
#[derive(Clone)]
pub enum Auth {
    Token(SecretString),
    /// The driver's own token, acting as its node. If that is forbidden, the request is sent again with `fallback`.
    Node {
        fallback: Option<SecretString>,
    },
}

/// Why a request to the API server gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The token has expired, or its pod or its account is gone.
    #[error("the API server does not accept the token (401)")]
    Unauthorized,
    /// The token is good, and its account lacks the permission.
    #[error("the API server answers forbidden (403)")]
    Forbidden,
    /// The API server itself says that the object does not exist.
    #[error("the API server answers not found (404)")]
    NotFound,
    /// A watch or a list cannot go on from its version.
    #[error("the watch has expired")]
    Expired,
    /// There was no answer, or none that says anything about the object.
    #[error("{0}")]
    Unavailable(String),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self::Unavailable(format!("the API server is out of reach ({error})"))
    }
}

impl From<tokio::time::error::Elapsed> for Failure {
    fn from(_: tokio::time::error::Elapsed) -> Self {
        Self::Unavailable("the API server does not answer in time".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    /// With a JSON patch.
    Patch,
    /// With a strategic merge patch.
    Merge,
}

impl Verb {
    /// As in a Role, and in the label of a metric.
    fn name(self) -> &'static str {
        match self {
            Self::Get => "get",
            Self::List => "list",
            Self::Watch => "watch",
            Self::Create => "create",
            Self::Patch | Self::Merge => "patch",
        }
    }
}

pub struct Query {
    pub verb: Verb,
    /// For the metrics. It never comes from a pod.
    pub resource: &'static str,
    pub uri: String,
    pub metadata_only: bool,
    pub body: Bytes,
}

impl Query {
    pub const DISCOVERY: &str = "discovery";

    pub fn new(verb: Verb, resource: &'static str, uri: String) -> Self {
        Self { verb, resource, uri, metadata_only: false, body: Bytes::new() }
    }

    /// For a `get`.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// What is asked for: the path, with the selector of a list or a watch.
    fn subject(&self) -> &str {
        self.uri.split_once('&').map_or(&self.uri, |(subject, _)| subject)
    }

    fn request(&self, token: &SecretString, acting_as: Option<&str>) -> Result<Request<Bytes>, http::Error> {
        let mut bearer = HeaderValue::try_from(format!("Bearer {}", token.expose_secret()))?;
        bearer.set_sensitive(true);
        let accept = match self.metadata_only {
            false => "application/json",
            true => "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json",
        };
        let request = match self.verb {
            Verb::Create => Request::builder().method(Method::POST).header(CONTENT_TYPE, "application/json"),
            Verb::Patch => Request::builder().method(Method::PATCH).header(CONTENT_TYPE, "application/json-patch+json"),
            Verb::Merge => {
                Request::builder().method(Method::PATCH).header(CONTENT_TYPE, "application/strategic-merge-patch+json")
            }
            Verb::Get | Verb::List | Verb::Watch => Request::builder(),
        };
        acting_as
            .into_iter()
            .fold(request, |request, user| request.header("impersonate-user", user))
            .uri(&self.uri)
            .header(AUTHORIZATION, bearer)
            .header(ACCEPT, accept)
            .header(USER_AGENT, concat!("downward-csi/", env!("CARGO_PKG_VERSION")))
            .body(self.body.clone())
    }
}

/// Makes `text` one part of a path, or one value of a query.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// The path of a core resource in a namespace.
pub fn collection(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{}/{resource}", escape(namespace))
}

/// The URL of a request's path and query on this server, whose own URL may have a path too.
pub fn absolute(server: &Uri, request: &Uri) -> io::Result<Uri> {
    Uri::try_from(format!("{}{request}", server.to_string().trim_end_matches('/'))).map_err(io::Error::other)
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|_| unreadable())
}

pub fn unreadable() -> Failure {
    Failure::Unavailable("the API server's answer cannot be read".to_owned())
}

pub struct Api {
    endpoint: Endpoint,
    pub node_identity: NodeIdentity,
    /// The user name of the driver's node.
    node_user: String,
    pub impersonation: Impersonation,
    metrics: Metrics,
    throttle: Throttle,
    reads: Turns,
}

impl Api {
    pub fn new(endpoint: Endpoint, node: &str, node_identity: NodeIdentity, metrics: Metrics) -> Self {
        let node_user = format!("system:node:{node}");
        let (impersonation, throttle) = Default::default();
        Self { endpoint, node_identity, node_user, impersonation, metrics, throttle, reads: Turns::new(READS) }
    }

    /// Waits until `namespace` may read an object or an owner.
    pub async fn turn_to_read(&self, namespace: &str) -> Turn {
        self.reads.take(namespace).await
    }

    /// Whom the driver reads its Node and that node's pods as.
    pub async fn auth_for_node(&self) -> Result<Auth, Failure> {
        Ok(match self.node_identity {
            NodeIdentity::Off => Auth::Token(self.own_token().await?),
            NodeIdentity::Transition => Auth::Node { fallback: Some(self.own_token().await?) },
            NodeIdentity::On => Auth::Node { fallback: None },
        })
    }

    pub(super) async fn own_token(&self) -> Result<SecretString, Failure> {
        match &self.endpoint.token {
            OwnToken::Fixed(token) => Ok(token.clone()),
            OwnToken::File(path) => match tokio::fs::read_to_string(path).await {
                Ok(token) => Ok(token.trim().into()),
                Err(error) => Err(Failure::Unavailable(format!("the driver cannot read its own token ({error})"))),
            },
        }
    }

    /// The whole body of a successful response.
    pub async fn fetch(&self, query: &Query, auth: &Auth) -> Result<Vec<u8>, Failure> {
        let body = self.open(query, auth).await?;
        tokio::time::timeout(DEADLINE, collect(body, query.verb)).await?
    }

    /// `fetch` with the driver's own account.
    pub async fn fetch_own(&self, query: &Query) -> Result<Vec<u8>, Failure> {
        self.fetch(query, &Auth::Token(self.own_token().await?)).await
    }

    /// The body of a successful response, as it arrives.
    pub async fn open(&self, query: &Query, auth: &Auth) -> Result<Body, Failure> {
        let fallback = match auth {
            Auth::Token(token) => return self.send(query, token, None).await,
            Auth::Node { fallback } => fallback,
        };
        match (self.send(query, &self.own_token().await?, Some(&self.node_user)).await, fallback) {
            (Err(Failure::Forbidden), Some(token)) => self.send(query, token, None).await,
            (answer, _) => answer,
        }
    }

    async fn send(&self, query: &Query, token: &SecretString, acting_as: Option<&str>) -> Result<Body, Failure> {
        let request = query.request(token, acting_as).map_err(|_| Failure::Unauthorized)?;
        at(self.throttle.throttled_until(query.subject())).await;
        if !self.throttle.admit(token) {
            return Err(Failure::Unauthorized);
        }
        let answer = tokio::time::timeout(DEADLINE, self.endpoint.transport.send(request)).await;
        let response = answer.map_err(Failure::from).and_then(|sent| Ok(sent?));
        let code = response.as_ref().map_or("error".to_owned(), |response| response.status().as_str().to_owned());
        tracing::debug!(verb = ?query.verb, uri = query.uri, code, "API request");
        let labels = [("verb", query.verb.name().to_owned()), ("resource", query.resource.to_owned()), ("code", code)];
        self.metrics.api_requests.get_or_create(&labels).inc();

        let (head, body) = response?.into_parts();
        // An owner reference can lead to an aggregated API server, whose 401 says nothing of the token.
        if query.uri.starts_with("/api/") {
            self.throttle.record(token, head.status != StatusCode::UNAUTHORIZED);
        }
        if head.status.is_success() {
            return Ok(body);
        }
        if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.throttle.hold_back(query.subject(), Duration::from_secs(seconds));
        }
        // Read to its end, because the server counts streams that a client resets against it.
        let body = tokio::time::timeout(DEADLINE, collect(body, query.verb)).await??;
        if acting_as.is_some() && head.status == StatusCode::FORBIDDEN {
            self.impersonation.record_refusal(&body);
        }
        // Only the API server's own 404 shows that an object is absent. One from a gateway must not empty a volume.
        let absent = || parse::<wire::Status>(&body).is_ok_and(|status| status.reason == "NotFound");
        let from_version = matches!(query.verb, Verb::List | Verb::Watch);
        Err(match head.status {
            StatusCode::UNAUTHORIZED => Failure::Unauthorized,
            StatusCode::FORBIDDEN => Failure::Forbidden,
            StatusCode::NOT_FOUND if query.resource == Query::DISCOVERY || absent() => Failure::NotFound,
            StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT if from_version => Failure::Expired,
            status => Failure::Unavailable(format!("the API server answers {status}")),
        })
    }
}

async fn collect(mut body: Body, verb: Verb) -> Result<Vec<u8>, Failure> {
    let mut whole = Vec::new();
    while let Some(chunk) = body.try_next().await? {
        if verb != Verb::List && whole.len() + chunk.len() > MAX_OBJECT {
            return Err(unreadable());
        }
        whole.extend_from_slice(&chunk);
    }
    Ok(whole)
}
