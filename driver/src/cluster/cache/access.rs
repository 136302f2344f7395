//! The state of one principal's access to one object: the result of its last read, the volumes that read as that
//! principal, and whether the principal may watch the object.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::limits::Exceeded;
use downward_csi_model::source::is_earlier;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::bodies::Cached;
use super::identity::{Credential, Principal};
use crate::backoff::{Backoff, Pace};
use crate::kube::Failure;

/// How often the driver retries a watch for an account that may only `get`, in case its Role has been extended.
const WATCH_RETRY: Duration = Duration::from_secs(600);

/// How long a read stays recent enough to be reused for the first publish of other pods.
const RECENT: Duration = Duration::from_secs(10);

/// The result of a principal's read of an object.
#[derive(Clone)]
pub enum Answer {
    Present(Arc<Cached>),
    Absent,
    Forbidden,
    /// The object does not fit in the budget.
    TooLarge(Exceeded),
    Failed(Failure),
}

impl From<Result<Arc<Cached>, Exceeded>> for Answer {
    fn from(kept: Result<Arc<Cached>, Exceeded>) -> Self {
        kept.map_or_else(Self::TooLarge, Self::Present)
    }
}

impl PartialEq for Answer {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Present(one), Self::Present(other)) => Arc::ptr_eq(one, other),
            (Self::Absent, Self::Absent) | (Self::Forbidden, Self::Forbidden) => true,
            (Self::TooLarge(one), Self::TooLarge(other)) => one == other,
            (Self::Failed(one), Self::Failed(other)) => one == other,
            _ => false,
        }
    }
}

/// The result of a read, and when the driver learned of it.
#[derive(Clone)]
pub struct Reading {
    pub answer: Answer,
    /// When the driver first learned of this state of the object.
    pub noticed: Instant,
}

/// One principal's access to one object. All volumes that read the object as that principal share this state.
pub struct AccessState {
    pub principal: Principal,
    /// The latest result. It is updated only when the answer changes, so that a read for a new pod does not wake the
    /// volumes of all other pods.
    pub reading: watch::Sender<Option<Reading>>,
    /// The sequence number of the last read that has finished.
    pub completed: watch::Sender<u64>,
    /// Wakes the reader task, so that it checks again whether a read is due.
    pub prompt: Notify,
    state: Mutex<State>,
}

struct State {
    /// The credentials of the subscribed volumes, by consumer ID and therefore oldest first.
    consumers: BTreeMap<u64, Arc<Credential>>,
    /// The consumers that want to be told of changes. Their tokens may be used for the object's watch.
    followers: BTreeMap<u64, Arc<Credential>>,
    /// The number of consumers whose pace is `Pace::Urgent`.
    urgent: usize,
    /// The number of reads that have started, which is also the sequence number of the latest read.
    started: u64,
    /// Whether a volume has asked for a read that has not begun.
    wanted: bool,
    /// The sequence number and start time of the last read that a volume requested. Only a requested read is certain to
    /// fetch the object's data.
    last_wanted: Option<(u64, Instant)>,
    /// Whether the principal had permission to `get` the object at the last read that did not fail.
    may_get: bool,
    watch_after: Instant,
    watch_backoff: Backoff,
}

impl AccessState {
    pub fn new(principal: Principal) -> Self {
        let state = State {
            consumers: BTreeMap::new(),
            followers: BTreeMap::new(),
            urgent: 0,
            started: 0,
            wanted: false,
            last_wanted: None,
            may_get: false,
            watch_after: Instant::now(),
            // If a service account is denied a watch, its Role allows only `get`, so retries start at the longest
            // delay. A denial of the node is only temporary.
            watch_backoff: if principal.is_node() { Backoff::default() } else { Backoff::exhausted() },
        };
        let (reading, completed) = (watch::Sender::new(None), watch::Sender::new(0));
        Self { principal, reading, completed, prompt: Notify::new(), state: Mutex::new(state) }
    }

    /// Adds a consumer. Returns true if it is the first consumer.
    pub fn join(&self, id: u64, credential: Arc<Credential>) -> bool {
        let mut state = self.state.lock();
        state.consumers.insert(id, credential);
        state.consumers.len() == 1
    }

    /// Makes consumer `id` a follower. Returns true if it was not a follower before.
    pub fn follow(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        let credential = state.consumers.get(&id).cloned();
        credential.is_some_and(|credential| state.followers.insert(id, credential).is_none())
    }

    /// Removes a consumer. Returns true if it was the last consumer.
    pub fn leave(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        state.consumers.remove(&id);
        state.followers.remove(&id);
        state.consumers.is_empty()
    }

    /// Whether the last read failed in a way that a retry or another token may fix.
    pub fn has_failed(&self) -> bool {
        self.reading.borrow().as_ref().is_some_and(|reading| matches!(reading.answer, Answer::Failed(_)))
    }

    /// Whether the last read already returned `state`, so that a watch event with that state needs no further read.
    pub fn has(&self, state: &Answer) -> bool {
        matches!(state, Answer::Present(_) | Answer::Absent)
            && self.reading.borrow().as_ref().is_some_and(|reading| reading.answer == *state)
    }

    /// Whether `state` is a later version of the object than the last read returned.
    pub fn is_behind(&self, state: &Answer) -> bool {
        match (self.reading.borrow().as_ref().map(|reading| &reading.answer), state) {
            (Some(Answer::Present(own)), Answer::Present(other)) => {
                is_earlier(&own.object.version.resource_version, &other.object.version.resource_version)
            }
            _ => false,
        }
    }

    /// Requests a new read, and returns the sequence number that the read will have.
    pub fn want_read(&self) -> u64 {
        let mut state = self.state.lock();
        state.wanted = true;
        self.prompt.notify_one();
        state.started + 1
    }

    /// Returns the sequence number of a recent read that started after `time`, if that read found the object or is
    /// still in progress. Only the node's reads are reused. For a service account this returns `None`, because each new
    /// pod must prove that the account still has permission.
    pub fn read_since(&self, time: Instant) -> Option<u64> {
        let (number, began) = self.state.lock().last_wanted?;
        let has_found = || self.reading.borrow().as_ref().is_some_and(|it| matches!(it.answer, Answer::Present(_)));
        let is_recent = began > time && began.elapsed() < RECENT;
        (self.principal == Principal::Node && is_recent && (*self.completed.borrow() < number || has_found()))
            .then_some(number)
    }

    pub fn is_read_wanted(&self) -> bool {
        self.state.lock().wanted
    }

    /// Records the start of a read. Returns its sequence number, and whether a volume requested it.
    pub fn begin_read(&self) -> (u64, bool) {
        let mut state = self.state.lock();
        state.started += 1;
        if state.wanted {
            state.last_wanted = Some((state.started, Instant::now()));
        }
        (state.started, std::mem::take(&mut state.wanted))
    }

    /// Records the result of a read. Returns true if the principal has gained or lost permission to `get` the object.
    pub fn end_read(&self, number: u64, reading: Reading) -> bool {
        let mut state = self.state.lock();
        let before = state.may_get;
        match reading.answer {
            Answer::Forbidden => {
                state.may_get = false;
                state.watch_after = Instant::now();
            }
            Answer::Failed(_) => {}
            Answer::Present(_) | Answer::Absent | Answer::TooLarge(_) => state.may_get = true,
        }
        self.reading.send_if_modified(|last| {
            let differs = last.as_ref().is_none_or(|last| last.answer != reading.answer);
            if differs {
                *last = Some(reading);
            }
            differs
        });
        self.completed.send_replace(number);
        before != state.may_get
    }

    /// Increments the number of volumes with an urgent pace if `more` is true, and otherwise decrements it.
    pub fn count_urgent(&self, more: bool) {
        let mut state = self.state.lock();
        state.urgent = if more { state.urgent + 1 } else { state.urgent - 1 };
        self.prompt.notify_one();
    }

    /// Returns the fastest pace that any subscribed volume asks for.
    pub fn pace(&self) -> Pace {
        if self.state.lock().urgent > 0 { Pace::Urgent } else { Pace::Relaxed }
    }

    pub fn best_consumer(&self) -> Option<(u64, Arc<Credential>)> {
        self.best(&self.state.lock().consumers)
    }

    pub fn best_follower(&self) -> Option<(u64, Arc<Credential>)> {
        self.best(&self.state.lock().followers)
    }

    /// Chooses the volume whose token to use. It prefers the newest volume with a good token, because a rollout removes
    /// the oldest pods first. If no token is good, it chooses the token that has gone longest without being tried.
    fn best(&self, volumes: &BTreeMap<u64, Arc<Credential>>) -> Option<(u64, Arc<Credential>)> {
        let newest_first = || volumes.iter().rev();
        // The node needs no token. Searching for a good token would visit every volume at each publish.
        let good = newest_first().find(|(_, credential)| self.principal == Principal::Node || credential.looks_good());
        let best = good.or_else(|| newest_first().min_by_key(|(_, credential)| credential.rejected()))?;
        Some((*best.0, best.1.clone()))
    }

    /// Returns the earliest time at which this principal may try a watch. Returns `None` until the principal has a
    /// follower and a `get` has shown that it has permission to read the object.
    pub fn watch_after(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.may_get && !state.followers.is_empty()).then_some(state.watch_after)
    }

    /// Whether a watch that was opened with the token of consumer `id` may stay open. The API server does not close a
    /// watch when the token's pod is deleted or its Role is revoked, so the driver has to.
    pub fn can_authorize_watch(&self, id: u64) -> bool {
        let state = self.state.lock();
        // The node's identity belongs to no pod, so its watch lasts for as long as any volume reads as the node.
        let has_backer = if self.principal == Principal::Node {
            !state.consumers.is_empty()
        } else {
            state.consumers.contains_key(&id)
        };
        state.may_get && has_backer
    }

    /// Resets the watch backoff, so that a later denial is retried soon. If a principal has watched before, a denial
    /// may only mean that the API server is starting, when it briefly denies everyone.
    pub fn watch_opened(&self) {
        self.state.lock().watch_backoff = Backoff::default();
    }

    pub fn watch_refused(&self) {
        let mut state = self.state.lock();
        state.watch_after = Instant::now() + state.watch_backoff.next(WATCH_RETRY);
    }
}
