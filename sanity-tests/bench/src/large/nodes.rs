//! Simulated nodes, which run nothing. They stay ready, and write the statuses that kubelet and the driver would write.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use sanity_tests::{Value, api, in_parallel, json, node};

use super::CALLERS;
use super::drivers::Drivers;

/// The annotation of a pod that tells its simulated node which version of a Secret the pod lacks.
pub const VERSION_ANNOTATION: &str = "example.com/lacks";
/// How often a node renews its Lease. Kubernetes marks a node as down after 50 s without a renewal.
const LEASE_RENEWAL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct Nodes(Arc<State>);

struct State {
    drivers: Drivers,
    count: AtomicUsize,
    ready_pods: AtomicUsize,
    /// The namespaces in which every new pod crashes.
    failing: Mutex<HashSet<String>>,
}

pub fn name(number: usize) -> String {
    format!("simulated-{number}")
}

impl Nodes {
    /// Starts the threads that serve the nodes. They run until the benchmark exits.
    pub fn start() -> Self {
        let (count, ready_pods, failing) = Default::default();
        let nodes = Self(Arc::new(State { drivers: Drivers::start(), count, ready_pods, failing }));
        let renewing = nodes.clone();
        thread::spawn(move || {
            loop {
                in_parallel(0..renewing.0.count.load(Ordering::Relaxed), renew_lease);
                thread::sleep(LEASE_RENEWAL);
            }
        });

        let (sender, new_pods) = mpsc::channel();
        thread::spawn(move || pending_pods().try_for_each(|pod| sender.send(pod)));
        let new_pods = Arc::new(Mutex::new(new_pods));
        for _ in 0..CALLERS {
            let (nodes, new_pods) = (nodes.clone(), new_pods.clone());
            let pods = std::iter::from_fn(move || new_pods.lock().recv().ok());
            thread::spawn(move || pods.for_each(|pod| nodes.start_pod(&pod)));
        }
        nodes
    }

    /// Registers the nodes with these numbers. Their taint keeps the scheduler from using them.
    pub fn add(&self, numbers: Range<usize>) {
        let address = api::get(&format!("/api/v1/nodes/{}", node::NAME))["status"]["addresses"].take();
        for number in numbers.clone() {
            let node = json!({
                "metadata": {"name": name(number), "labels": {"kubernetes.io/os": "linux"}},
                "spec": {"taints": [{"key": "example.com/simulated", "effect": "NoSchedule"}]},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "allocatable": {"cpu": "8", "memory": "32Gi", "pods": "110"},
                    "addresses": address,
                    "daemonEndpoints": {"kubeletEndpoint": {"Port": self.0.drivers.port()}},
                },
            });
            api::create("/api/v1/nodes", &node);
        }
        self.0.count.store(numbers.end, Ordering::Relaxed);
    }

    /// How many pods have been reported as ready and behind.
    pub fn ready_pods(&self) -> usize {
        self.0.ready_pods.load(Ordering::Relaxed)
    }

    pub fn fail_new_pods_in(&self, namespace: &str) {
        self.0.failing.lock().insert(namespace.to_owned());
    }

    fn start_pod(&self, pod: &Value) {
        let [namespace, name, uid] = ["namespace", "name", "uid"].map(|field| api::text(&pod["metadata"][field]));
        // The driver's own pods have no such annotation.
        let lacks = pod["metadata"]["annotations"].get(VERSION_ANNOTATION);
        let is_ready = !self.0.failing.lock().contains(&namespace);
        if lacks.is_some() {
            self.0.drivers.add_pod(uid, &namespace);
        }
        let status = json!({"status": status(pod, is_ready, lacks.filter(|_| is_ready))});
        api::patch(&format!("/api/v1/namespaces/{namespace}/pods/{name}/status"), &status);
        self.0.ready_pods.fetch_add(usize::from(is_ready && lacks.is_some()), Ordering::Relaxed);
    }
}

/// Yields each pod that is bound to a simulated node, once. The API server ends a watch that falls behind, and the next
/// watch begins with every pod that is still pending.
fn pending_pods() -> impl Iterator<Item = Value> {
    let selector = format!("status.phase%3DPending,spec.nodeName!%3D,spec.nodeName!%3D{}", node::NAME);
    let open =
        move || api::open_watch(&format!("/api/v1/pods?watch=1&fieldSelector={selector}")).expect("open a watch");
    let added = std::iter::repeat_with(open).flatten().filter(|event| event["type"] == "ADDED");
    let mut seen = HashSet::new();
    added.map(|mut event| event["object"].take()).filter(move |pod| seen.insert(api::text(&pod["metadata"]["uid"])))
}

/// The status of a pod that is ready, or else in a crash loop. `lacks` is the version that the pod is behind on.
fn status(pod: &Value, is_ready: bool, lacks: Option<&Value>) -> Value {
    let now = format!("{:.0}", Timestamp::now());
    let condition = |kind, is_true| json!({"type": kind, "status": if is_true { "True" } else { "False" }, "lastTransitionTime": now});
    let mut conditions =
        Vec::from(["PodScheduled", "PodReadyToStartContainers", "Initialized"].map(|it| condition(it, true)));
    conditions.extend(["ContainersReady", "Ready"].map(|kind| condition(kind, is_ready)));
    conditions.extend(
        lacks.map(|it| json!({"type": "downward.csi/Current", "status": "False", "reason": "Old", "message": it})),
    );
    let container = &pod["spec"]["containers"][0];
    let mut container = json!({
        "name": container["name"], "image": container["image"], "imageID": "", "ready": is_ready, "restartCount": 0,
        "containerID": format!("containerd://{:064x}", fastrand::u128(..)), "state": {"running": {"startedAt": now}},
    });
    if !is_ready {
        container["restartCount"] = 2.into();
        container["state"] = json!({"waiting": {"reason": "CrashLoopBackOff"}});
        container["lastState"] =
            json!({"terminated": {"exitCode": 1, "reason": "Error", "startedAt": now, "finishedAt": now}});
    }
    json!({"phase": "Running", "startTime": now, "conditions": conditions, "containerStatuses": [container]})
}

fn renew_lease(number: usize) {
    let spec = json!({"holderIdentity": name(number), "renewTime": format!("{:.6}", Timestamp::now())});
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases";
    if api::request("PATCH", &format!("{leases}/{}", name(number)), &json!({"spec": spec})).is_err() {
        api::create(leases, &json!({"metadata": {"name": name(number)}, "spec": spec}));
    }
}
