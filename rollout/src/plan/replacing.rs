//! Follows a workload after its trial, while its other pods are replaced.

use std::ops::ControlFlow::{Break, Continue};

use super::follow::Step;
use super::ledger::Outcome;
use super::method;
use super::observed::Pod;
use super::planner::{Planner, Target};
use super::rollout::Rollout;

impl Planner<'_> {
    pub(super) fn follow_rest(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let Target { name, workload, spec } = target;
        if let Some(failure) = self.failure(target, rollout) {
            self.fail(name, rollout, failure);
            return Continue(());
        }
        if !workload.is_enabled {
            return Break(Outcome::Dropped);
        }
        let is_observed = rollout.annotated.as_ref().is_none_or(|(_, generation)| spec.generation >= *generation);
        let has_template = |pod: &Pod| pod.annotation == spec.annotation;
        let is_rolled_out =
            !spec.is_by_eviction && spec.is_rolled_out && workload.is_healthy() && workload.live().all(has_template);
        let has_nothing_left =
            || workload.wanted().is_empty() && !rollout.is_missing_a_pod(workload) && self.is_stuck(target, rollout);
        if is_observed && (is_rolled_out || has_nothing_left()) {
            return Break(outcome(target, rollout));
        }
        // A StatefulSet waits indefinitely for an unready pod, even after its template has changed (kubernetes#67250).
        let is_broken = |pod: &&Pod| {
            let has_failed_earlier = rollout.before.cutoff.is_new(pod) && pod.is_running() && !pod.is_ready();
            pod.is_behind() && !rollout.cutoff.is_new(pod) && (pod.is_crash_looping() || has_failed_earlier)
        };
        if !spec.replaces_unready_pods
            && let Some(pod) = method::lowest(rollout.live(workload).filter(is_broken))
        {
            self.remove_pod(target, rollout, pod);
        }
        if spec.is_by_eviction { self.evict_next(target, rollout) } else { Continue(()) }
    }

    /// For a workload whose template is never changed: evicts the next old pod once all of the others are ready.
    fn evict_next(&mut self, target: Target, rollout: &Rollout) -> Step {
        let Target { workload, spec, .. } = target;
        let is_whole = workload.is_healthy() && rollout.live(workload).count() as u32 >= spec.replicas;
        if !is_whole {
            return Continue(());
        }
        // A replacement pod that started just after a further write is running an untried value, and may still fail.
        let is_untried = |pod: &&Pod| {
            let has_lasted = pod.ready_since.is_some_and(|since| self.clock.has_passed(since, rollout.trial_length()));
            !pod.is_behind() && !has_lasted
        };
        if rollout.is_superseded(workload) && rollout.new_pods(workload).iter().any(is_untried) {
            return Continue(());
        }
        // Stop evicting, and leave the pods as they are. A later value gets its own trial.
        if rollout.is_superseded(workload)
            || spec.obstacle.is_some()
            || self.halt_by_another(target, &rollout.change).is_some()
        {
            return Break(Outcome::Dropped);
        }
        let old = rollout.live(workload).filter(|pod| pod.is_behind() && !rollout.cutoff.is_new(pod));
        match old.max_by_key(|pod| method::ordinal(pod)) {
            Some(pod) => self.remove_pod(target, rollout, pod),
            None => return Break(outcome(target, rollout)),
        }
        Continue(())
    }
}

/// The outcome of a rollout that has replaced every old pod.
fn outcome(target: Target, rollout: &Rollout) -> Outcome {
    let is_still_behind = |pod: &Pod| pod.lack().is_some_and(|it| rollout.change.covers_all(&it.change));
    if rollout.new_pods(target.workload).into_iter().any(is_still_behind) {
        Outcome::StillBehind
    } else {
        Outcome::Done
    }
}
