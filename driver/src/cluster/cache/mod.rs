//! The shared cache of Secrets and ConfigMaps: one watch and one copy of each, for as long as a volume names it.
//!
//! The watch only prompts reads and supplies bodies. What a volume may have is decided by a `get` with a token of its
//! service account, which proves the permission and gives the current version. Only the node, after its first `get`,
//! takes later versions straight from a watch of its own, as kubelet does.

pub(crate) mod access;
pub(crate) mod bodies;
mod entry;
pub(crate) mod identity;
mod reader;
#[cfg(test)]
mod tests;
mod watcher;

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use downward_csi_model::source::ObjectName;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use self::access::{AccessState, Answer, Reading};
use self::bodies::{Bodies, Cached};
use self::entry::{Entry, Hint, Key, Running};
pub(crate) use self::identity::Identity;
use crate::backoff::Pace;
use crate::budget::Budget;
use crate::kube::Api;
use crate::metrics::Metrics;

pub struct Cache {
    api: Arc<Api>,
    budget: Arc<Budget>,
    metrics: Metrics,
    next_consumer: AtomicU64,
    /// Locked before an entry's `access_states`, which is locked before the `state` of any `AccessState`.
    entries: Mutex<HashMap<Key, Running<Entry>>>,
    /// By UID, the immutable objects that volumes keep with no subscription.
    kept: Mutex<HashMap<String, Weak<Cached>>>,
}

/// When the read behind a subscription's first answer must have begun.
#[derive(Clone, Copy)]
pub enum Fresh {
    Now,
    /// For a first publish, when the driver first saw the pod. Any write that finished before the pod was created is
    /// then in the answer, and pods that arrive together share one read.
    Since(Instant),
    /// For a volume that is taken back. Such a read cannot be older than what the volume holds, so a restart costs a
    /// read per account and not per pod.
    ThisRun,
}

impl Cache {
    pub fn new(api: Arc<Api>, budget: Arc<Budget>, metrics: Metrics) -> Arc<Self> {
        Arc::new(Self {
            api,
            budget,
            metrics,
            next_consumer: AtomicU64::new(0),
            entries: Mutex::default(),
            kept: Mutex::default(),
        })
    }

    /// Keeps `object`, in `namespace`, up to date until the result is dropped.
    pub fn subscribe(
        self: &Arc<Self>,
        namespace: &str,
        object: &ObjectName,
        identity: &Identity,
        fresh: Fresh,
    ) -> Subscription {
        let key = (namespace.to_owned(), object.clone());
        let mut entries = self.entries.lock();
        let entry = entries.entry(key.clone()).or_insert_with(|| Running::new(self.new_entry(key), watcher::run));
        let entry = entry.shared.clone();
        let mut access_states = entry.access_states.lock();
        let access = access_states.entry(identity.principal.clone()).or_insert_with(|| {
            Running::new(AccessState::new(identity.principal.clone()), |access| reader::run(entry.clone(), access))
        });
        let access = access.shared.clone();
        let id = self.next_consumer.fetch_add(1, Ordering::Relaxed);
        let is_first = access.join(id, identity.credential.clone());
        let earlier = match fresh {
            _ if is_first || access.has_failed() => None,
            Fresh::Now => None,
            Fresh::Since(time) => access.read_since(time),
            Fresh::ThisRun => Some(1),
        };
        let fresh_from = earlier.unwrap_or_else(|| access.want_read());
        drop(access_states);
        let (reading, completed) = (access.reading.subscribe(), access.completed.subscribe());
        Subscription {
            cache: self.clone(),
            entry,
            access,
            id,
            fresh_from: Some(fresh_from),
            reading,
            completed,
            pace: Pace::Relaxed,
        }
    }

    /// The node's one copy of an immutable object, which the caller has just read.
    pub fn keep(&self, read: Arc<Cached>) -> Arc<Cached> {
        let mut kept = self.kept.lock();
        kept.retain(|_, cached| cached.strong_count() > 0);
        let uid = &read.object.version.uid;
        let held = kept.get(uid).and_then(Weak::upgrade).filter(|held| held.digest == read.digest);
        let held = held.unwrap_or_else(|| read.clone());
        kept.insert(uid.clone(), Arc::downgrade(&held));
        held
    }

    /// Whether some volume has this object in memory already.
    pub fn holds(&self, namespace: &str, object: &ObjectName) -> bool {
        self.entries.lock().contains_key(&(namespace.to_owned(), object.clone()))
    }

    /// Whether some volume keeps this immutable object.
    pub fn keeps(&self, read: &Cached) -> bool {
        self.kept.lock().get(&read.object.version.uid).is_some_and(|held| held.strong_count() > 0)
    }

    fn new_entry(&self, key: Key) -> Entry {
        Entry {
            api: self.api.clone(),
            metrics: self.metrics.clone(),
            bodies: Bodies::new(self.budget.clone(), &self.metrics, &key.0, key.1.kind),
            key,
            access_states: Mutex::default(),
            hint: watch::Sender::new(Hint { state: None, from_node: false, at: Instant::now() }),
            unwatched: watch::Sender::new(Some(Instant::now())),
            consumers_changed: Notify::new(),
        }
    }
}

/// One volume's interest in one object.
pub struct Subscription {
    cache: Arc<Cache>,
    entry: Arc<Entry>,
    access: Arc<AccessState>,
    id: u64,
    /// The number of the first read that is fresh enough, until it has ended.
    fresh_from: Option<u64>,
    reading: watch::Receiver<Option<Reading>>,
    completed: watch::Receiver<u64>,
    pace: Pace,
}

impl Subscription {
    pub fn object(&self) -> &ObjectName {
        &self.entry.key.1
    }

    /// What the volume's account may have now. `None` until a read that is fresh enough has ended.
    pub fn reading(&mut self) -> Option<Reading> {
        self.fresh_from.take_if(|first| *self.completed.borrow() >= *first);
        self.fresh_from.map_or_else(|| self.reading.borrow_and_update().clone(), |_| None)
    }

    /// Waits for the first `reading`.
    pub async fn first_answer(&mut self) -> Answer {
        loop {
            match self.reading() {
                Some(reading) => return reading.answer,
                None => self.changed().await,
            }
        }
    }

    /// Asks for the object to be watched.
    pub fn follow(&self) {
        if self.access.follow(self.id) {
            self.entry.consumers_changed.notify_one();
        }
    }

    /// Waits until `reading` has something new.
    pub async fn changed(&mut self) {
        // The senders are in the `AccessState`, which this subscription holds.
        match self.fresh_from {
            Some(first) => drop(self.completed.wait_for(|completed| *completed >= first).await),
            None => drop(self.reading.changed().await),
        }
    }

    /// Sets the longest pause before a read that failed, or that no watch would prompt, is repeated.
    pub fn set_pace(&mut self, pace: Pace) {
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.access.count_urgent(pace == Pace::Urgent);
        }
    }

    /// Retries what failed for want of a good token.
    pub fn token_renewed(&self) {
        if self.access.has_failed() {
            self.access.want_read();
        }
        self.entry.consumers_changed.notify_one();
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.set_pace(Pace::Relaxed);
        let mut entries = self.cache.entries.lock();
        let mut access_states = self.entry.access_states.lock();
        if self.access.leave(self.id) {
            access_states.remove(&self.access.principal);
        }
        if access_states.is_empty() {
            entries.remove(&self.entry.key);
        }
        self.entry.consumers_changed.notify_one();
    }
}
