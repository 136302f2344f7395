//! Finds the API server and the driver's own token in the process's environment.

use std::sync::Arc;

use kube::config::{AuthInfo, KubeConfigOptions};

use super::api::{Endpoint, OwnToken};
use super::config_error::ConfigError;
use super::connect::TlsDialer;
use super::http2::Http2;

impl Endpoint {
    /// Uses `KUBECONFIG` if that is set, and otherwise the pod's service account. Sends nothing yet.
    pub async fn from_environment() -> Result<Self, ConfigError> {
        let mut config = match std::env::var_os("KUBECONFIG") {
            // The parser's own message is dropped, because it could quote the line that holds the token.
            Some(path) => kube::Config::from_kubeconfig(&KubeConfigOptions::default()).await.map_err(|_| {
                ConfigError(format!("cannot load KUBECONFIG {}: check it with `kubectl config view`", path.display()))
            })?,
            None => kube::Config::incluster().map_err(|error| {
                ConfigError(format!("cannot find the API server ({error}): run in a pod, or set KUBECONFIG"))
            })?,
        };
        // The user is taken out of the configuration before TLS is set up. The API server believes a client certificate
        // before a token, so one on the shared connections would make every pod's request the driver's own.
        let token = match std::mem::take(&mut config.auth_info) {
            AuthInfo { token_file: Some(path), .. } => OwnToken::File(path.into()),
            AuthInfo { token: Some(token), .. } => OwnToken::Fixed(token),
            _ => return Err(ConfigError("the user in KUBECONFIG has no token: give it `token` or `tokenFile`".into())),
        };
        let dialer = TlsDialer::new(&config)?;
        Ok(Self { transport: Arc::new(Http2::new(config.cluster_url, dialer)), token })
    }
}
