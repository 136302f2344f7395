//! Handles a Secret that has gone back to the value which the old pods have.
//!
//! The engine sees no values. It knows of a revert because a pod that was behind is current again, although none of its
//! containers has restarted.

use std::ops::ControlFlow::{Break, Continue};

use downward_csi_model::change::{Change, Revision};

use super::follow::{Step, applied};
use super::ledger::Outcome;
use super::method;
use super::observed::{MinReady, Pod, Workload};
use super::output::{Edit, Reason, Request};
use super::planner::{Planner, Target, versions};
use super::rollout::{Rollout, Stage};

impl Planner<'_> {
    pub(super) fn notice_revert(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let Target { name, workload, spec } = target;
        if matches!(rollout.stage, Stage::Reverting { .. }) {
            return Continue(());
        }
        // A container that has restarted may have received a new value. If it has stayed ready for a whole trial since
        // then, that value is also good.
        let is_steady = |pod: &Pod| {
            has_kept_running(pod, rollout)
                || pod.ready_since.is_some_and(|since| self.clock.has_passed(since, rollout.trial_length()))
        };
        let Some((witness, reverted_to)) = witness(old_pods(rollout, workload), rollout, is_steady) else {
            // Consult other workloads only if this one cannot run a trial. A trial on the failed pod is a better test
            // of the value.
            let has_no_evidence = !workload.is_enabled || workload.live().next().is_none();
            let is_reverted =
                rollout.stage == Stage::Failed && has_no_evidence && self.is_reverted_elsewhere(name, rollout);
            return if is_reverted { Break(Outcome::Reverted) } else { Continue(()) };
        };
        // Restore the old pods' annotation, so that Kubernetes keeps those pods and removes the others.
        let may_have_annotated = rollout.annotated.is_some() || matches!(rollout.stage, Stage::Passed { .. });
        let annotation = match &witness.annotation {
            _ if !may_have_annotated => Edit::Keep,
            Some(text) => Edit::Set(text.clone()),
            None => Edit::Remove,
        };
        let has_min_ready = may_have_annotated && !matches!(spec.min_ready, MinReady::Owned(_));
        let min_ready_seconds = if has_min_ready { Edit::Remove } else { Edit::Keep };
        let request = may_have_annotated.then_some(Request::Patch { annotation, min_ready_seconds });
        rollout.change = self.newest(&reverted_to, &rollout.change);
        rollout.change.extend(reverted_to.iter().cloned());
        rollout.enter(Stage::Reverting { request }, self.clock.now);
        (rollout.annotated, rollout.proof, rollout.has_recovered) = (None, None, false);
        let message = format!("its earlier pods are current again and are kept, with {}", versions(&reverted_to));
        self.post(name, Reason::RolloutReverted, message);
        Continue(())
    }

    /// Advances a rollout in the stage `Reverting`. The halt ends only when the workload has all of its pods again, in
    /// case a GitOps tool immediately restores the bad value.
    pub(super) fn follow_revert(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let Target { name, workload, spec } = target;
        let Stage::Reverting { request } = rollout.stage.clone() else { return Continue(()) };
        let lacks_it = |pod: &Pod| pod.lack().is_some_and(|it| it.change.objects().any(|it| rollout.change.has(it)));
        if old_pods(rollout, workload).any(lacks_it) {
            // The Secret has changed again. The pod that replaced a healthy one may already have the new value, and
            // then serves as its trial pod.
            let has_trial_pod = rollout.took_pod && !rollout.own_pods(workload).is_empty();
            if rollout.halts.is_empty() && !rollout.is_missing_a_pod(workload) && !has_trial_pod {
                return Break(Outcome::Dropped);
            }
            rollout.enter(if rollout.failure.is_some() { Stage::Failed } else { Stage::Trial }, self.clock.now);
            rollout.owes_trial = true;
            return Continue(());
        }
        if self.clock.has_passed(rollout.since, self.settings.deadline(spec)) {
            return Break(Outcome::Dropped);
        }
        if let Some(request) = request {
            let Some(generation) = applied(target, rollout, &request) else {
                self.request_for(name, rollout, request);
                return Continue(());
            };
            if spec.generation < generation {
                return Continue(());
            }
        }
        if !self.clock.has_passed(rollout.since, self.settings.quiet()) {
            return Continue(());
        }
        let mut failed = rollout.own_pods(workload);
        failed.retain(|pod| pod.is_behind() && pod.is_running() && (pod.crash.is_some() || !pod.is_ready()));
        if let Some(pod) = method::lowest(failed.into_iter()) {
            self.remove_pod(target, rollout, pod);
            return Continue(());
        }
        let ready = rollout.live(workload).filter(|pod| pod.is_ready()).count() as u32;
        let is_whole =
            ready >= rollout.before.ready.min(spec.replicas) && (!spec.is_updating || spec.obstacle.is_some());
        match is_whole {
            true => Break(Outcome::Reverted),
            false if self.is_stuck(target, rollout) => Break(Outcome::Dropped),
            false => Continue(()),
        }
    }

    /// Looks for evidence of a revert in the other workloads. This is for a failed workload whose own pods cannot show
    /// a revert.
    pub(super) fn is_reverted_elsewhere(&self, failed: &str, rollout: &Rollout) -> bool {
        // A workload that was rolled to the halted value is behind after a revert, so its pods are no evidence.
        let has_been_rolled = |name: &String| {
            let mut ended = self.ledger.secrets_of(&rollout.change).filter_map(|secret| secret.ended.get(name));
            ended.any(|ended| {
                ended.outcome == Outcome::Done
                    && ended.change.iter().any(|item| rollout.change.iter().any(|own| own == item))
            })
        };
        let others =
            self.workloads.iter().filter(|(name, it)| *name != failed && it.spec.is_some() && !has_been_rolled(name));
        let pods = others.flat_map(|(_, workload)| workload.live());
        let is_about_it =
            |pod: &&Pod| pod.report.iter().any(|it| it.change.objects().any(|it| rollout.halts.contains(it)));
        witness(pods.filter(is_about_it).filter(|pod| pod.is_ready()), rollout, |pod| has_kept_running(pod, rollout))
            .is_some()
    }
}

/// The ready pods that are older than the rollout.
fn old_pods<'a>(rollout: &Rollout, workload: &'a Workload) -> impl Iterator<Item = &'a Pod> {
    rollout.live(workload).filter(|pod| pod.is_ready() && !rollout.before.cutoff.is_new(pod))
}

/// True if none of the pod's containers has started since the rollout began.
fn has_kept_running(pod: &Pod, rollout: &Rollout) -> bool {
    pod.last_start.is_some_and(|start| start < rollout.before.time)
}

/// Finds a pod that proves a revert, and returns it with the versions that it has now. Returns `None` if any of the
/// pods is behind.
///
/// The pod must be steady, and must have caught up with a version later than the one that the rollout first tried.
fn witness<'a>(
    pods: impl Iterator<Item = &'a Pod>,
    rollout: &Rollout,
    is_steady: impl Fn(&Pod) -> bool,
) -> Option<(&'a Pod, Change)> {
    let is_later = |(object, revision): &&(_, Revision)| {
        rollout.change.has(object) && *revision > Revision::Version(rollout.before.version.into())
    };
    let mut found = None;
    for (pod, report) in pods.filter_map(|pod| Some((pod, pod.report.as_ref()?))) {
        if report.is_behind() {
            return None;
        }
        let later: Change = report.change.iter().filter(is_later).cloned().collect();
        found = found.or((!later.is_empty() && is_steady(pod)).then_some((pod, later)));
    }
    found
}
