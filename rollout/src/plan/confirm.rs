//! Makes sure that a trial pod's status is up to date before the trial passes.
//!
//! A pod's status can be far behind the pod: kubelet may be overloaded or cut off, and so may the engine's own watch. A
//! status that still says "ready" when the trial ends therefore proves nothing. So the engine makes a harmless change to
//! the pod's spec, which raises the pod's generation. Kubelet then looks at the pod, and writes a status with that
//! generation. The trial passes only on such a status.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::clock::after;
use super::observed::Pod;
use super::output::{Reason, Reply, Request};
use super::planner::Planner;
use super::rollout::{Rollout, Stage};

/// The pause before a request that has failed is sent again.
const RETRY: Duration = Duration::from_secs(3);
/// After this many refusals, the trial passes without confirmation. The cluster probably has a policy against the
/// request, and that must not stop every rollout.
const MAX_REFUSALS: u32 = 3;

/// The requests for a fresh status that have been made at the end of one trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Confirmation {
    /// The generation that each pod's status must report, keyed by the pod's UID.
    generations: BTreeMap<String, i64>,
    refusals: u32,
    retry_at: Timestamp,
    /// The message of the last refusal. It is cleared once an Event has reported it.
    refusal: Option<String>,
}

impl Confirmation {
    pub(super) fn note_reply(&mut self, uid: &str, reply: &Reply, now: Timestamp) {
        match reply {
            Reply::Done { generation } => _ = self.generations.insert(uid.to_owned(), *generation),
            Reply::Unknown(_) => self.retry_at = after(now, RETRY),
            Reply::Refused(message) => {
                self.refusals += 1;
                (self.retry_at, self.refusal) = (after(now, RETRY), Some(message.clone()));
            }
        }
    }
}

impl Planner<'_> {
    /// True once kubelet has reported on each of these pods since the end of the trial. Otherwise, requests a fresh
    /// status for the pods that need one.
    pub(super) fn is_confirmed(&mut self, workload: &str, pods: &[&Pod], confirmation: &mut Confirmation) -> bool {
        if confirmation.refusals >= MAX_REFUSALS {
            if let Some(refusal) = confirmation.refusal.take() {
                let message = format!("the trial has passed on a pod status that may be out of date, since {refusal}");
                self.post(workload, Reason::TrialUnconfirmed, message);
            }
            return true;
        }
        let mut is_confirmed = true;
        // A kubelet that reports no generation cannot confirm anything.
        for (pod, reported) in pods.iter().filter_map(|pod| Some((pod, pod.reported_generation?))) {
            let needed = confirmation.generations.get(&pod.uid);
            is_confirmed &= needed.is_some_and(|needed| reported >= *needed);
            if needed.is_none() && self.clock.has_reached(confirmation.retry_at) {
                self.request(workload, Request::confirm(pod));
            }
        }
        is_confirmed
    }

    /// True if the trial's time ended long ago, and kubelet has still not reported on the trial pod.
    pub(super) fn is_confirmation_overdue(&self, rollout: &Rollout) -> bool {
        let proof = rollout.proof.as_ref().filter(|_| rollout.stage == Stage::Trial);
        proof.is_some_and(|proof| self.clock.has_passed(proof.until, self.settings.stuck_after()))
    }
}
