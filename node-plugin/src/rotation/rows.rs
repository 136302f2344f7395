//! Gives each use of the object its state, and the whole list its exit status. No I/O.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::answer::Answer;
use super::pod::{Container, Metadata, Pod};
use super::routes::Route;
use super::workload::Workload;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The driver shows that the container sees what the API has now.
    Current,
    /// The driver or a timestamp shows that the container has something earlier.
    Old,
    /// The driver cannot be reached, or cannot tell.
    Unknown,
    /// The use is outside this driver, and nothing shows it to be old.
    Untracked,
}

/// How far `restart` is with a use that the driver does not track. Only replacing the pod settles such a use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    /// The workload was rolled, and this pod has yet to go.
    Awaited,
    /// The pod was created after its workload was rolled, and the object has not changed since.
    Done,
}

/// One container's use of the object by one route.
#[derive(Clone, Debug)]
pub struct Row {
    pub workload: Workload,
    pub pod: String,
    pub pod_uid: String,
    pub is_terminating: bool,
    pub node: Option<String>,
    pub container: String,
    pub route: Route,
    pub state: State,
    /// Why the state is `unknown`.
    pub cause: Option<String>,
    /// The driver's reason why the volume cannot take a new snapshot.
    pub blocked: Option<String>,
    pub replacement: Option<Replacement>,
}

/// By the name of a node, its driver's answer or why there is none.
pub type Answers = BTreeMap<String, Result<Answer, String>>;

/// What the cluster showed, besides the pods.
pub struct Evidence<'a> {
    /// The latest write of the object whose time is known.
    pub known_write: Option<Timestamp>,
    pub answers: &'a Answers,
    pub replica_sets: &'a [Metadata],
}

impl Row {
    pub fn new(pod: &Pod, container: &Container, route: Route, evidence: &Evidence) -> Self {
        let mut row = Self {
            workload: Workload::of(pod, evidence.replica_sets),
            pod: pod.metadata.name.clone(),
            pod_uid: pod.metadata.uid.clone(),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            node: pod.spec.node_name.clone(),
            container: container.name.clone(),
            route: route.clone(),
            state: State::Untracked,
            cause: None,
            blocked: None,
            replacement: None,
        };
        match route {
            Route::Driver { volume, refresh } => match row.consult_driver(&volume, refresh.is_some(), evidence.answers)
            {
                Ok(state) => row.state = state,
                Err(cause) => {
                    row.state = State::Unknown;
                    row.cause = Some(cause);
                }
            },
            Route::Env | Route::EnvFrom | Route::BuiltInSubPath { .. } => {
                // Both times are whole seconds, so a start in the second of the write shows nothing.
                if pod.running_since(container).zip(evidence.known_write).is_some_and(|(start, write)| start < write) {
                    row.state = State::Old;
                }
            }
            Route::BuiltIn { .. } | Route::ImagePullSecrets | Route::SecretRef { .. } => {}
        }
        row
    }

    /// The state that the node's driver gives this row, or why it is unknown. Also notes whether the volume is blocked.
    fn consult_driver(&mut self, volume: &str, has_known_attributes: bool, answers: &Answers) -> Result<State, String> {
        // A pod that has no node holds nothing yet, and its first snapshot will be read from the API server.
        let Some(node) = &self.node else { return Ok(State::Current) };
        let answer = answers.get(node).ok_or_else(|| format!("the driver on {node} was not asked"))?;
        let answer = answer.as_ref().map_err(|cause| format!("cannot ask the driver on {node}: {cause}"))?;
        let Some(volume) = answer.volume(&self.pod_uid, volume) else {
            return Err(match has_known_attributes {
                true => format!(
                    "the driver on {node} does not list the volume: the pod is starting or stopping, or the driver is \
                     overloaded"
                ),
                false => "this command cannot read the volume's attributes: use the driver's version of it".to_owned(),
            });
        };
        self.blocked.clone_from(&volume.blocked);
        let container = volume.containers.iter().find(|container| container.name == self.container);
        match container.map(|container| (container.state.as_str(), &container.cause)) {
            Some(("current", _)) => Ok(State::Current),
            Some(("old", _)) => Ok(State::Old),
            Some((_, Some(cause))) => Err(format!("the driver on {node} cannot tell: {cause}")),
            _ => Err(format!("the driver on {node} does not say what the container has")),
        }
    }

    pub fn verdict(&self) -> Verdict {
        match (self.replacement, self.state) {
            (Some(Replacement::Done), _) | (None, State::Current) => Verdict::Clear,
            (Some(Replacement::Awaited), _) | (None, State::Old | State::Unknown) => Verdict::Behind,
            (None, State::Untracked) => Verdict::Untracked,
        }
    }
}

/// Whether the old value can be retired, from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Clear,
    /// Nothing is known to be behind, but some use cannot be seen.
    Untracked,
    /// A container has the old value, or may have it.
    Behind,
}

impl Verdict {
    /// The worst of the rows' verdicts.
    pub fn of(rows: &[Row]) -> Self {
        rows.iter().map(Row::verdict).max().unwrap_or(Self::Clear)
    }

    pub fn exit_status(self, allow_untracked: bool) -> u8 {
        match self {
            Self::Behind => 1,
            Self::Untracked if !allow_untracked => 3,
            Self::Untracked | Self::Clear => 0,
        }
    }
}
