//! Follows a trial until it has passed or failed, and then lets the other pods be replaced.

use std::ops::ControlFlow::{Break, Continue};

use downward_csi_model::change::Change;

use super::follow::Step;
use super::ledger::Outcome;
use super::method;
use super::observed::{MinReady, Pod};
use super::output::{Edit, Request};
use super::planner::{Planner, Target};
use super::rollout::{Rollout, Stage};

impl Planner<'_> {
    pub(super) fn follow_trial(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let Target { name, workload, spec } = target;
        // A workload that was unready only for a moment at the start counts as healthy.
        let old_ready =
            rollout.live(workload).filter(|pod| pod.is_ready() && !rollout.before.cutoff.is_new(pod)).count();
        let is_healthy = old_ready as u32 >= spec.replicas && !rollout.before.was_updating;
        rollout.blames_value |= rollout.stage == Stage::Trial && is_healthy;
        // If someone has deployed something else meanwhile, that may be why a new pod fails.
        let is_redeployed = rollout.before.pod_spec != 0 && rollout.before.pod_spec != spec.pod_spec;
        rollout.blames_value &= !is_redeployed || rollout.took_pod || !rollout.halts.is_empty();
        self.follow_new_value(target, rollout);
        self.follow_restart_with_new_value(target, rollout);
        let proven = self.prove(target, rollout).filter(|pods| {
            rollout.proof.as_mut().is_some_and(|proof| self.is_confirmed(name, pods, &mut proof.confirmation))
        });
        if matches!(rollout.stage, Stage::Passed { .. }) && (proven.is_none() || rollout.is_superseded(workload)) {
            rollout.enter(Stage::Trial, self.clock.now);
        }
        let Some(proven) = proven else {
            if rollout.stage == Stage::Trial
                && let Some(failure) = self.failure(target, rollout)
            {
                self.fail(name, rollout, failure);
            }
            let has_nothing_left = rollout.own_pods(workload).is_empty() && !rollout.is_missing_a_pod(workload);
            let is_over = rollout.stage == Stage::Failed && rollout.halts.is_empty() && has_nothing_left;
            return if is_over { Break(Outcome::Dropped) } else { Continue(()) };
        };

        (rollout.failure, rollout.is_resumed) = (None, false);
        rollout.halts.clear();

        // If the proven pods do not have the newest value, they do not justify taking another pod away.
        let is_superseded = rollout.is_superseded(workload);
        if is_superseded || proven.iter().all(|pod| pod.is_behind()) {
            if rollout.annotated.is_none() {
                return Break(if is_superseded { Outcome::Dropped } else { Outcome::StillBehind });
            }
            rollout.owes_trial = false;
            // Kubernetes may now replace old pods with these. Each later pod must still stay ready for a whole trial.
            if spec.min_ready == MinReady::SetByEngine {
                let min_ready_seconds = Edit::Set(rollout.trial_seconds);
                self.request(name, Request::Patch { annotation: Edit::Keep, min_ready_seconds });
            }
            self.begin_replacing(rollout);
            return Continue(());
        }

        self.pass(target, rollout)
    }

    /// Records that the newest value has passed its trial on this workload, and lets the other pods be replaced.
    fn pass(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let name = target.name;
        if !matches!(rollout.stage, Stage::Passed { .. }) {
            rollout.has_recovered = rollout.stage == Stage::Failed;
            self.ledger.edit(&rollout.change, |_, secret| {
                secret.trials.has_passed = true;
                secret.last_failed.take_if(|failed| failed == name);
            });
        }
        if rollout.is_undone {
            return Break(Outcome::Undone);
        }
        if !target.can_be_rolled() || self.halt_by_another(target, &rollout.change).is_some() {
            return Break(Outcome::Dropped);
        }
        if !matches!(rollout.stage, Stage::Passed { .. }) {
            match method::rest(target, rollout, self.settings, self.clock.now) {
                Some(request) => rollout.enter(Stage::Passed { request }, self.clock.now),
                None => self.begin_replacing(rollout),
            }
        }
        if let Stage::Passed { request } = &rollout.stage {
            // A rollout that was stuck has lost its turn, and must wait for a turn again before it continues.
            let has_turn = |other: &&Rollout| {
                !matches!(other.stage, Stage::Passed { .. })
                    && other.turn_ends().is_some_and(|end| !self.clock.has_reached(end))
            };
            if self.ledger.rollouts.values().filter(has_turn).count() < self.settings.per_namespace {
                self.request_for(name, rollout, request.clone());
            }
        }
        Continue(())
    }

    /// If the Secret has changed again and the new pods already have the newest value, uses those pods as the trial of
    /// that value.
    fn follow_new_value(&mut self, target: Target, rollout: &mut Rollout) {
        let (own, wanted) = (rollout.own_pods(target.workload), target.workload.wanted());
        if rollout.is_resumed && !own.is_empty() && own.iter().all(|pod| pod.is_ready() && pod.crash.is_none()) {
            rollout.is_resumed = false;
        }
        let has_trial_pod = !own.is_empty() || rollout.is_missing_a_pod(target.workload);
        let has_broken_old_pod = || rollout.live(target.workload).any(|pod| pod.is_behind() && pod.is_crash_looping());
        if rollout.is_superseded(target.workload)
            && self.is_quiet(&wanted)
            && has_trial_pod
            && own.iter().all(|pod| self.has_newest(pod, &wanted))
            && !(own.is_empty() && has_broken_old_pod())
        {
            rollout.change = self.newest(&wanted, &rollout.change);
            rollout.cutoff = rollout.before.cutoff.clone();
            (rollout.owes_trial, rollout.is_undone) = (false, false);
            self.begin_trial_on_running_pods(rollout);
        }
    }

    /// Handles a workload whose only pod has restarted by itself, and so has received a later value. No pod is behind
    /// then, and only the new pod's report shows that the Secret has changed. If the pod had failed, the later value
    /// gets a trial of its own.
    fn follow_restart_with_new_value(&mut self, target: Target, rollout: &mut Rollout) {
        if !matches!(rollout.stage, Stage::Trial | Stage::Failed) || target.workload.live().any(Pod::is_behind) {
            return;
        }
        let reports = rollout.new_pods(target.workload).into_iter().filter_map(|pod| pod.report.as_ref());
        let is_later = |item: &&(_, _)| rollout.change.has(&item.0) && !rollout.change.covers(item);
        let later: Change = reports.flat_map(|report| report.change.iter()).filter(is_later).cloned().collect();
        rollout.change.extend(later.iter().cloned());
        if !later.is_empty() && !rollout.halts.is_empty() {
            self.begin_trial_on_running_pods(rollout);
        }
    }

    /// Begins a trial on new pods that exist already, and that seem to have the newest value.
    fn begin_trial_on_running_pods(&self, rollout: &mut Rollout) {
        (rollout.is_presumed, rollout.proof, rollout.progress.unready_since) = (true, None, None);
        rollout.enter(Stage::Trial, self.clock.now);
    }

    /// True if the pod is known to have the newest values, or will get them at its start. The lack of a report is not
    /// enough, since the driver on the pod's node may be down.
    pub(super) fn has_newest(&self, pod: &Pod, wanted: &Change) -> bool {
        let changed_at = self.ledger.secrets_of(wanted).map(|secret| secret.changed_at).max();
        let has_caught_up = pod.report.as_ref().is_some_and(|it| !wanted.is_empty() && it.change.covers_all(wanted));
        !pod.is_behind() && (has_caught_up || pod.last_start.is_none_or(|start| Some(start) >= changed_at))
    }
}
