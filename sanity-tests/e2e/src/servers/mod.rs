//! Servers that a test starts beside the cluster, such as a proxy or an admission webhook.

pub mod server;
pub mod tls;
pub mod tls_front;
pub mod webhook;
