//! Simulates one pod, as kubelet runs it and as the driver reports it. Times are seconds since the simulation began.

use std::collections::BTreeMap;
use std::time::Duration;

use downward_csi_model::change::{Change, Lag, Report, Revision};
use downward_csi_model::source::{Kind, ObjectName};
use jiff::Timestamp;

use crate::plan::{Crash, Pod};

/// How long a liveness probe that always fails takes to restart its container.
pub const LIVENESS: u64 = 45;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    CrashesAtOnce,
    /// The container exits 12 s after it has become ready.
    CrashesLate,
    NeverReady,
    FailsLiveness,
    /// The container has no readiness probe, so it counts as ready for the 2 s that it runs before it exits.
    CrashesWithoutProbe,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Value {
    pub id: u32,
    pub fault: Option<Fault>,
    /// The names of the workloads that work with this value despite its fault.
    pub spares: Vec<String>,
}

/// Each Secret's value and version, keyed by name.
pub type Secrets = BTreeMap<&'static str, (Value, u64)>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SimPod {
    pub uid: u32,
    /// The index of the pod's template in its workload's list of templates.
    pub template: usize,
    /// The pod's ordinal in a StatefulSet, or its node in a DaemonSet.
    pub slot: u32,
    pub node: u32,
    pub created: u64,
    pub gone_at: Option<u64>,
    /// When the pod's container next starts. `None` while it is running.
    pub starts_at: Option<u64>,
    pub started: Option<u64>,
    pub ready_at: Option<u64>,
    pub exits_at: Option<u64>,
    pub is_ready: bool,
    pub ready_changed: u64,
    pub exits: u32,
    pub last_run: u64,
    /// The values that the container's last run read.
    pub values: BTreeMap<&'static str, Value>,
    pub fault: Option<Fault>,
    pub report: Option<Report>,
    /// The generation of the pod's spec. `reported_generation` is the generation that kubelet has reported.
    pub generation: i64,
    pub reported_generation: i64,
}

pub fn time(seconds: u64) -> Timestamp {
    Timestamp::from_second(1_800_000_000 + seconds as i64).unwrap()
}

pub fn object(name: &str) -> ObjectName {
    ObjectName { kind: Kind::Secret, name: name.to_owned() }
}

impl Value {
    pub fn fault_in(&self, workload: &str) -> Option<Fault> {
        self.fault.filter(|_| !self.spares.iter().any(|name| name == workload))
    }
}

impl SimPod {
    pub fn is_live(&self) -> bool {
        self.gone_at.is_none()
    }

    pub fn is_healthy(&self) -> bool {
        self.is_live() && self.is_ready && self.fault.is_none()
    }

    pub fn is_available(&self, min_ready: u64, now: u64) -> bool {
        self.is_live() && self.is_ready && self.ready_changed + min_ready <= now
    }

    pub fn set_ready(&mut self, is_ready: bool, now: u64) {
        if std::mem::replace(&mut self.is_ready, is_ready) != is_ready {
            self.ready_changed = now;
        }
    }

    pub fn start(&mut self, fault: Option<Fault>, startup: u64, now: u64) {
        let (ready_after, exits_after) = match fault {
            None => (Some(startup), None),
            Some(Fault::CrashesAtOnce) => (None, Some(1)),
            Some(Fault::CrashesLate) => (Some(startup), Some(startup + 12)),
            Some(Fault::NeverReady) => (None, None),
            Some(Fault::FailsLiveness) => (Some(1), Some(LIVENESS)),
            Some(Fault::CrashesWithoutProbe) => (Some(0), Some(2)),
        };
        (self.fault, self.started, self.starts_at) = (fault, Some(now), None);
        (self.ready_at, self.exits_at) = (ready_after.map(|it| now + it), exits_after.map(|it| now + it));
    }

    /// Simulates one second of kubelet. The first restart is immediate, and the back-off then doubles from 10 s to five
    /// minutes.
    pub fn run(&mut self, now: u64) {
        self.reported_generation = self.generation;
        if self.ready_at.take_if(|time| *time <= now).is_some() {
            self.set_ready(true, now);
        }
        if self.exits_at.take_if(|time| *time <= now).is_some() {
            let back_off = if self.exits == 0 { 1 } else { (10 << (self.exits - 1).min(5)).min(300) };
            (self.exits, self.starts_at, self.ready_at) = (self.exits + 1, Some(now + back_off), None);
            self.last_run = now - self.started.unwrap();
            self.set_ready(false, now);
        }
    }

    /// Sets the pod's condition as the driver does.
    pub fn judge(&mut self, secrets: &Secrets) {
        let version = |name: &str| (object(name), Revision::Version(secrets[name].1.into()));
        let lacking = self.values.iter().filter(|(name, value)| secrets[*name].0 != **value);
        let change: Change = lacking.map(|(name, _)| version(name)).collect();
        let report = |lag, change| Some(Report { lag, change, cause: String::new() });
        if !change.is_empty() {
            self.report = report(Lag::Old, change);
        } else if let Some(earlier) = self.report.as_ref().filter(|report| report.is_behind()) {
            self.report = report(Lag::CaughtUp, earlier.change.objects().map(|it| version(&it.name)).collect());
        }
    }

    pub fn timers(&self, min_ready: u64) -> impl Iterator<Item = u64> {
        let available_at = self.is_ready.then_some(self.ready_changed + min_ready);
        [self.gone_at, self.starts_at, self.ready_at, self.exits_at, available_at].into_iter().flatten()
    }

    pub fn observe(&self, name: String, annotation: Option<String>, is_node_down: bool) -> Pod {
        let is_down = self.starts_at.is_some();
        let restarts = self.exits.saturating_sub(u32::from(is_down));
        Pod {
            name,
            uid: self.uid.to_string(),
            created: time(self.created),
            deleted_by: self.gone_at.map(time),
            node: Some(self.node.to_string()),
            is_node_down,
            annotation,
            report: self.report.clone(),
            reported_generation: Some(self.reported_generation),
            ready_since: self.is_ready.then_some(time(self.ready_changed)),
            unready_since: (!self.is_ready).then_some(time(self.ready_changed)),
            unready_reason: if self.started.is_none() { "Unschedulable".to_owned() } else { String::new() },
            has_started: self.started.is_some(),
            last_start: self.started.map(time),
            restarts,
            last_run: Duration::from_secs(self.last_run),
            crash: (self.exits >= 2).then(|| Crash { container: "main".to_owned(), exit: None, is_down }),
        }
    }
}
