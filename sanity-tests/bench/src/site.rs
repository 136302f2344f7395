//! A namespace whose pods all get their Secrets in one way, and the chart's values that go with it.

use std::fmt;

use sanity_tests::adoption::{self, admit, adopted, label_namespace};
use sanity_tests::{ACCOUNT, Files, Namespace, Pod, PodSpec, SECRET, Value, api, eventually, json, node};

use crate::rotation::Secret;

pub const PODS: usize = 100;

/// Installs the driver with every feature on.
pub fn install() {
    node::cluster(&["install", "--set", "nodeIdentity=true,rollouts.enabled=true"]);
}

pub fn label_on_change(namespace: &Namespace, value: &str) {
    let labels = json!({"metadata": {"labels": {"downward.csi/on-change": value}}});
    api::patch(&format!("/api/v1/namespaces/{}", namespace.name), &labels);
}

/// How a Secret reaches a pod. The string in a variant is the refresh mode.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// A built-in volume, in a namespace that has no label.
    Kubelet,
    /// The same pod, in a namespace that has the label.
    Adopted(&'static str),
    /// A volume of the driver that names the Secret, and a Role.
    Token(&'static str),
}

impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kubelet => f.write_str("not adopted"),
            Self::Adopted(mode) | Self::Token(mode) => write!(f, "`{mode}`"),
        }
    }
}

pub struct Site {
    pub namespace: Namespace,
    pub route: Route,
    /// The pods' controller, which is a Job that never runs. A namespace's label adopts only pods that have a
    /// controller.
    controller: Value,
}

impl Site {
    pub fn new(route: Route) -> Self {
        let namespace = Namespace::new("bench");
        let mut job = PodSpec::new("owner").workload("Job");
        job["spec"]["managedBy"] = "example.com/nobody".into();
        let uid = namespace.create(&job)["metadata"]["uid"].take();
        let controller =
            json!({"apiVersion": "batch/v1", "kind": "Job", "name": "owner", "uid": uid, "controller": true});
        let site = Self { namespace, route, controller };
        if let Route::Adopted(mode) = route {
            label_namespace(&site.namespace, mode);
            eventually("the policy adopts the namespace's pods", || site.adopts());
        }
        site
    }

    /// Whether a pod with a built-in volume would now be adopted.
    pub fn adopts(&self) -> bool {
        !adopted(&admit(&self.namespace, &self.pod("trial").any_volume("v", adoption::secret("db")))).is_empty()
    }

    /// A pod with a network of its own, a controller and no volume.
    pub fn pod(&self, name: &str) -> PodSpec {
        let mut pod = PodSpec::new(name).with_spec(json!({"hostNetwork": false}));
        pod.0["metadata"]["ownerReferences"] = json!([self.controller]);
        pod
    }

    /// Like `pod`, but with this Secret in the volume `v`.
    pub fn pod_with(&self, name: &str, secret: &str) -> PodSpec {
        self.add_volume(self.pod(name), "v", secret)
    }

    pub fn add_volume(&self, pod: PodSpec, volume: &str, secret: &str) -> PodSpec {
        match self.route {
            Route::Kubelet | Route::Adopted(_) => pod.any_volume(volume, adoption::secret(secret)),
            Route::Token(mode) => pod.volume(volume, &[("secrets", secret), ("refresh", mode)]),
        }
    }

    /// Lets the pods' account read the Secret, if the route needs that.
    pub fn allow(&self, secret: &str) {
        if let Route::Token(_) = self.route {
            self.namespace.allow(ACCOUNT, SECRET, &[secret]);
        }
    }

    /// Makes the Secret `db`.
    pub fn secret(&self, size: usize) -> Secret<'_> {
        self.allow("db");
        Secret::new(&self.namespace, "db", size)
    }

    /// Where the newest value of a pod's Secret appears: in the running container, or under `onRestart` at the target,
    /// which is what a restart would bind.
    pub fn directory(&self, pod: &Pod, volume: &str, secret: &Secret) -> Files {
        let is_kubelets = pod.directory().join("volumes/kubernetes.io~secret").join(volume).exists();
        assert_eq!(is_kubelets, self.route == Route::Kubelet, "the wrong program serves {}", pod.name);
        let files = match self.route {
            Route::Kubelet | Route::Adopted("live") | Route::Token("live") => pod.main().dir(volume),
            Route::Adopted(_) | Route::Token(_) => pod.target(volume),
        };
        if let Route::Token(_) = self.route { secret.within(&files) } else { files }
    }
}
