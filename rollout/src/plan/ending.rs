//! Records that a rollout has failed or ended, and watches the new pods for a while after the end.

use std::collections::BTreeMap;

use downward_csi_model::change::Change;
use downward_csi_model::source::ObjectName;

use super::ledger::{Ended, Outcome};
use super::observed::Pod;
use super::output::Reason;
use super::planner::{Planner, Target, listed, versions};
use super::rollout::{Before, Cause, Cutoff, Failure, Rollout, Stage};
use super::settings::WATCH_PERIOD;

impl Planner<'_> {
    pub(super) fn fail(&mut self, name: &str, rollout: &mut Rollout, failure: Failure) {
        let now = self.clock.now;
        // If the pod had already failed, do not blame another Secret that was added to the rollout for the retry.
        if rollout.blames_value && !rollout.is_halted_at_no_cost() {
            rollout.halts.extend(rollout.change.objects().cloned());
        }
        for object in &rollout.halts {
            let secret = self.ledger.secrets.entry(object.clone()).or_default();
            secret.last_failed = Some(name.to_owned());
            secret.note_failure(now);
        }
        rollout.enter(Stage::Failed, now);
        (rollout.failure, rollout.proof) = (Some(failure), None);
        if !rollout.halts.is_empty() {
            let failed = versions(&self.failed_versions(name, rollout));
            let message = format!("{failed} has failed: {}", self.advice_on_halt(name, rollout));
            self.post(name, Reason::RolloutHalted, message);
        }
    }

    /// Returns the versions on which the rollout's pod failed. If the pod started after a further write, these are the
    /// newest versions rather than the rollout's own.
    fn failed_versions(&self, name: &str, rollout: &Rollout) -> Change {
        let Some(workload) = self.workloads.get(name) else { return rollout.change.clone() };
        let wanted = workload.wanted();
        let has_failed_on_newest = |pod: &&Pod| pod.is_running() && !pod.is_ready() && self.has_newest(pod, &wanted);
        match rollout.new_pods(workload).iter().any(has_failed_on_newest) {
            true => self.newest(&wanted, &rollout.change),
            false => rollout.change.clone(),
        }
    }

    /// Records the end of a rollout that has been taken out of the ledger.
    pub(super) fn end(&mut self, name: &str, rollout: Rollout, outcome: Outcome) {
        // Only a new annotation is certain to replace every pod. Without an annotation, a pod whose report arrives late
        // still needs a rollout.
        let is_final = match outcome {
            Outcome::Done => rollout.annotated.is_some(),
            Outcome::StillBehind | Outcome::Undone | Outcome::Skipped => true,
            Outcome::Reverted | Outcome::Dropped => false,
        };
        let workload = self.workloads.get(name);
        let is_watched = outcome == Outcome::Done && rollout.blames_value;
        let watched = workload.filter(|_| is_watched).map(|workload| Cutoff::after(workload.live()));
        let Rollout { owner, started, streak, change, .. } = &rollout;
        let ended = self.clock.now;
        // A refused request changed nothing, so keep the record of the previous rollout.
        if rollout.stage != Stage::Refused {
            self.ledger.edit(change, |object, secret| {
                let (uid, change, watched) = (owner.uid.clone(), change.only(object), watched.clone());
                let record =
                    Ended { uid, outcome, change, is_final, started: *started, ended, streak: *streak, watched };
                secret.ended.insert(name.to_owned(), record);
            });
        }
        match outcome {
            Outcome::Done | Outcome::Reverted if workload.is_some() => {
                let what = match rollout.has_recovered {
                    true => format!("the newest value of {}", listed(change.objects().map(ObjectName::short))),
                    false => versions(change),
                };
                // Old pods can remain, for example if the Secret was opted out after the trial pod was evicted.
                let is_left = |pod: &Pod| !rollout.before.cutoff.is_new(pod) && !self.has_newest(pod, change);
                let message = match outcome == Outcome::Done && workload.is_some_and(|it| it.live().any(is_left)) {
                    true => format!(
                        "its new pods are ready, with {what}. Its other pods are no longer reported as behind, so \
                         they are kept"
                    ),
                    false => format!("its pods are ready, with {what}"),
                };
                self.post(name, Reason::RolloutFinished, message);
            }
            Outcome::Undone => self.post(name, Reason::RolloutUndone, self.undone(change)),
            _ => {}
        }
    }

    /// Halts a Secret if a pod of a recently finished rollout is in a crash loop.
    pub(super) fn watch_finished_pods(&mut self) {
        let mut failed = BTreeMap::<String, (Change, Ended, Failure)>::new();
        for (object, secret) in &mut self.ledger.secrets {
            if secret.ended.values().all(|ended| ended.watched.is_none()) {
                continue;
            }
            let open = self.ledger.rollouts.values().filter(|rollout| rollout.change.has(object));
            let last = secret.ended.values().map(|ended| ended.ended).chain(open.map(|it| it.progress.at)).max();
            let is_over = self.clock.has_passed(last.unwrap_or_default(), WATCH_PERIOD);
            for (name, ended) in &mut secret.ended {
                ended.watched.take_if(|_| is_over || self.ledger.rollouts.contains_key(name));
                let (Some(watched), Some(workload)) = (&ended.watched, self.workloads.get(name)) else { continue };
                let is_failing = |pod: &&Pod| !watched.is_new(pod) && pod.is_crash_looping() && !pod.is_behind();
                if let Some(pod) = workload.live().find(is_failing).filter(|_| workload.is_enabled) {
                    let failure = Failure { cause: Cause::CrashLoop, message: pod.trouble() };
                    let (change, ..) =
                        failed.entry(name.clone()).or_insert((Change::default(), ended.clone(), failure));
                    change.extend(ended.change.iter().cloned());
                }
            }
        }
        for (name, (change, ended, failure)) in failed {
            let Some(target) = Target::find(self.workloads, &name) else { continue };
            let mut rollout = Rollout {
                owner: target.workload.owner.clone(),
                is_size_unknown: target.spec.is_size_unknown,
                before: Before::new(std::iter::empty(), &change, ended.started),
                started: ended.started,
                change,
                trial_seconds: self.settings.trial_length(target.spec).as_secs(),
                blames_value: true,
                ..Rollout::default()
            };
            self.fail(&name, &mut rollout, failure);
            self.ledger.rollouts.insert(name, rollout);
        }
    }
}
