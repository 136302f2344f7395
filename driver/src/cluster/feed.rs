//! Lists a collection and then watches it.

use std::time::Duration;

use futures::TryStreamExt;
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::api::{Api, Body, Failure, MAX_OBJECT, Query, Verb, escape, parse, unreadable};
use super::wire;
use crate::backoff::{self, Backoff};

/// The server ends each watch after a time in this range, so that one that has stalled is replaced.
const WATCH_SECONDS: std::ops::Range<u64> = 300..600;
/// A watch that lasted this long was healthy, however it ended.
const HEALTHY: Duration = Duration::from_secs(10);

/// What a feed keeps up to date.
pub trait Sink: Send {
    type Listed: DeserializeOwned;
    type Watched: DeserializeOwned;
    const LIST_METADATA_ONLY: bool;
    const WATCH_METADATA_ONLY: bool;
    /// Whether a list may go back in time. If not, the first one is a consistent read.
    const LIST_MAY_BE_STALE: bool;

    fn listed(&mut self, items: Vec<Self::Listed>);
    fn changed(&mut self, item: Self::Watched, deleted: bool) -> Result<(), Failure>;
    fn opened(&mut self) {}
    fn failed(&mut self, _failure: &Failure) {}
}

pub struct Feed {
    resource: &'static str,
    uri: String,
    /// Where the next watch starts. Without it, a list comes first.
    version: Option<String>,
    /// Where the last watch expired. A list that is no older can come from the API server's cache, which matters when
    /// its restart makes every node list at once.
    expired_at: Option<String>,
    /// When the last `follow` had its watch open, if it did.
    opened: Option<Instant>,
    backoff: Backoff,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

impl Feed {
    /// The objects at `path` whose `field` is `value`.
    pub fn new(resource: &'static str, path: &str, field: &str, value: &str) -> Self {
        let uri = format!("{path}?fieldSelector={field}%3D{}", escape(value));
        Self { resource, uri, version: None, expired_at: None, opened: None, backoff: Backoff::default() }
    }

    /// Follows the collection with the driver's own account, for ever. `relist` starts it afresh.
    pub async fn mirror(mut self, api: &Api, mut sink: impl Sink, relist: &Notify) {
        let mut failing = false;
        loop {
            // A fresh list is given time, or a stream of new pods would never let one finish.
            let listing = self.version.is_none();
            let asked = async {
                sleep(if listing { HEALTHY } else { Duration::ZERO }).await;
                relist.notified().await;
            };
            let round = async {
                let result = match api.own_token().await {
                    Ok(token) => self.follow(api, &token, &mut sink).await,
                    Err(failure) => {
                        self.opened = None;
                        Err(failure)
                    }
                };
                failing &= !self.was_healthy();
                if let Some(failure) = result.as_ref().err().filter(|failure| **failure != Failure::Expired) {
                    sink.failed(failure);
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(resource = self.resource, %failure, "cannot watch; trying again");
                    }
                }
                sleep(self.pause(&result)).await;
            };
            tokio::select! {
                () = round => {}
                () = asked => (self.version, self.expired_at) = (None, None),
            }
        }
    }

    /// How long to wait after `follow` has ended with `result`.
    pub fn pause(&mut self, result: &Result<(), Failure>) -> Duration {
        if self.was_healthy() {
            self.backoff = Backoff::default();
        }
        if self.was_healthy() && result.is_ok() { Duration::ZERO } else { self.backoff.next(backoff::OUTAGE) }
    }

    fn was_healthy(&self) -> bool {
        self.opened.is_some_and(|opened| opened.elapsed() > HEALTHY)
    }

    /// Lists if need be, and watches until the watch ends. Dropping this loses nothing.
    pub async fn follow<S: Sink>(&mut self, api: &Api, token: &SecretString, sink: &mut S) -> Result<(), Failure> {
        self.opened = None;
        let version = match self.version.clone() {
            Some(version) => version,
            None => self.list(api, token, sink).await?,
        };
        let seconds = fastrand::u64(WATCH_SECONDS);
        let uri = format!(
            "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={}",
            self.uri,
            escape(&version)
        );
        let query = Query::new(Verb::Watch, self.resource, uri).metadata_only(S::WATCH_METADATA_ONLY);
        let result = match api.open(&query, token).await {
            Ok(body) => {
                sink.opened();
                let deadline = *self.opened.insert(Instant::now()) + Duration::from_secs(seconds + 30);
                timeout_at(deadline, self.read(body, sink)).await.unwrap_or(Err(Failure::Expired))
            }
            Err(failure) => Err(failure),
        };
        if result == Err(Failure::Expired) {
            self.expired_at = self.version.take();
        }
        result
    }

    async fn list<S: Sink>(&mut self, api: &Api, token: &SecretString, sink: &mut S) -> Result<String, Failure> {
        let oldest = if S::LIST_MAY_BE_STALE { Some("0") } else { self.expired_at.as_deref() };
        let oldest = oldest.map(|version| format!("&resourceVersion={}", escape(version)));
        let uri = format!("{}{}", self.uri, oldest.unwrap_or_default());
        let query = Query::new(Verb::List, self.resource, uri).metadata_only(S::LIST_METADATA_ONLY);
        let answer = api.fetch(&query, token).await;
        // The server may never reach that version, as after a restore of etcd.
        self.expired_at.take_if(|_| matches!(answer, Err(Failure::Expired)));
        let list: wire::List<S::Listed> = parse(&answer?)?;
        sink.listed(list.items.unwrap_or_default());
        Ok(self.version.insert(list.metadata.resource_version).clone())
    }

    async fn read<S: Sink>(&mut self, mut body: Body, sink: &mut S) -> Result<(), Failure> {
        // Not a line codec: that would keep a buffer as large as the largest event for each idle watch.
        let mut line = Vec::new();
        while let Some(chunk) = body.try_next().await? {
            for part in chunk.split_inclusive(|&byte| byte == b'\n') {
                line.extend_from_slice(part);
                if part.ends_with(b"\n") || line.len() > MAX_OBJECT {
                    // After an error event or an unreadable one, only a list can tell what was missed.
                    self.apply(&std::mem::take(&mut line), sink).map_err(|_| Failure::Expired)?;
                }
            }
        }
        Ok(())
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
        self.version = Some(parse::<wire::Partial>(object)?.metadata.resource_version);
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
    use crate::cluster::{Endpoint, OwnToken, Transport};

    /// Each request's end, as it must be, with the status and body of its answer.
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
        type Listed = wire::Partial;
        type Watched = wire::Partial;
        const LIST_METADATA_ONLY: bool = false;
        const WATCH_METADATA_ONLY: bool = false;
        const LIST_MAY_BE_STALE: bool = false;

        fn listed(&mut self, _: Vec<wire::Partial>) {}

        fn changed(&mut self, _: wire::Partial, _: bool) -> Result<(), Failure> {
            Ok(())
        }
    }

    #[tokio::test]
    async fn a_list_after_an_expired_watch_spares_etcd_unless_that_version_is_out_of_reach() {
        let steps = [
            ("%3Dnode", 200, r#"{"metadata": {"resourceVersion": "5"}}"#),
            ("&resourceVersion=5", 200, r#"{"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "7"}}}"#),
            ("&resourceVersion=7", 200, r#"{"type": "ERROR", "object": {"code": 410}}"#),
            ("%3Dnode&resourceVersion=7", 503, ""),
            ("%3Dnode&resourceVersion=7", 504, ""),
            ("%3Dnode", 503, ""),
        ];
        let script = Arc::new(Script(Mutex::new(steps.into())));
        let api =
            Api::new(Endpoint { transport: script.clone(), token: OwnToken::Fixed("".into()) }, Default::default());
        let mut feed = Feed::new("pods", "/api/v1/pods", "spec.nodeName", "node");
        while !script.0.lock().is_empty() {
            drop(feed.follow(&api, &"token".into(), &mut ()).await);
        }
    }
}
