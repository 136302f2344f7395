//! Works out the state of each use of an object, and the exit status that follows from it. No I/O.

use std::collections::HashMap;

use downward_csi_model::pod::{Metadata, Pod, Route, Stage, Use};
use downward_csi_model::protocol::{self, Finding, Gap, LastRun, Reason, Stray};
use downward_csi_model::source::ObjectName;
use downward_csi_model::spec::Refresh;
use downward_csi_rollout::kinds;
use serde::Serialize;

use super::drivers::Answers;
use super::versions::Versions;
use super::workload::workload_of;

const LEFT_A_COPY: &str = "an init container has run on an earlier value, and may have left a copy";
const FILES_DUE: &str =
    "the container reloads, and its new files have not arrived yet. Kubelet can take a minute or two";
const SIGNAL_DUE: &str =
    "the container's reload signal has not been sent yet: see `kubectl describe pod` if this persists";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The container started with the object's newest value, or it has received that value and is known to have
    /// reloaded.
    Current,
    /// The container's files changed while it ran, and nothing shows that its program has read them.
    Delivered,
    /// The container has an earlier value.
    Old,
    /// The driver cannot be reached, or cannot tell.
    Unknown,
    /// No driver can check the use, and nothing shows that it is old.
    Untracked,
}

/// Whether `restart` has replaced a pod whose use no driver can check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    /// The workload was rolled, and this old pod still exists.
    Awaited,
    /// The pod was created after its workload was rolled. That does not prove that it has the newest value.
    Done,
}

/// One container's use of one object by one route.
#[derive(Clone, Debug)]
pub struct Row {
    pub namespace: String,
    /// The object, or `None` if it is not known which objects the container uses.
    pub object: Option<ObjectName>,
    /// The pod's workload, such as `deployment/api`.
    pub workload: String,
    pub pod: String,
    pub pod_uid: String,
    pub is_terminating: bool,
    pub node: Option<String>,
    pub container: String,
    /// How the object reaches the container, or `None` for a pod that was deleted by force.
    pub route: Option<Route>,
    /// The route's volume, by the name that the pod's author gave it.
    pub volume: Option<String>,
    pub refresh: Option<Refresh>,
    pub state: State,
    /// An explanation of the state, if it needs one.
    pub cause: Option<String>,
    /// True if the container will get the newest value without a restart.
    pub is_catching_up: bool,
    /// True when the container last ran with an earlier value, even if its next run will get the newest.
    pub last_run_is_old: bool,
    /// The reason if the node's driver does not check this route.
    pub gap: Option<Gap>,
    /// The driver's reason why the volume cannot take a new snapshot.
    pub blocked: Option<Reason>,
    pub replacement: Option<Replacement>,
}

/// Everything besides the pods that is needed to build rows: the objects' versions, the drivers' answers and the
/// ReplicaSets.
pub struct Evidence<'a> {
    versions: &'a Versions,
    answers: &'a Answers,
    replica_sets: &'a HashMap<String, Metadata>,
    /// The drivers' findings, by pod UID.
    findings: HashMap<&'a str, Vec<&'a Finding>>,
}

impl<'a> Evidence<'a> {
    pub fn new(versions: &'a Versions, answers: &'a Answers, replica_sets: &'a HashMap<String, Metadata>) -> Self {
        let mut findings = HashMap::<_, Vec<_>>::new();
        for finding in answers.values().flatten().flat_map(|answer| &answer.findings) {
            findings.entry(finding.pod.as_str()).or_default().push(finding);
        }
        Self { versions, answers, replica_sets, findings }
    }

    pub fn row(&self, pod: &Pod, used: &Use) -> Row {
        let mut row = Row {
            namespace: pod.metadata.namespace.clone(),
            object: used.object.clone(),
            workload: kinds::name_of(&workload_of(pod, self.replica_sets)),
            pod: pod.metadata.name.clone(),
            pod_uid: pod.metadata.uid.clone(),
            is_terminating: pod.metadata.deletion_timestamp.is_some(),
            node: pod.spec.node_name.clone(),
            container: used.container.clone(),
            route: Some(used.route.clone()),
            volume: used.volume.clone(),
            refresh: used.refresh,
            state: State::Untracked,
            cause: None,
            is_catching_up: false,
            last_run_is_old: false,
            gap: None,
            blocked: None,
            replacement: None,
        };
        if used.route.reaches_container()
            && let Err(cause) = self.consult_driver(&mut row, used)
        {
            (row.state, row.cause) = (State::Unknown, Some(cause));
        }
        row
    }

    /// Fills in the row from the answer of the node's driver. The error says why the state is unknown.
    fn consult_driver(&self, row: &mut Row, used: &Use) -> Result<(), String> {
        let Some(node) = &row.node else {
            // A pod that has no node holds nothing yet.
            row.state = State::Current;
            return Ok(());
        };
        let answer = self.answers.get(node).ok_or_else(|| format!("the driver on {node} was not asked"))?;
        let answer = answer.as_ref().map_err(|cause| format!("cannot ask the driver on {node}: {cause}"))?;
        if let Some(gap) = answer.gap.filter(|_| !matches!(used.route, Route::Driver { .. })) {
            row.state = if self.started_before_write(row, used) { State::Old } else { State::Untracked };
            row.gap = Some(gap);
            return Ok(());
        }
        let of_use = self.findings.get(row.pod_uid.as_str()).into_iter().flatten().filter(|finding| {
            (&finding.container, &finding.route) == (&used.container, &used.route)
                && used.object.as_ref().is_none_or(|object| *object == finding.object)
        });
        row.last_run_is_old = of_use.clone().any(|finding| finding.last_run == LastRun::Old);
        let finding = of_use.max_by_key(|finding| &finding.verdict).ok_or_else(|| match used.object {
            Some(_) => format!(
                "the driver on {node} does not list the use of this object: the pod is starting or stopping, or the \
                 driver is overloaded"
            ),
            None => "this command cannot read the volume's attributes: use the same release as the driver".to_owned(),
        })?;
        row.blocked = finding.blocked;
        let (state, cause) = match &finding.verdict {
            protocol::Verdict::Unknown(doubt) => return Err(format!("the driver on {node} cannot tell: {doubt}")),
            protocol::Verdict::Current => (State::Current, None),
            protocol::Verdict::SignalDue => (State::Delivered, Some(SIGNAL_DUE)),
            protocol::Verdict::Delivered => (State::Delivered, None),
            protocol::Verdict::FilesDue => (State::Old, Some(FILES_DUE)),
            protocol::Verdict::Old => (State::Old, matches!(used.stage, Stage::Finished { .. }).then_some(LEFT_A_COPY)),
        };
        (row.state, row.cause) = (state, cause.map(str::to_owned));
        row.is_catching_up = matches!(finding.verdict, protocol::Verdict::SignalDue | protocol::Verdict::FilesDue);
        Ok(())
    }

    /// True if the container started before the object's last known write, and still has the value that it started
    /// with.
    fn started_before_write(&self, row: &Row, used: &Use) -> bool {
        let start = match used.stage {
            Stage::Running { since } if !matches!(used.route, Route::BuiltIn { .. }) => since,
            Stage::Finished { from, .. } => Some(from),
            Stage::Running { .. } | Stage::Waiting { .. } => None,
        };
        let version = used.object.clone().and_then(|object| self.versions.get(&(row.namespace.clone(), object)));
        let write = version.and_then(|version| version.as_ref().ok()?.as_ref()?.known_write());
        // Both times are in whole seconds, so a start in the same second as the write proves nothing.
        start.zip(write).is_some_and(|(start, write)| start < write)
    }
}

impl Row {
    /// Builds a row for each container and object of a pod that still runs after it was deleted by force.
    pub fn of_stray(node: &str, stray: &Stray) -> Vec<Self> {
        let pod = stray.name.as_ref().unwrap_or(&stray.uid);
        let objects = stray.objects.as_ref().map_or(vec![None], |objects| objects.iter().cloned().map(Some).collect());
        let row = |container: &String, object: &Option<ObjectName>| Self {
            namespace: stray.namespace.clone().unwrap_or_default(),
            object: object.clone(),
            workload: format!("pod/{pod}"),
            pod: pod.clone(),
            pod_uid: stray.uid.clone(),
            is_terminating: true,
            node: Some(node.to_owned()),
            container: container.clone(),
            route: None,
            volume: None,
            refresh: None,
            state: State::Unknown,
            cause: Some(format!("it was deleted by force, and still runs on {node} until kubelet has stopped it")),
            is_catching_up: false,
            last_run_is_old: false,
            gap: None,
            blocked: None,
            replacement: None,
        };
        stray.containers.iter().flat_map(|container| objects.iter().map(move |object| row(container, object))).collect()
    }

    pub fn conclusion(&self, allow: Allow) -> Conclusion {
        match self.state {
            State::Untracked if self.replacement == Some(Replacement::Awaited) => Conclusion::Behind,
            State::Untracked if !allow.untracked => Conclusion::Untracked,
            State::Delivered if !allow.delivered => Conclusion::Behind,
            State::Old | State::Unknown => Conclusion::Behind,
            State::Current | State::Delivered | State::Untracked => Conclusion::Clear,
        }
    }
}

/// The uncertain states that the user has chosen to accept.
#[derive(Clone, Copy, Default, clap::Args)]
pub struct Allow {
    /// Count a container as up to date once its files are, even if nothing shows that its program has read them
    #[arg(long = "allow-delivered")]
    pub delivered: bool,
    /// Exit with 0 rather than 3 if the only remaining containers are untracked, which means that no driver can check
    /// them
    #[arg(long = "allow-untracked")]
    pub untracked: bool,
}

/// Whether the old value can be retired. The variants are ordered from best to worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conclusion {
    Clear,
    /// No container is known to be behind, but some use cannot be checked.
    Untracked,
    /// A container has the old value, or may have it.
    Behind,
}

impl Conclusion {
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Clear => 0,
            Self::Behind => 1,
            Self::Untracked => 3,
        }
    }
}
