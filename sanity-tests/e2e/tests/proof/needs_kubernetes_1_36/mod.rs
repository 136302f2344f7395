//! Helpers that the tests of `holders` and `restart` share.

mod oracle;
mod platforms;
mod programs;
mod redis;
mod restart;
mod routes;
mod runtime;
mod scope;

use std::path::{Path, PathBuf};

use sanity_tests::adoption::{LABEL, admit, adopted, secret};
use sanity_tests::*;

const RELOADS: &str = "downward.csi/reloads";

/// A namespace with the Secret `db`, which has `key: v1` and `other: o1`.
fn namespace(prefix: &str) -> Namespace {
    let ns = Namespace::new(prefix);
    write(&ns, "v1", "o1");
    ns
}

fn write(ns: &Namespace, key: &str, other: &str) {
    ns.put(SECRET, "db", &[("key", key), ("other", other)]);
}

/// A pod that mounts the Secret `db` at `/db`, through a built-in volume.
fn with_volume(name: &str) -> PodSpec {
    PodSpec::new(name).any_volume("db", secret("db"))
}

/// A pod that has the key `key` of the Secret `db` in the variable `KEY`.
fn with_env(name: &str) -> PodSpec {
    let from_key = json!({"secretKeyRef": {"name": "db", "key": "key"}});
    PodSpec::new(name).with_container(json!({"env": [{"name": "KEY", "valueFrom": from_key}]}))
}

/// Gives the pod the label of adoption, and waits until the policy acts on that.
fn adopt(ns: &Namespace, mut spec: PodSpec, mode: &str) -> PodSpec {
    spec.0["metadata"]["labels"][LABEL] = mode.into();
    eventually("the policy is in force", || mode == "none" || !adopted(&admit(ns, &spec)).is_empty());
    spec
}

/// Turns the pod's only container into an init container that runs `script` and exits. Adds a container `main`, whose
/// only mount is an `emptyDir` that both containers share at `/copy`.
fn in_init_container(spec: PodSpec, script: &str) -> PodSpec {
    let init = spec.any_volume("copy", json!({"emptyDir": {}}));
    let mut init = init.script(&format!("{script}; exit")).with_container(json!({"name": "init"}));
    let main = PodSpec::new("main").mount(json!({"name": "copy", "mountPath": "/copy"})).0["spec"]["containers"].take();
    let containers = init.0["spec"]["containers"].take();
    init.with_spec(json!({"initContainers": containers, "containers": main}))
}

/// Waits until the API shows the pod as ready.
fn ready(pod: Pod) -> Pod {
    eventually(&format!("{} is ready", pod.name), || {
        let conditions = pod.object()["status"]["conditions"].take();
        conditions.as_array().is_some_and(|all| all.iter().any(|it| it["type"] == "Ready" && it["status"] == "True"))
    });
    pod
}

fn run(ns: &Namespace, spec: &PodSpec) -> Pod {
    ready(ns.start(spec))
}

/// Creates a workload of one pod, and returns the pod once it is ready.
fn run_as(kind: &str, ns: &Namespace, spec: &PodSpec) -> Pod {
    ns.create(&spec.workload(kind));
    pod_of(ns, &api::text(&spec.0["metadata"]["name"]))
}

fn pod_of(ns: &Namespace, workload: &str) -> Pod {
    ready(eventually("the workload has one pod", || {
        Some(ns.pods(&format!("app={workload}"))).filter(|it| it.len() == 1)?.pop()
    }))
}

/// How often the workload's pod template has been changed. `path` has the form `deployments/web`.
fn rollouts(ns: &Namespace, path: &str) -> i64 {
    let metadata = api::get(&ns.path("apps/v1", path))["metadata"].take();
    // A Deployment's generation also counts the removal of the trial's `minReadySeconds`.
    match metadata["annotations"]["deployment.kubernetes.io/revision"].as_str() {
        Some(revision) => revision.parse::<i64>().unwrap() - 1,
        None => metadata["generation"].as_i64().unwrap() - 1,
    }
}

/// Runs `holders` until no row is `unknown`. A busy machine can cause such rows for a moment.
fn holders(ns: &Namespace, arguments: &str) -> Ran {
    eventually("no row is unknown", || match ns.cli(format!("holders -o json {arguments}").trim_end()) {
        ran if ran.out.contains("\"unknown\"") => Err(ran.err),
        ran => Ok(ran),
    })
}

/// The state of each row for the Secret `db`, in the order of the pods' names.
fn states(ns: &Namespace) -> Vec<String> {
    holders(ns, "secret/db").columns(&["pod", "container", "state"])
}

/// The file in which the driver records what it has observed about the pod.
fn history(pod: &Pod) -> PathBuf {
    Path::new("/run/downward-csi-history").join(&pod.uid)
}

/// Prompts kubelet to update the pod's built-in volumes, until the container has this text in the file.
fn sync_until(pod: &Pod, path: &str, text: &str) {
    eventually_eq(&format!("{} has its new file", pod.name), text, || {
        pod.republish();
        std::fs::read_to_string(pod.main().path(path)).unwrap_or_default()
    });
}
