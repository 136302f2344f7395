//! The state of one principal's access to one object: its last answer, its volumes, and whether it may watch.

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

/// How often an account that has only `get` is tried for a watch, in case its Role has grown.
const WATCH_RETRY: Duration = Duration::from_secs(600);

/// For how long a read can serve the first publish of further pods.
const RECENT: Duration = Duration::from_secs(10);

/// The answer to the account's last `get`.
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

#[derive(Clone)]
pub struct Reading {
    pub answer: Answer,
    /// When the driver first had word of this state.
    pub noticed: Instant,
}

pub struct AccessState {
    pub principal: Principal,
    /// Changes only when the answer does, so that one more pod's read does not wake all the others.
    pub reading: watch::Sender<Option<Reading>>,
    /// The number of the last read that has ended.
    pub completed: watch::Sender<u64>,
    /// Tells the reader to look at the state again.
    pub prompt: Notify,
    state: Mutex<State>,
}

struct State {
    /// The volumes, oldest first.
    consumers: BTreeMap<u64, Arc<Credential>>,
    /// Those of them that want the object's changes, and so may back its watch.
    followers: BTreeMap<u64, Arc<Credential>>,
    /// How many of them have an urgent pace.
    urgent: usize,
    /// How many reads have begun, which is also the number of the last.
    started: u64,
    /// Whether a volume has asked for a read that has not begun.
    wanted: bool,
    /// The number and the start of the last read that a volume asked for. Only those are sure to fetch the data.
    last_wanted: Option<(u64, Instant)>,
    /// Whether the last read that got an answer was allowed.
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
            // An account that is refused a watch has a Role with `get` alone. The node is refused only for a moment.
            watch_backoff: if principal.is_node() { Backoff::default() } else { Backoff::exhausted() },
        };
        let (reading, completed) = (watch::Sender::new(None), watch::Sender::new(0));
        Self { principal, reading, completed, prompt: Notify::new(), state: Mutex::new(state) }
    }

    /// Says whether this is the first consumer.
    pub fn join(&self, id: u64, credential: Arc<Credential>) -> bool {
        let mut state = self.state.lock();
        state.consumers.insert(id, credential);
        state.consumers.len() == 1
    }

    /// Says whether that is new.
    pub fn follow(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        let credential = state.consumers.get(&id).cloned();
        credential.is_some_and(|credential| state.followers.insert(id, credential).is_none())
    }

    /// Says whether that was the last consumer.
    pub fn leave(&self, id: u64) -> bool {
        let mut state = self.state.lock();
        state.consumers.remove(&id);
        state.followers.remove(&id);
        state.consumers.is_empty()
    }

    /// Whether the last read got no answer, which another token or another try may mend.
    pub fn has_failed(&self) -> bool {
        self.reading.borrow().as_ref().is_some_and(|reading| matches!(reading.answer, Answer::Failed(_)))
    }

    /// Whether the last read showed the object in this state, so that word of it is no news.
    pub fn has(&self, state: &Answer) -> bool {
        matches!(state, Answer::Present(_) | Answer::Absent)
            && self.reading.borrow().as_ref().is_some_and(|reading| reading.answer == *state)
    }

    /// Whether `state` is a later version of the object than the last read gave.
    pub fn is_behind(&self, state: &Answer) -> bool {
        match (self.reading.borrow().as_ref().map(|reading| &reading.answer), state) {
            (Some(Answer::Present(own)), Answer::Present(other)) => {
                is_earlier(&own.object.version.resource_version, &other.object.version.resource_version)
            }
            _ => false,
        }
    }

    /// Gives the number of a read that has not begun yet.
    pub fn want_read(&self) -> u64 {
        let mut state = self.state.lock();
        state.wanted = true;
        self.prompt.notify_one();
        state.started + 1
    }

    /// The number of a recent read that began after `time`, and has found the object or is still under way. An account
    /// gets none: each of its pods proves that the account still has its permission.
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

    /// Gives the read's number, and whether a volume has asked for it.
    pub fn begin_read(&self) -> (u64, bool) {
        let mut state = self.state.lock();
        state.started += 1;
        if state.wanted {
            state.last_wanted = Some((state.started, Instant::now()));
        }
        (state.started, std::mem::take(&mut state.wanted))
    }

    /// Says whether the account has gained or lost its permission.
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

    /// Counts one volume more, or one fewer, with an urgent pace.
    pub fn count_urgent(&self, more: bool) {
        let mut state = self.state.lock();
        state.urgent = if more { state.urgent + 1 } else { state.urgent - 1 };
        self.prompt.notify_one();
    }

    /// The quickest pace that any of the volumes asks for.
    pub fn pace(&self) -> Pace {
        if self.state.lock().urgent > 0 { Pace::Urgent } else { Pace::Relaxed }
    }

    pub fn best_consumer(&self) -> Option<(u64, Arc<Credential>)> {
        self.best(&self.state.lock().consumers)
    }

    pub fn best_follower(&self) -> Option<(u64, Arc<Credential>)> {
        self.best(&self.state.lock().followers)
    }

    /// The newest with a good token, since a rollout removes the oldest first. Failing that, the one whose token has
    /// gone longest without a try.
    fn best(&self, volumes: &BTreeMap<u64, Arc<Credential>>) -> Option<(u64, Arc<Credential>)> {
        let newest_first = || volumes.iter().rev();
        // The node needs no token. A search for one would visit every volume at each publish.
        let good = newest_first().find(|(_, credential)| self.principal == Principal::Node || credential.looks_good());
        let best = good.or_else(|| newest_first().min_by_key(|(_, credential)| credential.rejected()))?;
        Some((*best.0, best.1.clone()))
    }

    /// From when a watch may be tried with this account. `None` until it has a follower, and a `get` has shown that
    /// it has a Role.
    pub fn watch_after(&self) -> Option<Instant> {
        let state = self.state.lock();
        (state.may_get && !state.followers.is_empty()).then_some(state.watch_after)
    }

    /// Whether a watch that consumer `id` opened may stay open. The API server does not end a watch when its pod goes
    /// or its Role is withdrawn, so the driver does.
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

    /// An account that has watched before is soon tried again: an API server that is starting refuses everyone.
    pub fn watch_opened(&self) {
        self.state.lock().watch_backoff = Backoff::default();
    }

    pub fn watch_refused(&self) {
        let mut state = self.state.lock();
        state.watch_after = Instant::now() + state.watch_backoff.next(WATCH_RETRY);
    }
}
