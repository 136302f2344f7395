//! The workloads under test, and a server that reads a Secret once and answers each request with the value that it read.

use sanity_tests::adoption::{self, admit, adopted, label_namespace};
use sanity_tests::*;

pub const ON_CHANGE: &str = "downward.csi/on-change";
pub const ROLLED_FOR: &str = "downward.csi/rolled-for";
/// On this value the server exits.
pub const BAD: &str = "bad";

#[derive(Clone, Copy, Debug)]
pub enum Route {
    Env,
    EnvFrom,
    Volume,
    SubPath,
    InitCopy,
    /// A volume of the driver that names the Secret, and reads it with the pod's token.
    Direct,
}

pub const ROUTES: [Route; 6] =
    [Route::Env, Route::EnvFrom, Route::Volume, Route::SubPath, Route::InitCopy, Route::Direct];

/// A namespace with the label `roll`, this mode of adoption, and `db` at `v1`.
///
/// The controller treats all Secrets named `db` as copies, and a trial that takes a pod away waits for the trials of
/// the other copies. So use [`tenant`] unless every workload of the test surges.
pub fn namespace(prefix: &str, adopt: &str) -> Namespace {
    let ns = Namespace::with_objects(prefix, &["db"]);
    label(&ns, Some("roll"));
    adopt_as(&ns, adopt);
    ns
}

/// A tenant with this mode of adoption, whose pods may read its Secret by every [`Route`].
pub fn tenant(prefix: &str, adopt: &str) -> Tenant {
    let tenant = Tenant::new(prefix);
    tenant.allow(ACCOUNT, SECRET, &[&tenant.secret]);
    adopt_as(&tenant, adopt);
    tenant
}

fn adopt_as(ns: &Namespace, adopt: &str) {
    label_namespace(ns, adopt);
    let mut trial = server("trial", Route::Volume);
    trial.0["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": "1", "controller": true}]);
    eventually("the label is in force", || adopt == "none" || !adopted(&admit(ns, &trial)).is_empty());
}

pub fn label(ns: &Namespace, value: Option<&str>) {
    api::patch(&format!("/api/v1/namespaces/{}", ns.name), &json!({"metadata": {"labels": {ON_CHANGE: value}}}));
}

pub fn write(ns: &Namespace, value: &str) {
    ns.put(SECRET, "db", &[("key", value)]);
}

/// A server that reads the Secret `db`.
pub fn server(name: &str, route: Route) -> PodSpec {
    server_of("db", name, route)
}

/// A server that reads the Secret with the name `object`.
pub fn server_of(object: &str, name: &str, route: Route) -> PodSpec {
    let (pod, secret) = (PodSpec::new(name), adoption::secret(object));
    let variable = json!({"name": "key", "valueFrom": {"secretKeyRef": {"name": object, "key": "key"}}});
    let (pod, read) = match route {
        Route::Env => (pod.with_container(json!({"env": [variable]})), "$key"),
        Route::EnvFrom => (pod.with_container(json!({"envFrom": [{"secretRef": {"name": object}}]})), "$key"),
        Route::Volume => (pod.any_volume("db", secret), "$(cat /db/key)"),
        Route::SubPath => {
            let mounts = json!([{"name": "db", "subPath": "key", "mountPath": "/key"}]);
            (pod.any_volume("db", secret).with_container(json!({"volumeMounts": mounts})), "$(cat /key)")
        }
        Route::InitCopy => {
            let pod = pod.any_volume("db", secret).any_volume("copy", json!({"emptyDir": {}}));
            let mut init = pod.0["spec"]["containers"][0].clone();
            merge(&mut init, json!({"name": "init", "command": ["cp", "/db/key", "/copy/key"]}));
            let mounts = json!([{"name": "copy", "mountPath": "/copy"}]);
            let pod = pod.with_spec(json!({"initContainers": [init]})).with_container(json!({"volumeMounts": mounts}));
            (pod, "$(cat /copy/key)")
        }
        Route::Direct => (pod.volume("db", &[("secrets", object)]), "$(cat /db/secrets/*/key)"),
    };
    let script = format!("v={read}; [ $v != {BAD} ]; printf $v >/dev/shm/has; busybox httpd -p 8080 -h /dev/shm");
    pod.script(&script)
        .with_container(json!({"readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1}}))
        .with_spec(json!({"hostNetwork": false, "nodeName": null}))
}

pub struct App<'a> {
    ns: &'a Namespace,
    pub name: String,
    pub path: String,
    replicas: usize,
}

impl<'a> App<'a> {
    /// The manifest of a workload. `replicas` is ignored for a DaemonSet, which has one pod on each of the two nodes.
    pub fn manifest(kind: &str, pod: &PodSpec, replicas: usize) -> Value {
        let mut workload = pod.workload(kind);
        if kind != "DaemonSet" {
            workload["spec"]["replicas"] = replicas.into();
        }
        workload
    }

    pub fn start(ns: &'a Namespace, kind: &str, pod: &PodSpec, replicas: usize) -> Self {
        Self::of(ns, &ns.create(&Self::manifest(kind, pod, replicas)))
    }

    /// Starts a workload whose `spec` also has these fields.
    pub fn start_with(ns: &'a Namespace, kind: &str, pod: &PodSpec, replicas: usize, spec: Value) -> Self {
        let mut workload = Self::manifest(kind, pod, replicas);
        merge(&mut workload["spec"], spec);
        Self::of(ns, &ns.create(&workload))
    }

    pub fn of(ns: &'a Namespace, workload: &Value) -> Self {
        let (name, kind) = (api::text(&workload["metadata"]["name"]), api::text(&workload["kind"]).to_lowercase());
        let replicas = workload["spec"]["replicas"].as_u64().unwrap_or(2) as usize;
        Self { ns, path: ns.path("apps/v1", &format!("{kind}s/{name}")), name, replicas }
    }

    /// The workload's pods that are not being deleted.
    pub fn pods(&self) -> Vec<Value> {
        let mut pods = api::list(&self.ns.path("v1", &format!("pods?labelSelector=app%3D{}", self.name)));
        pods.retain(|pod| pod["metadata"]["deletionTimestamp"].is_null());
        pods
    }

    /// The workload's ready pods, to which a Service would send requests.
    pub fn ready(&self) -> Vec<Value> {
        self.pods().into_iter().filter(|pod| condition(pod, "Ready")["status"] == "True").collect()
    }

    /// The value that each pod reports.
    pub fn values(&self) -> Vec<String> {
        self.pods().iter().map(ask).collect()
    }

    /// Succeeds if the workload has all of its pods, and each is ready and has this value.
    pub fn serves(&self, value: &str) -> Result<(), String> {
        let pods = self.pods();
        let ready = pods.iter().filter(|pod| is_healthy(pod)).count();
        if (ready, pods.len()) != (self.replicas, self.replicas) {
            return Err(format!("{ready} of {} pods are ready, and {} should be", pods.len(), self.replicas));
        }
        let values = Vec::from_iter(pods.iter().map(ask));
        if values.iter().all(|found| found == value) { Ok(()) } else { Err(format!("the pods have {values:?}")) }
    }

    #[track_caller]
    pub fn wait_for(&self, value: &str) {
        eventually(&format!("{} in {} serves {value}", self.name, self.ns.name), || self.serves(value));
    }

    /// The number of pod templates that the workload has had after its first. A trial by eviction adds none.
    pub fn rollouts(&self) -> u64 {
        let workload = api::get(&self.path);
        let revisions = if workload["kind"] == "Deployment" { "replicasets" } else { "controllerrevisions" };
        let mut revisions = api::list(&self.ns.path("apps/v1", revisions));
        revisions.retain(|revision| revision["metadata"]["ownerReferences"][0]["uid"] == workload["metadata"]["uid"]);
        revisions.len() as u64 - 1
    }

    /// The messages of the workload's Events with this reason.
    pub fn events(&self, reason: &str) -> Vec<String> {
        events(self.ns, &self.name, reason)
    }

    #[track_caller]
    pub fn wait_for_event(&self, reason: &str, count: usize) -> String {
        eventually(&format!("{} has {count} of {reason}", self.name), || self.events(reason).into_iter().nth(count - 1))
    }
}

/// The part of a Deployment's `spec` that stops every old pod before it starts a new one.
pub fn recreate() -> Value {
    json!({"strategy": {"type": "Recreate"}})
}

/// Starts a StatefulSet of one worker under each name, and waits for the workers. They crash on a bad value.
pub fn databases<'a, const N: usize>(tenant: &'a Tenant, names: [&str; N]) -> [App<'a>; N] {
    let apps = names.map(|name| App::start(tenant, "StatefulSet", &tenant.worker(name, Failure::Crash), 1));
    apps.iter().for_each(|app| app.wait_for("v1"));
    apps
}

/// Writes a bad value, and returns the workload on which the rollout is halted. One pod may be lost on the way.
#[track_caller]
pub fn halt_one<'a, 'b>(tenant: &Tenant, history: &PodHistory, apps: &'a [App<'b>]) -> &'a App<'b> {
    tenant.write(BAD);
    history.losing_at_most(1, "the rollout is halted", || tenant.halt());
    apps.iter().find(|app| !app.events("RolloutHalted").is_empty()).expect("a halted workload")
}

pub fn events(ns: &Namespace, name: &str, reason: &str) -> Vec<String> {
    let path = ns.path("v1", &format!("events?fieldSelector=involvedObject.name%3D{name},reason%3D{reason}"));
    api::list(&path).iter().map(|event| api::text(&event["message"])).collect()
}

/// The value that a server or a worker has, or else the reason why it cannot be learned.
pub fn ask(pod: &Value) -> String {
    if pod["spec"]["hostNetwork"] == true {
        return worker_value(pod).unwrap_or_else(|| "not running".to_owned());
    }
    let answer = node::http_get(&format!("{}:8080", pod["status"]["podIP"].as_str().unwrap_or("0.0.0.0")), "/has");
    answer.map_or_else(|error| error.to_string(), |(_, text)| text)
}

pub fn condition(pod: &Value, kind: &str) -> Value {
    let mut conditions = pod["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|condition| condition["type"] == kind).cloned().unwrap_or_default()
}

/// The status and the reason of the driver's condition. Empty if the pod has none.
pub fn current(pod: &Value) -> String {
    let condition = condition(pod, "downward.csi/Current");
    Vec::from_iter(["status", "reason"].into_iter().filter_map(|field| condition[field].as_str())).join(" ")
}

pub fn uids(pods: &[Value]) -> Vec<String> {
    pods.iter().map(|pod| api::text(&pod["metadata"]["uid"])).collect()
}

/// Waits until the controller has had time to start any rollout that was due. It does so by making the controller roll
/// a new workload in the namespace, which takes longer.
pub fn let_the_controller_catch_up(ns: &Namespace) {
    let name = format!("fence-{:x}", fastrand::u32(..));
    ns.put(CONFIG_MAP, &name, &[("key", "1")]);
    let fence = PodSpec::new(&name).with_container(json!({"envFrom": [{"configMapRef": {"name": name}}]}));
    let fence = App::start(ns, "Deployment", &fence, 1);
    eventually("the fence runs", || fence.ready().len() == 1);
    ns.put(CONFIG_MAP, &name, &[("key", "2")]);
    fence.wait_for_event("RolloutFinished", 1);
    api::delete(&fence.path);
}
