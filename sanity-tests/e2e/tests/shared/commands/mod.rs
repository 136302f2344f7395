//! `downward-csi holders` and `downward-csi restart`, run as a user would run them.

mod holders;
mod permissions;
mod restart;

use sanity_tests::*;

/// Retries a command while it reports a problem with a driver, which can happen on a busy machine.
fn answered(command: impl Fn() -> Ran) -> Ran {
    eventually("the driver answers in time", || match command() {
        ran if ran.err.contains("the driver on ") => Err(ran.err),
        ran => Ok(ran),
    })
}

/// Gives the pod the Secret `db` in the variable `KEY`.
fn with_env(spec: PodSpec) -> PodSpec {
    spec.with_container(json!({"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "db", "key": "key"}}}]}))
}

/// Gives the pod the Secret `db` in the volume `v`.
fn with_volume(spec: PodSpec, refresh: &str) -> PodSpec {
    spec.volume("v", &[("secrets", "db"), ("refresh", refresh)])
}

/// Waits until every container of the pod is running, and started in an earlier second than the current one. Timestamps
/// have whole seconds, so any later write then has a later timestamp than the starts.
fn wait_until_a_write_is_later(pod: &Pod) {
    eventually("the pod's containers started in an earlier second", || {
        let object = pod.object();
        let started = |status: &Value| status["state"]["running"]["startedAt"].as_str()?.parse().ok();
        let is_past = |start: jiff::Timestamp| start.as_second() < jiff::Timestamp::now().as_second();
        let statuses = object["status"]["containerStatuses"].as_array();
        statuses.is_some_and(|statuses| statuses.iter().all(|status| started(status).is_some_and(is_past)))
    });
}
