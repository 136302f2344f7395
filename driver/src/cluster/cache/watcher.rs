//! Keeps one watch on one object, with the token of whichever consumer can back it.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::bodies::WireObject;
use super::identity::Credential;
use super::standing::Standing;
use super::{Entry, Hint};
use crate::backoff::at;
use crate::cluster::api::{Failure, collection};
use crate::cluster::feed::{Feed, Sink};
use crate::cluster::wire::Partial;
use crate::metrics::Share;
use crate::source::Version;

pub async fn run(entry: Arc<Entry>) {
    let (namespace, object) = &entry.key;
    let resource = object.kind.resource();
    let mut feed = Feed::new(resource, &collection(namespace, resource), "metadata.name", &object.name);
    loop {
        let Backer { standing, id, credential } = backer(&entry).await;
        let Some(token) = credential.token() else {
            entry.consumers_changed.notified().await;
            continue;
        };
        let mut sink = Watch { entry: &entry, standing: &standing, open: None };
        let withdrawn = async {
            while standing.backs_watch(id) {
                entry.consumers_changed.notified().await;
            }
        };
        let round = tokio::select! {
            round = feed.follow(&entry.cache.api, &token, &mut sink) => round,
            () = withdrawn => continue,
        };
        drop(sink);
        tracing::debug!(namespace, %object, ?round, "watch ended");
        match round.result {
            Err(Failure::Forbidden) => standing.watch_refused(),
            Err(Failure::Unauthorized) => {
                credential.record(&token, true);
                if !best(&entry).is_some_and(|next| next.credential.looks_good()) {
                    sleep(feed.pause(&round)).await;
                }
            }
            _ => sleep(feed.pause(&round)).await,
        }
    }
}

struct Backer {
    standing: Arc<Standing>,
    id: u64,
    credential: Arc<Credential>,
}

/// Waits until there is a consumer whose account may be able to watch.
async fn backer(entry: &Entry) -> Backer {
    loop {
        if let Some(backer) = best(entry) {
            return backer;
        }
        let due = entry.standings.lock().values().filter_map(|standing| standing.shared.watch_after()).min();
        tokio::select! {
            () = entry.consumers_changed.notified() => {}
            Some(()) = at(due) => {}
        }
    }
}

fn best(entry: &Entry) -> Option<Backer> {
    let standings = entry.standings.lock();
    let ready =
        standings.values().filter(|standing| standing.shared.watch_after().is_some_and(|at| at <= Instant::now()));
    let backers = ready.filter_map(|standing| {
        let (id, credential) = standing.shared.best_follower()?;
        Some(Backer { standing: standing.shared.clone(), id, credential })
    });
    backers.max_by_key(|Backer { id, credential, .. }| {
        (credential.looks_good(), std::cmp::Reverse(credential.rejected()), *id)
    })
}

struct Watch<'a> {
    entry: &'a Entry,
    standing: &'a Standing,
    open: Option<Share>,
}

impl Watch<'_> {
    fn hint(&self, version: Option<Version>, at: Instant) {
        if version.is_none() {
            self.entry.bodies.forget_latest();
        }
        self.entry.hint.send_replace(Hint { version, at });
    }
}

impl Sink for Watch<'_> {
    type Listed = Partial;
    type Watched = WireObject;
    const LIST_METADATA_ONLY: bool = true;
    const WATCH_METADATA_ONLY: bool = false;
    // A stale answer costs one needless read, and the watch then catches up.
    const LIST_MAY_BE_STALE: bool = true;

    fn listed(&mut self, objects: Vec<Partial>) {
        self.hint(objects.first().map(|object| object.metadata.version()), Instant::now());
    }

    fn changed(&mut self, object: WireObject, deleted: bool) -> Result<(), Failure> {
        let (version, at) = ((!deleted).then(|| object.version()), Instant::now());
        if !deleted {
            // If it does not fit, each account's own read reports that.
            self.entry.keep(object)?;
        }
        self.hint(version, at);
        Ok(())
    }

    fn opened(&mut self) {
        self.open = Some(Share::new(&self.entry.cache.metrics.watches, 1));
        self.standing.watch_opened();
        self.entry.unwatched.send_replace(None);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        if self.open.is_some() {
            self.entry.unwatched.send_replace(Some(Instant::now()));
        }
    }
}
