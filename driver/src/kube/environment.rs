//! Finds the API server and the driver's own token in the process's environment.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use downward_csi_api::kubeconfig;
use kube::config::{AuthInfo, Kubeconfig};
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;

use super::api::{Endpoint, OwnToken};
use super::config_error::ConfigError;
use super::connect::TlsDialer;
use super::http1::Negotiated;

impl Endpoint {
    /// Loads the configuration from `KUBECONFIG` if that is set, and otherwise from the pod's service account. Does not
    /// send any request.
    pub async fn from_environment() -> Result<Self, ConfigError> {
        let mut config = match std::env::var_os("KUBECONFIG") {
            Some(path) => from_kubeconfig()
                .map_err(|cause| ConfigError(format!("cannot load KUBECONFIG {}: {cause}", path.display())))?,
            None => kube::Config::incluster().map_err(|error| {
                ConfigError(format!("cannot find the API server ({error}): run in a pod, or set KUBECONFIG"))
            })?,
        };
        // Remove the user's credentials from the configuration before TLS is set up. The API server prefers a client
        // certificate to a token, so a certificate on the shared connections would authenticate every pod's request as
        // the driver.
        let token = match std::mem::take(&mut config.auth_info) {
            AuthInfo { token_file: Some(path), .. } => OwnToken::File(path.into()),
            AuthInfo { token: Some(token), .. } => OwnToken::Fixed(token),
            _ => return Err(ConfigError("the user in KUBECONFIG has no token: give it `token` or `tokenFile`".into())),
        };
        let dialer = TlsDialer::new(&config)?;
        Ok(Self { transport: Arc::new(Negotiated::new(config.cluster_url, dialer)), token })
    }
}

/// Loads the server and the user of the kubeconfig's current context. This avoids kube's own loader, which also parses
/// `NO_PROXY` and fails on an entry that it does not understand. The driver chooses its proxy itself, and skips such an
/// entry with a warning.
fn from_kubeconfig() -> Result<kube::Config, String> {
    let file = kubeconfig::read_context(&kubeconfig::default_files(), None).map_err(|error| error.to_string())?;
    config_of(file).ok_or_else(|| "cannot read the cluster's server URL or CA certificate".to_owned())
}

/// Converts a kubeconfig that has exactly one cluster and one user.
fn config_of(mut file: Kubeconfig) -> Option<kube::Config> {
    let cluster = file.clusters.pop()?.cluster?;
    let mut config = kube::Config::new(cluster.server?.parse().ok()?);
    config.auth_info = file.auth_infos.pop()?.auth_info?;
    config.tls_server_name = cluster.tls_server_name;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or(false);
    let authorities = match (cluster.certificate_authority_data, cluster.certificate_authority) {
        (Some(data), _) => BASE64_STANDARD.decode(data).ok()?,
        (None, Some(path)) => std::fs::read(path).ok()?,
        (None, None) => return Some(config),
    };
    let certificates = CertificateDer::pem_slice_iter(&authorities).map(|der| Some(der.ok()?.to_vec()));
    config.root_cert = Some(certificates.collect::<Option<_>>()?);
    Some(config)
}
