//! Decides when a workload that is behind is rolled.

use std::time::Duration;

use anyhow::Result;
use downward_csi_model::change::{Change, Lag, Revision};
use downward_csi_model::source::ObjectName;

use super::cluster::{Behind, Cluster, Member, wanted_by};
use super::follow::revert_of;
use super::record::{FORMAT, Phase, Purpose, Record, Subject};
use super::state::{Engine, Now};

/// How long a workload's objects must have had no change, so that changes which come together share a rollout.
pub const QUIET: Duration = Duration::from_secs(5);
/// How long it waits for that at most.
pub const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Between two reads of a workload that could not be rolled, unless its pods change.
const RETRY: Duration = Duration::from_secs(15);

const OTHER_KIND: &str = "only a Deployment, StatefulSet or DaemonSet can be rolled. Replace the pods yourself";
const STILL_BEHIND: &str = "it has been rolled for these versions already. Kubelet keeps an immutable object for as long \
                            as any pod on the node names it, and an operator may undo a rollout: `downward-csi restart` \
                            names the cause";

impl Engine {
    /// The workloads that need a rollout, in the order in which they get their turn. The rest are told why not.
    pub async fn waiting<'a>(&mut self, cluster: &impl Cluster, behind: &'a [Behind], now: Now) -> Vec<&'a Behind> {
        let mut waiting = Vec::new();
        for candidate @ Behind { workload, pods } in behind {
            let (wanted, record) = (wanted_by(pods), self.records.get(&workload.owner.uid).cloned());
            let is_new = record.as_ref().is_none_or(|record| record.leaves_out(&wanted));
            let is_going = record.as_ref().is_some_and(Record::is_going);
            let since = &mut self.memory(workload).waiting_since;
            *since = (is_new && !is_going).then(|| since.unwrap_or(now.instant));
            let since = since.unwrap_or(now.instant);
            if workload.resource().is_none() {
                self.leave_alone(cluster, workload, OTHER_KIND.to_owned()).await;
            } else if is_new {
                // A mended value is tried first where the bad one failed.
                let order = (!record.is_some_and(|it| it.is_halted()), since, workload.to_string());
                waiting.push((order, candidate));
            } else if record.is_some_and(|record| record.phase == Phase::Over) {
                self.leave_alone(cluster, workload, STILL_BEHIND.to_owned()).await;
            }
        }
        waiting.sort_by(|(one, _), (other, _)| one.cmp(other));
        waiting.into_iter().map(|(_, candidate)| candidate).collect()
    }

    /// 1. Wait for its objects to be quiet, and for a place.
    /// 2. Leave it alone if its new pods would fail.
    /// 3. Read it afresh, since the watch may lag, and try the change.
    /// 4. Write the record. `follow` then changes the template.
    pub async fn start_if_due(&mut self, cluster: &impl Cluster, behind: &Behind, now: Now) -> Result<()> {
        let Behind { workload, pods } = behind;
        let earlier = self.records.get(&workload.owner.uid).cloned();
        let wanted = wanted_by(pods);
        // 1.
        if !self.has_its_turn(behind, earlier.as_ref(), &wanted, now) {
            return Ok(());
        }
        self.memory(workload).next_try = Some(now.instant + RETRY);
        // 2.
        if let Some(cause) = self.danger(behind, &wanted) {
            self.leave_alone(cluster, workload, cause).await;
            return Ok(());
        }
        // 3.
        let Some(look) = cluster.look(workload).await? else { return Ok(()) };
        let still: Vec<_> =
            look.pods.iter().filter(|pod| pods.iter().any(|it| it.uid == pod.uid && it.report == pod.report)).collect();
        let is_open = earlier.as_ref().is_some_and(|it| it.phase != Phase::Over);
        let waited = self.memory(workload).waiting_since.map_or(Duration::ZERO, |since| now.instant - since);
        // Someone else's rollout is replacing these pods, as when Helm changes a Secret and the template together.
        let is_on_its_way = look.is_updating && !is_open && still.iter().all(|pod| pod.unready.is_none());
        // An object that never rests can have a newer report at every read, so in the end any report of a lack will do.
        let lacks = |pod: &Member| pod.behind().is_some_and(|report| report.lag != Lag::Blocked);
        let are_still_behind = pods.iter().all(|seen| look.pods.iter().any(|pod| pod.uid == seen.uid && lacks(pod)));
        let is_overdue = waited >= LONGEST_WAIT && !is_open && !look.is_updating && are_still_behind;
        if (wanted_by(still) != wanted && !is_overdue)
            || (is_on_its_way && look.obstacle.is_none() && waited < self.settings.timeout)
            || earlier.as_ref().is_some_and(|earlier| revert_of(earlier, &look).is_some())
        {
            return Ok(());
        }
        if let Some(obstacle) = look.obstacle {
            let cause = obstacle.replace("the pods that are listed", "the pods yourself");
            self.leave_alone(cluster, workload, cause).await;
            return Ok(());
        }
        // New pods get the newest of everything: what any pod of the namespace has reported, and what has just failed.
        let reported = self.reported.get(&workload.namespace).into_iter();
        let mut change: Change =
            reported.flat_map(|all| wanted.iter().flat_map(|(it, _)| all.of(it))).cloned().collect();
        let unfinished = earlier.iter().filter(|_| is_open).flat_map(|earlier| earlier.change.iter());
        change.extend(Vec::from_iter(unfinished.filter(|(object, _)| wanted.of(object).next().is_none()).cloned()));
        let stamp = change.to_string();
        if let Err(error) = cluster.stamp(workload, Some(&stamp), true).await {
            self.leave_alone(cluster, workload, format!("its template cannot be changed: {error:#}")).await;
            return Ok(());
        }
        // 4.
        let purpose = if earlier.as_ref().is_some_and(Record::is_going) { Purpose::Takeover } else { Purpose::Change };
        let mut covered = earlier.map(|earlier| earlier.covered).unwrap_or_default();
        covered.forget_deletions(|object| change.of(object).next().is_some());
        covered.extend(change.iter().cloned());
        let (workload, stamp, started) = (workload.clone(), Some(stamp), now.time);
        let record =
            Record { format: FORMAT, workload, phase: Phase::Starting, change, stamp, purpose, started, covered };
        self.begin(cluster, record).await
    }

    fn has_its_turn(
        &self,
        Behind { workload, pods }: &Behind,
        own: Option<&Record>,
        wanted: &Change,
        now: Now,
    ) -> bool {
        let Some(memory) = self.memories.get(&workload.owner.uid) else { return false };
        let is_quiet = |object: &ObjectName| {
            let changed_at = self.changed_at.get(&(workload.namespace.clone(), object.clone()));
            changed_at.is_some_and(|time| now.instant - *time >= QUIET)
        };
        let is_overdue = memory.waiting_since.is_some_and(|since| now.instant - since >= LONGEST_WAIT);
        // A deletion may be the first half of a replacement. And the quiet gives a halted workload's node time to report.
        let has_waited = |(object, revision): &(ObjectName, Revision)| {
            let may_hurry = *revision != Revision::Deleted && self.halted_by(object, workload).next().is_none();
            is_quiet(object) || (is_overdue && may_hurry)
        };
        if !wanted.iter().all(has_waited) || memory.next_try.is_some_and(|time| time > now.instant) {
            return false;
        }
        let is_too_soon = |record: &Record| {
            let interval = pods.iter().map(|pod| pod.min_interval).max().unwrap_or_default();
            Duration::try_from(now.time.duration_since(record.started)).unwrap_or_default() < interval
        };
        match own {
            // A new pod may be waiting for just this change, and would hold up its rollout until the timeout.
            Some(record) if record.is_going() => {
                let needs_it = |pod: &Member| {
                    pod.stamp == record.stamp && pod.unready.is_some() && record.leaves_out(&wanted_by([pod]))
                };
                record.phase == Phase::Rolling && record.purpose != Purpose::Takeover && pods.iter().any(needs_it)
            }
            Some(record) if record.phase == Phase::Over && is_too_soon(record) => false,
            _ if !own.is_some_and(Record::is_halted) && self.awaits_a_retry(workload, wanted, now) => false,
            _ => {
                let going = || self.records.values().filter(|record| record.is_going());
                going().count() < self.settings.parallel
                    && going().all(|it| it.workload.namespace != workload.namespace)
            }
        }
    }

    /// The other workloads of the namespace on which some state of `object` has failed.
    fn halted_by(&self, object: &ObjectName, workload: &Subject) -> impl Iterator<Item = &Record> {
        let is_neighbour = move |it: &Subject| it.namespace == workload.namespace && it != workload;
        self.records
            .values()
            .filter(move |it| it.is_halted() && is_neighbour(&it.workload) && it.change.of(object).next().is_some())
    }

    /// Whether a new value has yet to be tried where the last one failed. That workload may be paused, so the others wait
    /// only for as long as a few tries take.
    fn awaits_a_retry(&self, workload: &Subject, wanted: &Change, now: Now) -> bool {
        let halted = wanted.iter().flat_map(|(object, _)| self.halted_by(object, workload));
        let mut memories = halted.filter_map(|record| self.memories.get(&record.workload.owner.uid));
        memories.any(|memory| memory.waiting_since.is_some_and(|since| now.instant - since < LONGEST_WAIT))
    }

    /// Why the workload's new pods would not work.
    fn danger(&self, Behind { workload, pods }: &Behind, wanted: &Change) -> Option<String> {
        let mut neighbours = self.records.values().filter(|it| it.workload.namespace == workload.namespace);
        let failed = neighbours
            .find(|it| it.is_halted() && it.workload != *workload && wanted.iter().any(|item| it.change.covers(item)));
        let halted = failed.map(|it| format!("the change {} is halted, since it failed on {}", it.change, it.workload));
        let blocked = pods.iter().filter_map(Member::behind).find(|report| report.lag == Lag::Blocked);
        halted.or_else(|| blocked.map(|report| report.cause.clone()))
    }
}
