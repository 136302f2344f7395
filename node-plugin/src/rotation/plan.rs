//! Chooses the workloads that `restart` rolls, and follows the replacement of their pods. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use super::object::Version;
use super::rows::{Replacement, Row, State};
use super::workload::Workload;

/// What to do about a workload that has an `old` or `untracked` holder.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Roll it. This is its plural in the group `apps`.
    Roll(&'static str),
    /// Do nothing, for this reason.
    LeaveAlone(String),
}

/// The workloads that this run of `restart` has rolled.
#[derive(Default)]
pub struct Plan(BTreeMap<Workload, Rolled>);

struct Rolled {
    /// The object when the workload was rolled.
    version: Option<Version>,
    /// The UIDs of the workload's holders at that time. They were listed after `version` was read, so any other pod of
    /// the workload was created after that version was written.
    pods: BTreeSet<String>,
}

impl Plan {
    /// A step for each workload that needs one. `version` is `None` if the object does not exist.
    pub fn steps(&self, rows: &[Row], version: Option<&Version>) -> Vec<(Workload, Step)> {
        let mut by_workload: BTreeMap<_, Vec<_>> = BTreeMap::new();
        // A pod that is terminating goes without any help.
        for row in rows.iter().filter(|row| !row.is_terminating) {
            by_workload.entry(&row.workload).or_default().push(row);
        }
        by_workload.retain(|workload, rows| {
            // If the object changes again, a second rollout waits for the first. Otherwise an object that changes all
            // the time would start a rollout with every look at the cluster.
            let is_in_hand = self.0.get(workload).is_some_and(|rolled| {
                rolled.version.as_ref() == version || rows.iter().any(|row| rolled.pods.contains(&row.pod_uid))
            });
            !is_in_hand && rows.iter().any(|row| matches!(row.state, State::Old | State::Untracked))
        });
        by_workload.into_iter().map(|(workload, rows)| (workload.clone(), step(workload, &rows, version))).collect()
    }

    /// Notes that the workload was rolled, given the rows and the version from which that was decided.
    pub fn note_rolled(&mut self, workload: &Workload, rows: &[Row], version: Option<&Version>) {
        let pods = rows.iter().filter(|row| row.workload == *workload).map(|row| row.pod_uid.clone()).collect();
        self.0.insert(workload.clone(), Rolled { version: version.cloned(), pods });
    }

    /// Sets `replacement` in the rows of rolled workloads. A row that the driver tracks keeps the driver's word.
    pub fn mark(&self, rows: &mut [Row], version: Option<&Version>) {
        for row in rows.iter_mut().filter(|row| !row.route.is_tracked()) {
            row.replacement = self.0.get(&row.workload).map(|rolled| {
                let is_new = rolled.version.as_ref() == version && !rolled.pods.contains(&row.pod_uid);
                if is_new { Replacement::Done } else { Replacement::Awaited }
            });
        }
    }
}

fn step(workload: &Workload, rows: &[&Row], version: Option<&Version>) -> Step {
    let blocked = rows.iter().find_map(|row| Some((&row.pod, row.blocked.as_ref()?)));
    match (workload.rolling_resource(), blocked) {
        (None, _) => Step::LeaveAlone(
            "only a Deployment, StatefulSet or DaemonSet can be rolled. Replace the pods that are listed".to_owned(),
        ),
        (Some(_), Some((pod, reason))) => Step::LeaveAlone(format!(
            "a volume is blocked ({reason}), so new pods would not start. `kubectl describe pod {pod}` has the cause"
        )),
        (Some(_), None) if version.is_none() => {
            Step::LeaveAlone("the object does not exist, so new pods might not start".to_owned())
        }
        (Some(resource), None) => Step::Roll(resource),
    }
}
