//! Opens TLS connections to the API server, through a proxy if the environment configures one.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Uri;
use hyper_rustls::{HttpsConnector, MaybeHttpsStream};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioIo;
use kube::client::ConfigExt;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::ClientConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tower::ServiceExt;

use super::config_error::ConfigError;
use super::http2::Dial;
use super::proxy::{self, Proxy};

const HTTP_1: &[u8] = b"http/1.1";
const HTTP_2: &[u8] = b"h2";
/// The idle time before TCP keepalive probes start. HTTP/1.1 has no pings, so only these probes can distinguish a quiet
/// watch from a dead connection. Detection takes 45 s in total, as it does with HTTP/2 pings.
const KEEPALIVE_IDLE: Duration = Duration::from_secs(30);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(5);
const KEEPALIVE_PROBES: u32 = 3;
/// The environment variable with additional CA certificates, in PEM format, to trust for an `https://` proxy.
const PROXY_CA: &str = "DOWNWARD_CSI_PROXY_CA";

/// The underlying connection to the API server or the proxy. It has its own TLS layer only for an `https://` proxy.
pub type Hop = MaybeHttpsStream<TokioIo<TcpStream>>;
pub type Socket = TlsStream<TokioIo<Hop>>;

/// Reaches the API server over TCP and TLS.
pub struct TlsDialer {
    /// The server's host and port.
    address: Uri,
    /// The name that the server's certificate must have.
    name: ServerName<'static>,
    tls: ClientConfig,
    proxy: Option<(Proxy, ClientConfig)>,
    lacks_http2: AtomicBool,
}

impl TlsDialer {
    /// Validates the server's address, chooses the proxy and loads the CA certificates. Does not connect yet.
    pub fn new(config: &kube::Config) -> Result<Self, ConfigError> {
        let server = &config.cluster_url;
        let unusable = || ConfigError(format!("the API server's address {server} must be https://HOST[:PORT]"));
        let authority = server.host().filter(|_| server.scheme_str() == Some("https")).ok_or_else(unusable)?;
        // An IPv6 address has brackets in a URL, but not in a certificate.
        let host = authority.trim_matches(['[', ']']);
        let port = server.port_u16().unwrap_or(443);
        let address = format!("https://{authority}:{port}").parse().map_err(|_| unusable())?;
        let name = config.tls_server_name.as_deref().unwrap_or(host).to_owned().try_into().map_err(|_| unusable())?;
        let tls = (config.rustls_client_config())
            .map_err(|error| ConfigError(format!("cannot load the cluster's CA certificate: {error}")))?;
        let proxy = proxy::choose(host, port, |name| std::env::var(name).ok())?;
        let proxy = proxy.map(|proxy| Ok((proxy, proxy_tls(config)?))).transpose()?;
        Ok(Self { address, name, tls, proxy, lacks_http2: AtomicBool::new(false) })
    }

    /// Whether the server has ever declined HTTP/2 in a TLS handshake.
    pub fn lacks_http2(&self) -> bool {
        self.lacks_http2.load(Ordering::Relaxed)
    }

    pub async fn dial_http1(&self) -> io::Result<Socket> {
        self.dial_offering(&[HTTP_1]).await
    }

    async fn dial_offering(&self, protocols: &[&[u8]]) -> io::Result<Socket> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(KEEPALIVE_IDLE));
        tcp.set_keepalive_interval(Some(KEEPALIVE_INTERVAL));
        tcp.set_keepalive_retries(Some(KEEPALIVE_PROBES));
        let hop = match &self.proxy {
            None => tcp.oneshot(self.address.clone()).await.map_err(|error| root_cause("", &error))?.into(),
            Some((Proxy { address, authorization }, tls)) => {
                let mut tunnel = Tunnel::new(address.clone(), HttpsConnector::from((tcp, tls.clone())));
                if let Some(authorization) = authorization {
                    tunnel = tunnel.with_auth(authorization.clone());
                }
                tunnel.oneshot(self.address.clone()).await.map_err(|error| root_cause("proxy: ", &error))?
            }
        };
        let mut tls = self.tls.clone();
        tls.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
        TlsConnector::from(Arc::new(tls)).connect(self.name.clone(), TokioIo::new(hop)).await
    }
}

impl Dial for Arc<TlsDialer> {
    type Socket = Socket;

    /// Opens an HTTP/2 connection. The handshake offers HTTP/1.1 too, because a server that supports none of the
    /// offered protocols would just abort with a TLS alert.
    async fn dial(&self) -> io::Result<Socket> {
        let stream = self.dial_offering(&[HTTP_2, HTTP_1]).await?;
        if stream.get_ref().1.alpn_protocol() == Some(HTTP_2) {
            return Ok(stream);
        }
        if !self.lacks_http2.swap(true, Ordering::Relaxed) {
            tracing::info!("the API server does not offer HTTP/2, so each watch needs its own connection");
        }
        Err(io::Error::other("the server does not offer HTTP/2"))
    }
}

/// Builds the TLS configuration for an `https://` proxy. It trusts the cluster's CA, as Kubernetes' own components do,
/// and also the system's CAs and those in [`PROXY_CA`]. The additional CAs are not trusted for the API server, which
/// has a separate TLS session inside the tunnel.
fn proxy_tls(config: &kube::Config) -> Result<ClientConfig, ConfigError> {
    let unreadable = || ConfigError(format!("{PROXY_CA} must contain PEM certificates, not a path to them"));
    let given = std::env::var(PROXY_CA).unwrap_or_default();
    let mut authorities: Vec<_> =
        CertificateDer::pem_slice_iter(given.as_bytes()).collect::<Result<_, _>>().map_err(|_| unreadable())?;
    if authorities.is_empty() && !given.trim().is_empty() {
        return Err(unreadable());
    }
    authorities.extend(rustls_native_certs::load_native_certs().certs);
    let mut config = config.clone();
    config.root_cert.get_or_insert_default().extend(authorities.iter().map(|certificate| certificate.to_vec()));
    config.rustls_client_config().map_err(|error| ConfigError(format!("cannot load the proxy's CA: {error}")))
}

/// Returns the innermost cause of `error`, such as "Connection refused". The outer errors only say that connecting
/// failed.
pub fn root_cause(prefix: &str, error: &(dyn std::error::Error + 'static)) -> io::Error {
    let cause = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    io::Error::other(format!("{prefix}{cause}"))
}
