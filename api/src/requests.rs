//! Sends requests to the API server as the user. Requests have a timeout, and errors never quote an object or a
//! credential.

use std::time::Duration;

use anyhow::{Context, anyhow};
use downward_csi_model::pod::Metadata;
use kube::api::{ListParams, PostParams};
use kube::client::{AuthError, ClientBuilder, ConfigExt};
use kube::core::Request;
use kube::core::request::Error as BadRequest;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tower::buffer::BufferLayer;

use super::permission::Permission;

const TIME_LIMIT: Duration = Duration::from_secs(20);
/// The maximum number of objects in one page of a list, the same as kubectl's.
const PAGE: u32 = 500;
/// The status codes with which an admission webhook, a policy or the API server's own validation denies a request.
const DENIALS: [u16; 3] = [400, 403, 422];

type Built = Result<http::Request<Vec<u8>>, BadRequest>;

/// The user's connection to a cluster.
pub struct Api {
    pub client: kube::Client,
    /// The server's host and port, for messages.
    server: String,
}

/// The error for a request that is certain to have had no effect.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Refused {
    message: String,
    /// True if the API server or a policy evaluated the request, and would refuse it again. False for a temporary
    /// cause, such as overload or a webhook that does not answer.
    pub is_denial: bool,
}

impl Refused {
    /// The error for a request that cannot succeed, because its object is gone or is of the wrong kind.
    pub fn impossible(message: &str) -> Self {
        Self { message: message.to_owned(), is_denial: false }
    }
}

/// What the API server returns when it is asked for metadata alone.
#[derive(Deserialize)]
pub struct Partial<T> {
    pub metadata: T,
}

#[derive(Deserialize)]
struct List<T> {
    metadata: ListMetadata,
    items: Option<Vec<T>>,
}

/// All the pages of a list.
pub struct Listed<T> {
    pub items: Vec<T>,
    pub resource_version: String,
}

#[derive(Deserialize)]
struct ListMetadata {
    #[serde(rename = "resourceVersion", default)]
    resource_version: String,
    #[serde(rename = "continue")]
    next_page: Option<String>,
}

/// Returns a request builder for one kind of object. `api` is a path such as `api/v1` or `apis/apps/v1`. A `namespace`
/// of `None` means all namespaces.
pub fn collection<'a>(api: &str, namespace: impl Into<Option<&'a str>>, resource: &str) -> Request {
    let namespace = namespace.into().map(|name| format!("/namespaces/{name}")).unwrap_or_default();
    Request::new(format!("/{api}{namespace}/{resource}"))
}

impl Api {
    /// Creates the client. This sends no request, but runs the kubeconfig's login command if there is one.
    pub fn new(config: kube::Config) -> anyhow::Result<Self> {
        let url = &config.cluster_url;
        let port = url.port().map(|port| format!(":{port}")).unwrap_or_default();
        let server = format!("{}{port}", url.host().unwrap_or_default());
        let client = client(config).map_err(|error| describe(&server, &error))?;
        Ok(Self { client, server })
    }

    /// Sends a request and parses the response. Returns `None` if the object does not exist.
    pub async fn send<T: DeserializeOwned>(&self, request: Built, needs: &Permission) -> anyhow::Result<Option<T>> {
        match self.text(request?).await? {
            // serde's own message is dropped, because it can quote a value.
            Ok(text) => serde_json::from_str(&text).map(Some).map_err(|_| {
                anyhow!("cannot read the answer of {}: check that it is a Kubernetes API server", self.server)
            }),
            Err(kube::Error::Api(status)) if status.reason == "NotFound" => Ok(None),
            Err(error) => Err(self.explain(&error, needs)),
        }
    }

    /// True if the API server has this version of an API group, such as `apps/v1`.
    pub async fn serves(&self, api_version: &str) -> anyhow::Result<bool> {
        match self.text(http::Request::get(format!("/apis/{api_version}")).body(Vec::new())?).await? {
            Err(kube::Error::Api(status)) if status.code == 404 => Ok(false),
            // A few clusters deny discovery. The caller's own request then shows whether the API is there.
            Err(kube::Error::Api(status)) if status.code == 403 => Ok(true),
            response => response.map(|_| true).map_err(|error| describe(&self.server, &error)),
        }
    }

    /// Sends a request and returns the response body. The outer error means that the request timed out.
    async fn text(&self, request: http::Request<Vec<u8>>) -> anyhow::Result<kube::Result<String>> {
        let response = tokio::time::timeout(TIME_LIMIT, self.client.request_text(request)).await;
        response.map_err(|_| anyhow!("the API server {} gave no answer in {TIME_LIMIT:?}", self.server))
    }

    /// Lists every object that `params` selects.
    pub async fn list<T: DeserializeOwned>(
        &self,
        collection: &Request,
        params: ListParams,
        needs: &Permission,
    ) -> anyhow::Result<Listed<T>> {
        let mut items = Vec::new();
        let resource_version =
            self.pages(params, |params| collection.list(params), needs, |page| items.extend(page)).await?;
        Ok(Listed { items, resource_version })
    }

    /// Passes each page of a list to `take`, and returns the list's `resourceVersion`.
    pub async fn pages<T: DeserializeOwned>(
        &self,
        params: ListParams,
        request: impl Fn(&ListParams) -> Built,
        needs: &Permission,
        mut take: impl FnMut(Vec<T>),
    ) -> anyhow::Result<String> {
        let mut params = ListParams { limit: params.limit.or(Some(PAGE)), ..params };
        loop {
            let page: List<T> = self.send(request(&params), needs).await?.context("the API server has no such list")?;
            take(page.items.unwrap_or_default());
            match page.metadata.next_page.filter(|token| !token.is_empty()) {
                Some(token) => params = params.continue_token(&token),
                None => return Ok(page.metadata.resource_version),
            }
        }
    }

    /// The metadata of every object in the collection.
    pub async fn list_metadata(&self, collection: &Request, needs: &Permission) -> anyhow::Result<Vec<Metadata>> {
        let mut all = Vec::new();
        let take = |page: Vec<Partial<Metadata>>| all.extend(page.into_iter().map(|item| item.metadata));
        self.pages(ListParams::default(), |params| collection.list_metadata(params), needs, take).await?;
        Ok(all)
    }

    /// Checks that the user has the permission `needs` for the named object. If not, the error is `needs` itself.
    pub async fn require(&self, needs: &Permission, name: &str) -> anyhow::Result<()> {
        let reviews = collection("apis/authorization.k8s.io/v1", None, "selfsubjectaccessreviews");
        for attributes in needs.resource_attributes(name) {
            let review = serde_json::json!({"spec": {"resourceAttributes": attributes}}).to_string();
            let request = reviews.create(&PostParams::default(), review.into_bytes());
            let review: Option<serde_json::Value> = self.send(request, needs).await?;
            anyhow::ensure!(review.is_some_and(|review| review["status"]["allowed"] == true), needs.clone());
        }
        Ok(())
    }

    /// Converts a failed request's error into one for the user. Returns `needs` itself if the user lacks that
    /// permission.
    pub fn explain(&self, error: &kube::Error, needs: &Permission) -> anyhow::Error {
        match error {
            // An admission policy refuses with 403 too. Only the authoriser's message has these words.
            kube::Error::Api(status) if status.code == 403 && status.message.contains("is forbidden: User ") => {
                needs.clone().into()
            }
            // Admission comes before the write, so a webhook that fails or hangs has refused the request too.
            kube::Error::Api(status) if status.code < 500 || status.message.contains("failed calling webhook") => {
                let message = describe(&self.server, error).to_string();
                Refused { message, is_denial: DENIALS.contains(&status.code) }.into()
            }
            _ => describe(&self.server, error),
        }
    }
}

/// Builds a client. By default, kube runs a login command three times to see whether it returns a token or a
/// certificate, which this function avoids.
fn client(mut config: kube::Config) -> kube::Result<kube::Client> {
    let Some(with_token) = config.auth_layer()? else { return config.try_into() };
    let user = &mut config.auth_info;
    (user.exec, user.auth_provider, user.token, user.token_file, user.password) = Default::default();
    // Renewing a token needs a service that can be cloned, which the buffer layer provides.
    Ok(ClientBuilder::try_from(config)?.with_layer(&BufferLayer::new(64)).with_layer(&with_token).build())
}

fn describe(server: &str, error: &kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Api(status) => match (status.code, status.reason.as_str()) {
            (401, _) => anyhow!("the API server {server} does not accept your credentials: log in again"),
            // The message about an invalid object can quote it. Where the response was no Status, kube gives it this
            // reason, and puts the whole body in the message.
            (code, "Invalid" | "Failed to parse error data") => anyhow!("{server} answered with status {code}"),
            (code, _) => anyhow!("the API server answered with status {code}: {}", status.message),
        },
        // These two errors would quote the login command's output, which contains the token.
        kube::Error::Auth(AuthError::AuthExecRun { .. } | AuthError::AuthExecParse(_)) => {
            anyhow!("the kubeconfig's login command failed: run `kubectl auth whoami` to see why")
        }
        kube::Error::Auth(error) => anyhow!("cannot use the kubeconfig's credentials: {error}"),
        kube::Error::RustlsTls(error) if format!("{error:?}").contains("UnsupportedCertVersion") => anyhow!(
            "the kubeconfig has an X.509 version 1 certificate, which this command cannot use: have it issued again as \
             version 3, or use a token"
        ),
        kube::Error::RustlsTls(error) => anyhow!("cannot use the kubeconfig's certificates: {error}"),
        kube::Error::InferKubeconfig(error) => anyhow!("cannot use the kubeconfig: {error}"),
        // This error would quote the proxy's password.
        kube::Error::ProxyProtocolUnsupported { .. } => anyhow!("the proxy must be an http, https or socks5 URL"),
        _ => {
            let error: &dyn std::error::Error = error;
            let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
            anyhow!("cannot reach the API server {server}: {cause}")
        }
    }
}
