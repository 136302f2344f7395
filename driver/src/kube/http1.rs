//! Falls back on HTTP/1.1 for an API server, or a proxy in front of it, that does not speak HTTP/2.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt};
use http::{Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper_rustls::MaybeHttpsStream;
use hyper_util::client::legacy::Client;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use tower::util::BoxCloneSyncService;

use super::api::{Body, Transport, absolute};
use super::connect::{Hop, TlsDialer, root_cause};
use super::http2::Http2;

/// The maximum number of idle connections. A rotation causes a burst of reads, which should not each leave a connection
/// open.
const MAX_IDLE: usize = 4;

/// Uses HTTP/2 until the server first declines it, and HTTP/1.1 from then on.
pub struct Negotiated {
    server: Uri,
    dialer: Arc<TlsDialer>,
    http2: Http2<Arc<TlsDialer>>,
    http1: Client<BoxCloneSyncService<Uri, MaybeHttpsStream<Hop>, io::Error>, Full<Bytes>>,
}

impl Negotiated {
    pub fn new(server: Uri, dialer: TlsDialer) -> Self {
        let dialer = Arc::new(dialer);
        let own = dialer.clone();
        let connector = tower::service_fn(move |_: Uri| {
            let dialer = own.clone();
            async move { dialer.dial_http1().await.map(MaybeHttpsStream::from) }
        });
        let http1 = Client::builder(TokioExecutor::new())
            .pool_timer(TokioTimer::new())
            .pool_max_idle_per_host(MAX_IDLE)
            .build(BoxCloneSyncService::new(connector));
        Self { http2: Http2::new(server.clone(), dialer.clone()), server, dialer, http1 }
    }

    async fn send_http1(&self, mut request: Request<Bytes>) -> io::Result<Response<Body>> {
        *request.uri_mut() = absolute(&self.server, request.uri())?;
        let response = self.http1.request(request.map(Full::new)).await.map_err(|error| root_cause("", &error))?;
        Ok(response.map(|body| body.into_data_stream().map_err(io::Error::other).boxed()))
    }
}

impl Transport for Negotiated {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>> {
        async move {
            if !self.dialer.lacks_http2() {
                match self.http2.send(request.clone()).await {
                    Err(_) if self.dialer.lacks_http2() => {}
                    answer => return answer,
                }
            }
            self.send_http1(request).await
        }
        .boxed()
    }
}
