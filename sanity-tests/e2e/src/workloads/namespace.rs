//! A namespace that belongs to one test, with its objects, service accounts and Roles.

use serde_json::{Value, json};

use super::kind::{KINDS, Kind};
use super::pod::Pod;
use super::pod_spec::{ACCOUNT, PodSpec};
use crate::cluster::api;
use crate::cluster::audit::{Mark, Request};
use crate::support::wait::eventually;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub struct Namespace {
    pub name: String,
    created: Mark,
}

impl Namespace {
    /// Makes a namespace whose name starts with `prefix`.
    pub fn new(prefix: &str) -> Self {
        let namespace = Self { name: format!("{prefix}-{:08x}", fastrand::u32(..)), created: Mark::now() };
        api::create("/api/v1/namespaces", &json!({"metadata": {"name": namespace.name}}));
        namespace.account(ACCOUNT);
        namespace
    }

    /// Refers to a namespace that an earlier test run has created.
    pub fn existing(name: &str) -> Self {
        Self { name: name.to_owned(), created: Mark::now() }
    }

    /// The URL path of a collection or an object: `path("apps/v1", "deployments/web")`.
    pub fn path(&self, api_version: &str, rest: &str) -> String {
        let root = if api_version == "v1" { "api" } else { "apis" };
        format!("/{root}/{api_version}/namespaces/{}/{rest}", self.name)
    }

    /// Creates an object of any kind whose plural only adds an `s`.
    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        api::create(&self.collection(object), object)
    }

    /// Creates or replaces an object of any kind whose plural only adds an `s`.
    #[track_caller]
    pub fn put_object(&self, object: &Value) -> Value {
        api::put(&self.collection(object), object)
    }

    fn collection(&self, object: &Value) -> String {
        self.path(&api::text(&object["apiVersion"]), &format!("{}s", api::text(&object["kind"]).to_lowercase()))
    }

    /// Creates or replaces a Secret or ConfigMap.
    #[track_caller]
    pub fn put(&self, kind: Kind, name: &str, data: &[(&str, impl AsRef<[u8]>)]) -> Value {
        self.put_object(&kind.object(name, data))
    }

    #[track_caller]
    pub fn delete(&self, kind: Kind, name: &str) {
        api::delete(&self.path("v1", &format!("{}/{name}", kind.resource)));
    }

    /// Writes a Secret and a ConfigMap with this name, whose one key is `key`. Returns the later resourceVersion.
    pub fn put_both(&self, name: &str, value: &str) -> u64 {
        let [_, last] = KINDS.map(|kind| self.put(kind, name, &[("key", value)]));
        api::text(&last["metadata"]["resourceVersion"]).parse().expect("a number, as etcd makes them")
    }

    /// Like [`put_both`](Self::put_both), and sets the annotation `example.com/set` on both objects.
    pub fn put_both_in_set(&self, name: &str, value: &str, set: &str) {
        for mut object in KINDS.map(|kind| kind.object(name, &[("key", value)])) {
            object["metadata"]["annotations"] = json!({"example.com/set": set});
            self.put_object(&object);
        }
    }

    pub fn delete_both(&self, name: &str) {
        KINDS.into_iter().for_each(|kind| self.delete(kind, name));
    }

    pub fn allow_both(&self, account: &str, names: &[&str]) {
        KINDS.into_iter().for_each(|kind| self.allow(account, kind, names));
    }

    /// A namespace in which [`ACCOUNT`] may read these Secrets and ConfigMaps, each with `key: v1`.
    pub fn with_objects(prefix: &str, names: &[&str]) -> Self {
        let namespace = Self::new(prefix);
        namespace.allow_both(ACCOUNT, names);
        for name in names {
            namespace.put_both(name, "v1");
        }
        namespace
    }

    pub fn account(&self, name: &str) {
        self.create(&json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
    }

    /// Lets the account get, list and watch these objects of the kind, and no others.
    pub fn allow(&self, account: &str, kind: Kind, names: &[&str]) {
        self.allow_verbs(account, kind, names, &["get", "list", "watch"]);
    }

    /// Creates or replaces the account's Role for the kind, and waits until the API server enforces the new rules.
    pub fn allow_verbs(&self, account: &str, kind: Kind, names: &[&str], verbs: &[&str]) {
        let metadata = json!({"name": format!("{account}-{}", kind.resource)});
        let rule = json!({"apiGroups": [""], "resources": [kind.resource], "resourceNames": names, "verbs": verbs});
        self.put_object(&json!({"apiVersion": RBAC, "kind": "Role", "metadata": metadata, "rules": [rule]}));
        self.put_object(&json!({
            "apiVersion": RBAC, "kind": "RoleBinding", "metadata": metadata,
            "roleRef": {"kind": "Role", "name": metadata["name"]},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": self.name}],
        }));
        let last = names.last().expect("at least one name");
        eventually("the Role applies", || {
            ["get", "watch"].iter().all(|verb| self.can(account, verb, kind, last) == verbs.contains(verb))
        });
    }

    /// Deletes the account's Role for the kind, and waits until the account can no longer get `name`.
    pub fn revoke(&self, account: &str, kind: Kind, name: &str) {
        api::delete(&self.path(RBAC, &format!("roles/{account}-{}", kind.resource)));
        eventually("the Role no longer applies", || !self.can(account, "get", kind, name));
    }

    pub fn can(&self, account: &str, verb: &str, kind: Kind, name: &str) -> bool {
        let action = json!({"namespace": self.name, "verb": verb, "resource": kind.resource, "name": name});
        api::can(&self.name, account, &action)
    }

    /// Creates a pod, and does not wait for it.
    #[track_caller]
    pub fn start(&self, spec: &PodSpec) -> Pod {
        Pod::from_object(&self.create(&spec.0))
    }

    /// Creates a pod, and waits until its first container runs.
    #[track_caller]
    pub fn run(&self, spec: &PodSpec) -> Pod {
        let pod = self.start(spec);
        pod.main();
        pod
    }

    /// The pods that match a label selector and are not being deleted.
    pub fn pods(&self, selector: &str) -> Vec<Pod> {
        let pods = api::list(&self.path("v1", &format!("pods?labelSelector={}", selector.replace('=', "%3D"))));
        pods.iter().filter(|pod| pod["metadata"]["deletionTimestamp"].is_null()).map(Pod::from_object).collect()
    }

    /// Every request made so far with a token of one of this namespace's accounts.
    pub fn requests(&self) -> Vec<Request> {
        self.created.since(&format!("\"username\":\"system:serviceaccount:{}:", self.name))
    }

    /// The requests by this namespace's accounts that opened a watch on the kind.
    pub fn watches(&self, kind: Kind) -> Vec<Request> {
        let is_watch = |r: &Request| r.verb == "watch" && r.resource == kind.resource && r.code == 200;
        self.requests().into_iter().filter(is_watch).collect()
    }

    /// The number of watches on the kind that this namespace's accounts have open.
    pub fn open_watches(&self, kind: Kind) -> usize {
        self.watches(kind).iter().filter(|watch| watch.open).count()
    }
}

/// Deletes only the workloads and pods. Deleting the namespace would cost the API server hundreds of requests.
impl Drop for Namespace {
    fn drop(&mut self) {
        if std::thread::panicking()
            && let Ok(events) = api::request("GET", &self.path("v1", "events?limit=60"), &Value::Null)
        {
            for event in events["items"].as_array().into_iter().flatten().filter(|event| event["type"] == "Warning") {
                eprintln!("{}/{}: {}", self.name, event["involvedObject"]["name"], event["message"]);
            }
        }
        let workloads = ["deployments", "daemonsets", "statefulsets", "replicasets"].map(|plural| ("apps/v1", plural));
        for (version, plural) in workloads.into_iter().chain([("batch/v1", "cronjobs"), ("batch/v1", "jobs")]) {
            let _ = api::request("DELETE", &self.path(version, plural), &Value::Null);
        }
        let _ = api::request("DELETE", &self.path("v1", "pods"), &Value::Null);
    }
}
