//! The limits on memory, with real containers and the real kubelet's order of calls.

use sanity_tests::*;

use crate::support::*;

#[test]
fn soak_as_many_pods_start_as_fit_and_the_rest_hold_nothing() {
    let _cluster = whole_cluster();
    let size = count(100_000, 1_000_000);
    let limit = count(33 << 20, 256 << 20).to_string();
    let _limit = driver::with_value("limits.namespaceBytes", &limit, "268435456");
    let ns = namespace("crowd");
    let specs = Vec::from_iter((0..10).map(|pod| {
        (0..16).fold(with_label(PodSpec::new(&format!("p{pod}")), "live"), |spec, volume| {
            let name = format!("p{pod}-{volume}");
            ns.put(
                CONFIG_MAP,
                &name,
                &[("key", format!("{name:.<size$}", size = 60_000).repeat(17)[..size].to_owned())],
            );
            spec.any_volume(&name, json!({"configMap": {"name": name}}))
        })
    }));
    let pods = in_parallel(&specs, |spec| ns.start(spec));

    let started = || pods.iter().filter(|pod| pod.has_started()).count();
    eventually_eq("as many start as fit", 8, started);
    let (running, waiting): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod.has_started());
    for pod in &waiting {
        pod.wait_for_event("FailedMount", &["the pod's volumes together", "limits.namespaceBytes"]);
        assert_eq!(pod.mounts(), []);
    }
    running[0].delete();
    eventually("another takes its place", || waiting.iter().any(|pod| pod.has_started()));
    pods.iter().for_each(|pod| drop(api::request("DELETE", &pod.path(), &Value::Null)));
    pods.iter().for_each(Pod::wait_until_gone);
}

#[test]
fn old_snapshots_that_containers_hold_are_counted_across_restarts_of_the_driver() {
    const SIZE: u64 = 1_000_000;
    let _cluster = whole_cluster();
    let ns = namespace("old-snapshots");
    let value = |letter: &str| letter.repeat(SIZE as usize);
    let held = || driver::metrics().count("held_bytes", &[("holder", "tmpfs")]);
    let assert_counts = |snapshots: u64| {
        eventually(&format!("{snapshots} snapshots are counted"), || {
            let held = held();
            if held.abs_diff(snapshots * SIZE) <= snapshots * SIZE / 4 { Ok(()) } else { Err(held) }
        });
    };
    let mut pods = Vec::new();
    for (index, letter) in (0..).zip(["a", "b", "c"]) {
        ns.put(SECRET, "db", &[("key", value(letter))]);
        // The second pod mounts only a part of its snapshot.
        let spec = labelled(letter, "onRestart");
        pods.push(ns.run(&if index == 1 {
            spec.with_container(json!({"volumeMounts": []})).sub_path("db", "key", "/key")
        } else {
            spec
        }));
        pods.iter().for_each(|pod| eventually("the value arrives", || pod.target("db").text("key") == value(letter)));
        driver::crash();
        assert_counts(index + 1);
    }
    pods[0].restart();
    assert_counts(2);
}

#[test]
fn the_tests_run_with_the_charts_own_resources() {
    let _cluster = shared_cluster();
    let values = node::run(&["helm", "get", "values", "downward-csi", "-n", driver::NAMESPACE]);
    assert!(!values.contains("resources"), "{values}");
    assert_eq!(
        driver::daemon_set()["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]["cpu"],
        "100m"
    );
}
