//! Takes a rollout that has a record to its end: done, halted, undone or reverted.

use std::time::Duration;

use anyhow::Result;
use downward_csi_model::change::Change;

use super::cluster::{Cluster, Look, Member, ROLLED_FOR};
use super::record::{Failure, Phase, Purpose, Record};
use super::state::{Engine, Notice, Now};
use crate::rollout::health::{PROBATION, Probation};

/// A pod in a crash loop is ready for a while at each start, so a rollout that has failed must do well for longer.
const PROBATION_AFTER_FAILURE: Duration = Duration::from_secs(60);

impl Engine {
    /// The record comes before the change of the template, so that no crash leaves a rollout that nobody follows.
    pub async fn begin(&mut self, cluster: &impl Cluster, record: Record) -> Result<()> {
        self.save(cluster, record.clone()).await?;
        self.memory(&record.workload).told = None;
        cluster.stamp(&record.workload, record.stamp.as_deref(), false).await?;
        self.confirm(cluster, record).await
    }

    async fn confirm(&mut self, cluster: &impl Cluster, record: Record) -> Result<()> {
        let (notice, message) = match record.purpose {
            Purpose::Revert => (Notice::Reverted, "its earlier pods are current again, and stay, with"),
            Purpose::Change | Purpose::Takeover => (Notice::Started, "replacing its pods, which lack"),
        };
        self.tell(cluster, &record.workload, notice, format!("{message} {}", record.change)).await;
        self.save(cluster, Record { phase: Phase::Rolling, ..record }).await
    }

    pub async fn follow(&mut self, cluster: &impl Cluster, record: Record, now: Now) -> Result<()> {
        let Some(look) = cluster.look(&record.workload).await? else {
            cluster.forget(&record.workload).await?;
            self.records.remove(&record.workload.owner.uid);
            return Ok(());
        };
        let has_stamp = look.stamp == record.stamp;
        let is_stalled = self.is_stalled(&record, &look, now);
        match record.phase {
            Phase::Over => return Ok(()),
            Phase::Starting if has_stamp => return self.confirm(cluster, record).await,
            Phase::Starting if is_stalled => {
                return self.halt(cluster, record, Failure::Timeout, "its template could not be changed".into()).await;
            }
            Phase::Starting => {
                cluster.stamp(&record.workload, record.stamp.as_deref(), false).await?;
                return self.confirm(cluster, record).await;
            }
            Phase::Rolling if !has_stamp => {
                let message = format!(
                    "something, such as an operator or a GitOps tool, has taken {ROLLED_FOR} back from its template. It \
                     is not rolled again for {}: restart it through that, or delete its pods",
                    record.change
                );
                self.tell(cluster, &record.workload, Notice::Undone, message).await;
                return self.save(cluster, Record { phase: Phase::Over, ..record }).await;
            }
            Phase::Rolling | Phase::Halted { .. } => {}
        }
        if let Some((stamp, change)) = revert_of(&record, &look) {
            let (phase, purpose) = (Phase::Starting, Purpose::Revert);
            return self.begin(cluster, Record { phase, purpose, stamp, change, ..record }).await;
        }

        let new = || look.pods.iter().filter(|pod| pod.stamp == record.stamp);
        if record.phase == Phase::Rolling {
            // The pods that a revert keeps may have restarted at any time in their lives.
            if let Some(cause) =
                new().find_map(|pod| pod.crash_loop.clone()).filter(|_| record.purpose != Purpose::Revert)
            {
                return self.halt(cluster, record, Failure::CrashLoop, cause).await;
            }
            if is_stalled {
                let cause = new().find_map(|pod| pod.unready.as_deref()).unwrap_or("not every pod has been replaced");
                let cause = format!("it has made no progress in {:?}, and {cause}", self.settings.timeout);
                return self.halt(cluster, record, Failure::Timeout, cause).await;
            }
        }
        if let Some(pod) = broken_pod(&record, &look).filter(|_| has_stamp) {
            cluster.delete(&record.workload, pod).await?;
            let message = format!("pod {} was unready and behind, and a StatefulSet replaces no such pod", pod.name);
            self.tell(cluster, &record.workload, Notice::PodDeleted, message).await;
            return Ok(());
        }
        if self.has_proved_itself(&record, &look, now) {
            let message = format!("its pods are ready, with {}", record.change);
            self.tell(cluster, &record.workload, Notice::Finished, message).await;
            let mut record = Record { phase: Phase::Over, ..record };
            let lacks = |object: &_| {
                look.pods.iter().filter_map(Member::behind).any(|it| it.change.of(object).next().is_some())
            };
            record.covered.forget_deletions(|object| !lacks(object));
            return self.save(cluster, record).await;
        }
        Ok(())
    }

    async fn halt(&mut self, cluster: &impl Cluster, record: Record, failure: Failure, cause: String) -> Result<()> {
        let message = format!(
            "the rollout for {} has failed: {cause}. No other workload is rolled for that. Mend or revert the change",
            record.change
        );
        self.tell(cluster, &record.workload, Notice::Halted, message).await;
        self.save(cluster, Record { phase: Phase::Halted { failure, message: cause }, ..record }).await
    }

    /// Whether no further new pod has become ready for the whole of the timeout.
    fn is_stalled(&mut self, record: &Record, look: &Look, now: Now) -> bool {
        let ready = look.pods.iter().filter(|pod| pod.stamp == record.stamp && pod.unready.is_none()).count();
        let progress = &mut self.memory(&record.workload).progress;
        progress.take_if(|(most, _)| *most < ready);
        let since = progress.get_or_insert((ready, now.instant)).1;
        // A short timeout must not end the probation.
        now.instant - since >= self.settings.timeout + if look.is_rolled_out { PROBATION * 2 } else { Duration::ZERO }
    }

    fn has_proved_itself(&mut self, record: &Record, look: &Look, now: Now) -> bool {
        // To undo a failed rollout proves nothing about the change, unless the pods have got that in another way.
        let has_the_change = |pod: &Member| match look.stamp == record.stamp {
            true => pod.stamp == record.stamp,
            false => pod.behind().is_none(),
        };
        let probation = &mut self.memory(&record.workload).probation;
        if !look.is_rolled_out || look.pods.iter().any(|pod| pod.unready.is_some() || !has_the_change(pod)) {
            *probation = Probation::default();
            return false;
        }
        let runs = look.pods.iter().map(|pod| (pod.uid.clone(), pod.restarts)).collect();
        probation.served(runs, now.instant) >= if record.is_halted() { PROBATION_AFTER_FAILURE } else { PROBATION }
    }
}

/// If an object has gone back to what the pods of an earlier template have: their stamp, and the object's version now.
/// With that stamp, Kubernetes keeps those pods and drops the others.
pub fn revert_of(record: &Record, look: &Look) -> Option<(Option<String>, Change)> {
    let earlier = look.pods.iter().filter(|pod| pod.stamp != record.stamp && record.phase != Phase::Over);
    earlier.into_iter().find_map(|pod| {
        let caught_up = &pod.report.as_ref().filter(|report| !report.is_behind())?.change;
        // A container that has restarted has caught up too, but with the very versions of the rollout.
        let is_later =
            caught_up.iter().any(|item| record.change.of(&item.0).next().is_some() && !record.change.covers(item));
        let mut its_like = look.pods.iter().filter(|other| other.stamp == pod.stamp);
        // A pod that is starting may be behind too, and not have been reported yet.
        let is_current = |it: &Member| it.report.as_ref().map_or(it.unready.is_none(), |report| !report.is_behind());
        (is_later && pod.unready.is_none() && its_like.all(is_current)).then(|| (pod.stamp.clone(), caught_up.clone()))
    })
}

/// A StatefulSet waits for ever for a pod that is not ready, even if its template has moved on (kubernetes#67250). Such
/// pods go one at a time, the lowest first, and each only when its predecessor's replacement is ready.
fn broken_pod<'a>(record: &Record, look: &'a Look) -> Option<&'a Member> {
    let unready = || look.pods.iter().filter(|pod| pod.unready.is_some());
    let is_replacing = look.has_terminating_pod || unready().any(|pod| pod.stamp == record.stamp);
    let broken = unready().filter(|pod| pod.behind().is_some()).min_by_key(|pod| (pod.name.len(), &pod.name));
    broken.filter(|_| record.workload.resource() == Some("statefulsets") && !is_replacing)
}
