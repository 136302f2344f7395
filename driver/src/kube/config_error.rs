//! The error type for reading the environment, the proxy settings and the TLS settings.

/// Why the driver cannot work out how to reach the API server. The message never holds a token or a password.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);
