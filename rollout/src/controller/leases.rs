//! Imports the records that release 0.3.0 kept in Leases: one Lease for each workload, with JSON in an annotation.
//!
//! A Lease is deleted once its record is in a Rotation. A record that cannot be read halts its workload's Secrets, and its
//! Lease is kept for a person to look at.

use std::time::Duration;

use downward_csi_api::{Api, Permission, collection};
use downward_csi_model::change::{Change, Revision};
use downward_csi_model::pod::Metadata;
use downward_csi_model::source::Owner;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::core::Request;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;

use super::monitor::Monitor;
use crate::kinds;
use crate::plan::{
    Before, Cause, Ended, Event, Failure, Ledger, Outcome, Progress, Reason, Rollout, Settings, Stage, Workload,
    Workloads,
};

/// The prefix of a Lease's name. The workload's UID follows it.
const PREFIX: &str = "rollout-";
const RECORD: &str = "downward.csi/rollout";
/// Marks a Lease whose unreadable record has been turned into a halt.
const IMPORTED: &str = "downward.csi/imported";
const RETRY: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Lease {
    pub name: String,
    /// The rollout record in the Lease, or `None` if it cannot be read.
    record: Option<Record>,
}

#[derive(Clone, Deserialize)]
struct Record {
    format: u32,
    workload: Subject,
    phase: Phase,
    change: Change,
    /// The pod template's annotation.
    stamp: Option<String>,
    started: Timestamp,
    /// Every version that the workload has been rolled for.
    covered: Change,
}

#[derive(Clone, Deserialize)]
struct Subject {
    namespace: String,
    #[serde(flatten)]
    owner: Owner,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Phase {
    /// The template may not have the annotation yet.
    Starting,
    Rolling,
    Halted {
        failure: Cause,
        message: String,
    },
    Over,
}

fn requests(namespace: &str) -> (Request, Permission) {
    let needs = Permission::new("delete,list,patch", "leases.coordination.k8s.io", namespace);
    (collection("apis/coordination.k8s.io/v1", namespace, "leases"), needs)
}

/// Lists the Leases that have not been imported yet. Retries until it succeeds, because nothing may be rolled before
/// then.
pub async fn read(api: &Api, namespace: &str, monitor: &Monitor) -> Vec<Lease> {
    let (leases, needs) = requests(namespace);
    loop {
        monitor.beat();
        match api.list_metadata(&leases, &needs).await {
            Ok(all) => return all.iter().filter_map(Lease::of).collect(),
            Err(error) => tracing::warn!("cannot read the records of earlier rollouts: {error:#}"),
        }
        tokio::time::sleep(RETRY).await;
    }
}

impl Lease {
    pub fn of(metadata: &Metadata) -> Option<Self> {
        let record = metadata.annotation(RECORD).and_then(|json| serde_json::from_str::<Record>(json).ok());
        let lease = Self { name: metadata.name.clone(), record: record.filter(|record| record.format == 1) };
        (lease.name.starts_with(PREFIX) && metadata.annotation(IMPORTED).is_none()).then_some(lease)
    }

    pub fn workload_uid(&self) -> &str {
        &self.name[PREFIX.len()..]
    }

    /// The workload's namespace, if the record can be read.
    pub fn namespace(&self) -> Option<&str> {
        self.record.as_ref().map(|record| &*record.workload.namespace)
    }

    /// Adds the record to the ledger, unless the ledger has a later record. Returns an Event if the record cannot be
    /// read.
    pub fn import(
        &self,
        workloads: &Workloads,
        ledger: &mut Ledger,
        settings: &Settings,
        now: Timestamp,
    ) -> Option<Event> {
        let workload = workloads.values().find(|workload| workload.owner.uid == self.workload_uid());
        let owner = workload.map(|it| &it.owner).or(self.record.as_ref().map(|it| &it.workload.owner))?;
        let name = kinds::name_of(owner);
        if ledger.rollouts.contains_key(&name) || ledger.secrets.values().any(|secret| secret.ended.contains_key(&name))
        {
            return None;
        }
        let (mut rollout, event) = match &self.record {
            Some(record) => (record.import(&name, workload, ledger)?, None),
            None => {
                let rollout = self.halt_for_unreadable(workload?, now);
                let message = rollout.failure.as_ref().map(|failure| failure.message.clone()).unwrap_or_default();
                (rollout, Some(Event { workload: name.clone(), reason: Reason::RolloutHalted, message }))
            }
        };
        let spec = workload.and_then(|workload| workload.spec.as_ref());
        rollout.trial_seconds = spec.map_or(settings.trial, |spec| settings.trial_length(spec)).as_secs();
        (rollout.owner, rollout.since, rollout.blames_value) = (owner.clone(), now, true);
        rollout.progress = Progress { at: now, ..Progress::default() };
        rollout.cutoff = rollout.before.cutoff.clone();
        for object in rollout.change.objects() {
            let secret = ledger.secrets.entry(object.clone()).or_default();
            if rollout.stage == Stage::Failed {
                rollout.halts.insert(object.clone());
                secret.last_failed = Some(name.clone());
            }
        }
        ledger.rollouts.insert(name, rollout);
        event
    }

    /// Builds a failed rollout to replace an unreadable record, which may have been a halt. The workload's annotation
    /// names the Secrets that the record may have covered.
    fn halt_for_unreadable(&self, workload: &Workload, now: Timestamp) -> Rollout {
        let spec = workload.spec.as_deref();
        let mut change = Change::parse(spec.and_then(|spec| spec.annotation.as_deref()).unwrap_or_default());
        change.extend(workload.wanted().iter().cloned());
        if change.is_empty() {
            change.extend(spec.into_iter().flat_map(|spec| &spec.uses).map(|it| (it.clone(), Revision::Version(0))));
        }
        let message =
            format!("the record of its last rollout, in the Lease {}, cannot be read and counts as a halt", self.name);
        Rollout {
            stage: Stage::Failed,
            before: Before::new(workload.live().filter(|pod| pod.is_ready() && pod.crash.is_none()), &change, now),
            started: now,
            change,
            failure: Some(Failure { cause: Cause::Unreadable, message }),
            ..Rollout::default()
        }
    }

    /// Deletes the Lease, or marks it if its record cannot be read. Call this once the ledger has been stored.
    pub async fn retire(&self, api: &Api, namespace: &str) -> anyhow::Result<()> {
        let (leases, needs) = requests(namespace);
        let mark = Patch::Merge(json!({"metadata": {"annotations": {IMPORTED: "as a halt"}}}));
        let request = match self.record {
            Some(_) => leases.delete(&self.name, &DeleteParams::default()),
            None => leases.patch(&self.name, &PatchParams::default(), &mark),
        };
        api.send::<IgnoredAny>(request, &needs).await.map(drop)
    }
}

impl Record {
    /// Imports the record. Returns the rollout if it is still in progress, and adds a finished one directly to the
    /// ledger.
    fn import(&self, name: &str, workload: Option<&Workload>, ledger: &mut Ledger) -> Option<Rollout> {
        let spec = workload.and_then(|workload| workload.spec.as_ref());
        let has_annotation = spec.is_some_and(|spec| spec.annotation == self.stamp);
        let (stage, failure) = match &self.phase {
            Phase::Halted { failure, message } => {
                (Stage::Failed, Some(Failure { cause: *failure, message: message.clone() }))
            }
            Phase::Starting | Phase::Rolling if has_annotation => (Stage::Trial, None),
            // The template was never changed, so the workload simply gets a trial.
            Phase::Starting => return None,
            Phase::Rolling | Phase::Over => {
                for object in self.covered.objects().filter(|_| workload.is_some()) {
                    let ended = Ended {
                        uid: self.workload.owner.uid.clone(),
                        outcome: if has_annotation { Outcome::StillBehind } else { Outcome::Undone },
                        change: self.covered.only(object),
                        is_final: true,
                        started: self.started,
                        ended: self.started,
                        ..Ended::default()
                    };
                    ledger.secrets.entry(object.clone()).or_default().ended.insert(name.to_owned(), ended);
                }
                return None;
            }
        };
        let old = workload.into_iter().flat_map(Workload::live).filter(|pod| pod.annotation != self.stamp);
        let before = Before::new(old.filter(|pod| pod.created <= self.started), &self.change, self.started);
        Some(Rollout {
            stage,
            failure,
            change: self.change.clone(),
            before: Before { ready: spec.map_or(0, |spec| spec.replicas), ..before },
            started: self.started,
            took_pod: spec.is_some_and(|spec| spec.max_unavailable > 0),
            annotated: self.stamp.clone().zip(spec.map(|spec| spec.generation)).filter(|_| has_annotation),
            streak: 1,
            ..Rollout::default()
        })
    }
}

#[cfg(test)]
mod tests;
