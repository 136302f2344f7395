//! Advances each open rollout to its next stage, or ends it.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use super::ledger::Outcome;
use super::method;
use super::observed::{MinReady, Pod};
use super::output::{Edit, Reason, Request};
use super::planner::{Planner, Target, versions};
use super::rollout::{Cause, Failure, Progress, Rollout, Stage};

/// The result of advancing a rollout. `Break` ends the rollout with the given outcome.
pub(super) type Step = ControlFlow<Outcome>;

impl Planner<'_> {
    pub(super) fn follow_rollouts(&mut self) {
        for name in Vec::from_iter(self.ledger.rollouts.keys().cloned()) {
            let Some(mut rollout) = self.ledger.rollouts.remove(&name) else { continue };
            // A workload that is recreated with the same name inherits the old rollout only if that rollout halts a
            // Secret.
            let is_same = |target: &Target| target.workload.owner.uid == rollout.owner.uid || !rollout.halts.is_empty();
            let step = match Target::find(self.workloads, &name).filter(is_same) {
                Some(target) => self.follow(target, &mut rollout),
                None => self.follow_without_pods(&name, &mut rollout),
            };
            match step {
                Continue(()) => _ = self.ledger.rollouts.insert(name, rollout),
                Break(outcome) => self.end(&name, rollout, outcome),
            }
        }
    }

    /// Advances one rollout as far as possible. Each step may move the rollout to the stage that the next step handles.
    fn follow(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        if rollout.owner.uid != target.workload.owner.uid {
            (rollout.owner, rollout.annotated) = (target.workload.owner.clone(), None);
        }
        self.follow_start(target, rollout);
        match rollout.stage {
            Stage::Starting { .. } => return Continue(()),
            Stage::Refused if target.workload.wanted().is_empty() => return Break(Outcome::Dropped),
            Stage::Refused => return Continue(()),
            _ => {}
        }
        self.notice_revert(target, rollout)?;
        if matches!(rollout.stage, Stage::Reverting { .. }) {
            return self.follow_revert(target, rollout);
        }
        self.confirm_rest(target, rollout);
        self.notice_undo(target, rollout)?;
        // A workload that is scaled down loses its newest or its unready pod first.
        let is_whole =
            rollout.live(target.workload).filter(|pod| pod.is_ready()).count() as u32 >= target.spec.replicas;
        let has_no_trial_pod = rollout.annotated.is_none() && rollout.new_pods(target.workload).is_empty();
        if rollout.stage == Stage::Trial && is_whole && has_no_trial_pod {
            self.notice_lost_trial_pod(target.name, rollout)?;
        }
        self.note_progress(target, rollout);
        if rollout.stage != Stage::Replacing {
            self.follow_trial(target, rollout)?;
        }
        if rollout.stage == Stage::Replacing {
            self.follow_rest(target, rollout)?;
        }
        Continue(())
    }

    /// Advances the rollout of a workload that has been deleted or scaled to zero.
    fn follow_without_pods(&mut self, name: &str, rollout: &mut Rollout) -> Step {
        self.notice_lost_trial_pod(name, rollout)?;
        if self.is_reverted_elsewhere(name, rollout) { Break(Outcome::Reverted) } else { Continue(()) }
    }

    /// Handles a trial whose pod has been removed and will not be replaced. The trial fails if the pod was unhealthy.
    fn notice_lost_trial_pod(&mut self, name: &str, rollout: &mut Rollout) -> Step {
        if rollout.stage == Stage::Trial && rollout.blames_value && self.was_failing(rollout, rollout.trial_length()) {
            let message = "the workload was deleted or scaled down while its new pod was not healthy".to_owned();
            self.fail(name, rollout, Failure { cause: Cause::Interrupted, message });
        }
        if rollout.halts.is_empty() {
            return Break(Outcome::Dropped);
        }
        if rollout.stage != Stage::Failed {
            rollout.enter(Stage::Failed, self.clock.now);
        }
        rollout.proof = None;
        Continue(())
    }

    /// True if a new pod had restarted at the last pass, or had been running and unready for `allowed`.
    fn was_failing(&self, rollout: &Rollout, allowed: Duration) -> bool {
        let Progress { unready_since, has_restarts, .. } = rollout.progress;
        has_restarts
            || (rollout.proof.is_none() && unready_since.is_some_and(|since| self.clock.has_passed(since, allowed)))
    }

    /// Checks whether the request that begins the trial has taken effect.
    fn follow_start(&mut self, target: Target, rollout: &mut Rollout) {
        let Stage::Starting { request, expires, takes_pod } = rollout.stage.clone() else { return };
        let now = self.clock.now;
        if let Some(generation) = applied(target, rollout, &request) {
            (rollout.took_pod, rollout.trial_took_pod) = (rollout.took_pod || takes_pod, takes_pod);
            rollout.blames_value |= takes_pod;
            rollout.note_annotation(&request, generation);
            rollout.enter(Stage::Trial, now);
            if rollout.took_pod {
                self.ledger.edit(&rollout.change, |_, secret| _ = secret.trials.took_pod_at.get_or_insert(now));
            }
            let (change, seconds) = (versions(&rollout.change), rollout.trial_seconds);
            let message = format!("trying {change} on a new pod, which must stay ready for {seconds} s");
            self.post(target.name, Reason::RolloutStarted, message);
        } else if self.clock.has_reached(expires) {
            let is_first = rollout.before.time == rollout.started;
            rollout.stage = match rollout.failure {
                _ if is_first => Stage::Refused,
                Some(_) => Stage::Failed,
                None => Stage::Trial,
            };
            (rollout.owes_trial, rollout.cutoff) = (!is_first, rollout.before.cutoff.clone());
        }
    }

    /// Checks whether the request that ends the trial has taken effect.
    fn confirm_rest(&mut self, target: Target, rollout: &mut Rollout) {
        if let Stage::Passed { request } = rollout.stage.clone()
            && let Some(generation) = applied(target, rollout, &request)
        {
            rollout.note_annotation(&request, generation);
            self.begin_replacing(rollout);
        }
    }

    pub(super) fn begin_replacing(&self, rollout: &mut Rollout) {
        rollout.enter(Stage::Replacing, self.clock.now);
        (rollout.proof, rollout.progress.unready_since) = (None, None);
    }

    /// Detects that the rollout's annotation was removed, either by `kubectl rollout undo` or by an operator or a
    /// GitOps tool that restores its own template.
    fn notice_undo(&mut self, target: Target, rollout: &mut Rollout) -> Step {
        let is_gone = |(annotation, generation): &mut (String, i64)| {
            target.spec.generation >= *generation && target.spec.annotation.as_ref() != Some(annotation)
        };
        if rollout.annotated.take_if(is_gone).is_none() {
            return Continue(());
        }
        rollout.is_undone = true;
        // A person usually undoes a rollout because the new pod is failing, whereas an operator undoes it regardless.
        // So a managed workload needs stronger evidence of a failure.
        let was_failing =
            self.was_failing(rollout, if target.spec.is_managed { rollout.trial_length() } else { Duration::ZERO });
        match rollout.stage {
            Stage::Failed => {}
            Stage::Trial if was_failing && rollout.blames_value => {
                let message = "the change was undone while its new pod was not ready".to_owned();
                self.fail(target.name, rollout, Failure { cause: Cause::Interrupted, message });
            }
            // The pod that was taken away still comes back with the new value, so its trial continues.
            Stage::Trial if rollout.took_pod => {}
            Stage::Trial if !rollout.halts.is_empty() => rollout.enter(Stage::Failed, self.clock.now),
            _ => return Break(Outcome::Undone),
        }
        Continue(())
    }

    /// Makes a request for this rollout, unless the last one was refused a short while ago.
    pub(super) fn request_for(&mut self, name: &str, rollout: &Rollout, request: Request) {
        if rollout.refusal.as_ref().is_none_or(|refusal| self.clock.has_reached(refusal.retry_at)) {
            self.request(name, request);
        }
    }

    /// Removes a pod, but only after the watch shows that the previously removed pod is gone.
    pub(super) fn remove_pod(&mut self, target: Target, rollout: &Rollout, pod: &Pod) {
        if target.workload.live().all(|pod| rollout.removed.as_ref() != Some(&pod.uid)) {
            self.request_for(target.name, rollout, method::removal(pod));
        }
    }

    /// Lists the workloads that still have a trial's `minReadySeconds`, although they have no old pod left for it to
    /// protect.
    pub(super) fn find_leftovers(&mut self) {
        for (name, workload) in self.workloads {
            let Some(spec) = workload.spec.as_ref().filter(|spec| spec.min_ready == MinReady::SetByEngine) else {
                continue;
            };
            let rollout = self.ledger.rollouts.get(name);
            let is_in_use = rollout.is_some_and(|it| !matches!(it.stage, Stage::Failed | Stage::Replacing));
            if !spec.is_updating && !is_in_use {
                self.plan.leftovers.push(name.clone());
            }
        }
    }
}

/// If the API server's reply or the watches show that the request has taken effect, returns the workload's generation
/// that includes the effect.
pub(super) fn applied(target: Target, rollout: &Rollout, request: &Request) -> Option<i64> {
    let is_observed = match request {
        Request::Evict { uid, .. } | Request::Delete { uid, .. } => target.workload.live().all(|pod| pod.uid != *uid),
        Request::Confirm { .. } => false,
        Request::Patch { annotation: Edit::Set(text), .. } => target.spec.annotation.as_ref() == Some(text),
        Request::Patch { annotation: Edit::Remove, .. } => target.spec.annotation.is_none(),
        Request::Patch { annotation: Edit::Keep, .. } => target.spec.min_ready != MinReady::SetByEngine,
    };
    rollout.confirmed.or(is_observed.then_some(target.spec.generation))
}

impl Rollout {
    fn note_annotation(&mut self, request: &Request, generation: i64) {
        if let Request::Patch { annotation: Edit::Set(text), .. } = request {
            self.annotated = Some((text.clone(), generation));
        }
    }
}
