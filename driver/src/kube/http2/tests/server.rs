//! An HTTP/2 server in memory. The test answers each request itself, and can make a connection hang or go away.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{Reason, RecvStream, SendStream};
use http::{Request, Response};
use parking_lot::Mutex;
use tokio::io::DuplexStream;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};
use tokio::time::{sleep, timeout};

use crate::kube::http2::Dial;

/// How long the server takes to refuse a connection.
pub const REFUSAL_DELAY: Duration = Duration::from_secs(1);

/// How the server responds to an attempt to connect.
#[derive(Clone, Copy)]
pub enum Listening {
    Accepts,
    Refuses,
    /// The socket opens, and nothing ever comes back on it.
    Hangs,
}

/// What a test can do to an open connection.
pub enum Order {
    /// Read and write nothing until the next order, but keep the socket open.
    Hang,
    /// Send GOAWAY, and go on serving the streams that are open.
    Drain,
    /// Send GOAWAY and close, without running the requests that have not been read.
    GoAway,
    /// Close the socket with no GOAWAY.
    Crash,
}

/// A clone is another handle to the same server.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    stream_limit: u32,
    listening: Mutex<Listening>,
    /// A channel for each attempt to connect, in order. The channel closes when that connection ends.
    connections: Mutex<Vec<UnboundedSender<Order>>>,
    arrivals: UnboundedSender<Arrival>,
    unanswered: tokio::sync::Mutex<UnboundedReceiver<Arrival>>,
}

/// A request that the server has read.
pub struct Arrival {
    /// The index of the connection that carried the request. Attempts to connect are counted from 0.
    pub connection: usize,
    pub request: Request<RecvStream>,
    pub respond: SendResponse<Bytes>,
}

impl Arrival {
    /// Sends the head of a response, and gives the stream for its body.
    pub fn answer(&mut self) -> SendStream<Bytes> {
        self.respond.send_response(Response::new(()), false).unwrap()
    }
}

impl Server {
    pub fn new(stream_limit: u32) -> Self {
        let (arrivals, unanswered) = mpsc::unbounded_channel();
        Self(Arc::new(Shared {
            stream_limit,
            listening: Mutex::new(Listening::Accepts),
            connections: Mutex::default(),
            arrivals,
            unanswered: unanswered.into(),
        }))
    }

    pub fn set(&self, listening: Listening) {
        *self.0.listening.lock() = listening;
    }

    /// Sends an order to a connection, and returns once it has taken effect on both ends.
    pub async fn order(&self, connection: usize, order: Order) {
        self.0.connections.lock()[connection].send(order).unwrap();
        settle().await;
    }

    pub async fn next_request(&self) -> Arrival {
        let mut unanswered = self.0.unanswered.lock().await;
        timeout(Duration::from_secs(1), unanswered.recv()).await.expect("a request arrives").unwrap()
    }

    /// How many times the pool has tried to connect.
    pub fn attempts(&self) -> usize {
        self.0.connections.lock().len()
    }

    /// The numbers of the connections that are still open.
    pub async fn open_connections(&self) -> Vec<usize> {
        settle().await;
        let connections = self.0.connections.lock();
        (0..connections.len()).filter(|number| !connections[*number].is_closed()).collect()
    }

    async fn serve(self, number: usize, socket: DuplexStream, mut orders: UnboundedReceiver<Order>) {
        let handshake = h2::server::Builder::new().max_concurrent_streams(self.0.stream_limit).handshake(socket);
        let mut connection = handshake.await.unwrap();
        let mut hangs = false;
        loop {
            tokio::select! {
                Some(order) = orders.recv() => {
                    hangs = false;
                    match order {
                        Order::Hang => hangs = true,
                        Order::Drain => connection.graceful_shutdown(),
                        Order::GoAway => connection.abrupt_shutdown(Reason::NO_ERROR),
                        Order::Crash => return,
                    }
                }
                accepted = connection.accept(), if !hangs => {
                    let Some(Ok((request, respond))) = accepted else { return };
                    self.0.arrivals.send(Arrival { connection: number, request, respond }).unwrap();
                }
            }
        }
    }
}

impl Dial for Server {
    type Socket = DuplexStream;

    async fn dial(&self) -> io::Result<DuplexStream> {
        let (orders, received_orders) = mpsc::unbounded_channel();
        let number = self.attempts();
        self.0.connections.lock().push(orders);
        let (near, far) = tokio::io::duplex(64 << 10);
        let listening = *self.0.listening.lock();
        match listening {
            Listening::Accepts => drop(tokio::spawn(self.clone().serve(number, far, received_orders))),
            Listening::Hangs => drop(tokio::spawn(async move {
                let mut far = far;
                tokio::io::copy(&mut far, &mut tokio::io::sink()).await
            })),
            Listening::Refuses => {
                sleep(REFUSAL_DELAY).await;
                return Err(io::Error::other(format!("attempt {number} is refused")));
            }
        }
        Ok(near)
    }
}

/// Waits until every task is idle. This works because the paused clock advances only when no task can run.
pub async fn settle() {
    sleep(Duration::from_millis(1)).await;
}
