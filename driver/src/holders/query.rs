//! Answers the questions that `downward-csi holders` sends. When in doubt, it never reports a container as current.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::pod::{ContainerUses, Route};
use downward_csi_model::protocol::{Answer, Doubt, Finding, Gap, LastRun, Question, Seen, Successor, VERSION, Verdict};
use futures::future::{join, join_all};
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::kubelets::{self, KubeletQuery};
use super::own::{Baseline, Observation, Volume, reading};
use super::{strays, successors};
use crate::cluster::PodFacts;
use crate::containers::Session;
use crate::context::Context;
use crate::volumes::Registry;

/// The timeout for each part of an answer. The parts run concurrently, so one that is stuck does not spoil the others.
const DEADLINE: Duration = Duration::from_millis(4500);
/// How long to keep rechecking a volume that is changing, or a container that has just started or exited.
const SETTLING: Duration = Duration::from_millis(1500);
const PAUSE: Duration = Duration::from_millis(200);
/// The timeout for asking the container runtime when a run was created. It is short, so that a slow runtime does not
/// cause the verdicts on volumes to be lost.
const RUNTIME_TIMEOUT: Duration = Duration::from_secs(1);

type Found = (Vec<Finding>, Vec<Seen>);

pub async fn answer(context: &Arc<Context>, registry: &Mutex<Registry>, question: &Question) -> Answer {
    let (pods, volumes) = subjects(context, registry, question);
    let session = kubelets::session(context).await;
    let (gap, usable) = (kubelets::gap(context, session.as_ref()), session.as_ref());
    let (own, of_kubelet, strays, successors) = tokio::join!(
        timeout(DEADLINE, of_volumes(context, usable, question, &volumes)),
        timeout(DEADLINE, of_kubelet(context, usable.filter(|_| gap.is_none()), question, &pods)),
        timeout(DEADLINE, strays::find(context, registry, usable, question)),
        timeout(DEADLINE, successors::check(context, question, &pods, &volumes, gap.is_none())),
    );
    let mut answer = Answer { version: VERSION, gap, successors: successors.unwrap_or_default(), ..Answer::default() };
    (answer.strays, answer.is_lagging) = strays.unwrap_or((Vec::new(), true));
    for (findings, versions) in [own, of_kubelet].into_iter().flatten() {
        answer.findings.extend(findings);
        for seen in versions.into_iter().filter(|seen| question.is_about(&seen.object)) {
            if !answer.versions.contains(&seen) {
                answer.versions.push(seen);
            }
        }
    }
    answer
}

/// Computes only the findings and the gap of an answer. Returns `None` unless every part finished in time.
pub async fn findings(
    context: &Context,
    registry: &Mutex<Registry>,
    question: &Question,
) -> Option<(Vec<Finding>, Option<Gap>)> {
    let (pods, volumes) = subjects(context, registry, question);
    let session = kubelets::session(context).await;
    let gap = kubelets::gap(context, session.as_ref());
    let usable = session.as_ref().filter(|_| gap.is_none());
    let both =
        join(of_volumes(context, session.as_ref(), question, &volumes), of_kubelet(context, usable, question, &pods));
    let ((own, _), (of_kubelet, _)) = timeout(DEADLINE, both).await.ok()?;
    Some(([own, of_kubelet].concat(), gap))
}

/// Computes only the successors of an answer: whether a replacement for each pod could start now.
pub async fn successors(context: &Arc<Context>, registry: &Mutex<Registry>, question: &Question) -> Vec<Successor> {
    let (pods, volumes) = subjects(context, registry, question);
    timeout(DEADLINE, successors::check(context, question, &pods, &volumes, true)).await.unwrap_or_default()
}

/// The pods that the question is about, and their volumes.
fn subjects(context: &Context, registry: &Mutex<Registry>, question: &Question) -> (Vec<Arc<PodFacts>>, Vec<Volume>) {
    let uids: HashSet<_> = question.pods.iter().map(String::as_str).collect();
    let mut pods = context.cluster.pods.all();
    pods.retain(|pod| uids.contains(pod.source.version.uid.as_str()) && question.is_in(&pod.namespace));
    let mut volumes = Volume::all(context, registry);
    volumes.retain(|volume| uids.contains(volume.target.pod_uid()) && question.is_in(&volume.pod.namespace));
    (pods, volumes)
}

async fn of_kubelet(
    context: &Context,
    session: Option<&Session>,
    question: &Question,
    pods: &[Arc<PodFacts>],
) -> Found {
    let Some(session) = session else { return Found::default() };
    let kubelet_query = KubeletQuery::begin(context, session, question, pods).await;
    (settled(|| kubelet_query.findings()).await, kubelet_query.versions())
}

/// Repeats `judge_once`, for up to `SETTLING`, while any verdict is unknown for a transient reason.
async fn settled<F: Future<Output = Vec<Finding>>>(judge_once: impl Fn() -> F) -> Vec<Finding> {
    let end = Instant::now() + SETTLING;
    loop {
        let findings = judge_once().await;
        let is_passing = |finding: &Finding| matches!(&finding.verdict, Verdict::Unknown(doubt) if doubt.is_passing());
        if Instant::now() >= end || !findings.iter().any(is_passing) {
            return findings;
        }
        sleep(PAUSE).await;
    }
}

async fn of_volumes(context: &Context, session: Option<&Session>, question: &Question, volumes: &[Volume]) -> Found {
    let now = join_all(volumes.iter().map(|volume| reading::now(context, volume, question))).await;
    let (volumes, now): (Vec<_>, Vec<_>) = volumes.iter().cloned().zip(now).filter(|(_, now)| !now.is_empty()).unzip();
    let findings = settled(|| judge_once(context, session, &volumes, &now)).await;
    let mut versions = Vec::new();
    for (volume, now) in volumes.iter().zip(&now) {
        for (name, now) in now.iter().filter_map(|(name, now)| Some((name, now.as_ref().ok()?))) {
            let namespace = volume.pod.namespace.clone();
            versions.push(Seen { namespace, object: name.clone(), version: now.version(name).cloned() });
        }
    }
    (findings, versions)
}

async fn judge_once(
    context: &Context,
    session: Option<&Session>,
    volumes: &[Volume],
    now: &[reading::Now],
) -> Vec<Finding> {
    let observations = Observation::of_each(context, volumes).await;
    let mut findings = Vec::new();
    for ((volume, now), observation) in volumes.iter().zip(now).zip(&observations) {
        let volume = observation.as_ref().map_or(volume, |observation| &observation.volume);
        for container in volume.containers().into_iter().filter_map(|name| volume.pod.uses.container(name)) {
            findings.push(of_container(session, volume, observation, container, now));
        }
    }
    join_all(findings).await.concat()
}

/// Returns the container's finding for each object of the volume.
async fn of_container(
    session: Option<&Session>,
    volume: &Volume,
    observation: &Result<Observation, Doubt>,
    container: &ContainerUses,
    now: &reading::Now,
) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut created_at = None;
    for (name, now) in now {
        let verdict = match (now, observation) {
            (Ok(now), Ok(observation)) => observation.verdict(container, Baseline::Object(name, now)),
            (Err(doubt), _) | (_, Err(doubt)) => Verdict::Unknown(doubt.clone()),
        };
        // A container that has just crashed or restarted can have this doubt while its status still says that it is
        // running.
        let has_last_run = container.is_between_runs() || verdict == Verdict::Unknown(Doubt::StartedAsVariablesChanged);
        let mut last_run = LastRun::NotBehind;
        if let (true, Some(session), Some(id), Ok(now), Ok(observation)) =
            (has_last_run, session, &container.id, now, observation)
        {
            if created_at.is_none() {
                created_at = Some(creation_of(session, id).await);
            }
            last_run =
                created_at.flatten().map_or(LastRun::Unknown, |time| observation.last_run(container, time, name, now));
        }
        findings.push(Finding {
            pod: volume.target.pod_uid().to_owned(),
            container: container.name.clone(),
            object: name.clone(),
            route: Route::Driver { volume: volume.target.volume().to_owned() },
            verdict,
            last_run,
            blocked: volume.status.blocked.as_ref().map(|(blocked, _)| blocked.cause.reason()),
        });
    }
    findings
}

/// When the run with this container ID was created. `None` if the runtime does not answer in time, or does not know.
async fn creation_of(session: &Session, id: &str) -> Option<Timestamp> {
    Some(timeout(RUNTIME_TIMEOUT, session.record(id)).await.ok()?.ok()?.created_at)
}
