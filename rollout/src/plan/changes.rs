//! Updates the ledger's Secrets from the nodes' reports and from users' requests to resume.

use std::collections::BTreeMap;
use std::time::Duration;

use downward_csi_model::change::Change;
use downward_csi_model::change::settings::workload;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::board::COPY_HOLD;
use super::clock::after;
use super::ledger::{Ended, Outcome, Resume, Secret};
use super::planner::{Planner, Target};
use super::settings::LONGEST_WAIT_FOR_QUIET;

/// The number of failures that are remembered for one Secret. Its copies in other namespaces consult them.
const MAX_FAILURES: usize = 8;
/// How long to wait for further reports of the same change. Nodes report one after another, and without this wait the
/// order of the workloads would depend on a race.
const TIME_FOR_LATE_REPORTS: Duration = Duration::from_secs(1);

impl Planner<'_> {
    pub(super) fn note_changes(&mut self) {
        let mut reported = BTreeMap::<ObjectName, (Change, usize)>::new();
        for wanted in self.workloads.values().map(|workload| workload.wanted()) {
            for object in wanted.objects() {
                let (versions, workloads) = reported.entry(object.clone()).or_default();
                versions.extend(wanted.of(object).cloned());
                *workloads += 1;
                self.ledger.secrets.entry(object.clone()).or_default();
            }
        }
        let now = self.clock.now;
        for (object, secret) in &mut self.ledger.secrets {
            let (versions, workloads) = reported.remove(object).unwrap_or_default();
            if !secret.reported.covers_all(&versions) {
                if now >= after(secret.changed_at, self.settings.quiet()) {
                    secret.changing_since = now;
                }
                secret.changed_at = now;
                (secret.trials.has_passed, secret.trials.took_pod_at) = (false, None);
                secret.ended.values_mut().for_each(|ended| ended.watched = None);
                // The new value is tried on the failed pod first, which costs no healthy pod. Copies of the Secret in
                // other namespaces wait for the result.
                if self.ledger.rollouts.values().any(|rollout| rollout.halts.contains(object)) {
                    secret.note_failure(now);
                }
            }
            if workloads > secret.behind {
                secret.grew_at = now;
            }
            (secret.reported, secret.behind) = (versions, workloads);
            secret.ended.retain(|name, ended| self.workloads.get(name).is_some_and(|it| it.owner.uid == ended.uid));
        }
    }

    /// True if none of these Secrets has changed within the quiet time.
    pub(super) fn is_quiet(&self, change: &Change) -> bool {
        self.ledger.secrets_of(change).all(|secret| self.is_secret_quiet(secret))
    }

    fn is_secret_quiet(&self, secret: &Secret) -> bool {
        let quiet = self.settings.quiet();
        self.clock.has_passed(secret.changed_at, quiet)
            && self.clock.has_passed(secret.grew_at, TIME_FOR_LATE_REPORTS.min(quiet))
    }

    /// True if each of these Secrets is quiet, or has kept changing for a minute since `last_start`.
    pub(super) fn has_waited_for_quiet(&self, change: &Change, last_start: Timestamp) -> bool {
        self.ledger.secrets_of(change).all(|secret| {
            self.is_secret_quiet(secret)
                || self.clock.has_passed(secret.changing_since.max(last_start), LONGEST_WAIT_FOR_QUIET)
        })
    }

    /// Acts on each `spec.resume` that is new.
    pub(super) fn resume(&mut self) {
        let mut requests = Vec::new();
        for (object, secret) in &mut self.ledger.secrets {
            if let Some(resume) = secret.control.resume.clone().filter(|resume| resume.at != secret.resumed) {
                secret.resumed.clone_from(&resume.at);
                for ended in secret.ended.values_mut() {
                    ended.streak = 0;
                    ended.is_final &= !matches!(ended.outcome, Outcome::Undone | Outcome::StillBehind);
                }
                requests.push((object.clone(), resume));
            }
        }
        for (object, Resume { skip, .. }) in requests {
            let skip = Vec::from_iter(skip.into_iter().map(|name| workload(&name).unwrap_or(name)));
            skip.iter().for_each(|name| self.skip(name, &object));
            // If a workload's size is unknown, only a person can tell that a missing pod was removed on purpose.
            let unknown =
                self.ledger.rollouts.iter_mut().filter(|(_, it)| it.is_size_unknown && it.change.has(&object));
            for (name, rollout) in unknown.filter(|(_, rollout)| rollout.halts.is_empty()) {
                rollout.before.ready = self.workloads.get(name).map_or(0, |workload| workload.live().count() as u32);
            }
            let failed = Vec::from_iter(self.ledger.halts(&object).map(|(name, _)| name.clone()));
            failed.iter().for_each(|name| self.try_again(name));
        }
    }

    fn skip(&mut self, name: &str, object: &ObjectName) {
        if self.ledger.rollouts.get(name).is_some_and(|rollout| rollout.change.has(object))
            && let Some(rollout) = self.ledger.rollouts.remove(name)
        {
            self.end(name, rollout, Outcome::Dropped);
        }
        let (Some(workload), Some(secret)) = (self.workloads.get(name), self.ledger.secrets.get_mut(object)) else {
            return;
        };
        let ended = secret.ended.entry(name.to_owned()).or_default();
        let (uid, change) = (workload.owner.uid.clone(), secret.reported.clone());
        *ended = Ended {
            uid,
            outcome: Outcome::Skipped,
            change,
            is_final: true,
            ended: self.clock.now,
            watched: None,
            ..*ended
        };
    }

    /// Gives a failed workload another trial. If a trial is not possible now, the halt ends and the next workload
    /// starts.
    fn try_again(&mut self, name: &str) {
        let Some(mut rollout) = self.ledger.rollouts.remove(name) else { return };
        let target = Target::find(self.workloads, name).filter(|target| target.can_be_rolled());
        if target.is_some_and(|target| self.pending_before(target, &rollout.change).next().is_none()) {
            (rollout.is_resumed, rollout.refusal, rollout.streak) = (true, None, 0);
            self.ledger.rollouts.insert(name.to_owned(), rollout);
        } else {
            self.end(name, rollout, Outcome::Dropped);
        }
    }
}

impl Secret {
    /// Records that the latest change has failed. Only its first failure counts, so a retry does not extend the hold.
    pub(super) fn note_failure(&mut self, now: Timestamp) {
        let failures = &mut self.trials.failures;
        if failures.iter().all(|(changed_at, _)| *changed_at != self.changed_at) {
            failures.retain(|(_, failed_at)| now < after(*failed_at, COPY_HOLD));
            failures.truncate(MAX_FAILURES - 1);
            failures.push((self.changed_at, now));
        }
    }
}
