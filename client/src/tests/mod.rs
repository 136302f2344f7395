//! Tests of the parts of `survey` and `restart` that do no I/O. Pods are given as the JSON that the API server sends.

mod naming;
mod restart;
mod routes;
mod states;

use downward_csi_model::pod::{self, Pod, Route};
use downward_csi_model::protocol::{self, Answer, Finding, Gap};
use downward_csi_model::source::ObjectName;
use serde_json::{Value, json};

use crate::survey::{Answers, Evidence, Row, Versions, object};

const WRITE: &str = "2026-01-01T12:00:00Z";
const BEFORE: &str = "2026-01-01T11:59:59Z";
const AFTER: &str = "2026-01-01T12:00:01Z";

fn named(text: &str) -> ObjectName {
    object::parse(&[text.to_owned()]).unwrap().remove(0)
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

/// Like [`pod`], with the Secret `db` in a variable and in no volume.
fn pod_with_env() -> Value {
    let mut pod = pod(json!([]));
    pod["spec"]["containers"][0]["env"] = json!([{"name": "A", "valueFrom": {"secretKeyRef": {"name": "db"}}}]);
    pod
}

fn driver_volume(attributes: Value) -> Value {
    json!({"name": "v", "csi": {"driver": "downward.csi", "volumeAttributes": attributes}})
}

fn finding(verdict: protocol::Verdict) -> Finding {
    let route = Route::Driver { volume: "v".to_owned() };
    Finding {
        pod: "u1".into(),
        container: "main".into(),
        object: named("secret/db"),
        route,
        verdict,
        last_run: protocol::LastRun::NotBehind,
        blocked: None,
    }
}

/// The answer of a driver on `n1` that reports these findings, and checks only its own volumes.
fn answered(findings: impl IntoIterator<Item = Finding>) -> Answers {
    let answer = Answer { findings: Vec::from_iter(findings), gap: Some(Gap::NoNodeIdentity), ..Answer::default() };
    Answers::from([("n1".to_owned(), Ok(answer))])
}

fn rows_for(object: &str, pod: &Value, answers: &Answers) -> Vec<Row> {
    let pod: Pod = serde_json::from_value(pod.clone()).unwrap();
    let version =
        serde_json::from_value(json!({"uid": "o", "resourceVersion": "1", "creationTimestamp": WRITE})).unwrap();
    let (versions, replica_sets) = (Versions::from([((String::new(), named(object)), Ok(Some(version)))]), [].into());
    let evidence = Evidence::new(&versions, answers, &replica_sets);
    let uses = pod::all(&pod).into_iter().filter(|used| used.object.as_ref().is_none_or(|it| *it == named(object)));
    uses.map(|used| evidence.row(&pod, &used)).collect()
}

/// The pod's rows for the Secret `db`.
fn rows(pod: &Value, answers: &Answers) -> Vec<Row> {
    rows_for("secret/db", pod, answers)
}
