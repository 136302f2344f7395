//! Lists a collection and then watches it.

use std::ops::Range;
use std::time::Duration;

use downward_csi_model::source::is_earlier;
use futures::TryStreamExt;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, Auth, Body, Failure, MAX_OBJECT, Query, Verb, escape, parse, unreadable};
use super::wire;
use crate::backoff::{self, Backoff};

/// The range, in seconds, of the timeout after which the server ends a watch, as it does for kubelet's watches.
const WATCH_SECONDS: Range<u64> = 1800..3600;
/// The server sends a bookmark every minute. A watch that is silent for a time in this range may have stalled, and is
/// replaced.
const SILENT_SECONDS: Range<u64> = 180..300;
/// After a silence of this length, the next watch expects no bookmarks. Some servers send none while nothing changes.
const MISSED_BOOKMARKS: Duration = Duration::from_secs(150);
/// The timeout range for a watch without bookmarks. It is short, because only ending on time shows that such a watch is
/// alive.
const QUIET_WATCH_SECONDS: Range<u64> = 300..600;
/// A margin for the watch timeout, which the server starts slightly before the driver sees the watch open.
const TIMEOUT_SLACK: Duration = Duration::from_secs(5);
/// A watch that lasted this long counts as healthy, regardless of how it ended.
const HEALTHY: Duration = Duration::from_secs(10);

/// The receiver of a feed's objects and changes.
pub trait Sink: Send {
    type Item: DeserializeOwned;
    /// True if a list may return an outdated state. If false, the first list is a consistent read.
    const LIST_MAY_BE_STALE: bool;

    fn listed(&mut self, items: Vec<Self::Item>) -> Result<(), Failure>;
    fn changed(&mut self, item: Self::Item, deleted: bool) -> Result<(), Failure>;
    fn opened(&mut self) {}
    /// Called when `mirror` has lost its position, so the sink may be out of date until the next list.
    fn interrupted(&mut self) {}
    fn failed(&mut self, _failure: &Failure) {}
}

pub struct Feed {
    resource: &'static str,
    uri: String,
    /// True if `mirror` uses the node's identity when the driver is allowed to.
    as_node: bool,
    position: Position,
    /// True if the last watch received no bookmarks.
    is_quiet: bool,
    backoff: Backoff,
}

/// How much of the collection the sink has seen, which decides the feed's next request.
enum Position {
    /// No usable version is known. The next request lists the newest state, which the API server may read from etcd.
    Unknown,
    /// The sink has everything up to this version, unless etcd has been restored. After a restore, the server would
    /// accept a watch from this version and send nothing. So the next request is a list that is at least as new, which
    /// the server either answers from its cache or refuses as too new.
    Behind(String),
    /// The sink has everything up to this version, from a list or from a watch that has just run until its timeout. The
    /// next request is a watch.
    At(String),
}

impl Position {
    /// Makes the next request a list, no older than `version` or than what the sink has seen.
    fn catch_up_with(&mut self, version: String) {
        *self = match std::mem::replace(self, Self::Unknown) {
            Self::Behind(seen) | Self::At(seen) if is_earlier(&version, &seen) => Self::Behind(seen),
            Self::Behind(_) | Self::At(_) => Self::Behind(version),
            Self::Unknown => Self::Unknown,
        };
    }
}

/// How one call of `Feed::follow` ended.
#[derive(Debug)]
pub struct Round {
    pub result: Result<(), Failure>,
    /// How long the watch was open, or zero if no watch was opened.
    watched: Duration,
}

impl Round {
    pub fn failed(failure: Failure) -> Self {
        Self { result: Err(failure), watched: Duration::ZERO }
    }

    fn was_healthy(&self) -> bool {
        self.watched > HEALTHY
    }
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Feed {
    /// Creates a feed of the objects at `path` whose `field` is `value`.
    pub fn new(resource: &'static str, path: &str, field: &str, value: &str) -> Self {
        let uri = format!("{path}?fieldSelector={field}%3D{}", escape(value));
        Self { resource, uri, as_node: true, position: Position::Unknown, is_quiet: false, backoff: Backoff::default() }
    }

    /// Creates a feed of the objects at `path` that have this label. `mirror` reads them with the driver's own account.
    pub fn labelled(resource: &'static str, path: &str, label: &str) -> Self {
        let uri = format!("{path}?labelSelector={}", escape(label));
        Self {
            resource,
            uri,
            as_node: false,
            position: Position::Unknown,
            is_quiet: false,
            backoff: Backoff::default(),
        }
    }

    /// Makes `mirror` use the driver's own account, even if the driver may act as its node.
    pub fn with_own_account(self) -> Self {
        Self { as_node: false, ..self }
    }

    /// Follows the collection forever, as the driver or as its node. Sending a version to `relist` ends the watch, and
    /// starts a list that is at least as new as that version.
    pub async fn mirror(mut self, api: &Api, mut sink: impl Sink, mut relist: watch::Receiver<String>) {
        let mut failing = false;
        loop {
            // Do not interrupt a new list immediately, or a stream of new pods could keep every list from finishing.
            let listing = self.must_list();
            relist.mark_unchanged();
            let asked = async {
                sleep(if listing { HEALTHY } else { Duration::ZERO }).await;
                relist.changed().await.ok()?;
                Some(relist.borrow().clone())
            };
            let follow = async {
                let auth =
                    if self.as_node { api.auth_for_node().await } else { api.own_token().await.map(Auth::Token) };
                let round = match auth {
                    Ok(auth) => self.follow(api, &auth, &mut sink).await,
                    Err(failure) => Round::failed(failure),
                };
                if let (Err(_), Position::At(seen)) = (&round.result, &self.position) {
                    self.position = Position::Behind(seen.clone());
                }
                if self.must_list() {
                    sink.interrupted();
                }
                failing &= !round.was_healthy();
                if let Some(failure) = round.result.as_ref().err().filter(|failure| **failure != Failure::Expired) {
                    sink.failed(failure);
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(resource = self.resource, %failure, "cannot watch; trying again");
                    }
                }
                sleep(self.pause(&round)).await;
            };
            tokio::select! {
                () = follow => {}
                Some(version) = asked => self.position.catch_up_with(version),
            }
        }
    }

    /// True if the next call of `follow` begins with a list.
    pub fn must_list(&self) -> bool {
        !matches!(self.position, Position::At(_))
    }

    /// Returns how long to wait between `round` and the next round.
    pub fn pause(&mut self, round: &Round) -> Duration {
        if round.was_healthy() {
            self.backoff = Backoff::default();
        }
        if round.was_healthy() && round.result.is_ok() { Duration::ZERO } else { self.backoff.next(backoff::OUTAGE) }
    }

    /// Lists the collection if necessary, and then watches it until the watch ends. The future is safe to cancel.
    pub async fn follow<S: Sink>(&mut self, api: &Api, auth: &Auth, sink: &mut S) -> Round {
        let version = match &self.position {
            Position::At(version) => Ok(version.clone()),
            // This future and the one that opens the watch are boxed, so that an idle watch reserves no memory for
            // them.
            Position::Unknown | Position::Behind(_) => Box::pin(self.list(api, auth, sink)).await,
        };
        match version {
            Ok(version) => self.watch(api, auth, sink, version).await,
            // The server may never reach the version that was asked for, as after a restore of etcd.
            Err(Failure::Expired) => {
                self.position = Position::Unknown;
                Round::failed(Failure::Expired)
            }
            Err(failure) => Round::failed(failure),
        }
    }

    async fn list<S: Sink>(&mut self, api: &Api, auth: &Auth, sink: &mut S) -> Result<String, Failure> {
        let uri = match &self.position {
            _ if S::LIST_MAY_BE_STALE => format!("{}&resourceVersion=0", self.uri),
            Position::Behind(oldest) => format!("{}&resourceVersion={}", self.uri, escape(oldest)),
            Position::Unknown | Position::At(_) => self.uri.clone(),
        };
        let query = Query::new(Verb::List, self.resource, uri);
        let list: wire::List<S::Item> = parse(&api.fetch(&query, auth).await?)?;
        sink.listed(list.items.unwrap_or_default())?;
        Ok(list.metadata.resource_version)
    }

    async fn watch<S: Sink>(&mut self, api: &Api, auth: &Auth, sink: &mut S, from: String) -> Round {
        let seconds = fastrand::u64(if self.is_quiet { QUIET_WATCH_SECONDS } else { WATCH_SECONDS });
        let uri = format!(
            "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            self.uri,
            escape(&from)
        );
        self.position = Position::Behind(from);
        let resource = self.resource;
        let body = match Box::pin(async move { api.open(&Query::new(Verb::Watch, resource, uri), auth).await }).await {
            Ok(body) => body,
            Err(failure) => return Round::failed(failure),
        };
        sink.opened();
        let opened = Instant::now();
        let result = self.read(body, sink, Duration::from_secs(seconds + 30)).await;
        let round = Round { result, watched: opened.elapsed() };
        // A watch that ends early, even cleanly, may have been ended by a server that is stopping.
        if let (Ok(()), Position::Behind(version)) = (&round.result, &self.position)
            && round.watched + TIMEOUT_SLACK >= Duration::from_secs(seconds)
        {
            self.position = Position::At(version.clone());
        }
        round
    }

    /// Passes a watch's events to the sink. Fails if the watch is still open after `longest`, or if bookmarks are
    /// expected and the watch goes silent.
    async fn read<S: Sink>(&mut self, mut body: Body, sink: &mut S, longest: Duration) -> Result<(), Failure> {
        let was_quiet = std::mem::take(&mut self.is_quiet);
        let silence_timeout = if was_quiet { longest } else { Duration::from_secs(fastrand::u64(SILENT_SECONDS)) };
        let end = Instant::now() + longest;
        // A line codec is not used, because it would keep a buffer as large as the largest event for each idle watch.
        let mut line = Vec::new();
        loop {
            let heard = Instant::now();
            let next = timeout_at(end.min(heard + silence_timeout), body.try_next()).await;
            self.is_quiet |= heard.elapsed() >= MISSED_BOOKMARKS;
            let Some(chunk) = next.map_err(|_| Failure::Expired)?? else { return Ok(()) };
            for part in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(part);
                if part.ends_with(b"\n") || line.len() > MAX_OBJECT {
                    // After an error event or an unreadable one, only a list can tell what was missed.
                    self.apply(&std::mem::take(&mut line), sink).map_err(|_| Failure::Expired)?;
                }
            }
        }
    }

    fn apply<S: Sink>(&mut self, line: &[u8], sink: &mut S) -> Result<(), Failure> {
        let event: WatchEvent = parse(line)?;
        let object = event.object.get().as_bytes();
        match event.r#type {
            "ADDED" | "MODIFIED" => sink.changed(parse(object)?, false)?,
            "DELETED" => sink.changed(parse(object)?, true)?,
            "BOOKMARK" => {}
            _ => return Err(unreadable()),
        }
        self.position = Position::Behind(parse::<wire::Versioned>(object)?.metadata.resource_version);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;
    use std::sync::Arc;

    use bytes::Bytes;
    use futures::{FutureExt, StreamExt};
    use http::{Request, Response};
    use parking_lot::Mutex;

    use super::*;
    use crate::kube::api::{Endpoint, OwnToken, Transport};

    /// The expected requests. Each item has the suffix that a request must have, and the status and body of the
    /// response.
    struct Script(Mutex<VecDeque<(&'static str, u16, &'static str)>>);

    impl Transport for Script {
        fn send(&self, request: Request<Bytes>) -> futures::future::BoxFuture<'_, std::io::Result<Response<Body>>> {
            let (end, status, body) = self.0.lock().pop_front().unwrap();
            let uri = request.uri().to_string();
            assert!(uri.ends_with(end), "{uri} does not end with {end}");
            let body = futures::stream::iter([Ok(Bytes::from(format!("{body}\n")))]).boxed();
            std::future::ready(Ok(Response::builder().status(status).body(body).unwrap())).boxed()
        }
    }

    impl Sink for () {
        type Item = wire::Partial;
        const LIST_MAY_BE_STALE: bool = false;

        fn listed(&mut self, _: Vec<wire::Partial>) -> Result<(), Failure> {
            Ok(())
        }

        fn changed(&mut self, _: wire::Partial, _: bool) -> Result<(), Failure> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_list_after_a_broken_or_expired_watch_spares_etcd_unless_that_version_is_out_of_reach() {
        let steps = [
            ("%3Dnode", 200, r#"{"metadata": {"resourceVersion": "5"}}"#),
            ("&resourceVersion=5", 200, r#"{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}"#),
            ("%3Dnode&resourceVersion=7", 200, r#"{"metadata": {"resourceVersion": "7"}}"#),
            ("&resourceVersion=7", 200, r#"{"type": "ERROR", "object": {"code": 410}}"#),
            ("%3Dnode&resourceVersion=7", 503, ""),
            ("%3Dnode&resourceVersion=7", 504, ""),
            ("%3Dnode", 503, ""),
        ];
        let script = Arc::new(Script(Mutex::new(steps.into())));
        let api = Api::new(
            Endpoint { transport: script.clone(), token: OwnToken::Fixed("".into()) },
            "node",
            Default::default(),
            Default::default(),
        );
        let mut feed = Feed::new("pods", "/api/v1/pods", "spec.nodeName", "node");
        while !script.0.lock().is_empty() {
            drop(feed.follow(&api, &Auth::Token("token".into()), &mut ()).await);
        }
    }
}
