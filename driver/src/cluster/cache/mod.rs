//! The shared cache of Secrets and ConfigMaps. It keeps one watch and one copy of each object for as long as a volume
//! refers to the object.
//!
//! The watch only triggers reads and supplies the data. A `get` with a token of the volume's service account decides
//! what the volume receives, because it proves the permission and returns the current version. The exception is the
//! node: after its first `get`, it takes later versions directly from its own watch, as kubelet does.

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
    /// Lock order: `entries` first, then an entry's `access_states`, then the `state` of an `AccessState`.
    entries: Mutex<HashMap<Key, Running<Entry>>>,
    /// The immutable objects that volumes hold without a subscription, by UID.
    kept: Mutex<HashMap<String, Weak<Cached>>>,
}

/// How recent the read must be that provides a subscription's first answer.
#[derive(Clone, Copy)]
pub enum Fresh {
    /// The read must start after the subscription is created.
    Now,
    /// The read must have started after this time. A first publish passes the time at which the driver first saw the
    /// pod. The answer then includes every write that finished before the pod was created, and pods that arrive
    /// together can share one read.
    Since(Instant),
    /// Any read by the current driver process will do. This is for a volume that is recovered after the driver
    /// restarts. Such a read cannot be older than the volume's contents, so a restart costs one read per account rather
    /// than one per pod.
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

    /// Subscribes to `object` in `namespace`. The cache keeps the object up to date until the subscription is dropped.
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

    /// Returns the node's single shared copy of an immutable object that the caller has just read.
    pub fn keep(&self, read: Arc<Cached>) -> Arc<Cached> {
        let mut kept = self.kept.lock();
        kept.retain(|_, cached| cached.strong_count() > 0);
        let uid = &read.object.version.uid;
        let held = kept.get(uid).and_then(Weak::upgrade).filter(|held| held.digest == read.digest);
        let held = held.unwrap_or_else(|| read.clone());
        kept.insert(uid.clone(), Arc::downgrade(&held));
        held
    }

    /// Whether the object has a subscription, and is therefore in the cache already.
    pub fn holds(&self, namespace: &str, object: &ObjectName) -> bool {
        self.entries.lock().contains_key(&(namespace.to_owned(), object.clone()))
    }

    /// Whether some volume still holds the shared copy of this immutable object. See [`Self::keep`].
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

/// One volume's subscription to one object.
pub struct Subscription {
    cache: Arc<Cache>,
    entry: Arc<Entry>,
    access: Arc<AccessState>,
    id: u64,
    /// The sequence number of the first read that is recent enough. `None` once that read has finished.
    fresh_from: Option<u64>,
    reading: watch::Receiver<Option<Reading>>,
    completed: watch::Receiver<u64>,
    pace: Pace,
}

impl Subscription {
    pub fn object(&self) -> &ObjectName {
        &self.entry.key.1
    }

    /// Returns the latest result for the volume's principal, or `None` until a read that is recent enough has finished.
    pub fn reading(&mut self) -> Option<Reading> {
        self.fresh_from.take_if(|first| *self.completed.borrow() >= *first);
        self.fresh_from.map_or_else(|| self.reading.borrow_and_update().clone(), |_| None)
    }

    /// Waits until `reading` has a result, and returns its answer.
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

    /// Waits until `reading` has a new result.
    pub async fn changed(&mut self) {
        // These waits cannot fail, because the subscription holds the `AccessState` that owns the senders.
        match self.fresh_from {
            Some(first) => drop(self.completed.wait_for(|completed| *completed >= first).await),
            None => drop(self.reading.changed().await),
        }
    }

    /// Sets the pace, which limits the delay before a failed read is retried or an unwatched object is polled.
    pub fn set_pace(&mut self, pace: Pace) {
        if std::mem::replace(&mut self.pace, pace) != pace {
            self.access.count_urgent(pace == Pace::Urgent);
        }
    }

    /// Tells the cache that the volume has a new token, so that it retries a read or a watch that has failed.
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
