//! Sends requests to the API server, each with the credentials that its caller provides.
//!
//! A response can contain a Secret, so errors never quote a response body or a parser's message about it.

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

/// The timeout for a response's headers. Except for a watch, reading the body then has the same timeout.
const DEADLINE: Duration = Duration::from_secs(20);
/// The maximum size of one object in a response. Lists have no limit, because a few huge pods could otherwise keep the
/// driver from seeing all the other pods.
pub const MAX_OBJECT: usize = 32 << 20;

/// The limits on concurrent reads on behalf of namespaces. They bound the memory of responses that are not yet charged
/// to a namespace, and the burst of requests after a restart.
const READS: Concurrency = Concurrency { total: 32, per_namespace: 16, one_guaranteed: true };

/// The body of a response, as it arrives.
pub type Body = BoxStream<'static, io::Result<Bytes>>;

/// Sends HTTP requests to the API server. A request's URI has only a path and a query. The transport adds no
/// credentials and follows no redirects.
pub trait Transport: Send + Sync {
    /// Returns the response as soon as its headers have arrived, whatever its status.
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>>;
}

/// The transport to the API server, and the driver's own token.
#[derive(Clone)]
pub struct Endpoint {
    /// The transport that the requests of all identities share.
    pub transport: Arc<dyn Transport>,
    /// The token of the driver's own service account, which it uses for its Node, the node's pods, owners and Events.
    pub token: OwnToken,
}

/// Where the token of the driver's own account comes from.
#[derive(Clone)]
pub enum OwnToken {
    /// A token that never changes, such as an inline token in a kubeconfig.
    Fixed(SecretString),
    /// A file that is read at each use, because kubelet renews the token in it.
    File(PathBuf),
}

/// Whether the driver acts as its node, using constrained impersonation. The API server then allows the driver no more
/// than it allows that node's kubelet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum NodeIdentity {
    /// The driver reads Pods and Nodes with its own service account, and reads a pod's objects with that pod's token.
    #[default]
    Off,
    /// Like `On`, but a request that is denied as the node is retried as under `Off`. This works with either set of
    /// RBAC rules, which is needed after Helm has changed the rules and before all the drivers have been replaced.
    Transition,
    /// The driver acts as its node to read its Node, the node's pods, and the objects in those pods' built-in volumes.
    On,
}

/// How a request is authenticated.
#[derive(Clone)]
pub enum Auth {
    Token(SecretString),
    /// The driver's own token, impersonating its node. After a 403, the request is sent again with `fallback`, if there
    /// is one.
    Node {
        fallback: Option<SecretString>,
    },
}

/// Why a request to the API server gave no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The token has expired, or its pod or service account has been deleted.
    #[error("the API server does not accept the token (401)")]
    Unauthorized,
    /// The token is valid, but its account does not have permission.
    #[error("the API server responded with forbidden (403)")]
    Forbidden,
    /// The API server itself says that the object does not exist.
    #[error("the API server responded with not found (404)")]
    NotFound,
    /// A watch or a list cannot continue from the requested `resourceVersion`.
    #[error("the watch has expired")]
    Expired,
    /// There was no response, or the response says nothing about the object.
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
        Self::Unavailable("the API server did not respond in time".to_owned())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Get,
    List,
    Watch,
    Create,
    /// A patch request with a JSON patch.
    Patch,
    /// A patch request with a strategic merge patch.
    Merge,
}

impl Verb {
    /// Returns the verb as it is written in a Role and in metric labels.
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
    /// The value of the `resource` label in metrics. It is never derived from a pod.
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

    /// Makes a request for a single object return only the object's metadata.
    pub fn metadata_only(self) -> Self {
        Self { metadata_only: true, ..self }
    }

    /// Returns the part of the URI that identifies what is requested: the path, plus the selector of a list or a watch.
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

/// Percent-encodes `text` for use as one path segment or one query value.
pub fn escape(text: &str) -> impl std::fmt::Display {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED)
}

/// The path of a core resource in a namespace.
pub fn collection(namespace: &str, resource: &str) -> String {
    format!("/api/v1/namespaces/{}/{resource}", escape(namespace))
}

/// Appends a request's path and query to the server's URL, which may have a path prefix of its own.
pub fn absolute(server: &Uri, request: &Uri) -> io::Result<Uri> {
    Uri::try_from(format!("{}{request}", server.to_string().trim_end_matches('/'))).map_err(io::Error::other)
}

pub fn parse<'a, T: Deserialize<'a>>(body: &'a [u8]) -> Result<T, Failure> {
    serde_json::from_slice(body).map_err(|_| unreadable())
}

pub fn unreadable() -> Failure {
    Failure::Unavailable("the API server's response cannot be read".to_owned())
}

/// The driver's client for the API server.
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

    /// Waits for a free slot in which to read an object or an owner for `namespace`.
    pub async fn turn_to_read(&self, namespace: &str) -> Turn {
        self.reads.take(namespace).await
    }

    /// Returns the authentication with which the driver reads its Node and that node's pods.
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

    /// Sends the request, and returns the whole body of a successful response.
    pub async fn fetch(&self, query: &Query, auth: &Auth) -> Result<Vec<u8>, Failure> {
        let body = self.open(query, auth).await?;
        tokio::time::timeout(DEADLINE, collect(body, query.verb)).await?
    }

    /// Like `fetch`, but authenticates as the driver's own service account.
    pub async fn fetch_own(&self, query: &Query) -> Result<Vec<u8>, Failure> {
        self.fetch(query, &Auth::Token(self.own_token().await?)).await
    }

    /// Sends the request, and returns the body of a successful response as a stream.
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
        // Only the core API's responses count. An owner reference can lead to an aggregated API server, and a 401 from
        // that server does not mean that the token is invalid.
        if query.uri.starts_with("/api/") {
            self.throttle.record(token, head.status != StatusCode::UNAUTHORIZED);
        }
        if head.status.is_success() {
            return Ok(body);
        }
        if let Some(seconds) = head.headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()) {
            self.throttle.hold_back(query.subject(), Duration::from_secs(seconds));
        }
        // Read the body to its end, because the server penalises a client that resets too many streams.
        let body = tokio::time::timeout(DEADLINE, collect(body, query.verb)).await??;
        if acting_as.is_some() && head.status == StatusCode::FORBIDDEN {
            self.impersonation.record_refusal(&body);
        }
        // Only a 404 from the API server itself means that an object is absent. A 404 from a gateway must not empty a
        // volume.
        let absent = || parse::<wire::Status>(&body).is_ok_and(|status| status.reason == "NotFound");
        let from_version = matches!(query.verb, Verb::List | Verb::Watch);
        Err(match head.status {
            StatusCode::UNAUTHORIZED => Failure::Unauthorized,
            StatusCode::FORBIDDEN => Failure::Forbidden,
            StatusCode::NOT_FOUND if query.resource == Query::DISCOVERY || absent() => Failure::NotFound,
            StatusCode::GONE | StatusCode::GATEWAY_TIMEOUT if from_version => Failure::Expired,
            status => Failure::Unavailable(format!("the API server responded with {status}")),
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
