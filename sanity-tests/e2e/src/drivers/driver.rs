//! The driver that the chart installed. A function that takes no node or pod refers to the driver on `node-1`.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::cluster::nodes::{NODE_1, Node};
use crate::cluster::{api, node};
use crate::support::metrics::Metrics;
use crate::support::process::Outage;
use crate::support::wait::eventually;
use crate::workloads::kind::{Kind, SECRET};
use crate::workloads::pod::{Container, Pod};

pub const NAMESPACE: &str = "downward-csi";
/// The image that the chart names by default.
pub const IMAGE: &str = concat!("localhost/downward-csi:", env!("CARGO_PKG_VERSION"));

fn pods(node: Node) -> Vec<Value> {
    api::list(&format!(
        "/api/v1/namespaces/{NAMESPACE}/pods?labelSelector=app.kubernetes.io/name%3Ddownward-csi\
         &fieldSelector=spec.nodeName%3D{}",
        node.name
    ))
}

/// The driver's DaemonSet.
pub fn daemon_set() -> Value {
    let found = api::list(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets")).pop();
    found.expect("the driver is not installed: run `sanity-tests/cluster install`")
}

/// The driver's pod, once there is one.
pub fn pod() -> Pod {
    pod_on(NODE_1)
}

/// The driver's pods on this node that are not being deleted, the oldest first. If there are two, the newer pod is on
/// standby.
pub fn pods_on(node: Node) -> Vec<Pod> {
    let mut staying = pods(node);
    staying.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
    staying.sort_by_key(|pod| pod["metadata"]["creationTimestamp"].to_string());
    staying.iter().map(Pod::from_object).collect()
}

/// The driver's pod on this node, once there is one.
pub fn pod_on(node: Node) -> Pod {
    eventually("the driver has a pod", || pods_on(node).into_iter().next())
}

/// The controller's pod, once there is one. The chart must have `rollouts.enabled`.
pub fn controller() -> Pod {
    eventually("the controller has a pod", || controllers().into_iter().next())
}

/// The controller's pods that are not being deleted.
pub fn controllers() -> Vec<Pod> {
    let selector = "app.kubernetes.io/name%3Ddownward-csi-controller";
    let pods = api::list(&format!("/api/v1/namespaces/{NAMESPACE}/pods?labelSelector={selector}"));
    pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(Pod::from_object).collect()
}

/// True if the controller's metrics report a halt of `workload` (`NAMESPACE/KIND/NAME`) with this cause.
pub fn reports_halt(workload: &str, cause: &str) -> bool {
    let metrics = Metrics::scrape(&eventually("the controller has an address", || address_of(&controller())));
    let series = format!("downward_csi_rollout_halted{{workload=\"{workload}\",cause=\"{cause}\"}} 1");
    metrics.0.lines().any(|line| line == series)
}

pub fn container() -> Container {
    pod().main()
}

/// The address of the port named `http`.
pub fn address() -> String {
    address_on(NODE_1)
}

fn address_on(node: Node) -> String {
    eventually("the driver has an address", || address_of(&pod_on(node)))
}

/// Where a pod of the driver serves its probes and metrics, once it has an address.
pub fn address_of(pod: &Pod) -> Option<String> {
    let pod = pod.object();
    let ports = pod["spec"]["containers"][0]["ports"].as_array()?;
    let port = ports.iter().find(|port| port["name"] == "http")?;
    Some(format!("{}:{}", pod["status"]["podIP"].as_str()?, port["containerPort"]))
}

pub fn wait_until_ready() {
    eventually("the driver is ready", || {
        node::http_get(&address(), "/readyz").is_ok_and(|answer| answer == (200, "ok\n".into()))
    });
}

pub fn metrics() -> Metrics {
    metrics_on(NODE_1)
}

/// The metrics of the driver on this node.
pub fn metrics_on(node: Node) -> Metrics {
    Metrics::scrape(&address_on(node))
}

pub fn logs() -> String {
    pod().logs()
}

/// What `inspect -o json` lists under `volumes` for the pod.
pub fn inspect(of: &Pod) -> Vec<Value> {
    let report = pod_on(of.node()).exec_in("driver", &["downward-csi", "inspect", "-o", "json"]).expect("run inspect");
    let mut report: Value = serde_json::from_str(&report).expect("JSON from inspect");
    let volumes: Vec<Value> = serde_json::from_value(report["volumes"].take()).expect("a list of volumes");
    volumes.into_iter().filter(|volume| volume["namespace"] == of.namespace && volume["pod"] == of.name).collect()
}

/// Builds the query that asks a driver which of `pods` use an outdated version of an object in their namespace. The
/// query names the object's current version.
pub fn holders_query(pods: &[&Pod], kind: Kind, name: &str) -> String {
    let (namespace, object) = (&pods[0].namespace, json!({"kind": kind.name, "name": name}));
    let found = api::find(&format!("/api/v1/namespaces/{namespace}/{}/{name}", kind.resource));
    let version =
        found.map(|it| json!({"uid": it["metadata"]["uid"], "resourceVersion": it["metadata"]["resourceVersion"]}));
    let versions = json!([{"namespace": namespace, "object": object, "version": version}]);
    let uids = Vec::from_iter(pods.iter().map(|pod| &pod.uid));
    json!({"namespace": namespace, "objects": [object], "pods": uids, "versions": versions}).to_string()
}

/// The time after which a driver answers a query with the findings that it has so far.
pub const QUERY_DEADLINE: Duration = Duration::from_millis(4500);

/// The explanation of the state `unknown` when the driver's read of the object has timed out.
pub const API_WAS_SLOW: &str = "the API server has not answered the driver";
/// The causes of `unknown` that are temporary, so that a retry may get a definite answer.
const PASSING_DOUBTS: [&str; 3] = ["apiSlow", "changing", "unseen"];

/// Sends a query from [`holders_query`] to the driver on `node-1`, and returns the answer.
pub fn ask(query: &str) -> Value {
    ask_through(|| pod().exec_in("driver", &["downward-csi", "inspect", "--query", query]).expect("run inspect"))
}

/// Calls `request` until the driver's answer shows no timeout or other temporary failure. Those can happen on a busy
/// machine.
pub fn ask_through(request: impl Fn() -> String) -> Value {
    eventually("the driver answers in time", || {
        let start = Instant::now();
        let text = request();
        let answer: Value = serde_json::from_str(&text).expect("JSON from the driver");
        let gave_up = answer["findings"] == json!([]) && start.elapsed() >= QUERY_DEADLINE;
        if gave_up || PASSING_DOUBTS.iter().any(|words| text.contains(words)) { Err(text) } else { Ok(answer) }
    })
}

/// Asks the driver for the state of a Secret in the pod's CSI volumes. Returns sorted lines of the form `CONTAINER
/// VOLUME STATE`.
pub fn holders(of: &Pod, secret: &str) -> Vec<String> {
    let answer = ask(&holders_query(&[of], SECRET, secret));
    let row = |finding: &Value| {
        let (volume, state) = (finding["route"]["driver"]["volume"].as_str()?, finding["verdict"].as_str());
        Some(format!("{} {volume} {}", api::text(&finding["container"]), state.unwrap_or("unknown")))
    };
    let mut rows = Vec::from_iter(answer["findings"].as_array().expect("findings").iter().filter_map(row));
    rows.sort();
    rows
}

/// True if the driver was installed with `nodeIdentity: true`.
pub fn has_node_identity() -> bool {
    daemon_set()["spec"]["template"]["spec"]["containers"][0]["args"].to_string().contains("--node-identity=true")
}

/// Installs the chart with only `nodeIdentity` set. Goes through `transition` if the chart refuses a direct change.
pub fn install_as(node_identity: bool) {
    let install = |value: &str| node::try_cluster(&["install", "--set", &format!("nodeIdentity={value}")]);
    if let Err(refusal) = install(&node_identity.to_string()) {
        assert!(refusal.contains("nodeIdentity=transition"), "{refusal}");
        install("transition").and_then(|_| install(&node_identity.to_string())).expect("install the chart");
    }
}

/// Changes one value of the chart, and keeps the others. Dropping the result sets the value back to `usual`.
pub fn with_value(name: &'static str, value: &str, usual: &'static str) -> Outage {
    let set =
        move |value: &str| drop(node::cluster(&["install", "--reuse-values", "--set", &format!("{name}={value}")]));
    let restore = Outage::until_dropped(move || set(usual));
    set(value);
    restore
}

/// Kills the driver with SIGKILL, and waits until kubelet has started it again.
pub fn crash() {
    pod().restart();
    wait_until_ready();
}

/// Kills the driver with SIGKILL and keeps it off the node. Dropping the result brings it back and waits for it.
pub fn hold() -> Outage {
    let name = api::text(&daemon_set()["metadata"]["name"]);
    let select = move |value: Option<&str>| {
        let patch = json!({"spec": {"template": {"spec": {"nodeSelector": {"example.com/no-such-node": value}}}}});
        api::patch(&format!("/apis/apps/v1/namespaces/{NAMESPACE}/daemonsets/{name}"), &patch);
    };
    // Stop the driver first, so that it cannot act on the SIGTERM that follows its pod's deletion.
    let (pod, pid) = (pod(), container().pid);
    node::signal(pid, Signal::SIGSTOP);
    select(Some("true"));
    let outage = Outage::until_dropped(move || {
        select(None);
        wait_until_ready();
    });
    // If Kubernetes' controllers are slow, the liveness probe kills the driver first, and its pod is then deleted at
    // once.
    eventually("the driver's pod is being deleted", || {
        api::find(&pod.path()).is_none_or(|pod| !pod["metadata"]["deletionTimestamp"].is_null())
    });
    node::signal(pid, Signal::SIGKILL);
    eventually("the driver's pod is gone", || pods(NODE_1).is_empty());
    outage
}
