//! Keeps a single watch open on one object, using the token of any consumer that is allowed to watch it.

use std::sync::Arc;

use tokio::time::{Instant, sleep};

use super::access::{AccessState, Answer};
use super::bodies::WireObject;
use super::entry::{Entry, Hint};
use super::identity::{Credential, Principal};
use crate::backoff::at;
use crate::kube::api::collection;
use crate::kube::{Failure, Feed, Sink};
use crate::metrics::Share;
use crate::turns::Turn;

pub async fn run(entry: Arc<Entry>) {
    let (namespace, object) = &entry.key;
    let resource = object.kind.resource();
    let mut feed = Feed::new(resource, &collection(namespace, resource), "metadata.name", &object.name);
    loop {
        let WatchCredential { access, id, credential } = watch_credential(&entry).await;
        let Some(auth) = access.principal.auth(credential.token()) else {
            entry.consumers_changed.notified().await;
            continue;
        };
        let mut sink = Watch { entry: &entry, access: &access, turn: None, open: None };
        let follow = async {
            if feed.must_list() {
                sink.turn = Some(entry.api.turn_to_read(namespace).await);
            }
            feed.follow(&entry.api, &auth, &mut sink).await
        };
        let withdrawn = async {
            while access.can_authorize_watch(id) {
                entry.consumers_changed.notified().await;
            }
        };
        let round = tokio::select! {
            round = follow => round,
            () = withdrawn => continue,
        };
        drop(sink);
        tracing::debug!(namespace, %object, ?round, "watch ended");
        match round.result {
            Err(Failure::Forbidden) => access.watch_refused(),
            Err(Failure::Unauthorized) => {
                credential.record(&auth, true);
                if access.principal.is_node() || !best(&entry).is_some_and(|next| next.credential.looks_good()) {
                    sleep(feed.pause(&round)).await;
                }
            }
            _ => sleep(feed.pause(&round)).await,
        }
    }
}

struct WatchCredential {
    access: Arc<AccessState>,
    id: u64,
    credential: Arc<Credential>,
}

/// Waits until there is a consumer whose account may be able to watch.
async fn watch_credential(entry: &Entry) -> WatchCredential {
    loop {
        if let Some(watch_credential) = best(entry) {
            return watch_credential;
        }
        let due = entry.access_states.lock().values().filter_map(|access| access.shared.watch_after()).min();
        tokio::select! {
            () = entry.consumers_changed.notified() => {}
            Some(()) = at(due) => {}
        }
    }
}

fn best(entry: &Entry) -> Option<WatchCredential> {
    let access_states = entry.access_states.lock();
    let ready =
        access_states.values().filter(|access| access.shared.watch_after().is_some_and(|at| at <= Instant::now()));
    let candidates = ready.filter_map(|access| {
        let (id, credential) = access.shared.best_follower()?;
        Some(WatchCredential { access: access.shared.clone(), id, credential })
    });
    candidates.max_by_key(|WatchCredential { access, id, credential }| {
        (access.principal == Principal::Node, credential.looks_good(), std::cmp::Reverse(credential.rejected()), *id)
    })
}

struct Watch<'a> {
    entry: &'a Entry,
    access: &'a AccessState,
    /// The slot that is held while the object is listed. A list returns the object's data, so it counts as one of the
    /// namespace's reads. After the driver restarts, lists therefore queue behind the first reads, which are more
    /// urgent.
    turn: Option<Turn>,
    open: Option<Share>,
}

impl Watch<'_> {
    /// Notifies the readers of the object's new state. `object` is `None` if the object does not exist.
    fn hint(&self, object: Option<WireObject>) -> Result<(), Failure> {
        let at = Instant::now();
        self.release_body();
        // If the object does not fit in the cache, each principal's own read reports the error.
        let state = match object {
            Some(object) => self.entry.bodies.keep(object)?.into(),
            None => Answer::Absent,
        };
        self.entry.hint.send_replace(Hint {
            state: Some(state),
            from_node: self.access.principal == Principal::Node,
            at,
        });
        Ok(())
    }

    /// Releases the object data of the last hint, without waking any reader.
    fn release_body(&self) {
        self.entry.hint.send_if_modified(|hint| {
            hint.state = None;
            false
        });
    }
}

impl Sink for Watch<'_> {
    // List the data too. After a restore of etcd, only the data shows whether the cached copy is still correct.
    type Item = WireObject;
    // A stale answer costs one needless read, and the watch then catches up.
    const LIST_MAY_BE_STALE: bool = true;

    fn listed(&mut self, mut objects: Vec<WireObject>) -> Result<(), Failure> {
        self.turn = None;
        self.hint(objects.pop())
    }

    fn changed(&mut self, object: WireObject, deleted: bool) -> Result<(), Failure> {
        self.hint((!deleted).then_some(object))
    }

    fn opened(&mut self) {
        self.open = Some(Share::new(&self.entry.metrics.watches, 1));
        self.access.watch_opened();
        self.entry.unwatched.send_replace(None);
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        self.release_body();
        if self.open.is_some() {
            self.entry.unwatched.send_replace(Some(Instant::now()));
        }
    }
}
