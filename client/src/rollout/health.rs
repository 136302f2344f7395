//! Says how far a rollout has come, from its workload and its new pods. No I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use downward_csi_model::pod::{ContainerStatus, Pod};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;

/// The annotation of the pod template that `kubectl rollout restart` sets.
pub const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
/// A container with no readiness probe counts as ready until it crashes, so being ready must last this long.
pub const PROBATION: Duration = Duration::from_secs(5);
/// One restart can be a program that came up before something that it needs.
const CRASH_LOOP: u32 = 2;

/// A Deployment, StatefulSet or DaemonSet. Each leaves the fields of the other two empty.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Controller {
    kind: String,
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    uid: String,
    generation: i64,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Spec {
    replicas: u32,
    paused: bool,
    selector: LabelSelector,
    update_strategy: UpdateStrategy,
    template: Template,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Template {
    metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct UpdateStrategy {
    r#type: String,
    rolling_update: RollingUpdate,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    conditions: Vec<Condition>,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    ready_replicas: u32,
    current_revision: String,
    update_revision: String,
    desired_number_scheduled: u32,
    current_number_scheduled: u32,
    updated_number_scheduled: u32,
    number_available: u32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    reason: String,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Progress {
    /// With what it waits for.
    Going(String),
    Done,
    /// With the cause.
    Failed(String),
}

/// Follows one rollout from look to look.
pub struct Health {
    /// The template's [`RESTARTED_AT`] before the rollout.
    before: Option<String>,
    probation: Probation,
}

/// Since when all new pods have been ready, with each one's UID and count of restarts.
#[derive(Default)]
pub struct Probation(Option<(Instant, BTreeSet<(String, u32)>)>);

impl Probation {
    /// For how long these very runs have been ready. Start a new `Probation` when one is not.
    pub fn served(&mut self, runs: BTreeSet<(String, u32)>, now: Instant) -> Duration {
        let since = self.0.take().filter(|(_, earlier)| *earlier == runs).map_or(now, |(since, _)| since);
        self.0 = Some((since, runs));
        now - since
    }
}

impl Controller {
    /// What keeps a new template from replacing its pods.
    pub fn obstacle(&self) -> Option<&'static str> {
        if self.spec.paused {
            Some("it is paused. Run `kubectl rollout resume` on it")
        } else if self.spec.update_strategy.r#type == "OnDelete" {
            Some("its update strategy is OnDelete. Delete the pods that are listed")
        } else if self.spec.update_strategy.rolling_update.partition > 0 {
            Some("its partition keeps some pods out of a rollout. Delete the pods that are listed")
        } else {
            None
        }
    }

    pub fn selector(&self) -> &LabelSelector {
        &self.spec.selector
    }

    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// An annotation of its pod template.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.spec.template.metadata.annotations.get(key).map(String::as_str)
    }

    /// Whether some pods are still of an earlier template.
    pub fn is_updating(&self) -> bool {
        let status = &self.status;
        !self.is_observed()
            || status.updated_replicas < status.replicas
            || status.updated_number_scheduled < status.current_number_scheduled
    }

    fn is_observed(&self) -> bool {
        self.status.observed_generation >= self.metadata.generation
    }

    /// Whether `kubectl rollout status` would end.
    pub fn is_rolled_out(&self) -> bool {
        let (status, wanted) = (&self.status, self.spec.replicas);
        self.is_observed()
            && match self.kind.as_str() {
                "DaemonSet" => {
                    status.updated_number_scheduled.min(status.number_available) >= status.desired_number_scheduled
                }
                "StatefulSet" => status.ready_replicas >= wanted && status.update_revision == status.current_revision,
                _ => {
                    status.updated_replicas >= wanted.max(status.replicas)
                        && status.available_replicas >= status.updated_replicas
                }
            }
    }
}

impl Health {
    /// `controller` is as it was before the rollout.
    pub fn new(controller: &Controller) -> Self {
        Self { before: controller.annotation(RESTARTED_AT).map(str::to_owned), probation: Probation::default() }
    }

    /// `pods` are those that the controller's selector matches, listed after it was read.
    pub fn look(&mut self, controller: &Controller, pods: &[Pod], now: Instant) -> Progress {
        let stamp = controller.annotation(RESTARTED_AT);
        if stamp.is_none() || stamp == self.before.as_deref() {
            return Progress::Failed(format!(
                "the change was undone: something, such as an operator or a GitOps tool, has taken {RESTARTED_AT} back \
                 from its template. Restart it through that, or delete the pods that are listed"
            ));
        }
        let is_new =
            |pod: &&Pod| pod.metadata.annotation(RESTARTED_AT) == stamp && pod.metadata.deletion_timestamp.is_none();
        // A pod that was evicted stays listed, and its controller makes another.
        let new: Vec<_> = pods.iter().filter(is_new).filter(|pod| pod.status.phase != "Failed").collect();
        if let Some(cause) = new.iter().find_map(|pod| crash_loop(pod)) {
            return Progress::Failed(cause);
        }
        let unready = new.iter().find(|pod| !pod.is_ready()).map(|pod| why_unready(pod));
        if unready.is_some() || !controller.is_rolled_out() {
            self.probation = Probation::default();
            let cause = unready.unwrap_or_else(|| "its controller has yet to replace every pod".to_owned());
            let is_overdue = controller.status.conditions.iter().any(|it| it.reason == "ProgressDeadlineExceeded");
            return match is_overdue && controller.is_observed() {
                true => Progress::Failed(format!("it has passed its progressDeadlineSeconds, and {cause}")),
                false => Progress::Going(cause),
            };
        }
        let runs = new.iter().map(|pod| (pod.metadata.uid.clone(), restarts(pod))).collect();
        match self.probation.served(runs, now) >= PROBATION {
            true => Progress::Done,
            false => Progress::Going(format!("its new pods must stay ready for {PROBATION:?}")),
        }
    }
}

pub fn restarts(pod: &Pod) -> u32 {
    pod.statuses().values().map(|status| status.restart_count).sum()
}

fn in_order(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let statuses = pod.statuses();
    pod.containers().filter_map(move |(container, _)| statuses.get(container.name.as_str()).copied())
}

/// A container's own message is left out, since it can be the end of its log.
pub fn crash_loop(pod: &Pod) -> Option<String> {
    let status = in_order(pod).find(|status| {
        let is_init = pod.spec.init_containers.iter().any(|container| container.name == status.name);
        let has_succeeded = is_init && status.state.terminated.as_ref().is_some_and(|exit| exit.exit_code == 0);
        let is_held_back = status.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == "CrashLoopBackOff");
        is_held_back || (status.restart_count >= CRASH_LOOP && !has_succeeded)
    })?;
    let exit = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
    let exit = exit.map(|exit| format!(", last with status {} ({})", exit.exit_code, exit.reason)).unwrap_or_default();
    Some(format!(
        "pod {} is in a crash loop (CrashLoopBackOff): its container {} keeps exiting{exit}",
        pod.metadata.name, status.name
    ))
}

pub fn why_unready(pod: &Pod) -> String {
    let of_container = in_order(pod).find_map(|status| Some(&status.state.waiting.as_ref()?.reason));
    let of_pod =
        pod.status.conditions.iter().find(|it| it.status != "True" && !it.reason.is_empty()).map(|it| &it.reason);
    format!("pod {} is not ready ({})", pod.metadata.name, of_container.or(of_pod).unwrap_or(&pod.status.phase))
}
