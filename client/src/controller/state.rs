//! What the controller has in memory. Only the records outlast it: losing the rest makes it wait a little longer.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use anyhow::Result;
use downward_csi_model::change::Change;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::cluster::{Cluster, Member};
use super::record::{Failure, Record, Subject};
use crate::rollout::health::Probation;

#[derive(Clone, Copy)]
pub struct Settings {
    pub parallel: usize,
    pub timeout: Duration,
}

#[derive(Clone, Copy)]
pub struct Now {
    pub instant: Instant,
    pub time: Timestamp,
}

/// For the metrics.
#[derive(Clone, Default)]
pub struct Summary {
    /// How many workloads need a rollout that has not begun.
    pub waiting: usize,
    pub rolling: usize,
    /// Each failed rollout, as `NAMESPACE/KIND/NAME`.
    pub halted: Vec<(String, Failure)>,
    /// How many Events of each reason have been posted.
    pub told: BTreeMap<&'static str, u64>,
}

pub struct Engine {
    pub settings: Settings,
    /// By the workload's UID, like `memories`.
    pub records: BTreeMap<String, Record>,
    /// Whether the records must be read again, because a write may or may not have been stored.
    pub is_in_doubt: bool,
    pub memories: HashMap<String, Memory>,
    /// By namespace, the versions that its pods lack.
    pub reported: HashMap<String, Change>,
    /// By namespace and object, when a new version was last reported.
    pub changed_at: HashMap<(String, ObjectName), Instant>,
    pub summary: Summary,
}

#[derive(Default)]
pub struct Memory {
    /// Its pods that were behind at the last pass.
    pub behind: Vec<Member>,
    /// Until these times, there is no need to read it for its rollout, or to try to start one.
    pub next_look: Option<Instant>,
    pub next_try: Option<Instant>,
    /// Since when it has needed a rollout, and has had none going.
    pub waiting_since: Option<Instant>,
    /// The most new pods that were ready in this rollout, and when that was reached.
    pub progress: Option<(usize, Instant)>,
    pub probation: Probation,
    /// Why it was last left alone.
    pub told: Option<String>,
}

impl Engine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            records: BTreeMap::new(),
            is_in_doubt: true,
            memories: HashMap::new(),
            reported: HashMap::new(),
            changed_at: HashMap::new(),
            summary: Summary::default(),
        }
    }

    pub fn memory(&mut self, workload: &Subject) -> &mut Memory {
        self.memories.entry(workload.owner.uid.clone()).or_default()
    }

    pub async fn save(&mut self, cluster: &impl Cluster, record: Record) -> Result<()> {
        // First, since a write that fails may have been stored, and must then be followed at once.
        let memory = self.memory(&record.workload);
        (memory.next_look, memory.next_try, memory.progress, memory.probation) = Default::default();
        self.is_in_doubt = true;
        cluster.save(&record).await?;
        self.is_in_doubt = false;
        self.records.insert(record.workload.owner.uid.clone(), record);
        Ok(())
    }

    pub async fn tell(&mut self, cluster: &impl Cluster, workload: &Subject, notice: Notice, message: String) {
        let (is_warning, reason) = match notice {
            Notice::Started => (false, "RolloutStarted"),
            Notice::Finished => (false, "RolloutFinished"),
            Notice::Reverted => (false, "RolloutReverted"),
            Notice::PodDeleted => (false, "BrokenPodDeleted"),
            Notice::Halted => (true, "RolloutHalted"),
            Notice::Undone => (true, "RolloutUndone"),
            Notice::NotRolled => (true, "NotRolled"),
        };
        *self.summary.told.entry(reason).or_default() += 1;
        cluster.tell(workload, is_warning, reason, message).await;
    }

    /// Says why, unless that was the last thing said.
    pub async fn leave_alone(&mut self, cluster: &impl Cluster, workload: &Subject, cause: String) {
        if self.memory(workload).told.replace(cause.clone()).as_ref() != Some(&cause) {
            self.tell(cluster, workload, Notice::NotRolled, format!("its pods are behind, but {cause}")).await;
        }
    }
}

/// The kinds of Event.
pub enum Notice {
    Started,
    Finished,
    Reverted,
    PodDeleted,
    Halted,
    Undone,
    NotRolled,
}
