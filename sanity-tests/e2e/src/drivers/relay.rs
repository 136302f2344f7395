//! A proxy on loopback between a rig's driver and the real API server. It can delay watch events, expire watches and
//! close connections.

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream::BoxStream};
use http::{Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::{TokioExecutor, TokioIo};
use serde_json::{Value, json};
use tokio::io::AsyncBufReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use super::rig::Rig;
use crate::cluster::api;
use crate::servers::tls::acceptor;
use crate::support::wait::block_on;

type Error = Box<dyn std::error::Error + Send + Sync>;
type Chunks = BoxStream<'static, Result<Frame<Bytes>, Error>>;

#[derive(Clone, Copy)]
struct Faults {
    cut: bool,
    /// Watch events with a later resourceVersion than this are held back.
    deliver_up_to: u64,
    /// A watch that has not reached this version gets 410.
    oldest: u64,
}

pub struct Relay {
    faults: watch::Sender<Faults>,
    accepting: tokio::task::AbortHandle,
}

impl Relay {
    /// Starts a relay, and a rig whose driver reaches the API server through it.
    pub fn with_rig(flags: &[&str]) -> (Self, Rig) {
        let (rig, upstream, tls) = (Rig::new(flags), api::anonymous(), acceptor());
        let (faults, seen) = watch::channel(Faults { cut: false, deliver_up_to: u64::MAX, oldest: 0 });
        let listener = block_on(TcpListener::bind("127.0.0.1:0")).expect("listen");
        rig.use_server(&format!("https://{}", listener.local_addr().expect("an address")));
        let accept = async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(stream, tls.clone(), upstream.clone(), seen.clone()));
            }
        };
        let accepting = block_on(async { tokio::spawn(accept).abort_handle() });
        rig.serve();
        (Self { faults, accepting }, rig)
    }

    /// While `cut` is true, the relay closes every connection.
    pub fn cut(&self, cut: bool) {
        self.faults.send_modify(|faults| faults.cut = cut);
    }

    /// Holds back the events of Secret and ConfigMap watches that are later than this resourceVersion.
    pub fn deliver_up_to(&self, version: u64) {
        self.faults.send_modify(|faults| faults.deliver_up_to = version);
    }

    /// Ends each watch that has not reached this resourceVersion with the status 410, as a compaction of etcd would.
    pub fn compact(&self, version: u64) {
        self.faults.send_modify(|faults| faults.oldest = version);
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.accepting.abort();
    }
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, upstream: kube::Client, faults: watch::Receiver<Faults>) {
    let mut until_cut = faults.clone();
    let service = hyper::service::service_fn(move |request| forward(request, upstream.clone(), faults.clone()));
    let connection = async {
        stream.set_nodelay(true)?;
        let io = TokioIo::new(tls.accept(stream).await?);
        hyper::server::conn::http2::Builder::new(TokioExecutor::new()).serve_connection(io, service).await?;
        Ok::<_, Error>(())
    };
    tokio::select! {
        biased;
        _ = until_cut.wait_for(|faults| faults.cut) => {}
        _ = connection => {}
    }
}

async fn forward(
    request: Request<Incoming>,
    upstream: kube::Client,
    faults: watch::Receiver<Faults>,
) -> Result<Response<StreamBody<Chunks>>, Error> {
    let (mut head, body) = request.into_parts();
    let path = head.uri.path_and_query().ok_or("no path")?.to_string();
    (head.uri, head.version) = (path.parse()?, http::Version::HTTP_11);
    let response = upstream.send(Request::from_parts(head, body.collect().await?.to_bytes().into())).await?;
    let (head, body) = response.into_parts();
    let data = body.into_data_stream().map_err(std::io::Error::other);
    let is_object_watch = path.contains("watch=") && (path.contains("/secrets") || path.contains("/configmaps"));
    let chunks = if is_object_watch && head.status.is_success() {
        let from = path.split(['?', '&']).find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse().ok());
        events(tokio_util::io::StreamReader::new(data), from.unwrap_or(u64::MAX), faults)
    } else {
        data.map_ok(Frame::data).err_into().boxed()
    };
    Ok(Response::from_parts(head, StreamBody::new(chunks)))
}

fn events(
    body: impl tokio::io::AsyncBufRead + Send + Unpin + 'static,
    from: u64,
    faults: watch::Receiver<Faults>,
) -> Chunks {
    let next = |state: Option<(tokio::io::Lines<_>, u64, watch::Receiver<Faults>)>| async move {
        let (mut lines, reached, mut faults) = state?;
        let line = lines.next_line().await.ok()??;
        let event: Value = serde_json::from_str(&line).ok()?;
        let version = event["object"]["metadata"]["resourceVersion"].as_str().and_then(|text| text.parse().ok());
        let version = version.unwrap_or(reached);
        let expired = |faults: &Faults| reached < faults.oldest;
        if expired(&*faults.wait_for(|faults| expired(faults) || version <= faults.deliver_up_to).await.ok()?) {
            let status = json!({
                "apiVersion": "v1", "kind": "Status", "metadata": {}, "status": "Failure", "reason": "Expired",
                "code": 410, "message": "too old resource version",
            });
            return Some((json!({"type": "ERROR", "object": status}).to_string(), None));
        }
        Some((line, Some((lines, version, faults))))
    };
    futures::stream::unfold(Some((body.lines(), from, faults)), next)
        .map(|line| Ok(Frame::data((line + "\n").into())))
        .boxed()
}
