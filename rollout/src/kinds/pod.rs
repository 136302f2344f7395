//! Reads a pod.

use downward_csi_model::change::Report;
use downward_csi_model::pod::{self, ContainerStatus};
use downward_csi_model::source::Owner;

use crate::plan::{Actor, Crash, Pod, between};

/// The number of exits that count as a crash loop. A single restart may only mean that a program started before one of
/// its dependencies.
const CRASH_LOOP: u32 = 2;
/// A container that waits for one of these reasons is only waiting for an earlier container or an earlier run.
const ORDINARY_WAITS: [&str; 4] = ["", "ContainerCreating", "CrashLoopBackOff", "PodInitializing"];

/// The pod's controller, or the pod itself if it has none.
pub fn owner(pod: &pod::Pod) -> Owner {
    let metadata = &pod.metadata;
    metadata.controller().cloned().unwrap_or_else(|| Owner {
        api_version: "v1".to_owned(),
        kind: "Pod".to_owned(),
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
    })
}

pub fn read(pod: &pod::Pod, actor: Actor) -> Pod {
    let (metadata, by_name) = (&pod.metadata, pod.statuses());
    // A debug container says nothing about the workload.
    let statuses = Vec::from_iter(pod.lasting_containers().filter_map(|it| by_name.get(it.name.as_str()).copied()));
    let waits = || statuses.iter().filter_map(|status| Some(status.state.waiting.as_ref()?.reason.as_str()));
    let unusual_wait = waits().find(|reason| !ORDINARY_WAITS.contains(reason));
    let failed_condition = pod.status.conditions.iter().find(|it| it.status != "True" && it.r#type == "PodScheduled");
    let ready = pod.status.conditions.iter().find(|condition| condition.r#type == "Ready");
    let created = metadata.creation_timestamp.unwrap_or_default();
    let ready_changed = ready.and_then(|condition| condition.last_transition_time).unwrap_or(created);
    let unready_reason = unusual_wait.or(failed_condition.map(|it| &*it.reason)).or(waits().next());
    let runs = || statuses.iter().flat_map(|status| [&status.state, &status.last_state]);
    let starts = runs()
        .filter_map(|run| run.running.as_ref().map_or_else(|| run.terminated.as_ref()?.started_at, |it| it.started_at));
    let last_runs = statuses.iter().filter_map(|status| status.last_state.terminated.as_ref());
    Pod {
        name: metadata.name.clone(),
        uid: metadata.uid.clone(),
        created,
        deleted_by: metadata.deletion_timestamp,
        node: pod.spec.node_name.clone(),
        is_node_down: false,
        annotation: metadata.annotation(actor.annotation()).map(str::to_owned),
        report: Report::of(pod),
        reported_generation: ready.and_then(|condition| condition.observed_generation),
        ready_since: pod.is_ready().then_some(ready_changed),
        unready_since: (!pod.is_ready()).then_some(ready_changed),
        unready_reason: unready_reason.unwrap_or_default().to_owned(),
        has_started: runs().any(|run| run.running.is_some() || run.terminated.is_some())
            && (unusual_wait.is_none() || statuses.iter().any(|status| crash(pod, status).is_some())),
        last_start: starts.max(),
        restarts: statuses.iter().map(|status| status.restart_count).sum(),
        last_run: last_runs
            .filter_map(|run| Some(between(run.started_at?, run.finished_at?)))
            .max()
            .unwrap_or_default(),
        crash: statuses.iter().filter_map(|status| crash(pod, status)).max_by_key(|crash| crash.is_down),
    }
}

fn crash(pod: &pod::Pod, status: &ContainerStatus) -> Option<Crash> {
    let is_init = pod.spec.init_containers.iter().any(|container| container.name == status.name);
    let has_succeeded = is_init && status.state.terminated.as_ref().is_some_and(|exit| exit.exit_code == 0);
    let is_held_back = status.state.waiting.as_ref().is_some_and(|waiting| waiting.reason == "CrashLoopBackOff");
    // During its back-off, a container can show as terminated. One that has restarted before has then exited twice.
    let exits = status.restart_count + u32::from(status.state.terminated.is_some());
    let exit = status.state.terminated.as_ref().or(status.last_state.terminated.as_ref());
    (is_held_back || (exits >= CRASH_LOOP && !has_succeeded)).then(|| Crash {
        container: status.name.clone(),
        exit: exit.map(|exit| (exit.exit_code, exit.reason.clone())),
        is_down: status.state.running.is_none(),
    })
}
