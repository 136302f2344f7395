//! All that the controller's decisions need of a cluster. The tests put a model behind it.

use std::time::Duration;

use anyhow::Result;
use downward_csi_model::change::settings::{MIN_INTERVAL, min_interval};
use downward_csi_model::change::{Change, Report};
use downward_csi_model::pod::Pod;

use super::record::{Record, Subject};
use crate::rollout::health;

/// The annotation of a pod template that starts a rollout. Its value, the *stamp*, lists objects and versions.
pub const ROLLED_FOR: &str = "downward.csi/rolled-for";

/// A call that fails may have had its effect all the same.
pub trait Cluster {
    async fn records(&self) -> Result<Vec<Record>>;
    async fn save(&self, record: &Record) -> Result<()>;
    async fn forget(&self, workload: &Subject) -> Result<()>;
    /// Reads the workload and then its pods. `None` if it is gone.
    async fn look(&self, workload: &Subject) -> Result<Option<Look>>;
    /// Sets [`ROLLED_FOR`], or takes it away.
    async fn stamp(&self, workload: &Subject, stamp: Option<&str>, is_dry_run: bool) -> Result<()>;
    async fn delete(&self, workload: &Subject, pod: &Member) -> Result<()>;
    /// Posts an Event.
    async fn tell(&self, workload: &Subject, is_warning: bool, reason: &'static str, message: String);
}

/// A workload as it is now.
pub struct Look {
    pub stamp: Option<String>,
    /// What keeps a new template from replacing its pods.
    pub obstacle: Option<&'static str>,
    /// Whether some pods are still of an earlier template.
    pub is_updating: bool,
    /// Whether none is, and all are available.
    pub is_rolled_out: bool,
    /// Those that are neither terminating nor finished.
    pub pods: Vec<Member>,
    pub has_terminating_pod: bool,
}

/// One pod of a workload.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub name: String,
    pub uid: String,
    pub stamp: Option<String>,
    pub report: Option<Report>,
    /// Why it is not ready.
    pub unready: Option<String>,
    pub crash_loop: Option<String>,
    pub restarts: u32,
    pub min_interval: Duration,
}

/// The pods of one workload that are behind, and have asked to be rolled.
pub struct Behind {
    pub workload: Subject,
    pub pods: Vec<Member>,
}

impl Member {
    pub fn of(pod: &Pod) -> Self {
        let metadata = &pod.metadata;
        Self {
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            stamp: metadata.annotation(ROLLED_FOR).map(str::to_owned),
            report: Report::of(pod),
            unready: (!pod.is_ready()).then(|| health::why_unready(pod)),
            crash_loop: health::crash_loop(pod),
            restarts: health::restarts(pod),
            min_interval: metadata.annotation(MIN_INTERVAL).and_then(|it| min_interval(it).ok()).unwrap_or_default(),
        }
    }

    /// Its report, if that says that it is behind.
    pub fn behind(&self) -> Option<&Report> {
        self.report.as_ref().filter(|report| report.is_behind())
    }
}

/// The versions that these pods lack.
pub fn wanted_by<'a>(pods: impl IntoIterator<Item = &'a Member>) -> Change {
    pods.into_iter().filter_map(Member::behind).flat_map(|report| report.change.iter().cloned()).collect()
}
