//! The state that namespaces share: the `rollouts.parallel` slots, and the trial results of Secrets that have copies in
//! several namespaces.
//!
//! Every claim on the board expires, so one namespace can delay another but cannot block it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::clock::after;
use super::ledger::{Ledger, Secret, Trials};
use super::output::{Plan, Priority};
use super::rollout::{Rollout, Stage};

/// Secrets of the same kind and name are treated as copies if they change within this time of each other.
const COPY_WINDOW: Duration = Duration::from_secs(60);
/// How long a failed or unfinished trial delays the trials of its Secret's copies.
pub const COPY_HOLD: Duration = Duration::from_secs(1800);
/// A retry of a refused request joins the queue as if it had arrived this much later. Most retries are refused again, so
/// hundreds of them must not delay a new rollout. They still get their turn when the queue is never empty.
const RETRY_PENALTY: Duration = Duration::from_secs(60);

pub struct Board {
    parallel: usize,
    namespaces: BTreeMap<String, Claims>,
}

#[derive(Default, PartialEq)]
struct Claims {
    /// When the namespace's `rollouts.parallel` slot expires, if it has one.
    place_until: Option<Timestamp>,
    /// The time that decides the place of the namespace in the queue, if it is waiting for a slot.
    waiting_since: Option<Timestamp>,
    copies: BTreeMap<ObjectName, Copy>,
    waits_for_copies: BTreeSet<ObjectName>,
}

#[derive(PartialEq)]
struct Copy {
    changed_at: Timestamp,
    trials: Trials,
    /// When a trial that is still going on took a healthy pod away.
    pod_away_since: Option<Timestamp>,
}

/// The board as one namespace sees it.
#[derive(Clone, Copy)]
pub struct Others<'a> {
    board: &'a Board,
    namespace: &'a str,
}

impl Board {
    pub fn new(parallel: usize) -> Self {
        Self { parallel, namespaces: BTreeMap::new() }
    }

    pub fn others<'a>(&'a self, namespace: &'a str) -> Others<'a> {
        Others { board: self, namespace }
    }

    /// Replaces the namespace's claims. Returns the other namespaces that may now be able to start a rollout.
    pub fn update(&mut self, namespace: &str, ledger: &Ledger, plan: &Plan, now: Timestamp) -> Vec<String> {
        let earlier = self.namespaces.remove(namespace).unwrap_or_default();
        let claims = Claims {
            place_until: ledger.rollouts.values().filter_map(Rollout::turn_ends).filter(|end| *end > now).max(),
            waiting_since: plan
                .waits_for_place
                .map(|priority| queue_time(priority, now).min(earlier.waiting_since.unwrap_or(Timestamp::MAX))),
            copies: copies(ledger),
            waits_for_copies: plan.waits_for_copies.clone(),
        };
        let mut to_wake = Vec::new();
        if (earlier.place_until.is_some(), earlier.waiting_since)
            != (claims.place_until.is_some(), claims.waiting_since)
        {
            to_wake.extend(self.queue().into_iter().take(self.parallel).map(|(_, name)| name.clone()));
        }
        if earlier.copies != claims.copies {
            let has_news = |object: &ObjectName| earlier.copies.get(object) != claims.copies.get(object);
            let waiting = self.namespaces.iter().filter(|(_, other)| other.waits_for_copies.iter().any(has_news));
            to_wake.extend(waiting.map(|(name, _)| name.clone()));
        }
        if claims != Claims::default() {
            self.namespaces.insert(namespace.to_owned(), claims);
        }
        to_wake
    }

    /// The namespaces that are waiting for a slot, starting with the one that has waited longest.
    fn queue(&self) -> BTreeSet<(Timestamp, &String)> {
        self.namespaces.iter().filter_map(|(name, claims)| Some((claims.waiting_since?, name))).collect()
    }
}

/// The time by which a namespace that begins to wait now is sorted in the queue.
fn queue_time(priority: Priority, now: Timestamp) -> Timestamp {
    if priority == Priority::Retry { after(now, RETRY_PENALTY) } else { now }
}

fn copies(ledger: &Ledger) -> BTreeMap<ObjectName, Copy> {
    let copy = |(object, secret): (&ObjectName, &Secret)| {
        let mut rollouts = ledger.rollouts.values().filter(|rollout| rollout.change.has(object));
        let pod_away_since = rollouts.find_map(|rollout| match rollout.stage {
            Stage::Starting { takes_pod: true, .. } => Some(rollout.started),
            Stage::Trial if rollout.took_pod => Some(rollout.started),
            _ => None,
        });
        // A second trial of the same change does not extend the hold.
        let pod_away_since = pod_away_since.map(|since| secret.trials.took_pod_at.unwrap_or(since));
        (object.clone(), Copy { changed_at: secret.changed_at, trials: secret.trials.clone(), pod_away_since })
    };
    ledger.secrets.iter().map(copy).collect()
}

impl Others<'_> {
    /// True if a `rollouts.parallel` slot is free for this namespace. Namespaces that have waited longer go first.
    pub fn have_left_a_place(self, priority: Priority, now: Timestamp) -> bool {
        let Board { parallel, namespaces } = self.board;
        let has_place = |claims: &Claims| claims.place_until.is_some_and(|end| end > now);
        let running = namespaces.iter().filter(|(name, claims)| *name != self.namespace && has_place(claims)).count();
        let is_ahead =
            |(since, name): &(Timestamp, &String)| *name != self.namespace && *since <= queue_time(priority, now);
        let ahead = self.board.queue().into_iter().take_while(is_ahead).count();
        running + ahead < *parallel
    }

    /// Returns the time until which this namespace must not take a healthy pod away for the Secret, because the trial
    /// of a copy in another namespace is unfinished or has failed.
    pub fn hold(self, object: &ObjectName, changed_at: Timestamp) -> Option<Timestamp> {
        let distance = |time: Timestamp| time.duration_since(changed_at).unsigned_abs();
        let is_copy = |time: Timestamp| distance(time) <= COPY_WINDOW;
        let others = self.board.namespaces.iter().filter(|(name, _)| *name != self.namespace);
        let mut latest = None;
        for copy in others.filter_map(|(_, claims)| claims.copies.get(object)) {
            // The value that passed may be a fix that was made only to that copy, and not in this namespace.
            let is_fix = copy.trials.failures.iter().any(|(failed, _)| distance(*failed) < distance(copy.changed_at));
            if is_copy(copy.changed_at) && copy.trials.has_passed && !is_fix {
                return None;
            }
            let failures = copy.trials.failures.iter().filter(|(changed_at, _)| is_copy(*changed_at));
            let pod_away_since = copy.pod_away_since.filter(|_| is_copy(copy.changed_at));
            latest = latest.max(failures.map(|(_, failed_at)| *failed_at).max()).max(pod_away_since);
        }
        latest.map(|since| after(since, COPY_HOLD))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_rollout_goes_before_the_retries_that_have_waited_for_less_than_a_minute() {
        let time = |seconds| Timestamp::from_second(seconds).unwrap();
        let mut board = Board::new(1);
        let plan = Plan { waits_for_place: Some(Priority::Retry), ..Plan::default() };
        for seconds in [0, 30] {
            board.update("stuck", &Ledger::default(), &plan, time(seconds));
        }
        let may_start = |name, priority, seconds| board.others(name).have_left_a_place(priority, time(seconds));
        assert!(may_start("new", Priority::Normal, 59));
        assert!(!may_start("new", Priority::Normal, 61));
        assert!(!may_start("also-stuck", Priority::Retry, 31));
        assert!(may_start("stuck", Priority::Retry, 31));
    }
}
