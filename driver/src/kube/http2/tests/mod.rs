//! Tests the connection pool against an in-memory server, with a paused clock.

mod server;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use h2::{Reason, SendStream};
use http::{Request, Response, Uri};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use self::server::{Listening, Order, REFUSAL_DELAY, Server, settle};
use super::Http2;
use crate::kube::api::{Body, Transport};

/// A timeout that is longer than any wait in the pool, so that a bug makes a test fail rather than hang.
const TEST_TIMEOUT: Duration = Duration::from_secs(600);

struct Rig {
    server: Server,
    pool: Arc<Http2<Server>>,
}

/// Both ends of a response that stays open.
struct Watch {
    connection: usize,
    events: SendStream<Bytes>,
    body: Body,
}

impl Rig {
    fn new(stream_limit: u32) -> Self {
        let server = Server::new(stream_limit);
        let pool = Http2::new(Uri::from_static("https://api.invalid/prefix/"), server.clone());
        Self { server, pool: Arc::new(pool) }
    }

    /// Sends a POST in the background.
    fn send(&self) -> JoinHandle<io::Result<Response<Body>>> {
        let pool = self.pool.clone();
        let request = Request::post("/events?a=b").header("authorization", "Bearer t").body("event".into()).unwrap();
        tokio::spawn(async move { timeout(TEST_TIMEOUT, pool.send(request)).await.expect("the request ends") })
    }

    /// Sends a request that the server answers and keeps open.
    async fn watch(&self) -> Watch {
        let response = self.send();
        let mut arrival = self.server.next_request().await;
        let events = arrival.answer();
        Watch { connection: arrival.connection, events, body: response.await.unwrap().unwrap().into_body() }
    }

    /// Sends three requests at once, which must all fail, and gives their errors.
    async fn three_failures(&self) -> Vec<String> {
        let results = join_all([self.send(), self.send(), self.send()]).await;
        results.into_iter().map(|result| result.unwrap().err().expect("a failure").to_string()).collect()
    }
}

impl Watch {
    async fn assert_delivers(&mut self) {
        self.events.send_data("change".into(), false).unwrap();
        assert_eq!(timeout(TEST_TIMEOUT, self.body.next()).await.unwrap().unwrap().unwrap(), "change");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_connection_opens_at_the_stream_limit() {
    let rig = Rig::new(2);
    let mut watches = [rig.watch().await, rig.watch().await, rig.watch().await, rig.watch().await];
    assert_eq!(watches.each_ref().map(|watch| watch.connection), [0, 0, 1, 1]);
    for watch in &mut watches {
        watch.assert_delivers().await;
    }

    // With room on both, the older connection gets the next request.
    let [first, _second, third, _fourth] = watches;
    drop((first, third));
    assert_eq!(rig.watch().await.connection, 0);
    assert_eq!(rig.server.attempts(), 2);
}

#[tokio::test(start_paused = true)]
async fn a_burst_opens_only_the_connections_that_it_fills() {
    let rig = Rig::new(2);
    let _responses = [(); 5].map(|()| rig.send());
    let mut arrivals = Vec::new();
    for _ in 0..5 {
        arrivals.push(rig.server.next_request().await);
    }
    let mut connections: Vec<_> = arrivals.iter().map(|arrival| arrival.connection).collect();
    connections.sort_unstable();
    assert_eq!(connections, [0, 0, 1, 1, 2]);
}

#[tokio::test(start_paused = true)]
async fn idle_connections_close_but_for_one_spare() {
    let rig = Rig::new(1);
    let ended = [rig.watch().await, rig.watch().await, rig.watch().await, rig.watch().await];
    let mut lasting = rig.watch().await;
    drop(ended);
    assert_eq!(rig.server.open_connections().await, [0, 1, 2, 3, 4]);

    // The next request takes connection 0, and leaves 1 as the spare.
    let _next = rig.watch().await;
    assert_eq!(rig.server.open_connections().await, [0, 1, 4]);
    lasting.assert_delivers().await;
    assert_eq!(rig.watch().await.connection, 1);
}

#[tokio::test(start_paused = true)]
async fn a_quiet_connection_that_answers_pings_stays_open() {
    let rig = Rig::new(2);
    let mut watch = rig.watch().await;
    sleep(Duration::from_secs(3600)).await;
    watch.assert_delivers().await;
    assert_eq!(rig.watch().await.connection, 0);
}

#[tokio::test(start_paused = true)]
async fn a_ping_that_times_out_ends_the_watches_and_the_connection() {
    let rig = Rig::new(2);
    let opened = Instant::now();
    let mut watch = rig.watch().await;
    // The ping at 30 s is answered. The ping at 60 s is not, and times out after 15 s.
    sleep(Duration::from_secs(40)).await;
    rig.server.order(0, Order::Hang).await;

    let end = timeout(TEST_TIMEOUT, watch.body.next()).await.expect("the watch ends");
    assert!(matches!(end, Some(Err(_))), "{end:?}");
    assert_eq!(opened.elapsed().as_secs(), 75);
    assert_eq!(rig.watch().await.connection, 1);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_goaway_left_unrun_is_sent_again_whole() {
    let rig = Rig::new(2);
    let _watch = rig.watch().await;
    rig.server.order(0, Order::Hang).await;
    let response = rig.send();
    settle().await;
    assert_eq!(rig.server.attempts(), 1, "the request is on the first connection, unread");
    rig.server.order(0, Order::GoAway).await;

    let mut arrival = rig.server.next_request().await;
    assert_eq!(arrival.connection, 1);
    assert_eq!(arrival.request.method(), "POST");
    assert_eq!(arrival.request.uri(), "https://api.invalid/prefix/events?a=b");
    assert_eq!(arrival.request.headers()["authorization"], "Bearer t");
    assert_eq!(arrival.request.body_mut().data().await.unwrap().unwrap(), "event");
    arrival.answer().send_data("created".into(), true).unwrap();
    let body: Vec<_> = response.await.unwrap().unwrap().into_body().try_collect().await.unwrap();
    assert_eq!(body.concat(), b"created");
}

#[tokio::test(start_paused = true)]
async fn after_goaway_watches_go_on_and_new_requests_move() {
    let rig = Rig::new(2);
    let mut old = rig.watch().await;
    rig.server.order(0, Order::Drain).await;
    assert_eq!(rig.watch().await.connection, 1);
    old.assert_delivers().await;

    drop(old);
    assert_eq!(rig.server.open_connections().await, [1]);
}

#[tokio::test(start_paused = true)]
async fn a_refused_stream_is_sent_again_only_once() {
    let rig = Rig::new(2);
    let response = rig.send();
    for _ in 0..2 {
        rig.server.next_request().await.respond.send_reset(Reason::REFUSED_STREAM);
    }
    let error = response.await.unwrap().err().expect("a failure");
    assert!(error.to_string().contains("refused stream"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_may_have_run_is_not_sent_again() {
    for order in [Order::GoAway, Order::Crash] {
        let rig = Rig::new(2);
        let response = rig.send();
        let _running = rig.server.next_request().await;
        rig.server.order(0, order).await;
        assert!(response.await.unwrap().is_err());
        assert_eq!(rig.server.attempts(), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_connect_fails_the_requests_behind_it_and_no_later_one() {
    let rig = Rig::new(2);
    rig.server.set(Listening::Refuses);
    let asked = Instant::now();
    assert_eq!(rig.three_failures().await, ["attempt 0 is refused"; 3]);
    assert_eq!(asked.elapsed(), REFUSAL_DELAY);

    rig.server.set(Listening::Accepts);
    assert_eq!(rig.watch().await.connection, 1);
}

#[tokio::test(start_paused = true)]
async fn requests_behind_a_connect_that_hangs_share_its_deadline() {
    let rig = Rig::new(2);
    rig.server.set(Listening::Hangs);
    let asked = Instant::now();
    assert_eq!(rig.three_failures().await, ["timed out"; 3]);
    assert_eq!(asked.elapsed(), Duration::from_secs(10));
    assert_eq!(rig.server.attempts(), 1);
}
