//! Writes the messages that describe an open rollout's state, and that tell a user how to resolve a halt.

use downward_csi_model::change::Change;
use downward_csi_model::change::settings::AFTER;

use super::method;
use super::observed::Workload;
use super::output::{State, View};
use super::planner::{Planner, Target, versions};
use super::rollout::{Cause, Refusal, Rollout, Stage};
use super::settings::Actor;

impl Planner<'_> {
    pub(super) fn describe(&self, name: &str, rollout: &Rollout) -> View {
        let target = Target::find(self.workloads, name);
        let (state, reason) = match target {
            Some(target) => self.state(target, rollout),
            None => (State::Failed, self.advice_on_halt(name, rollout)),
        };
        let wanted = target.map(|target| target.workload.wanted()).unwrap_or_default();
        let replacing = target.filter(|_| rollout.stage == Stage::Replacing);
        let progress = replacing.map(|target| format!("{}/{}", rollout.progress.ready, target.spec.replicas));
        View {
            objects: rollout.change.objects().chain(wanted.objects()).cloned().collect(),
            trial_ends: rollout.proof.as_ref().map(|proof| proof.until).filter(|_| rollout.stage != Stage::Replacing),
            progress: progress.unwrap_or_default(),
            ..View::new(name, state, reason)
        }
    }

    fn state(&self, target: Target, rollout: &Rollout) -> (State, String) {
        let seconds = rollout.trial_seconds;
        // A PodDisruptionBudget's status lags behind the pods, so it often refuses the next eviction for a moment.
        let is_lasting = |it: &&Refusal| {
            rollout.stage != Stage::Replacing || self.clock.has_passed(it.since, self.settings.stuck_after())
        };
        match (&rollout.stage, rollout.refusal.as_ref().filter(is_lasting)) {
            (Stage::Failed, _) if rollout.proof.is_some() && !rollout.is_superseded(target.workload) => {
                (State::Trial, "the pod that failed is ready again, and must stay so".to_owned())
            }
            (Stage::Failed, _) if !rollout.halts.is_empty() => {
                (State::Failed, self.advice_on_halt(target.name, rollout))
            }
            (_, Some(refusal)) => (State::Stuck, refusal.message.clone()),
            (Stage::Failed, _) => {
                let failure = rollout.failure.as_ref().map_or("", |failure| &failure.message);
                (State::Stuck, format!("{failure}. The workload was already unhealthy, so this failure halts nothing"))
            }
            (Stage::Reverting { .. }, _) => {
                (State::Reverting, "the change was reverted, so the old pods are kept".to_owned())
            }
            (Stage::Trial, _) if self.is_confirmation_overdue(rollout) => (
                State::Stuck,
                "kubelet has not reported on the trial pod since the trial ended: check its node".to_owned(),
            ),
            (Stage::Trial | Stage::Replacing, _) if self.is_stuck(target, rollout) => {
                (State::Stuck, target.workload.trouble())
            }
            (Stage::Passed { .. } | Stage::Replacing, _) => {
                (State::Rolling, "its trial has passed, and its other pods are being replaced".to_owned())
            }
            (Stage::Starting { .. } | Stage::Refused | Stage::Trial, _) => {
                (State::Trial, format!("a new pod must become ready, and stay so for {seconds} s"))
            }
        }
    }

    /// Returns a message that gives the cause of a failure, followed by what to do about it.
    pub(super) fn advice_on_halt(&self, name: &str, rollout: &Rollout) -> String {
        let mut text = rollout.failure.as_ref().map(|failure| failure.message.clone()).unwrap_or_default();
        let target = Target::find(self.workloads, name);
        let surges = target.is_some_and(|target| method::min_ready_for_surge(target, self.settings).is_some());
        let has_failed_pod = target.is_some_and(|target| !rollout.own_pods(target.workload).is_empty());
        let can_retry = target.is_some_and(Target::can_be_rolled) && (surges || has_failed_pod);
        text += &match (self.settings.actor, rollout.halts.first()) {
            (Actor::Controller, Some(object)) if can_retry => format!(". Fix or revert {}", object.short()),
            (Actor::Controller, Some(object)) => {
                let object = object.short();
                format!(
                    ". A new value cannot be tried on this workload now: revert {object}, or fix it and run `downward-csi resume {object}`"
                )
            }
            _ => String::new(),
        };
        if let Some(refusal) = &rollout.refusal {
            text += &format!(". The next trial cannot begin: {}", refusal.message);
        }
        if rollout.failure.as_ref().is_some_and(|failure| !matches!(failure.cause, Cause::CrashLoop | Cause::Timeout)) {
            return text;
        }
        let has_old_pod = target.is_some_and(|it| it.workload.live().any(|pod| !rollout.before.cutoff.is_new(pod)));
        if surges && has_old_pod && name.starts_with("deployment/") {
            text +=
                ". If the new pod needs something that the old one holds, such as a lock, use the strategy Recreate";
        }
        let is_waiting_server = |(other, workload): &(&String, &Workload)| {
            other.starts_with("statefulset/")
                && *other != name
                && workload.wanted().objects().any(|it| rollout.change.has(it))
        };
        if let Some((server, _)) = self.workloads.iter().find(is_waiting_server) {
            text += &format!(
                ". If {name} cannot work until {server} has the new value, annotate it with {AFTER}: {server} and run `downward-csi resume`"
            );
        }
        text
    }

    pub(super) fn undone(&self, change: &Change) -> String {
        format!(
            "the change was undone: something, such as an operator or a GitOps tool, has removed {} from its \
             template. It is not rolled again for {}: restart it through that tool, or delete its pods",
            self.settings.actor.annotation(),
            versions(change)
        )
    }
}
