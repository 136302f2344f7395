//! One HTTP/2 transport for every identity. It opens a further connection when the server's stream limit is reached.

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
use tokio::time::{Instant, sleep, timeout};

use super::api::{Body, Transport};
use super::connect::Connector;

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_DEADLINE: Duration = Duration::from_secs(15);
/// Large enough that a whole Secret arrives without a round trip for more window.
const STREAM_WINDOW: u32 = 2 << 20;
const CONNECTION_WINDOW: u32 = 8 << 20;

pub struct Http2 {
    connector: Connector,
    connections: Mutex<Vec<Connection>>,
    /// Held while connecting, and keeps the last failure for those who queued behind it.
    connecting: tokio::sync::Mutex<Option<(Instant, String)>>,
}

/// Dropping this closes the connection once its streams have ended.
struct Connection {
    sender: SendRequest<Bytes>,
    /// Each open stream holds a clone.
    streams: Arc<()>,
}

type Started = (ResponseFuture, Arc<()>);

impl Http2 {
    pub fn new(connector: Connector) -> Self {
        Self { connector, connections: Mutex::default(), connecting: tokio::sync::Mutex::default() }
    }

    async fn exchange(&self, request: &Request<Bytes>) -> io::Result<Result<Response<Body>, h2::Error>> {
        let (response, stream) = self.start(request).await?;
        Ok(response.await.map(|response| {
            response.map(|mut body| {
                futures::stream::poll_fn(move |context| {
                    let _counted = &stream;
                    body.poll_data(context).map(|chunk| {
                        let release = |chunk: Bytes| body.flow_control().release_capacity(chunk.len()).map(|()| chunk);
                        chunk.map(|chunk| chunk.and_then(release).map_err(io::Error::other))
                    })
                })
                .boxed()
            })
        }))
    }

    async fn start(&self, request: &Request<Bytes>) -> io::Result<Started> {
        if let Some(started) = self.start_on_open(request)? {
            return Ok(started);
        }
        let asked = Instant::now();
        let mut last_failure = self.connecting.lock().await;
        if let Some(started) = self.start_on_open(request)? {
            return Ok(started);
        }
        if let Some((_, cause)) = last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(io::Error::other(cause.clone()));
        }
        match timeout(CONNECT_DEADLINE, self.connect()).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into())) {
            Ok(mut connection) => {
                let started = connection.start(self.head(request)?, request.body()).map_err(io::Error::other);
                self.connections.lock().push(connection);
                started
            }
            Err(error) => {
                *last_failure = Some((Instant::now(), error.to_string()));
                Err(error)
            }
        }
    }

    /// Uses the oldest connection that has room, so that later ones drain and close.
    fn start_on_open(&self, request: &Request<Bytes>) -> io::Result<Option<Started>> {
        let mut connections = self.connections.lock();
        while let Some(index) = connections.iter().position(Connection::has_room) {
            let Ok(started) = connections[index].start(self.head(request)?, request.body()) else {
                connections.remove(index);
                continue;
            };
            // One idle connection stays, so that a node at the limit does not connect for each request.
            let mut idle = 0;
            connections.retain(|connection| {
                idle += usize::from(connection.open_streams() == 0);
                idle <= 1 || connection.open_streams() > 0
            });
            return Ok(Some(started));
        }
        Ok(None)
    }

    fn head(&self, request: &Request<Bytes>) -> io::Result<Request<()>> {
        let server = self.connector.server().to_string();
        let mut head = Request::new(());
        *head.uri_mut() =
            Uri::try_from(format!("{}{}", server.trim_end_matches('/'), request.uri())).map_err(io::Error::other)?;
        *head.method_mut() = request.method().clone();
        *head.headers_mut() = request.headers().clone();
        Ok(head)
    }

    async fn connect(&self) -> io::Result<Connection> {
        let (sender, mut connection) = h2::client::Builder::new()
            .initial_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .enable_push(false)
            .handshake(self.connector.connect().await?)
            .await
            .map_err(io::Error::other)?;
        let mut pings = connection.ping_pong().ok_or_else(|| io::Error::other("cannot send pings"))?;
        // The server's settings, with its stream limit, arrive before its answer to the first ping.
        tokio::select! {
            answer = pings.ping(Ping::opaque()) => answer.map(|_pong| ()).map_err(io::Error::other)?,
            _ = &mut connection => return Err(io::ErrorKind::ConnectionReset.into()),
        }
        tokio::spawn(async move {
            tokio::select! {
                _ = connection => {}
                () = until_silent(pings) => tracing::warn!("the API server answers no ping; closing the connection"),
            }
        });
        Ok(Connection { sender, streams: Arc::default() })
    }
}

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

    /// A stream over the limit would queue behind watches that last for minutes.
    fn has_room(&self) -> bool {
        self.open_streams() < self.sender.current_max_send_streams()
    }

    fn start(&mut self, head: Request<()>, body: &Bytes) -> Result<Started, h2::Error> {
        let (response, mut upload) = self.sender.clone().send_request(head, body.is_empty())?;
        if !body.is_empty() {
            upload.send_data(body.clone(), true)?;
        }
        Ok((response, self.streams.clone()))
    }
}

impl Transport for Http2 {
    fn send(&self, request: Request<Bytes>) -> BoxFuture<'_, io::Result<Response<Body>>> {
        async move {
            match self.exchange(&request).await? {
                // The server retires a connection after a 401, and to spread its load. It has not run the request.
                Err(error) if error.is_go_away() || error.reason() == Some(h2::Reason::REFUSED_STREAM) => {
                    self.exchange(&request).await?.map_err(io::Error::other)
                }
                answer => answer.map_err(io::Error::other),
            }
        }
        .boxed()
    }
}
