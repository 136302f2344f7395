//! A TLS proxy in front of a plain-text server on this node.

use std::path::Path;

use tokio::net::{TcpListener, TcpStream};

use super::tls::acceptor_with;
use crate::support::wait::block_on;

pub struct TlsFront {
    pub port: u16,
    accepting: tokio::task::AbortHandle,
}

impl TlsFront {
    /// Serves with the certificate and the key in these files, and passes the bytes on to `backend` on loopback.
    pub fn start(certificate: &str, key: &str, backend: u16) -> Self {
        let listener = block_on(TcpListener::bind("0.0.0.0:0")).expect("listen");
        let port = listener.local_addr().expect("an address").port();
        let tls = acceptor_with(Path::new(certificate), Path::new(key), &[]);
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                let handshake = tls.accept(stream);
                tokio::spawn(async move {
                    let mut front = handshake.await?;
                    tokio::io::copy_bidirectional(&mut front, &mut TcpStream::connect(("127.0.0.1", backend)).await?)
                        .await
                });
            }
        };
        Self { port, accepting: block_on(async { tokio::spawn(accept).abort_handle() }) }
    }
}

impl Drop for TlsFront {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}
