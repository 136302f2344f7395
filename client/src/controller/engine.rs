//! One pass of the controller. It acts on what is, and not on what has happened, so it misses nothing while it is down.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use anyhow::Result;
use downward_csi_model::change::Change;

use super::cluster::{Behind, Cluster, wanted_by};
use super::record::{Phase, Record};
use super::start::QUIET;
use super::state::{Engine, Now};

/// Between two reads of a workload, by the phase of its rollout. The last only finds out whether it has been deleted.
const WHILE_GOING: Duration = Duration::from_millis(500);
const WHILE_HALTED: Duration = Duration::from_secs(10);
const WHEN_OVER: Duration = Duration::from_secs(3600);
/// So that thousands of old records never delay a rollout.
const OLD_RECORDS_IN_A_PASS: usize = 10;

impl Engine {
    /// 1. Note what the nodes report.
    /// 2. Take each rollout a step further.
    /// 3. Start those that are due.
    ///
    /// A workload that cannot be read or changed holds up no other. The pass fails only if the records are in doubt.
    pub async fn pass(&mut self, cluster: &impl Cluster, behind: &[Behind], now: Now) -> Result<()> {
        if self.is_in_doubt {
            self.records = cluster.records().await?.into_iter().map(|it| (it.workload.owner.uid.clone(), it)).collect();
            self.is_in_doubt = false;
        }
        // 1.
        self.note(behind, now);
        // 2.
        let is_due = |record: &&Record| {
            let next_look = self.memories.get(&record.workload.owner.uid).and_then(|memory| memory.next_look);
            next_look.is_none_or(|time| time <= now.instant)
        };
        let (over, open): (Vec<_>, Vec<_>) =
            self.records.values().filter(is_due).partition(|it| it.phase == Phase::Over);
        for record in Vec::from_iter(open.into_iter().chain(over.into_iter().take(OLD_RECORDS_IN_A_PASS)).cloned()) {
            let pause = match record.phase {
                Phase::Starting | Phase::Rolling => WHILE_GOING,
                Phase::Halted { .. } => WHILE_HALTED,
                Phase::Over => WHEN_OVER,
            };
            self.memory(&record.workload).next_look = Some(now.instant + pause);
            let followed = self.follow(cluster, record, now).await;
            self.bear(followed)?;
        }
        // 3.
        let waiting = self.waiting(cluster, behind, now).await;
        self.summary.waiting = waiting.len();
        for workload in waiting {
            let started = self.start_if_due(cluster, workload, now).await;
            self.bear(started)?;
        }
        self.summary.rolling = self.records.values().filter(|record| record.is_going()).count();
        let halted = self.records.values().filter_map(|Record { workload, phase, .. }| match phase {
            Phase::Halted { failure, .. } => Some((format!("{}/{workload}", workload.namespace), *failure)),
            _ => None,
        });
        self.summary.halted = halted.collect();
        Ok(())
    }

    /// When a rollout is to be looked at, or an object will have been quiet for long enough.
    pub fn due_times(&self) -> impl Iterator<Item = Instant> {
        let looks = self.memories.values().filter_map(|memory| memory.next_look);
        looks.chain(self.changed_at.values().map(|time| *time + QUIET))
    }

    fn bear(&self, result: Result<()>) -> Result<()> {
        match result {
            Err(error) if !self.is_in_doubt => tracing::warn!("{error:#}"),
            result => result?,
        }
        Ok(())
    }

    fn note(&mut self, behind: &[Behind], now: Now) {
        let mut reported = HashMap::<_, Change>::new();
        for Behind { workload, pods } in behind {
            reported.entry(workload.namespace.clone()).or_default().extend(wanted_by(pods).iter().cloned());
        }
        for (namespace, change) in &reported {
            let is_new = |item: &&_| self.reported.get(namespace).is_none_or(|earlier| !earlier.covers(item));
            let new =
                change.iter().filter(is_new).map(|(object, _)| ((namespace.clone(), object.clone()), now.instant));
            self.changed_at.extend(new);
        }
        self.changed_at
            .retain(|(namespace, object), _| reported.get(namespace).is_some_and(|it| it.of(object).next().is_some()));
        self.reported = reported;

        let pods: HashMap<_, _> = behind.iter().map(|it| (&it.workload.owner.uid, &it.pods)).collect();
        let known: HashSet<_> = pods.keys().copied().chain(self.records.keys()).collect();
        self.memories.retain(|uid, _| known.contains(uid));
        for uid in known {
            let memory = self.memories.entry(uid.clone()).or_default();
            let pods = pods.get(uid).map_or(&[][..], |pods| pods);
            if memory.behind != pods {
                (memory.behind, memory.next_try) = (pods.to_vec(), None);
                memory.next_look.take_if(|_| self.records.get(uid).is_some_and(Record::is_halted));
            }
            if pods.is_empty() {
                (memory.waiting_since, memory.told) = (None, None);
            }
        }
    }
}
