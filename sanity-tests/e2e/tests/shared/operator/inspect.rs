//! `downward-csi inspect`, run as an operator runs it.

use sanity_tests::*;

fn inspect(arguments: &[&str]) -> String {
    let exec = ["kubectl", "-n", driver::NAMESPACE, "exec", "daemonset/downward-csi", "--", "downward-csi", "inspect"];
    node::run(&[&exec, arguments].concat())
}

/// Each container of the namespace that `--stale` lists, with its state.
fn stale(ns: &Namespace) -> Vec<String> {
    let report: Value = serde_json::from_str(&inspect(&["--stale", "-o", "json"])).unwrap();
    let volumes = report["volumes"].as_array().unwrap().iter().filter(|volume| volume["namespace"] == ns.name);
    let containers = volumes.flat_map(|volume| volume["containers"].as_array().unwrap());
    let mut verdicts: Vec<_> =
        containers.map(|it| format!("{} {}", api::text(&it["name"]), api::text(&it["snapshot"]))).collect();
    verdicts.sort();
    verdicts
}

#[test]
fn inspect_lists_the_containers_that_have_not_restarted_since_a_rotation() {
    let ns = Namespace::new("inspect");
    ns.put(SECRET, "db", &[("key", "first-value")]);
    ns.allow(ACCOUNT, SECRET, &["db"]);
    let spec = PodSpec::new("web").volume("v", &[("secrets", "db")]).container("second");
    let pod = ns.run(&spec.container("no-mount").with_container(json!({"volumeMounts": []})));
    pod.container("no-mount");
    eventually_eq("a pod that has seen no rotation is not stale", [""; 0], || stale(&ns));

    let version = api::text(&ns.put(SECRET, "db", &[("key", "second-value")])["metadata"]["resourceVersion"]);
    pod.target("v").wait_for("secrets/db/key", "second-value");
    eventually_eq("both containers are old", ["main old", "second old"], || stale(&ns));
    let table = inspect(&["--stale"]);
    let row = table.lines().find(|line| line.contains(&ns.name)).expect(&table);
    for cell in ["web", "onRestart", "db", &version, "main", "second"] {
        assert!(row.contains(cell), "no {cell} in {row}");
    }
    assert!(!(table + &inspect(&["-o", "json"])).contains("-value"));

    pod.restart();
    eventually_eq("one container is old", ["main current", "second old"], || stale(&ns));
    pod.restart_container("second");
    eventually_eq("no container is old", [""; 0], || stale(&ns));
}

#[test]
fn inspect_stale_lists_a_never_pod_once_the_api_has_another_value() {
    let ns = Namespace::with_objects("inspect-never", &["db"]);
    let pod = ns.run(&PodSpec::new("web").volume("v", &[("secrets", "db"), ("refresh", "never")]));
    eventually("inspect knows the container", || driver::inspect(&pod)[0]["containers"][0]["snapshot"] == "current");
    api::patch(&ns.path("v1", "secrets/db"), &json!({"metadata": {"labels": {"changes": "no-byte"}}}));
    // A read that takes too long leaves the driver unsure. The first definite state that it reports must be right.
    let verdict = || eventually("the driver is sure", || Some(stale(&ns)).filter(|rows| *rows != ["main unsure"]));
    assert_eq!(verdict(), [""; 0]);
    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_eq!(verdict(), ["main old"]);
    assert_eq!(ns.watches(SECRET).len(), 0, "asking opens no watch");
}

#[test]
fn the_port_serves_three_routes_and_no_redirect() {
    let address = driver::address();
    for (paths, code) in [
        (["/healthz", "/readyz", "/metrics"].as_slice(), 200),
        (&["/", "/inspect", "/holders", "/healthz/", "//metrics"], 404),
    ] {
        for path in paths {
            assert_eq!(node::http_get(&address, path).unwrap().0, code, "{path}");
        }
    }
}

#[test]
fn inspect_stale_warns_of_a_volume_that_may_itself_be_behind() {
    let (rig, ns) = (Rig::start(&[]), Namespace::with_objects("behind", &["db"]));
    let warns = || {
        let output = rig.command().args(["inspect", "--stale"]).output().unwrap();
        output.status.success().then(|| String::from_utf8_lossy(&output.stderr).contains("may be behind"))
    };
    let volume = rig.mount(&ns, "pod", &[("secrets", "db")]);
    assert_eq!(warns(), Some(false));
    rig.restart();
    eventually_eq("it warns until the republish", Some(true), warns);
    rig.publish(&volume);
    eventually_eq("the warning ends", Some(false), warns);
    ns.delete(SECRET, "db");
    eventually_eq("it warns of a blocked volume", Some(true), warns);
}
