//! The state behind the controller's probes and metrics.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::plan::{Cause, Reason};

/// The controller counts as stuck when neither its election nor its queue has moved for this long.
const STUCK_AFTER: Duration = Duration::from_secs(90);

pub struct Monitor(Mutex<State>);

struct State {
    last_beat: Instant,
    is_ready: bool,
    namespaces: BTreeMap<String, Summary>,
    events: BTreeMap<Reason, u64>,
}

/// A summary of the rollouts in one namespace, or in all namespaces.
#[derive(Clone, Default, PartialEq)]
pub struct Summary {
    /// How many workloads need a rollout that has not begun.
    pub waiting: usize,
    pub rolling: usize,
    pub stuck: usize,
    /// Each halted Secret, as `NAMESPACE/KIND/NAME`, with the cause of its halt.
    pub halted: Vec<(String, Cause)>,
}

impl Default for Monitor {
    fn default() -> Self {
        Self(Mutex::new(State { last_beat: Instant::now(), is_ready: false, namespaces: [].into(), events: [].into() }))
    }
}

impl Monitor {
    pub fn is_stuck(&self) -> bool {
        self.0.lock().last_beat.elapsed() >= STUCK_AFTER
    }

    /// True if the controller leads and has read the cluster, or stands by and can read the Lease.
    pub fn is_ready(&self) -> bool {
        self.0.lock().is_ready
    }

    /// Returns the total for all namespaces. It is empty unless this controller is the leader.
    pub fn summary(&self) -> Summary {
        self.0.lock().namespaces.values().fold(Summary::default(), |mut sum, part| {
            sum.halted.extend_from_slice(&part.halted);
            Summary {
                waiting: sum.waiting + part.waiting,
                rolling: sum.rolling + part.rolling,
                stuck: sum.stuck + part.stuck,
                ..sum
            }
        })
    }

    /// How many Events of each reason have been posted.
    pub fn events(&self) -> BTreeMap<Reason, u64> {
        self.0.lock().events.clone()
    }

    pub(super) fn beat(&self) {
        self.0.lock().last_beat = Instant::now();
    }

    pub(super) fn set_ready(&self, is_ready: bool) {
        self.0.lock().is_ready = is_ready;
    }

    pub(super) fn set_summary(&self, namespace: &str, summary: Summary) {
        let namespaces = &mut self.0.lock().namespaces;
        namespaces.remove(namespace);
        namespaces.extend((summary != Summary::default()).then(|| (namespace.to_owned(), summary)));
    }

    pub(super) fn count_event(&self, reason: Reason) {
        *self.0.lock().events.entry(reason).or_default() += 1;
    }

    /// Forgets the rollouts, when the controller no longer leads.
    pub(super) fn clear(&self) {
        let mut state = self.0.lock();
        (state.is_ready, state.namespaces) = Default::default();
    }
}
