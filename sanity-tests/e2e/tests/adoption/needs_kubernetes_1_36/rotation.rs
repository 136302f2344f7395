//! What adoption gives a workload: fast updates with no Role, and one copy of a Secret for each node.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use sanity_tests::audit::Mark;
use sanity_tests::*;

use crate::support::*;

/// Applies a Deployment and a generated Secret with this value, by kustomize, and returns the new pod.
fn deploy(ns: &Namespace, value: &str) -> Pod {
    let directory = tempfile::tempdir().unwrap();
    let deployment = ordinary("web").sub_path("db", "key", "/tmp/key").workload("Deployment");
    let kustomization = json!({
        "namePrefix": "prod-",
        "resources": ["web.json"],
        "secretGenerator": [{"name": "db", "literals": [format!("key={value}")]}],
    });
    std::fs::write(directory.path().join("web.json"), deployment.to_string()).unwrap();
    std::fs::write(directory.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    kubectl(&ns.name, &["apply", "-k", directory.path().to_str().unwrap()], "");
    rolled_out(ns)
}

fn rolled_out(ns: &Namespace) -> Pod {
    let timeout = format!("--timeout={}s", patience().as_secs());
    kubectl(&ns.name, &["rollout", "status", "deployment/prod-web", &timeout], "");
    let pod = pod_of(ns, "web");
    assert_eq!(adopted(&pod.object()), ["downward-0 db live"]);
    pod
}

/// The value that the container sees in the whole volume, and the value that it sees through `subPath`.
fn values(container: &Container) -> [String; 2] {
    ["db/key", "tmp/key"].map(|path| container.text(path))
}

#[test]
fn an_unedited_deployment_from_kustomize_rotates_and_rolls_back_with_no_role() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("kustomize", "live");
    let pod = deploy(&ns, "first");
    let generated = api::text(&volumes(&pod.object())[0]["secret"]["secretName"]);
    assert!(generated.starts_with("prod-db-") && !ns.can(ACCOUNT, "get", SECRET, &generated), "{generated}");
    let container = pod.main();
    assert_eq!(values(&container), ["first", "first"]);

    let mut delays = ["r1", "r2", "r3", "r4", "rotated"].map(|value| {
        ns.put(SECRET, &generated, &[("key", value)]);
        let written = Instant::now();
        container.wait_for("db/key", value);
        written.elapsed()
    });
    // Check the median, since other tests are starting pods on the same two cores.
    delays.sort();
    println!("rotations took {delays:?}");
    assert!(delays[2] < Duration::from_millis(500), "{delays:?}");
    assert_eq!(values(&container), ["rotated", "first"]);
    assert_eq!(values(&pod.restart()), ["rotated", "rotated"]);

    assert_eq!(values(&deploy(&ns, "second").main()), ["second", "second"]);
    kubectl(&ns.name, &["rollout", "undo", "deployment/prod-web"], "");
    assert_eq!(values(&rolled_out(&ns).main()), ["rotated", "rotated"]);
}

#[test]
fn soak_adopted_live_pods_hold_one_secret_once() {
    let _cluster = shared_cluster();
    let mark = Mark::now();
    let ns = labelled_namespace("once", "live");
    ns.create(&ordinary("web").workload("Deployment"));
    // Ten at a time. On two busy cores, a hundred at once leave the driver too little CPU to answer its probes.
    let mut pods = Vec::new();
    for replicas in (10..=count(10, 100)).step_by(10) {
        api::patch(&ns.path("apps/v1", "deployments/web"), &json!({"spec": {"replicas": replicas}}));
        pods = eventually("the pods exist", || Some(ns.pods("app=web")).filter(|pods| pods.len() == replicas));
        pods.iter().for_each(|pod| drop(pod.main()));
    }
    let containers: Vec<_> = pods.iter().map(Pod::main).collect();
    let assert_one_copy = |containers: &[Container], value| {
        containers.iter().for_each(|container| container.wait_for("db/key", value));
        let files = containers.iter().map(|container| container.metadata("db/key"));
        assert_eq!(HashSet::<_>::from_iter(files.map(|file| (file.dev(), file.ino()))).len(), 1);
    };
    assert_one_copy(&containers, "v1");
    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_one_copy(&containers, "v2");

    let requests = mark.since(&format!("/namespaces/{}/secrets", ns.name));
    let watches = requests.iter().filter(|request| request.user.ends_with(":downward-csi") && request.open);
    assert_eq!(watches.count(), 1, "{requests:?}");
    for pod in &pods {
        assert!(!pod.directory().join("volumes/kubernetes.io~secret").exists(), "kubelet has a copy too");
    }

    // The first pod's volume may be the one that made the copy.
    pods[0].delete();
    pods[0].wait_until_gone();
    ns.put(SECRET, "db", &[("key", "v3")]);
    assert_one_copy(&containers[1..], "v3");
}

#[test]
fn after_sigkill_a_rotation_arrives_without_kubelet() {
    let _cluster = whole_cluster();
    let ns = namespace("sigkill");
    let [live, on_restart] =
        [("live", "live"), ("restart", "onRestart")].map(|(name, mode)| ns.run(&labelled(name, mode)));
    assert_eq!(adopted(&live.object()), ["downward-0 db live"]);
    let container = live.main();
    let address = driver::address();

    // Only kubelet can restart the driver, so kubelet is stopped just after the restart. If kubelet has published a
    // volume in between, the test would prove nothing, so the driver is killed again.
    let _kubelet = eventually("the driver has restarted, and has had no publish", || {
        driver::pod().restart();
        let outage = node::hold("kubelet");
        let (_, metrics) = eventually("the driver is serving", || node::http_get(&address, "/metrics"));
        (!metrics.contains("NodePublishVolume")).then_some(outage)
    });
    ns.put(SECRET, "db", &[("key", "v2")]);
    container.wait_for("db/key", "v2");
    on_restart.target("db").wait_for("key", "v2");
}
