use std::time::{Duration, Instant};

use super::*;
use crate::rollout::health::{Controller, Health, Progress, RESTARTED_AT};

fn controller(kind: &str, stamp: Option<&str>, mut status: Value) -> Controller {
    status["observedGeneration"] = status.get("observedGeneration").cloned().unwrap_or(2.into());
    let template = json!({"metadata": {"annotations": Value::from_iter(stamp.map(|stamp| (RESTARTED_AT, stamp)))}});
    let spec = json!({"replicas": 1, "template": template});
    serde_json::from_value(json!({"kind": kind, "metadata": {"generation": 2}, "spec": spec, "status": status}))
        .unwrap()
}

fn rolled_out(stamp: Option<&str>) -> Controller {
    controller("Deployment", stamp, json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1}))
}

fn new_pod(restarts: u32, waiting: Option<&str>) -> Pod {
    let mut pod = pod(json!([]));
    pod["metadata"]["annotations"] = json!({RESTARTED_AT: "new"});
    pod["status"]["conditions"] =
        json!([{"type": "Ready", "status": if waiting.is_none() { "True" } else { "False" }}]);
    let status = &mut pod["status"]["containerStatuses"][0];
    status["restartCount"] = restarts.into();
    waiting.inspect(|reason| status["state"] = json!({"waiting": {"reason": reason}}));
    serde_json::from_value(pod).unwrap()
}

fn health() -> Health {
    Health::new(&rolled_out(Some("old")))
}

#[test]
fn new_pods_must_stay_ready_for_five_seconds_with_no_restart() {
    let (mut health, start) = (health(), Instant::now());
    for (second, pod, is_done) in [
        (0, new_pod(0, None), false),
        (4, new_pod(0, Some("ContainerCreating")), false),
        (5, new_pod(0, None), false),
        (9, new_pod(1, None), false),
        (13, new_pod(1, None), false),
        (14, new_pod(1, None), true),
    ] {
        let progress = health.look(&rolled_out(Some("new")), &[pod], start + Duration::from_secs(second));
        assert_eq!(progress == Progress::Done, is_done, "after {second} s: {progress:?}");
    }
}

#[test]
fn each_kind_is_done_only_when_kubectl_would_say_so() {
    for (kind, status, is_done) in [
        (
            "Deployment",
            json!({"replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "observedGeneration": 1}),
            false,
        ),
        ("Deployment", json!({"replicas": 2, "updatedReplicas": 1, "availableReplicas": 2}), false),
        ("Deployment", json!({"replicas": 1, "updatedReplicas": 1}), false),
        ("StatefulSet", json!({"readyReplicas": 1, "currentRevision": "a", "updateRevision": "b"}), false),
        ("StatefulSet", json!({"currentRevision": "b", "updateRevision": "b"}), false),
        ("StatefulSet", json!({"readyReplicas": 1, "currentRevision": "b", "updateRevision": "b"}), true),
        ("DaemonSet", json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 1, "numberAvailable": 2}), false),
        ("DaemonSet", json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 1}), false),
        ("DaemonSet", json!({"desiredNumberScheduled": 2, "updatedNumberScheduled": 2, "numberAvailable": 2}), true),
    ] {
        let (mut health, start, controller) = (health(), Instant::now(), controller(kind, Some("new"), status.clone()));
        let looks =
            [0, 60].map(|second| health.look(&controller, &[new_pod(0, None)], start + Duration::from_secs(second)));
        assert_eq!(looks[1] == Progress::Done, is_done, "{kind} {status}");
    }
}

#[test]
fn a_failure_names_its_cause() {
    let overdue =
        controller("Deployment", Some("new"), json!({"conditions": [{"reason": "ProgressDeadlineExceeded"}]}));
    for (controller, pod, cause) in [
        (rolled_out(Some("new")), new_pod(1, Some("CrashLoopBackOff")), "pod web is in a crash loop"),
        (rolled_out(Some("new")), new_pod(2, None), "pod web is in a crash loop"),
        (overdue, new_pod(0, Some("ImagePullBackOff")), "pod web is not ready (ImagePullBackOff)"),
        (rolled_out(Some("old")), new_pod(0, None), "undone"),
        (rolled_out(None), new_pod(0, None), "undone"),
    ] {
        let progress = health().look(&controller, &[pod], Instant::now());
        assert!(matches!(&progress, Progress::Failed(text) if text.contains(cause)), "{progress:?}");
    }
}
