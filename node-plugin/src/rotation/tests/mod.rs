//! The modules that do no I/O, on pods and answers in the form in which they come over the wire.

mod naming;
mod plan;
mod routes;
mod states;

use downward_csi_driver::source::ObjectName;
use serde_json::{Value, json};

use super::answer::Answer;
use super::object;
use super::pod::Pod;
use super::rows::{Answers, Evidence, Row};

const WRITE: &str = "2026-01-01T12:00:00Z";
const BEFORE: &str = "2026-01-01T11:59:59Z";
const AFTER: &str = "2026-01-01T12:00:01Z";

fn named(text: &str) -> ObjectName {
    object::parse(&[text.to_owned()]).unwrap()
}

/// A pod on the node `n1`, whose container `main` has run since before the write and mounts the volume `v`.
fn pod(volumes: Value) -> Value {
    json!({
        "metadata": {"name": "web", "uid": "u1"},
        "spec": {
            "nodeName": "n1", "restartPolicy": "Always", "volumes": volumes,
            "containers": [{"name": "main", "volumeMounts": [{"name": "v"}]}],
        },
        "status": {
            "phase": "Running",
            "containerStatuses": [{"name": "main", "state": {"running": {"startedAt": BEFORE}}}],
        },
    })
}

/// Such a pod, with the Secret `db` in a variable and in no volume.
fn pod_with_env() -> Value {
    let mut pod = pod(json!([]));
    pod["spec"]["containers"][0]["env"] = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db"}}}]);
    pod
}

fn driver_volume(attributes: Value) -> Value {
    json!({"name": "v", "csi": {"driver": "downward.csi", "volumeAttributes": attributes}})
}

/// The driver on `n1` says this of the volume `v` of the pod `u1`.
fn answered(mut volume: Value) -> Answers {
    volume["name"] = "v".into();
    let body = json!({"version": 1, "pods": [{"uid": "u1", "volumes": [volume]}]});
    Answers::from([("n1".to_owned(), Answer::parse(body.to_string().as_bytes()))])
}

fn rows_for(object: &str, pod: &Value, answers: &Answers) -> Vec<Row> {
    let pod: Pod = serde_json::from_value(pod.clone()).unwrap();
    let evidence = Evidence { known_write: WRITE.parse().ok(), answers, replica_sets: &[] };
    let uses = super::routes::of_pod(&pod, &named(object));
    uses.into_iter().map(|(container, route)| Row::new(&pod, container, route, &evidence)).collect()
}

/// The pod's rows for the Secret `db`.
fn rows(pod: &Value, answers: &Answers) -> Vec<Row> {
    rows_for("secret/db", pod, answers)
}
