//! Gives each use of an object its state, and the whole list its exit status. No I/O.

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
    /// The container started with what the API has now, or it has that and is known to have reloaded.
    Current,
    /// Its files have changed while it ran, and nothing shows that its program has read them.
    Delivered,
    /// It has something earlier.
    Old,
    /// The driver cannot be reached, or cannot tell.
    Unknown,
    /// No driver can judge the use, and nothing shows it to be old.
    Untracked,
}

/// How far `restart` is with a use that no driver can judge.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Replacement {
    /// The workload was rolled, and this pod has yet to go.
    Awaited,
    /// The pod was created after its workload was rolled. That proves nothing about what it has.
    Done,
}

/// One container's use of one object by one route.
#[derive(Clone, Debug)]
pub struct Row {
    pub namespace: String,
    /// `None` if it is not known which objects the container uses.
    pub object: Option<ObjectName>,
    /// As in `deployment/api`.
    pub workload: String,
    pub pod: String,
    pub pod_uid: String,
    pub is_terminating: bool,
    pub node: Option<String>,
    pub container: String,
    /// `None` for a pod that was deleted by force.
    pub route: Option<Route>,
    /// The route's volume, by the name that the pod's author gave it.
    pub volume: Option<String>,
    pub refresh: Option<Refresh>,
    pub state: State,
    /// Why the state is what it is, where that is not plain.
    pub cause: Option<String>,
    /// Whether the container will catch up with no help.
    pub is_catching_up: bool,
    /// True when the container last ran with an earlier value, even if its next run will get the newest.
    pub last_run_is_old: bool,
    /// Why the node's driver does not judge this route.
    pub gap: Option<Gap>,
    /// The driver's reason why the volume cannot take a new snapshot.
    pub blocked: Option<Reason>,
    pub replacement: Option<Replacement>,
}

/// What the cluster showed, besides the pods.
pub struct Evidence<'a> {
    versions: &'a Versions,
    answers: &'a Answers,
    replica_sets: &'a HashMap<String, Metadata>,
    /// By the pod's UID.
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

    /// Fills in what the node's driver says. The error is why the state is unknown.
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

    /// Whether the container keeps what it got before the last known write of the object.
    fn started_before_write(&self, row: &Row, used: &Use) -> bool {
        let start = match used.stage {
            Stage::Running { since } if !matches!(used.route, Route::BuiltIn { .. }) => since,
            Stage::Finished { from, .. } => Some(from),
            Stage::Running { .. } | Stage::Waiting { .. } => None,
        };
        let version = used.object.clone().and_then(|object| self.versions.get(&(row.namespace.clone(), object)));
        let write = version.and_then(|version| version.as_ref().ok()?.as_ref()?.known_write());
        // Both times are whole seconds, so a start in the second of the write shows nothing.
        start.zip(write).is_some_and(|(start, write)| start < write)
    }
}

impl Row {
    /// One for each container and object of a pod that the API server has forgotten.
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

    pub fn verdict(&self, allow: Allow) -> Verdict {
        match self.state {
            State::Untracked if self.replacement == Some(Replacement::Awaited) => Verdict::Behind,
            State::Untracked if !allow.untracked => Verdict::Untracked,
            State::Delivered if !allow.delivered => Verdict::Behind,
            State::Old | State::Unknown => Verdict::Behind,
            State::Current | State::Delivered | State::Untracked => Verdict::Clear,
        }
    }
}

/// The doubts that the user is willing to take.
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
    pub fn exit_status(self) -> u8 {
        match self {
            Self::Clear => 0,
            Self::Behind => 1,
            Self::Untracked => 3,
        }
    }
}
