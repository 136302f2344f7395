//! Other volumes that are mounted inside one of the driver's, through refreshes and a restart of the driver.

use sanity_tests::*;

const TOKEN: &str = "kubernetes.io/serviceaccount/token";

/// Kills the driver, and waits until the restarted driver has recovered the pods' volumes.
fn restart_driver(pods: &[&Pod]) {
    driver::crash();
    eventually("the volumes are taken back", || {
        let is_awaited = |pod: &&&Pod| driver::inspect(pod).iter().any(|volume| volume["state"] != "mounted");
        pods.iter().filter(is_awaited).inspect(|pod| pod.republish()).count() == 0
    });
}

/// Rotates `db`, and waits until the pod's `live` volume has deleted its old generation. Deleting a directory also
/// removes any mount inside it.
fn rotate(ns: &Namespace, value: &str, live: &Pod) {
    ns.put_both("db", value);
    live.target("v").wait_for("secrets/db/key", value);
    let generations = || live.target("v").list("").iter().filter(|name| name.starts_with("..2")).count();
    eventually_eq("one generation is left", 1, generations);
}

fn delete(pods: &[&Pod]) {
    pods.iter().for_each(|pod| pod.delete());
    for pod in pods {
        pod.wait_until_gone();
        assert_eq!(pod.mounts(), []);
    }
}

/// The volume is at `/v`, and again at `/var/run/secrets`, inside which Kubernetes injects the account's token.
fn nested(mode: &str) -> PodSpec {
    PodSpec::new(&mode.to_lowercase())
        .volume("v", &[("secrets", "db"), ("refresh", mode)])
        .mount(json!({"name": "v", "mountPath": "/var/run/secrets"}))
        .with_spec(json!({"automountServiceAccountToken": true}))
        .any_volume("scratch", json!({"emptyDir": {}}))
        .mount(json!({"name": "scratch", "mountPath": "/v/sub"}))
        .mount(json!({"name": "scratch", "mountPath": "/v/secrets/db/below"}))
        .any_volume("plain", json!({"configMap": {"name": "plain"}}))
        .sub_path("plain", "key", "/v/single")
        .sub_path("plain", "key", "/v/secrets/db/single")
}

#[track_caller]
fn assert_inner_mounts(container: &Container, value: &str) {
    assert_eq!(container.text("/v/secrets/db/key"), value);
    assert_eq!(["sub", "secrets/db/below"].map(|at| container.text(&format!("/v/{at}/marker"))), ["kept"; 2]);
    assert_eq!(["single", "secrets/db/single"].map(|at| container.text(&format!("/v/{at}"))), ["v1"; 2]);
    assert!(container.text(&format!("/var/run/secrets/{TOKEN}")).starts_with("eyJ"));
}

/// kubernetes#60341
#[test]
fn mounts_inside_a_volume_outlast_refreshes_and_a_driver_restart() {
    let _alone = alone();
    let ns = Namespace::with_objects("nested", &["db", "plain"]);
    let pods = MODES.map(|mode| ns.start(&nested(mode)));
    let [on_restart, live, _] = &pods;
    let containers = pods.each_ref().map(Pod::main);
    containers.iter().for_each(|container| std::fs::write(container.path("/v/sub/marker"), "kept").unwrap());
    let assert_all = |containers: &[Container; 3], values: [&str; 3]| {
        containers.iter().zip(values).for_each(|(container, value)| assert_inner_mounts(container, value));
    };
    assert_all(&containers, ["v1"; 3]);

    rotate(&ns, "v2", live);
    on_restart.target("v").wait_for("secrets/db/key", "v2");
    assert_all(&containers, ["v1", "v2", "v1"]);

    restart_driver(&pods.each_ref());
    rotate(&ns, "v3", live);
    on_restart.target("v").wait_for("secrets/db/key", "v3");
    assert_all(&containers, ["v1", "v3", "v1"]);
    assert_eq!(driver::metrics().count("snapshots_total", &[]), 2, "only the rotation makes snapshots");

    let restarted = in_parallel(&pods, Pod::restart).try_into().unwrap();
    assert_all(&restarted, ["v3", "v3", "v1"]);
    delete(&pods.each_ref());
}

/// Runs a privileged pod whose volume is mounted `Bidirectional`, with an emptyDir inside it. Writes a marker file in
/// the emptyDir, and returns the pod and its container.
fn run_bidirectional(ns: &Namespace, name: &str, attribute: (&str, &str)) -> (Pod, Container) {
    let mut spec = PodSpec::new(name)
        .volume("v", &[("secrets", "db"), attribute])
        .any_volume("scratch", json!({"emptyDir": {}}))
        .mount(json!({"name": "scratch", "mountPath": "/v/sub"}))
        .with_container(json!({"securityContext": {"privileged": true}}));
    spec.0["spec"]["containers"][0]["volumeMounts"][0]["mountPropagation"] = "Bidirectional".into();
    let pod = ns.start(&spec);
    let container = pod.main();
    std::fs::write(container.path("/scratch/marker"), "kept").unwrap();
    (pod, container)
}

/// With `Bidirectional` the inner mount appears on the node too, and unmounting it there unmounts it in the container
/// as well.
#[test]
fn a_bidirectional_mount_keeps_what_is_inside_it_through_rotations_and_a_driver_restart() {
    let _alone = alone();
    let ns = Namespace::with_objects("two-way", &["db"]);
    let view = |container: &Container| ["/v/sub/marker", "/v/secrets/db/key"].map(|path| container.text(path));
    let (blocked, blocked_container) = run_bidirectional(&ns, "blocked", ("files", "[{path: sub, directory: true}]"));
    ns.put_both("db", "v2");
    eventually("the driver has dealt with the rotation", || {
        assert_eq!(view(&blocked_container), ["kept", "v1"]);
        !blocked.driver_events().is_empty()
    });
    blocked.wait_for_event("RefreshBlocked", &["Bidirectional", "refresh: live"]);
    driver::metrics().assert_no_critical_alert();

    // This pod follows the Event's advice.
    let (live, live_container) = run_bidirectional(&ns, "live", ("refresh", "live"));
    rotate(&ns, "v3", &live);
    assert_eq!([&blocked_container, &live_container].map(view), [["kept", "v1"], ["kept", "v3"]]);

    restart_driver(&[&blocked, &live]);
    rotate(&ns, "v4", &live);
    blocked.wait_until_blocked(1, "invalid");
    assert_eq!([&blocked_container, &live_container].map(view), [["kept", "v1"], ["kept", "v4"]]);
    driver::metrics().assert_no_critical_alert();

    for container in in_parallel([&blocked, &live], Pod::restart) {
        assert_eq!(container.text("/v/sub/marker"), "kept");
    }
    delete(&[&blocked, &live]);
}
