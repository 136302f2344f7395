//! Opens TLS connections to the API server, through a proxy if the environment says so.

use std::io;
use std::sync::Arc;

use http::Uri;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use kube::client::ConfigExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::pki_types::ServerName;
use tower::ServiceExt;

use super::config_error::ConfigError;
use super::http2::Dial;
use super::proxy::{self, Proxy};

/// Reaches the API server over TCP and TLS.
pub struct TlsDialer {
    /// The server's host and port.
    address: Uri,
    /// The name that the server's certificate must have.
    name: ServerName<'static>,
    tls: TlsConnector,
    proxy: Option<Proxy>,
}

impl TlsDialer {
    /// Checks the server's address, chooses the proxy and loads the cluster's CA certificate. Connects to nothing.
    pub fn new(config: &kube::Config) -> Result<Self, ConfigError> {
        let server = &config.cluster_url;
        let unusable = || ConfigError(format!("the API server's address {server} must be https://HOST[:PORT]"));
        let authority = server.host().filter(|_| server.scheme_str() == Some("https")).ok_or_else(unusable)?;
        // An IPv6 address has brackets in a URL, but not in a certificate.
        let host = authority.trim_matches(['[', ']']);
        let port = server.port_u16().unwrap_or(443);
        let address = format!("https://{authority}:{port}").parse().map_err(|_| unusable())?;
        let name = config.tls_server_name.as_deref().unwrap_or(host).to_owned().try_into().map_err(|_| unusable())?;
        let proxy = proxy::choose(host, port, |name| std::env::var(name).ok())?;

        let mut tls = (config.rustls_client_config())
            .map_err(|error| ConfigError(format!("cannot load the cluster's CA certificate: {error}")))?;
        tls.alpn_protocols = vec![b"h2".to_vec()];
        Ok(Self { address, name, tls: Arc::new(tls).into(), proxy })
    }
}

impl Dial for TlsDialer {
    type Socket = TlsStream<TcpStream>;

    async fn dial(&self) -> io::Result<Self::Socket> {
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

/// Keeps the innermost error, such as "Connection refused". The ones around it only say that connecting failed.
fn root_cause(prefix: &str, error: &(dyn std::error::Error + 'static)) -> io::Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    io::Error::other(format!("{prefix}{cause}"))
}
