//! The TLS settings of the servers that the tests start.

use std::path::Path;
use std::sync::Arc;

use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use tokio_rustls::rustls::{ServerConfig, crypto::ring};

use crate::cluster::node;

/// Accepts HTTP/2 with the API server's own certificate, which is valid for 127.0.0.1.
pub(crate) fn acceptor() -> TlsAcceptor {
    acceptor_with(&node::state().join("pki/api.crt"), &node::state().join("pki/api.key"), &[b"h2"])
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, which a test on loopback can do without")]
pub(crate) fn acceptor_with(certificate: &Path, key: &Path, protocols: &[&[u8]]) -> TlsAcceptor {
    let certificate = CertificateDer::from_pem_file(certificate).expect("read the certificate");
    let key = PrivateKeyDer::from_pem_file(key).expect("read the key");
    let builder =
        ServerConfig::builder_with_provider(ring::default_provider().into()).with_safe_default_protocol_versions();
    let config = builder.expect("a version of TLS").with_no_client_auth().with_single_cert(vec![certificate], key);
    let mut config = config.expect("a key that fits the certificate");
    config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
    Arc::new(config).into()
}
