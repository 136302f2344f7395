//! Finds the API server, and opens TLS connections to it, through a proxy if the environment says so.

use std::io;
use std::sync::Arc;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use kube::client::ConfigExt;
use kube::config::{AuthInfo, KubeConfigOptions};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::ServiceExt;

use super::api::{Endpoint, OwnToken};
use super::http2::Http2;
use super::proxy::{self, Proxy};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

impl Endpoint {
    /// Uses `KUBECONFIG` if that is set, and otherwise the pod's service account. Sends nothing yet.
    pub async fn from_environment() -> Result<Self, ConfigError> {
        let mut config = match std::env::var_os("KUBECONFIG") {
            // The parser's message could quote the token.
            Some(path) => kube::Config::from_kubeconfig(&KubeConfigOptions::default()).await.map_err(|_| {
                ConfigError(format!("cannot load KUBECONFIG {}: check it with `kubectl config view`", path.display()))
            })?,
            None => kube::Config::incluster().map_err(|error| {
                ConfigError(format!("cannot find the API server ({error}): run in a pod, or set KUBECONFIG"))
            })?,
        };
        // Taken out, because a client certificate on the connection would outrank the pods' tokens.
        let token = match std::mem::take(&mut config.auth_info) {
            AuthInfo { token_file: Some(path), .. } => OwnToken::File(path.into()),
            AuthInfo { token: Some(token), .. } => OwnToken::Fixed(token),
            _ => return Err(ConfigError("the user in KUBECONFIG has no token: give it `token` or `tokenFile`".into())),
        };
        Ok(Self { transport: Arc::new(Http2::new(Connector::new(&config)?)), token })
    }
}

pub struct Connector {
    server: Uri,
    /// The server's host and port.
    address: Uri,
    name: ServerName<'static>,
    tls: TlsConnector,
    proxy: Option<Proxy>,
}

impl Connector {
    fn new(config: &kube::Config) -> Result<Self, ConfigError> {
        let server = config.cluster_url.clone();
        let unusable = || ConfigError(format!("the API server's address {server} must be https://HOST[:PORT]"));
        let authority = server.host().filter(|_| server.scheme_str() == Some("https")).ok_or_else(unusable)?;
        let (host, port) = (authority.trim_matches(['[', ']']), server.port_u16().unwrap_or(443));
        let address = format!("https://{authority}:{port}").parse().map_err(|_| unusable())?;
        let name = config.tls_server_name.as_deref().unwrap_or(host).to_owned().try_into().map_err(|_| unusable())?;
        let proxy = proxy::choose(host, port, |name| std::env::var(name).ok())?;

        let mut tls = (config.rustls_client_config())
            .map_err(|error| ConfigError(format!("cannot load the cluster's CA certificate: {error}")))?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { server, address, name, tls: Arc::new(tls).into(), proxy })
    }

    pub fn server(&self) -> &Uri {
        &self.server
    }

    pub async fn connect(&self) -> io::Result<TlsStream<TcpStream>> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        let stream = match &self.proxy {
            None => tcp.oneshot(self.address.clone()).await.map_err(|error| root_cause("", &error))?,
            Some(Proxy { address, authorization }) => {
                let mut tunnel = Tunnel::new(address.clone(), tcp);
                if let Some(authorization) = authorization {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                tunnel.oneshot(self.address.clone()).await.map_err(|error| root_cause("proxy: ", &error))?
            }
        };
        let stream = self.tls.connect(self.name.clone(), stream.into_inner()).await?;
        match stream.get_ref().1.alpn_protocol() {
            Some(b"h2") => Ok(stream),
            _ => Err(io::Error::other("it does not offer HTTP/2, which the driver needs")),
        }
    }
}

fn root_cause(prefix: &str, error: &(dyn std::error::Error + 'static)) -> io::Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    io::Error::other(format!("{prefix}{cause}"))
}
