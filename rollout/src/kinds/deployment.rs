//! Reads a Deployment.

use std::time::Duration;

use downward_csi_model::pod::Pod;
use downward_csi_model::pod::parser::Condition;
use serde::Deserialize;

use super::common::{Object, Strategy, scaled};
use crate::plan::{Actor, Spec};

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct DeploymentSpec {
    replicas: u32,
    paused: bool,
    min_ready_seconds: u32,
    progress_deadline_seconds: Option<u32>,
    strategy: Strategy,
    template: Pod,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Status {
    observed_generation: i64,
    replicas: u32,
    updated_replicas: u32,
    available_replicas: u32,
    conditions: Vec<Condition>,
}

pub fn read(json: &str, actor: Actor) -> serde_json::Result<Spec> {
    let object: Object<DeploymentSpec, Status> = Object::read(json)?;
    let (spec, status) = (&object.spec, &object.status);
    let limits = &spec.strategy.rolling_update;
    let max_surge = scaled(limits.max_surge.as_ref(), spec.replicas, true);
    let max_unavailable = match scaled(limits.max_unavailable.as_ref(), spec.replicas, false) {
        _ if spec.strategy.r#type == "Recreate" => spec.replicas,
        // If both limits work out to 0, Kubernetes allows one unavailable pod.
        0 if max_surge == 0 => 1,
        pods => pods,
    };
    let is_updating = !object.is_observed(status.observed_generation) || status.updated_replicas < status.replicas;
    // A `progressDeadlineSeconds` of `i32::MAX` turns the deadline off.
    let deadline = spec.progress_deadline_seconds.filter(|seconds| *seconds < i32::MAX.unsigned_abs());
    let common = object.common(&spec.template, spec.min_ready_seconds, actor);
    let spec = Spec {
        replicas: spec.replicas,
        max_unavailable,
        replaces_unready_pods: true,
        progress_deadline: deadline.map(|seconds| Duration::from_secs(seconds.into())),
        obstacle: spec.paused.then_some("it is paused. Run `kubectl rollout resume` on it"),
        is_updating,
        is_rolled_out: !is_updating && status.updated_replicas.min(status.available_replicas) >= spec.replicas,
        cannot_create_pods: status.conditions.iter().any(|it| it.r#type == "ReplicaFailure" && it.status == "True"),
        ..common
    };
    Ok(spec.with_eviction())
}
