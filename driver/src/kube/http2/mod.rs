//! The HTTP/2 transport that all identities share. It opens another connection when the server's stream limit is
//! reached.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use h2::client::{ResponseFuture, SendRequest};
use h2::{Ping, PingPong};
use http::{Request, Response, Uri};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

use super::api::{Body, Transport, absolute};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_DEADLINE: Duration = Duration::from_secs(15);
/// The flow-control window of a stream. It is large enough for a whole Secret to arrive without a window update.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;

/// Opens the byte streams that HTTP/2 runs over.
pub trait Dial: Send + Sync {
    /// One open connection to the server.
    type Socket: AsyncRead + AsyncWrite + Send + Unpin + 'static;

    /// Opens a new connection. The pool applies the timeout.
    fn dial(&self) -> impl Future<Output = io::Result<Self::Socket>> + Send;
}

/// A pool of HTTP/2 connections to one server.
pub struct Http2<D> {
    /// The URL that each request's path is appended to.
    server: Uri,
    dialer: D,
    /// The connections, oldest first. A dead connection stays in the list until a request fails to start on it.
    connections: Mutex<Vec<Connection>>,
    /// A lock that is held while connecting, so that all requests that find no free stream wait for the same attempt.
    connecting: tokio::sync::Mutex<Option<FailedConnect>>,
}

/// The last failed attempt to connect. Requests that were waiting for that attempt fail with the same error. Otherwise
/// each of them would make its own attempt and time out, one after another.
struct FailedConnect {
    ended: Instant,
    cause: String,
}

/// One HTTP/2 connection. If this is dropped, the connection closes once its streams have ended.
struct Connection {
    sender: SendRequest<Bytes>,
    /// Each open stream holds a clone, so the reference count says how many streams are open.
    streams: Arc<()>,
}

/// A request that has been handed to a connection.
struct StartedRequest {
    response: ResponseFuture,
    /// A clone of [`Connection::streams`]. The stream counts as open until this is dropped.
    slot: Arc<()>,
}

impl<D: Dial> Http2<D> {
    /// An empty pool. The first request opens the first connection.
    pub fn new(server: Uri, dialer: D) -> Self {
        Self { server, dialer, connections: Mutex::default(), connecting: tokio::sync::Mutex::default() }
    }

    /// Sends the request once. The outer error means that the request could not be started. The inner error is the one
    /// that ended the request's stream, and shows whether a retry is safe.
    async fn exchange(&self, request: &Request<Bytes>) -> io::Result<Result<Response<Body>, h2::Error>> {
        let StartedRequest { response, slot } = self.start(request).await?;
        Ok(response.await.map(|response| {
            response.map(|mut body| {
                futures::stream::poll_fn(move |context| {
                    // Naming the slot moves it into this closure, so the stream counts as open while its body lives.
                    let _slot = &slot;
                    body.poll_data(context).map(|chunk| {
                        let release = |chunk: Bytes| body.flow_control().release_capacity(chunk.len()).map(|()| chunk);
                        chunk.map(|chunk| chunk.and_then(release).map_err(io::Error::other))
                    })
                })
                .boxed()
            })
        }))
    }

    /// Starts the request on an open connection, or on a new one if none has room.
    async fn start(&self, request: &Request<Bytes>) -> io::Result<StartedRequest> {
        if let Some(started) = self.start_on_open(request)? {
            return Ok(started);
        }
        let asked = Instant::now();
        let mut last_failure = self.connecting.lock().await;
        // The request that held the lock before this one may have opened a connection, or failed to.
        if let Some(started) = self.start_on_open(request)? {
            return Ok(started);
        }
        if let Some(failure) = last_failure.as_ref().filter(|failure| failure.ended > asked) {
            return Err(io::Error::other(failure.cause.clone()));
        }
        match timeout(CONNECT_DEADLINE, self.connect()).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(mut connection) => {
                let started = connection.start(self.head(request)?, request.body()).map_err(io::Error::other);
                self.connections.lock().push(connection);
                started
            }
            Err(error) => {
                *last_failure = Some(FailedConnect { ended: Instant::now(), cause: error.to_string() });
                Err(error)
            }
        }
    }

    /// Starts the request on the oldest connection that has room, so that newer connections drain and close. Returns
    /// `None` if no connection has room.
    fn start_on_open(&self, request: &Request<Bytes>) -> io::Result<Option<StartedRequest>> {
        let mut connections = self.connections.lock();
        while let Some(index) = connections.iter().position(Connection::has_room) {
            let Ok(started) = connections[index].start(self.head(request)?, request.body()) else {
                // The connection has died, or the server has retired it with GOAWAY.
                connections.remove(index);
                continue;
            };
            // Close all idle connections except one. Without a spare, a node whose watches exactly fill its connections
            // would have to reconnect for each short request.
            let mut idle = 0;
            connections.retain(|connection| {
                idle += usize::from(connection.open_streams() == 0);
                idle <= 1 || connection.open_streams() > 0
            });
            return Ok(Some(started));
        }
        Ok(None)
    }

    /// The request without its body, and with the server's URL before its path.
    fn head(&self, request: &Request<Bytes>) -> io::Result<Request<()>> {
        let mut head = Request::new(());
        *head.uri_mut() = absolute(&self.server, request.uri())?;
        *head.method_mut() = request.method().clone();
        *head.headers_mut() = request.headers().clone();
        Ok(head)
    }

    /// Opens a connection, and spawns the task that drives it until it closes or stops answering pings.
    async fn connect(&self) -> io::Result<Connection> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .enable_push(false)
            .handshake(self.dialer.dial().await?)
            .await
            .map_err(io::Error::other)?;
        let mut pings = connection.ping_pong().ok_or_else(|| io::Error::other("cannot send pings"))?;
        // `has_room` needs the server's stream limit, which the handshake does not wait for. The server sends its
        // settings before anything else, so the limit is known once a ping has been answered.
        tokio::select! {
            answer = pings.ping(Ping::opaque()) => answer.map(|_pong| ()).map_err(io::Error::other)?,
            _ = &mut connection => return Err(io::ErrorKind::ConnectionReset.into()),
        }
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = until_silent(pings) => tracing::warn!("a ping to the API server failed; closing the connection"),
            }
        });
        Ok(Connection { sender, streams: Arc::default() })
    }
}

/// Returns when a ping goes unanswered. A watch can be quiet for minutes, so nothing else reveals a dead connection.
async fn until_silent(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_DEADLINE, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

impl Connection {
    fn open_streams(&self) -> usize {
        Arc::strong_count(&self.streams) - 1
    }

    /// Whether the server allows one more stream on this connection. `h2` would accept a stream over the limit, but
    /// would queue it behind watches that last for minutes.
    fn has_room(&self) -> bool {
        self.open_streams() < self.sender.current_max_send_streams()
    }

    fn start(&mut self, head: Request<()>, body: &Bytes) -> Result<StartedRequest, h2::Error> {
        let (response, mut upload) = self.sender.clone().send_request(head, body.is_empty())?;
        if !body.is_empty() {
            upload.send_data(body.clone(), true)?;
        }
        Ok(StartedRequest { response, slot: self.streams.clone() })
    }
}

impl<D: Dial> Transport for Http2<D> {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>> {
        async move {
            match self.exchange(&request).await? {
                // The API server retires a connection with GOAWAY after a 401, and also to balance its load. It has not
                // processed a request that it rejects in this way, so one retry is safe, even for a POST.
                Err(error) if error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM) => {
                    self.exchange(&request).await?.map_err(io::Error::other)
                }
                answer => answer.map_err(io::Error::other),
            }
        }
        .boxed()
    }
}
