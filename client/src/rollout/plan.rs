//! Chooses the workloads that `restart` rolls, and remembers those that it has rolled. No I/O.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_model::pod::Route;
use downward_csi_model::source::ObjectName;
use downward_csi_model::source::Version;

use crate::survey::{Allow, Key, Replacement, Row, State, Workload};
use crate::terminal::word;

/// An object that changes all the time must not roll a workload for ever.
const MAX_ROLLOUTS: usize = 3;

type Versions = BTreeMap<Key, Option<Version>>;

/// What to do about a workload that is behind.
#[derive(Debug, PartialEq, Eq)]
pub enum Step {
    /// Roll it, if a successor of the pod with this UID could start. `resource` is its plural in the group `apps`.
    Roll { resource: &'static str, like: String },
    /// Do nothing for now, for this reason.
    LeaveAlone(String),
    /// It has been rolled, and another rollout would not help, for this reason.
    GiveUp(String),
}

/// The workloads that this run of `restart` has rolled.
pub struct Plan {
    allow: Allow,
    rolled: BTreeMap<Workload, Rolled>,
}

struct Rolled {
    count: usize,
    /// The objects at its last rollout.
    versions: Versions,
    /// The UIDs of its holders at that time.
    pods: BTreeSet<String>,
}

impl Plan {
    pub fn new(allow: Allow) -> Self {
        Self { allow, rolled: BTreeMap::new() }
    }

    /// A step for each workload that needs one.
    pub fn steps(&self, rows: &[Row], versions: &Versions) -> Vec<(Workload, Step)> {
        let needs_new_pod = |row: &&Row| match row.state {
            // A pod that is terminating goes without any help.
            _ if row.is_terminating || row.is_catching_up => false,
            State::Old | State::Untracked => true,
            State::Delivered => !self.allow.delivered,
            State::Current | State::Unknown => false,
        };
        let mut behind: BTreeMap<_, Vec<_>> = BTreeMap::new();
        rows.iter().filter(needs_new_pod).for_each(|row| behind.entry(&row.workload).or_default().push(row));
        let step =
            |(workload, own): (&Workload, Vec<&Row>)| Some((workload.clone(), self.step(workload, &own, versions)?));
        behind.into_iter().filter_map(step).collect()
    }

    fn step(&self, workload: &Workload, behind: &[&Row], versions: &Versions) -> Option<Step> {
        let version =
            |versions: &Versions, row: &Row| versions.get(&(row.namespace.clone(), row.object.clone()?)).cloned();
        if let Some(rolled) = self.rolled.get(workload) {
            if behind.iter().all(|row| version(versions, row) == version(&rolled.versions, row)) {
                let is_new = |row: &&&Row| !rolled.pods.contains(&row.pod_uid) && row.state != State::Untracked;
                return behind.iter().find(is_new).map(|row| Step::GiveUp(why_still_behind(row)));
            }
            if rolled.count >= MAX_ROLLOUTS {
                return Some(Step::GiveUp(format!("its objects have changed during each of {MAX_ROLLOUTS} rollouts")));
            }
        }
        let Some(resource) = workload.rolling_resource() else {
            let reason = "only a Deployment, StatefulSet or DaemonSet can be rolled. Replace the pods that are listed";
            return Some(Step::LeaveAlone(reason.to_owned()));
        };
        if let Some((pod, reason)) = behind.iter().find_map(|row| Some((&row.pod, word(row.blocked?)))) {
            return Some(Step::LeaveAlone(format!(
                "a volume is blocked ({reason}), so new pods would not start. `kubectl describe pod {pod}` has the cause"
            )));
        }
        // The other routes say whether they can do without their object, and the check before a rollout goes by that.
        let is_needed_blindly = |row: &&&Row| row.route.as_ref().is_some_and(|route| !route.reaches_container());
        if let Some(row) = behind.iter().filter(is_needed_blindly).find(|row| version(versions, row) == Some(None)) {
            let object = ObjectName::short(row.object.as_ref()?);
            return Some(Step::LeaveAlone(format!("{object} does not exist, so new pods might not start")));
        }
        Some(Step::Roll { resource, like: behind.iter().max_by_key(|row| row.node.is_some())?.pod_uid.clone() })
    }

    /// Notes that the workload was rolled, given the rows and the versions from which that was decided.
    pub fn note_rolled(&mut self, workload: &Workload, rows: &[Row], versions: &Versions) {
        let pods = rows.iter().filter(|row| row.workload == *workload).map(|row| row.pod_uid.clone()).collect();
        let count = self.rolled.get(workload).map_or(0, |rolled| rolled.count) + 1;
        self.rolled.insert(workload.clone(), Rolled { count, versions: versions.clone(), pods });
    }

    /// Sets `replacement` in those rows of rolled workloads that no driver judges.
    pub fn mark(&self, rows: &mut [Row]) {
        let is_unjudged =
            |row: &&mut Row| row.gap.is_some() || row.route.as_ref().is_some_and(|it| !it.reaches_container());
        for row in rows.iter_mut().filter(is_unjudged) {
            let is_earlier = self.rolled.get(&row.workload).map(|rolled| rolled.pods.contains(&row.pod_uid));
            row.replacement =
                is_earlier.map(|is_earlier| if is_earlier { Replacement::Awaited } else { Replacement::Done });
        }
    }
}

fn why_still_behind(row: &Row) -> String {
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
