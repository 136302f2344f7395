//! Gathers the evidence for what kubelet itself gives a container: its environment variables (`variables.rs`) and its
//! built-in volumes (`files.rs`).
//!
//! The driver reads the objects with the node's identity, which may read any object that the node's pods refer to.
//! Nothing in a pod is changed.

mod case;
mod env_files;
pub(crate) mod files;
pub(crate) mod variables;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use downward_csi_model::pod::{ContainerUses, KubeletSources, Objects, Route, Stage};
use downward_csi_model::protocol::{Doubt, Finding, Gap, LastRun, Question, Seen, Verdict};
use downward_csi_model::source::ObjectName;
use futures::future::join_all;

pub(crate) use self::case::Run;
use self::case::{Case, Judged};
use super::objects::NodeReadings;
use crate::cluster::PodFacts;
use crate::containers::{Name, ScanResult, Session};
use crate::context::Context;
use crate::kube::NodeIdentity;

/// The queue in which to wait for a thread to find the container runtime. That work serves every namespace, so the name
/// is one that no namespace can have.
const RUNTIME_QUEUE: &str = "/runtime";

/// Opens a session with the container runtime. Returns `None` if the driver finds no runtime that it supports.
pub async fn session(context: &Context) -> Option<Session> {
    if has_other_runtime(context) {
        return None;
    }
    let runtime = context.runtime.clone();
    context.threads.run(RUNTIME_QUEUE, move || runtime.session()).await
}

/// Why the driver cannot judge what kubelet gives to containers, or `None` if it can.
pub fn gap(context: &Context, session: Option<&Session>) -> Option<Gap> {
    let by_identity = (context.cluster.node_identity == NodeIdentity::Off).then_some(Gap::NoNodeIdentity);
    let by_runtime = || if has_other_runtime(context) { Gap::OtherRuntime } else { Gap::NoRuntime };
    by_identity.or_else(|| session.is_none().then(by_runtime))
}

/// True when a pod's status names an unsupported container runtime. The sockets on the node do not show which runtime
/// kubelet uses, because a node that runs Docker also has a containerd socket.
fn has_other_runtime(context: &Context) -> bool {
    context.cluster.pods.all().iter().any(|pod| pod.uses.has_other_runtime)
}

/// One question about what kubelet serves, with the objects that were read to answer it.
pub struct KubeletQuery<'a> {
    context: &'a Context,
    session: &'a Session,
    question: Arc<Question>,
    pods: &'a [Arc<PodFacts>],
    readings: Arc<NodeReadings>,
}

impl<'a> KubeletQuery<'a> {
    pub async fn begin(
        context: &'a Context,
        session: &'a Session,
        question: &Question,
        pods: &'a [Arc<PodFacts>],
    ) -> Self {
        let mut wanted = BTreeSet::new();
        for pod in pods.iter().filter(|pod| !pod.uses.containers.is_empty()) {
            let names =
                pod.uses.kubelet_sources().flat_map(|sources| sources.needed_for(|name| question.is_about(name)));
            wanted.extend(names.map(|name| (pod.namespace.clone(), name.clone())));
        }
        let readings = Arc::new(NodeReadings::read(context, wanted).await);
        Self { context, session, question: Arc::new(question.clone()), pods, readings }
    }

    pub fn versions(&self) -> Vec<Seen> {
        self.readings.versions().collect()
    }

    pub async fn findings(&self) -> Vec<Finding> {
        // A pod's status may have caught up with its processes since the last scan.
        let latest = |pod: &Arc<PodFacts>| self.context.cluster.pods.get(&pod.source.version.uid);
        let pods: Vec<_> = self.pods.iter().filter_map(latest).collect();
        let asked =
            |pod: &PodFacts, container: &ContainerUses| uses_of(pod, container).any(|it| self.question.is_about(it.0));
        let containers: Vec<_> = (pods.iter())
            .flat_map(|pod| {
                pod.uses.containers.iter().enumerate().filter(|(_, it)| asked(pod, it)).map(move |it| (pod, it))
            })
            .collect();
        let has_waiting = containers.iter().any(|(_, (_, container))| matches!(container.stage, Stage::Waiting { .. }));
        let scan = if has_waiting { Some(self.context.scanner.fresh(&self.context.threads).await) } else { None };
        let of_container = async |(pod, (index, container)): (&Arc<PodFacts>, (usize, &ContainerUses))| {
            let run = run_of(self.session, scan.as_ref(), pod, container).await;
            let (pod, question, readings) = (pod.clone(), self.question.clone(), self.readings.clone());
            let (directories, namespace) = (self.context.pod_directories.clone(), pod.namespace.clone());
            let history = self.context.histories.get(&pod.source.version.uid);
            let judge = move || {
                let container = &pod.uses.containers[index];
                let case = run.as_ref().map(|run| Case {
                    pod: &pod,
                    container,
                    run,
                    history: &history,
                    directories: &directories,
                });
                findings(&pod, container, case, &question, &readings)
            };
            self.context.threads.run(&namespace, judge).await
        };
        join_all(containers.into_iter().map(of_container)).await.concat()
    }
}

fn uses_of<'a>(pod: &'a PodFacts, container: &'a ContainerUses) -> impl Iterator<Item = (&'a ObjectName, Route)> {
    let by_files = container
        .mounts
        .iter()
        .flat_map(|mount| pod.uses.volumes[&mount.volume].sources.objects().map(|object| (object, mount.route())));
    container.variables.variable_routes().map(|(_, object, route)| (object, route)).chain(by_files)
}

/// Finds the state of a container's current or last run. `scan` is needed only if the pod's status shows the container
/// as waiting.
pub async fn run_of(
    session: &Session,
    scan: Option<&ScanResult>,
    pod: &PodFacts,
    container: &ContainerUses,
) -> Result<Run, Doubt> {
    let record = async || {
        let id = container.id.as_deref().ok_or(Doubt::StatusLags)?;
        let has_variables = container.variables.objects().next().is_some();
        if has_variables { session.record_with_defaults(id).await } else { session.record(id).await }
    };
    match container.stage {
        Stage::Running { .. } => {
            Some(record().await?).filter(|it| it.is_running).map(Run::Running).ok_or(Doubt::StatusLags)
        }
        Stage::Finished { .. } => record().await.map(Run::Finished),
        Stage::Waiting { .. } => {
            let scan = scan.ok_or(Doubt::StatusLags)?.as_ref().as_ref()?;
            let name = Name { pod_uid: pod.source.version.uid.clone(), container: container.name.clone() };
            if scan.instances(&name, container.id.as_deref()).next().is_some() {
                return Err(Doubt::StatusLags);
            }
            match record().await {
                Err(Doubt::StatusLags | Doubt::RuntimeForgot) => Ok(Run::Waiting(None)),
                last => last.map(|last| Run::Waiting(Some(last))),
            }
        }
    }
}

fn findings(
    pod: &PodFacts,
    container: &ContainerUses,
    case: Result<Case, &Doubt>,
    question: &Question,
    readings: &NodeReadings,
) -> Vec<Finding> {
    let objects = |sources: &KubeletSources| -> Result<Objects, Doubt> {
        readings.get(&pod.namespace, sources.needed_for(|name| question.is_about(name)))
    };
    let is_asked = |sources: &KubeletSources| sources.objects().any(|name| question.is_about(name));
    let case = || case.as_ref().map_err(|doubt| (*doubt).clone());
    let has_no_record = container.is_between_runs() && !case().is_ok_and(|it| matches!(it.run, Run::Waiting(Some(_))));
    let at_best = if has_no_record { LastRun::Unknown } else { LastRun::NotBehind };
    let unknown = |doubt: &Doubt| (Verdict::Unknown(doubt.clone()), at_best);
    let mut worst = BTreeMap::<(&ObjectName, Route), Judged>::new();
    let mut add = |object, route, (verdict, last_run): Judged| {
        let known = worst.entry((object, route)).or_insert((Verdict::Current, at_best));
        *known = (verdict.max(known.0.clone()), last_run.max(known.1));
    };
    if is_asked(&container.variables) {
        let verdicts = case().and_then(|case| variables::verdicts(case, &objects(&container.variables)?));
        for (layer, object, route) in container.variables.variable_routes() {
            add(object, route, verdicts.as_ref().map_or_else(unknown, |all| all[&layer].clone()));
        }
    }
    for mount in &container.mounts {
        let sources = &pod.uses.volumes[&mount.volume].sources;
        if is_asked(sources) {
            let verdicts = case().and_then(|case| files::verdicts(case, mount, &objects(sources)?));
            for object in sources.objects() {
                add(object, mount.route(), verdicts.as_ref().map_or_else(unknown, |all| all[object].clone()));
            }
        }
    }
    let finding = |((object, route), (verdict, last_run)): ((&ObjectName, Route), Judged)| Finding {
        pod: pod.source.version.uid.clone(),
        container: container.name.clone(),
        object: object.clone(),
        route,
        verdict,
        last_run,
        blocked: None,
    };
    worst.into_iter().filter(|((object, _), _)| question.is_about(object)).map(finding).collect()
}
