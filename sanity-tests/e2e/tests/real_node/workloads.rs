//! Four Deployments that use the Secret `db`: one that is adopted in each mode, and one with every other route.

use sanity_tests::adoption::{LABEL, admit, adopted, secret};
use sanity_tests::*;

/// The path of the value in the volume `v`. The script that records signals reads the value there.
pub const KEY: &str = "secrets/db/key";
/// The containers of the Deployment `routes`.
pub const ROUTES: [&str; 5] = ["init", "env", "env-from", "volume", "sub-path"];

pub fn create(ns: &Namespace) {
    let share = json!({"cpu": "500m", "memory": "64Mi"});
    let live = in_mode("live", "live").listening().annotation("signal.downward.csi/main", "SIGHUP");
    // Each of these pods is in a different QoS class.
    let specs = [
        live.with_container(json!({"resources": {"limits": share}})),
        in_mode("on-restart", "onRestart").with_container(json!({"resources": {"requests": {"cpu": "10m"}}})),
        in_mode("never", "never"),
    ];
    eventually("the policy is in force", || !adopted(&admit(ns, &specs[0])).is_empty());
    for spec in specs.into_iter().chain([with_every_route()]) {
        ns.create(&spec.workload("Deployment"));
    }
}

fn in_mode(name: &str, mode: &str) -> PodSpec {
    let source = json!({"secret": {"secretName": "db", "items": [{"key": "key", "path": KEY}]}});
    let mut spec = PodSpec::new(name).any_volume("v", source);
    spec.0["metadata"]["labels"][LABEL] = mode.into();
    spec
}

fn with_every_route() -> PodSpec {
    let new = |name: &str| PodSpec::new(name).with_container(json!({"name": name}));
    let (volume, copy) = (json!({"name": "db", "mountPath": "/db"}), json!({"name": "copy", "mountPath": "/copy"}));
    let variable = json!({"name": "key", "valueFrom": {"secretKeyRef": {"name": "db", "key": "key"}}});
    let [init, others @ ..] = [
        new("init").mount(volume.clone()).mount(copy).script("cat /db/key >/copy/key; exit"),
        new("env").with_container(json!({"env": [variable]})),
        new("env-from").with_container(json!({"envFrom": [{"secretRef": {"name": "db"}}]})),
        new("volume").mount(volume),
        new("sub-path").sub_path("db", "key", "/key"),
    ]
    .map(|mut spec| spec.0["spec"]["containers"][0].take());
    (PodSpec::new("routes").any_volume("db", secret("db")).any_volume("copy", json!({"emptyDir": {}})))
        .with_spec(json!({"initContainers": [init], "containers": others}))
}

pub struct Pods {
    pub live: Pod,
    pub on_restart: Pod,
    pub never: Pod,
    pub routes: Pod,
}

impl Pods {
    pub fn of(ns: &Namespace) -> Self {
        let [live, on_restart, never, routes] = ["live", "on-restart", "never", "routes"].map(|name| {
            eventually("the workload has one pod", || {
                Some(ns.pods(&format!("app={name}"))).filter(|pods| pods.len() == 1)?.pop()
            })
        });
        Self { live, on_restart, never, routes }
    }

    pub fn adopted(&self) -> [&Pod; 3] {
        [&self.live, &self.on_restart, &self.never]
    }

    pub fn adopted_values(&self) -> [String; 3] {
        self.adopted().map(|pod| pod.main().dir("v").text(KEY))
    }

    /// The value that each container of [`ROUTES`] has.
    pub fn other_values(&self) -> [String; 5] {
        let [env, env_from, volume, sub_path] =
            ["env", "env-from", "volume", "sub-path"].map(|name| self.routes.container(name));
        let [env, env_from] = [env, env_from].map(|container| container.variables()["key"].clone());
        [self.routes.empty_dir("copy").text("key"), env, env_from, volume.text("db/key"), sub_path.text("key")]
    }
}
