//! Turns the rows of a survey into the reports that the rollout engine reads. No I/O.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use downward_csi_model::change::{Lag, Report, Revision};
use downward_csi_model::pod::Route;
use downward_csi_model::source::{ObjectName, Version};

use crate::survey::{Allow, Key, Replacement, Row, State};
use crate::terminal::word;

/// The most trials that one run gives a workload, so that an object that keeps changing cannot roll it for ever.
const MAX_TRIALS: usize = 3;

type Versions = BTreeMap<Key, Option<Version>>;

/// Decides which pods need to be replaced, and remembers which workloads this run of `restart` has begun to roll.
pub struct Holders {
    allow: Allow,
    rolled: BTreeMap<String, Rolled>,
}

struct Rolled {
    trials: usize,
    /// The versions of the objects when the workload's last trial began.
    versions: Versions,
    /// The UIDs of the workload's pods when its last trial began.
    pods: BTreeSet<String>,
}

impl Holders {
    pub fn new(allow: Allow) -> Self {
        Self { allow, rolled: BTreeMap::new() }
    }

    /// Returns a report for each pod that needs to be replaced, by the pod's UID.
    pub fn reports(&self, rows: &[Row], versions: &Versions) -> HashMap<String, Report> {
        let behind = Vec::from_iter(rows.iter().filter(|row| self.needs_new_pod(row, versions)));
        let with_new_pod = behind.iter().filter(|row| self.is_new(row) == Some(true)).map(|row| &row.workload);
        let with_new_pod = BTreeSet::from_iter(with_new_pod);
        let mut reports = HashMap::new();
        for row in behind {
            let Some(object) = &row.object else { continue };
            // A write that leaves the new pods current, such as one of an unused key, needs no new trial.
            let rolled = self.rolled.get(&row.workload).filter(|_| !with_new_pod.contains(&row.workload));
            let revision = match version(rolled.map_or(versions, |rolled| &rolled.versions), row) {
                Some(None) => Revision::Deleted,
                found => {
                    Revision::Version(found.flatten().and_then(|it| it.resource_version.parse().ok()).unwrap_or(0))
                }
            };
            let blank = || Report { lag: Lag::Old, change: Default::default(), cause: String::new() };
            let report = reports.entry(row.pod_uid.clone()).or_insert_with(blank);
            report.change.extend([(object.clone(), revision)]);
            if let Some(cause) = obstacle(row, revision) {
                (report.lag, report.cause) = (Lag::Blocked, cause);
            }
        }
        reports
    }

    fn needs_new_pod(&self, row: &Row, versions: &Versions) -> bool {
        match row.state {
            // A terminating pod is about to go away anyway.
            _ if row.is_terminating => false,
            _ if row.last_run_is_old => true,
            _ if row.is_catching_up => false,
            State::Old => true,
            State::Delivered => !self.allow.delivered,
            // No driver can check this use, so each pod is replaced once for each version of the object.
            State::Untracked => self.rolled.get(&row.workload).is_none_or(|rolled| {
                rolled.pods.contains(&row.pod_uid) || version(&rolled.versions, row) != version(versions, row)
            }),
            State::Current | State::Unknown => false,
        }
    }

    /// True if the row's pod was created after its workload's trial began. `None` if the workload has had no trial.
    fn is_new(&self, row: &Row) -> Option<bool> {
        self.rolled.get(&row.workload).map(|rolled| !rolled.pods.contains(&row.pod_uid))
    }

    /// Records that the workload's trial has begun. `rows` and `versions` are from the survey that led to the trial.
    pub fn note_trial(&mut self, workload: &str, rows: &[Row], versions: &Versions) {
        let pods = rows.iter().filter(|row| row.workload == workload).map(|row| row.pod_uid.clone()).collect();
        let trials = self.rolled.get(workload).map_or(0, |rolled| rolled.trials) + 1;
        self.rolled.insert(workload.to_owned(), Rolled { trials, versions: versions.clone(), pods });
    }

    /// Returns the reason if the workload has had too many trials to get another.
    pub fn has_given_up(&self, workload: &str) -> Option<String> {
        let has_had_enough = self.rolled.get(workload).is_some_and(|rolled| rolled.trials >= MAX_TRIALS);
        has_had_enough.then(|| format!("its objects have changed during each of {MAX_TRIALS} rollouts"))
    }

    /// Sets `replacement` in the rows that belong to a rolled workload and that no driver can check.
    pub fn mark(&self, rows: &mut [Row]) {
        let is_unjudged =
            |row: &&mut Row| row.gap.is_some() || row.route.as_ref().is_some_and(|it| !it.reaches_container());
        for row in rows.iter_mut().filter(is_unjudged) {
            row.replacement =
                self.is_new(row).map(|is_new| if is_new { Replacement::Done } else { Replacement::Awaited });
        }
    }

    /// Returns the row of a pod that the workload's rollout has created, but that is still behind.
    pub fn still_behind<'a>(&self, workload: &str, rows: &'a [Row]) -> Option<&'a Row> {
        let is_behind = |row: &Row| matches!(row.state, State::Old | State::Delivered) && !row.is_terminating;
        rows.iter().find(|row| row.workload == workload && self.is_new(row) == Some(true) && is_behind(row))
    }
}

/// Returns the version of the row's object: `None` if nobody could read it, and `Some(None)` if it does not exist.
fn version<'a>(versions: &'a Versions, row: &Row) -> Option<Option<&'a Version>> {
    versions.get(&(row.namespace.clone(), row.object.clone()?)).map(Option::as_ref)
}

/// Returns the reason if the row shows that a new pod would not start. `preflight` finds the other causes before each
/// trial.
fn obstacle(row: &Row, revision: Revision) -> Option<String> {
    if let Some(reason) = row.blocked {
        let (reason, pod) = (word(reason), &row.pod);
        return Some(format!(
            "a volume is blocked ({reason}), so new pods would not start. `kubectl describe pod {pod}` has the cause"
        ));
    }
    // A route that reaches a container says whether its object is optional, so it is left to `preflight`.
    let is_needed = revision == Revision::Deleted && row.route.as_ref().is_some_and(|route| !route.reaches_container());
    Some(format!("{} does not exist, so new pods might not start", row.object.as_ref().filter(|_| is_needed)?.short()))
}

/// Explains why a pod that the rollout has just created is behind.
pub fn why_still_behind(row: &Row) -> String {
    let (pod, object) = (&row.pod, row.object.as_ref().map(ObjectName::short).unwrap_or_default());
    match (&row.route, row.state) {
        (_, State::Delivered) => {
            format!("the files of its new pod {pod} changed after its start. Run this command again")
        }
        (Some(Route::Driver { .. }), _) => {
            format!(
                "its new pod {pod} has an old value of {object} too. `kubectl describe pod {pod}` may have the cause"
            )
        }
        _ => format!(
            "its new pod {pod} got an old value of {object} from kubelet's cache. Kubelet keeps an immutable object, even \
             one that was deleted and created anew, for as long as any pod on the node names it. Give the object a new \
             name, or stop all such pods on {} at the same time, or restart kubelet there",
            row.node.as_deref().unwrap_or("the node")
        ),
    }
}
