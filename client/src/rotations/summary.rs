//! The part of a Rotation that is meant for people and scripts. No I/O.

use std::collections::BTreeMap;

use anyhow::bail;
use downward_csi_model::change::settings;
use downward_csi_model::source::ObjectName;
use downward_csi_rollout::plan::State;
use downward_csi_rollout::rotation::{Past, Phase, Rotation, Status, WorkloadStatus};
use serde::{Serialize, Serializer};

use crate::spelling;

/// One item of `rotations` in `-o json`. It leaves out `status.record`, which only the controller may rely on.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Summary {
    pub namespace: String,
    /// The Rotation's own name.
    pub name: String,
    #[serde(serialize_with = "short")]
    pub object: ObjectName,
    pub suspend: bool,
    /// False until the controller has acted on the latest `suspend` or `resume`.
    pub observed: bool,
    pub phase: Phase,
    pub message: String,
    pub progress: String,
    pub counts: BTreeMap<State, usize>,
    pub workloads: Vec<WorkloadStatus>,
    pub history: Vec<Past>,
}

fn short<S: Serializer>(object: &ObjectName, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&object.short())
}

impl Summary {
    /// Returns `None` for a Rotation whose name belongs to no Secret or ConfigMap. The controller ignores those too.
    pub fn of(rotation: Rotation) -> Option<Self> {
        let (object, suspend) = (rotation.object()?, rotation.spec.control.suspend);
        let phase = if suspend { Phase::Suspended } else { Phase::Waiting };
        let Status { observed_generation, phase, message, progress, counts, workloads, history, .. } =
            rotation.status.unwrap_or(Status { phase, ..Status::default() });
        Some(Self {
            namespace: rotation.metadata.namespace,
            name: rotation.metadata.name,
            object,
            suspend,
            observed: observed_generation >= rotation.metadata.generation,
            phase,
            message,
            progress,
            counts,
            workloads,
            history,
        })
    }

    pub fn is_halted(&self) -> bool {
        self.phase == Phase::Halted
    }

    /// True if the newest value has failed. A Rotation stays halted while a fix is tried, and then this is false.
    pub fn has_failed(&self) -> bool {
        self.is_halted() && self.first(State::Failed).is_some()
    }

    /// The first workload that has this state.
    pub fn first(&self, state: State) -> Option<&WorkloadStatus> {
        self.workloads.iter().find(|workload| workload.state == state)
    }

    /// The number of workloads that the status counts but does not list, because its list has a maximum length.
    pub fn unlisted(&self) -> usize {
        self.counts.values().sum::<usize>().saturating_sub(self.workloads.len())
    }

    /// Converts a workload name that the user typed to the name that the controller uses.
    pub fn workload(&self, typed: &str) -> anyhow::Result<String> {
        let built_in = settings::workload(typed).ok();
        let wanted = built_in.as_deref().unwrap_or(typed.trim());
        let names = || self.workloads.iter().map(|workload| workload.name.as_str());
        if let Some(name) = names().find(|name| name.eq_ignore_ascii_case(wanted)) {
            return Ok(name.to_owned());
        }
        let (object, suggestion) = (self.object.short(), spelling::suggestion(wanted, names()));
        if self.unlisted() > 0 && built_in.is_some() {
            eprintln!("warning: the status of {object} lists only some workloads, and not {wanted}.{suggestion}");
            return Ok(wanted.to_owned());
        }
        bail!("the rotation of {object} has no workload {wanted:?}.{suggestion}")
    }
}
