//! Evaluates a rollout's new pods: whether they are making progress, have failed, or have passed the trial.

use std::cmp::Reverse;
use std::time::Duration;

use super::clock::after;
use super::confirm::Confirmation;
use super::observed::{MinReady, Pod};
use super::planner::{Planner, Target};
use super::rollout::{Cause, Failure, Proof, Rollout, Stage};

/// Progress is recorded at most this often, since each record is a write of the Rotation.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(10);
/// How long kubelet may take beyond a pod's grace period to remove the pod.
const REMOVAL: Duration = Duration::from_secs(30);
/// How much later than the driver kubelet may report that a container has restarted.
const STATUS_DELAY: Duration = Duration::from_secs(10);
/// The maximum number of pods that one trial tracks.
const MAX_RUNS: usize = 8;
/// A pod that has restarted must stay ready for twice its last run, up to this long.
const LONGEST_PROOF_AFTER_RESTART: Duration = Duration::from_secs(1200);

/// How long a pod must stay ready to pass. `last_run` is how long it ran before its last restart.
pub(super) fn proof_length(trial: Duration, last_run: Duration) -> Duration {
    trial.max(last_run.saturating_mul(2).min(LONGEST_PROOF_AFTER_RESTART))
}

impl Planner<'_> {
    pub(super) fn note_progress(&self, target: Target, rollout: &mut Rollout) {
        let (new, now) = (rollout.new_pods(target.workload), self.clock.now);
        let is_proving = rollout.proof.is_some() && rollout.stage != Stage::Replacing;
        let progress = &mut rollout.progress;

        let steps = new.iter().map(|pod| u32::from(pod.is_running()) + u32::from(pod.is_ready())).sum();
        if steps > progress.steps && self.clock.has_passed(progress.at, PROGRESS_INTERVAL) {
            (progress.steps, progress.at) = (steps, now);
            progress.ready =
                new.iter().filter(|pod| pod.is_ready() && pod.annotation == target.spec.annotation).count() as u32;
            // After the trial, the deadline restarts for each further pod. For the trial pod it does not restart, even
            // if the pod is ready at times.
            progress.unready_since.take_if(|_| rollout.stage == Stage::Replacing);
        }

        if new.iter().any(|pod| pod.is_running() && !pod.is_ready()) && !is_proving {
            progress.unready_since.get_or_insert(now);
        } else if rollout.stage == Stage::Replacing || (!new.is_empty() && !new.iter().any(|pod| pod.is_running())) {
            progress.unready_since = None;
        }
        progress.has_restarts |= new.iter().any(|pod| pod.restarts > 0);

        let mut ends_of_grace =
            target.workload.pods.iter().filter(|pod| !pod.is_node_down).filter_map(|it| it.deleted_by);
        let is_stopping = ends_of_grace.any(|end| !self.clock.has_passed(end, REMOVAL));
        if std::mem::replace(&mut progress.is_stopping, is_stopping) && !is_stopping {
            progress.stopped_at = now;
        }
    }

    /// Returns the failure, if a new pod has started and then entered a crash loop or missed its deadline.
    pub(super) fn failure(&self, target: Target, rollout: &Rollout) -> Option<Failure> {
        // Just after a failed pod has restarted with a new value, its status may still show the earlier crash loop.
        let has_just_restarted = rollout.stage == Stage::Trial && rollout.is_presumed && rollout.failure.is_some();
        if has_just_restarted && !self.clock.has_passed(rollout.since, STATUS_DELAY) {
            return None;
        }
        let mut new = rollout.new_pods(target.workload);
        new.retain(|pod| pod.is_running());
        // After a trial or a failure, a pod may already have recovered from its restarts, so only an ongoing crash loop
        // counts.
        let is_first_trial = rollout.stage == Stage::Trial && rollout.failure.is_none();
        let has_crashed = |pod: &&&Pod| if is_first_trial { pod.crash.is_some() } else { pod.is_crash_looping() };
        if let Some(pod) = new.iter().find(has_crashed) {
            return Some(Failure { cause: Cause::CrashLoop, message: pod.trouble() });
        }
        let pod = new.iter().find(|pod| !pod.is_ready())?;
        let deadline = self.settings.deadline(target.spec);
        let is_proving = rollout.proof.is_some() && rollout.stage != Stage::Replacing;
        (!is_proving && self.clock.has_passed(rollout.progress.unready_since?, deadline)).then(|| {
            let message = format!("{}, and has missed its deadline of {} s", pod.trouble(), deadline.as_secs());
            Failure { cause: Cause::Timeout, message }
        })
    }

    /// Updates the rollout's [`Proof`], and returns the pods that have stayed ready for the whole trial, if any have.
    pub(super) fn prove<'a>(&self, target: Target<'a>, rollout: &mut Rollout) -> Option<Vec<&'a Pod>> {
        let new = rollout.new_pods(target.workload);
        let run = |pod: &Pod| (pod.uid.clone(), pod.restarts, pod.ready_since);
        let mut ready = Vec::from_iter(new.iter().copied().filter(|pod| pod.is_ready()));
        let is_failing = new.iter().any(|pod| pod.is_crash_looping());

        if let Some(proof) = &rollout.proof {
            let same = Vec::from_iter(ready.iter().copied().filter(|pod| proof.runs.contains(&run(pod))));
            if same.len() == proof.runs.len() && !is_failing {
                return self.clock.has_reached(proof.until).then_some(same);
            }
        }
        // After a failure, one good pod is not enough: every pod that has started must have recovered.
        let has_unready = new.iter().any(|pod| pod.is_running() && !pod.is_ready());
        if is_failing || (rollout.stage == Stage::Failed && has_unready) {
            ready.clear();
        }
        ready.sort_by_key(|pod| (Reverse(pod.restarts), pod.is_behind()));
        ready.truncate(MAX_RUNS);
        rollout.proof = ready.iter().map(|pod| pod.last_run).max().map(|last_run| {
            let length = proof_length(rollout.trial_length(), last_run);
            let runs = ready.iter().map(|pod| run(pod)).collect();
            Proof { until: after(self.clock.now, length), runs, confirmation: Confirmation::default() }
        });
        let has_passed = self.clock.has_reached(rollout.proof.as_ref()?.until);
        has_passed.then_some(ready)
    }

    /// True if something other than the programs of the new pods has kept the rollout from making progress.
    pub(super) fn is_stuck(&self, target: Target, rollout: &Rollout) -> bool {
        let is_replacing = rollout.stage == Stage::Replacing;
        let new = rollout.new_pods(target.workload);
        let awaits_program = rollout.blames_value && new.iter().any(|pod| pod.is_running() && !pod.is_ready());
        if awaits_program || rollout.progress.is_stopping || (rollout.proof.is_some() && !is_replacing) {
            return false;
        }
        // Kubernetes may wait for `minReadySeconds` between two pods.
        let between_pods = match target.spec.min_ready {
            MinReady::SetByEngine if is_replacing => self.settings.min_ready(target.spec),
            min_ready if is_replacing => min_ready.own(),
            _ => Duration::ZERO,
        };
        let last_move = rollout.progress.at.max(rollout.progress.stopped_at);
        self.clock.has_passed(after(last_move, between_pods), self.settings.stuck_after())
    }
}
