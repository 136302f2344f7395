//! The controller against an API server in memory, for faults that a real one cannot be made to have.
#![cfg(all(test, target_os = "linux"))]

use std::process::Stdio;
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};
use tokio::sync::mpsc;

/// In this namespace, the ReplicaSet cannot be read.
const BROKEN: &str = "a-broken";
const HEALTHY: &str = "b-healthy";

/// The object of this kind in the namespace. Each namespace has a Deployment `web` whose one pod is behind.
fn object(resource: &str, namespace: &str) -> Value {
    let owner = |kind: &str| json!([{"apiVersion": "apps/v1", "kind": kind, "name": "web", "uid": format!("{namespace}-{kind}"), "controller": true}]);
    let metadata = |kind: &str, owners: Value| {
        json!({
            "name": "web", "namespace": namespace, "uid": format!("{namespace}-{kind}"), "resourceVersion": "1",
            "labels": {"downward.csi/on-change": "roll"}, "ownerReferences": owners,
        })
    };
    match resource {
        "pods" => json!({"metadata": metadata("Pod", owner("ReplicaSet")), "status": {"conditions": [
            {"type": "Ready", "status": "True"},
            {"type": "downward.csi/Current", "status": "False", "reason": "Old", "message": format!("secret/{namespace}@7")},
        ]}}),
        "replicasets" if namespace == BROKEN => json!({"metadata": metadata("ReplicaSet", "nonsense".into())}),
        "replicasets" => json!({"metadata": metadata("ReplicaSet", owner("Deployment")), "spec": {}}),
        _ => json!({"kind": "Deployment", "metadata": metadata("Deployment", json!([])), "spec": {"replicas": 1}}),
    }
}

/// Handles a request to the fake API server, and reports the namespace of each workload that is patched.
async fn answer(
    State(patched): State<mpsc::UnboundedSender<String>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    let (path, query) = (Vec::from_iter(uri.path().split('/')), uri.query().unwrap_or_default());
    let namespace = path.iter().position(|part| *part == "namespaces").and_then(|at| path.get(at + 1)).copied();
    let known = ["pods", "replicasets", "deployments"].into_iter().find(|resource| path.contains(resource));
    let list = |items: Vec<Value>| json!({"metadata": {"resourceVersion": "1"}, "items": items});
    let document = match (method, known, path[path.len() - 1]) {
        _ if query.contains("watch=true") => {
            return Body::from_stream(futures::stream::pending::<std::io::Result<Bytes>>()).into_response();
        }
        (Method::GET, _, "downward-csi-controller") => {
            return (StatusCode::NOT_FOUND, json!({"reason": "NotFound", "code": 404}).to_string()).into_response();
        }
        (Method::GET, Some(resource), "web") => object(resource, namespace.expect("a namespaced path")),
        (Method::GET, Some(resource), _) => list(
            namespace.map_or(vec![BROKEN, HEALTHY], |it| vec![it]).into_iter().map(|it| object(resource, it)).collect(),
        ),
        (Method::GET, None, _) => list(Vec::new()),
        (Method::PATCH, Some(resource), _) => {
            patched.send(namespace.expect("a namespaced path").to_owned()).expect("the test is listening");
            object(resource, namespace.expect("a namespaced path"))
        }
        _ => {
            let mut written: Value = serde_json::from_slice(&body).expect("a JSON body");
            written["metadata"]["resourceVersion"] = "2".into();
            written
        }
    };
    document.to_string().into_response()
}

#[tokio::test]
async fn a_replica_set_that_cannot_be_read_stops_no_other_namespace() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    let config = json!({
        "current-context": "c",
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
    });
    std::fs::write(&kubeconfig, config.to_string()).unwrap();
    let (sender, mut patched) = mpsc::unbounded_channel();
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(answer).with_state(sender)).into_future());

    let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_downward-csi"));
    command.args(["controller", "--http-port=0", "--kubeconfig"]).arg(kubeconfig.path());
    let _controller = command.stdin(Stdio::null()).kill_on_drop(true).spawn().unwrap();
    let first = tokio::time::timeout(Duration::from_secs(60), patched.recv()).await.expect("no rollout has started");
    assert_eq!(first.as_deref(), Some(HEALTHY));
}
