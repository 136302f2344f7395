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
    /// Whether the API server's cache may answer the list, which costs it less but can go back in time.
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
        Self { resource, uri, version: None, backoff: Backoff::default() }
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
                let start = Instant::now();
                let result = match api.own_token().await {
                    Ok(token) => self.follow(api, &token, &mut sink).await,
                    Err(failure) => Err(failure),
                };
                failing &= start.elapsed() < HEALTHY || self.version.is_none();
                if let Some(failure) = result.as_ref().err().filter(|failure| **failure != Failure::Expired) {
                    sink.failed(failure);
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!(resource = self.resource, %failure, "cannot watch; trying again");
                    }
                }
                sleep(self.pause(start, &result)).await;
            };
            tokio::select! {
                () = round => {}
                () = asked => self.version = None,
            }
        }
    }

    /// How long to wait after a round that began at `start`.
    pub fn pause(&mut self, start: Instant, result: &Result<(), Failure>) -> Duration {
        // A request that timed out also took long, but it was not healthy.
        let lasted = start.elapsed() > if result.is_ok() { HEALTHY } else { HEALTHY * 6 };
        if lasted {
            self.backoff = Backoff::default();
        }
        if lasted && result.is_ok() { Duration::ZERO } else { self.backoff.next(backoff::OUTAGE) }
    }

    /// Lists if need be, and watches until the watch ends. Dropping this loses nothing.
    pub async fn follow<S: Sink>(&mut self, api: &Api, token: &SecretString, sink: &mut S) -> Result<(), Failure> {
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
                let deadline = Instant::now() + Duration::from_secs(seconds + 30);
                timeout_at(deadline, self.read(body, sink)).await.unwrap_or(Err(Failure::Expired))
            }
            Err(failure) => Err(failure),
        };
        if result == Err(Failure::Expired) {
            self.version = None;
        }
        result
    }

    async fn list<S: Sink>(&mut self, api: &Api, token: &SecretString, sink: &mut S) -> Result<String, Failure> {
        let uri = format!("{}{}", self.uri, if S::LIST_MAY_BE_STALE { "&resourceVersion=0" } else { "" });
        let query = Query::new(Verb::List, self.resource, uri).metadata_only(S::LIST_METADATA_ONLY);
        let list: wire::List<S::Listed> = parse(&api.fetch(&query, token).await?)?;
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
