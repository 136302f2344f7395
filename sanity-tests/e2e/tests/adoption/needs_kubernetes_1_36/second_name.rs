//! Volumes that use the driver's second name, `node.downward.csi`. Kubelet requests no token for them, and publishes
//! them only once.

use std::os::unix::fs::MetadataExt;

use sanity_tests::audit::Mark;
use sanity_tests::*;

use crate::support::*;

#[test]
fn an_adopted_pod_needs_no_token_and_its_probes_outlive_its_account_and_kubelet() {
    let _cluster = whole_cluster();
    let (ns, mark) = (namespace("no-account"), Mark::now());
    let probe = json!({"readinessProbe": {"exec": {"command": ["touch", "/probed"]}, "periodSeconds": 1}});
    let pod = ns.run(&labelled("web", "live").with_container(probe));
    let container = pod.main();
    api::delete(&ns.path("v1", &format!("serviceaccounts/{ACCOUNT}")));

    let kubelet = node::hold("kubelet");
    eventually("the probe has run, and stopped", || std::fs::remove_file(container.path("probed")).is_err());
    drop(kubelet);
    eventually("the probe runs again", || container.exists("probed"));
    ns.put(SECRET, "db", &[("key", "v2")]);
    container.wait_for("db/key", "v2");
    assert_eq!(pod.restart().text("db/key"), "v2");
    let requests = mark.since(&format!("/namespaces/{}/serviceaccounts/{ACCOUNT}/token", ns.name));
    assert!(requests.is_empty(), "{requests:?}");
}

/// Kubelet truncates `vol_data.json` before it writes it, so on a full disk it leaves the file empty.
#[test]
fn kubelet_never_rewrites_its_record_of_an_adopted_volume_and_the_manual_cures_any_other() {
    let _cluster = shared_cluster();
    let ns = namespace("vol-data");
    let pod = ns.run(&labelled("web", "live").volume("by-hand", &[]));
    let record = |volume: &str| pod.target(volume).path("").parent().unwrap().join("vol_data.json");
    let written = |volume: &str| record(volume).metadata().map(|it| (it.mtime(), it.mtime_nsec())).unwrap();
    let first = written("db");
    for _ in 0..2 {
        let before = written("by-hand");
        eventually("kubelet syncs the pod", || {
            pod.republish();
            written("by-hand") != before
        });
    }
    assert_eq!(written("db"), first);

    // Deleting the pod makes kubelet sync it, which may write the file once more.
    let keep_empty = || drop(std::fs::OpenOptions::new().write(true).truncate(true).open(record("by-hand")));
    let main = pod.main();
    meanwhile(keep_empty, || {
        pod.delete();
        eventually("the adopted volume has gone", || !node::is_running(main.pid) && pod.mounts().len() == 1);
    });
    let manual = std::fs::read_to_string(node::repository().join("docs/guides/troubleshooting.md")).unwrap();
    let cure = manual.split("```").find(|block| block.starts_with("sh") && block.contains("vol_data.json")).unwrap();
    node::run(&["sh", "-ec", cure.trim_start_matches("sh")]);
    pod.wait_until_gone();
}

#[test]
fn every_feature_works_under_the_second_name_through_a_restart_of_the_driver() {
    let _cluster = whole_cluster();
    let ns = namespace("second-name");
    let files = "[{path: secrets/db, volume: source}]";
    let mut spec = PodSpec::new("web")
        .volume("v", &[("files", files), ("owners", "direct"), ("topology", "zone"), ("refresh", "live")])
        .volume("kept", &[("from", "source"), ("refresh", "never")])
        .variables("variables", &[("KEY", "${volume:source/key}")], &[])
        .listening()
        .annotation("signal.downward.csi/main", "HUP");
    let volumes = spec.0["spec"]["volumes"].as_array_mut().unwrap();
    volumes
        .iter_mut()
        .filter(|it| it["csi"].is_object())
        .for_each(|it| it["csi"]["driver"] = "node.downward.csi".into());
    volumes.push(json!({"name": "source", "secret": {"secretName": "db"}}));
    let pod = ns.start(&spec);
    let container = pod.listener("main");
    assert_eq!(container.text("v/topology/zone"), "z1");

    driver::crash();
    ns.put(SECRET, "db", &[("key", "v2")]);
    eventually_eq("the signal comes", ["main HUP v2"], || container.signals());
    eventually_eq("holders knows", ["main kept old", "main v current", "main variables old"], || {
        driver::holders(&pod, "db")
    });
    assert_eq!(pod.restart().variables()["KEY"], "v2");
    pod.delete();
    pod.wait_until_gone();
}

#[test]
fn a_volume_of_the_second_name_that_needs_a_token_is_told_of_the_first() {
    let _cluster = shared_cluster();
    let ns = Namespace::with_objects("wrong-name", &["db"]);
    let mut spec = PodSpec::new("web").volume("v", &[("secrets", "db")]);
    spec.0["spec"]["volumes"][0]["csi"]["driver"] = "node.downward.csi".into();
    ns.start(&spec).wait_for_event("FailedMount", &["no token", "name the driver downward.csi"]);
}
