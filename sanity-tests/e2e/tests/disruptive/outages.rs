//! The driver, the API server or kubelet goes away under running pods.

use sanity_tests::*;

/// Waits until the pod's volumes have the value, and meanwhile prompts kubelet to republish them. Unprompted, kubelet
/// takes up to two minutes.
fn wait_after_republish(pod: &Pod, object: &str, value: &str) {
    // Prompt repeatedly, because kubelet ignores a sync while it is backing off after calls to the missing driver.
    let prompt = || {
        pod.republish();
        std::thread::sleep(std::time::Duration::from_secs(2));
    };
    meanwhile(prompt, || pod.targets().wait_for(object, value));
}

fn assert_nothing_left(ns: &Namespace, pods: &[&Pod]) {
    pods.iter().for_each(|pod| pod.wait_until_gone());
    pods.iter().for_each(|pod| assert_eq!(pod.mounts(), []));
    eventually_eq("the watches are closed", [0, 0], || KINDS.map(|kind| ns.open_watches(kind)));
}

/// The matched pair covers cert-manager/csi-driver#33, and the waiting pod covers secrets-store-csi-driver#1051.
#[test]
fn a_killed_driver_changes_no_file_and_takes_its_volumes_back() {
    let _alone = alone();
    let ns = Namespace::with_objects("killed", &["db", "key", "cert", "late"]);
    ns.delete_both("late");
    ["key", "cert"].iter().for_each(|name| ns.put_both_in_set(name, "v1", "1"));
    let plain = ns.start(&PodSpec::new("plain").cells("db", &[]));
    let pair = ns.start(&PodSpec::new("pair").cells("key, cert", &[("matchAnnotation", "example.com/set")]));
    let waiting = ns.start(&PodSpec::new("waiting").cells("db, late", &[]));
    let (container, _) = (plain.main(), pair.main());
    ns.put_both_in_set("key", "v2", "2");
    pair.wait_until_blocked(4, "unmatched");
    waiting.wait_until_blocked(6, "missing");
    let before = (plain.targets().snapshots(), plain.mounts(), pair.mounts());

    driver::crash();
    plain.republish();
    pair.republish();
    pair.wait_until_blocked(4, "unmatched");
    eventually("the volumes are taken back", || driver::inspect(&plain).iter().all(|v| v["state"] == "mounted"));
    assert_eq!((plain.targets().snapshots(), plain.mounts(), pair.mounts()), before);
    assert!(waiting.mounts().is_empty() && !waiting.has_started());

    ns.put_both("late", "v1");
    ns.put_both_in_set("cert", "v2", "2");
    pair.targets().wait_for("cert", "v2");
    assert_eq!(pair.targets().values("key"), by_mode("v2", "v2", "v1"));
    assert_eq!(["db", "late"].map(|name| waiting.main().cells().values(name)), [["v1"; 6]; 2]);
    ns.put_both("db", "v2");
    plain.targets().wait_for("db", "v2");
    assert_eq!(container.cells().values("db"), by_mode("v1", "v2", "v1"));
    assert_eq!(plain.restart().cells().values("db"), by_mode("v2", "v2", "v1"));

    let pods = [&plain, &pair, &waiting];
    pods.iter().for_each(|pod| pod.delete());
    assert_nothing_left(&ns, &pods);
}

/// The deleted pod covers cert-manager/csi-lib#8.
#[test]
fn containers_restart_while_the_driver_is_down() {
    let _alone = alone();
    let (ns, doomed_ns) = (Namespace::with_objects("down", &["db"]), Namespace::with_objects("doomed", &["db"]));
    let doomed = doomed_ns.start(&PodSpec::new("doomed").cells("db", &[]));
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[]).sub_path("onrestart-secrets", "secrets/db/key", "/key"));
    let doomed_container = doomed.main();
    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");

    let outage = driver::hold();
    let requests = doomed_ns.requests().len();
    doomed.delete();
    ns.put_both("db", "v3");
    let restarted = pod.restart();
    assert_eq!(restarted.cells().values("db"), by_mode("v2", "v2", "v1"));
    assert_eq!(restarted.text("/key"), "v2");
    eventually("kubelet tries to unpublish", || {
        let log = node::state().join("log/kubelet");
        let pattern = format!("UnmountVolume.TearDown failed.*{}", doomed.uid);
        !node::is_running(doomed_container.pid)
            && node::try_run(&["grep", "-q", &pattern, log.to_str().unwrap()], "").is_ok()
    });

    drop(outage);
    wait_after_republish(&pod, "db", "v3");
    assert_nothing_left(&doomed_ns, &[&doomed]);
    assert_eq!(doomed_ns.requests().len(), requests, "the driver read for a pod that was deleted");
}

/// kubernetes#121271
#[test]
fn containers_restart_while_the_api_server_is_down_and_updates_resume() {
    let _alone = alone();
    let ns = Namespace::with_objects("no-api", &["db"]);
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[]));
    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");

    let outage = node::hold("apiserver");
    assert_eq!(pod.main().cells().values("db"), by_mode("v1", "v2", "v1"));
    assert_eq!(pod.restart().cells().values("db"), by_mode("v2", "v2", "v1"));

    drop(outage);
    ns.put_both("db", "v3");
    pod.targets().wait_for("db", "v3");
}

#[test]
fn containers_restart_after_a_kubelet_restart_while_the_driver_cannot_reach_the_api_server() {
    let _alone = alone();
    let ns = Namespace::with_objects("kubelet", &["db"]);
    let pod = ns.run(&PodSpec::new("pod").cells("db", &[]));
    ns.put_both("db", "v2");
    pod.targets().wait_for("db", "v2");

    // The route goes in the network namespace of the driver's pod, so it survives a restart of the container.
    let server = api::text(&api::get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]);
    let route = move |verb: &str| {
        let pid = driver::container().pid.to_string();
        node::run(&["nsenter", "--net", "--target", &pid, "ip", "route", verb, "unreachable", &server]);
    };
    route("add");
    let partition = node::Outage::until_dropped(move || route("del"));
    // Restart the driver too. It then has nothing cached about the pod, which is the worst case for a publish that
    // depends on the API server.
    let kubelet = node::hold("kubelet");
    driver::container().kill();
    ns.put_both("db", "v3");
    pod.main().kill();
    drop(kubelet);
    assert_eq!(pod.main().cells().values("db"), by_mode("v2", "v2", "v1"));
    pod.wait_until_blocked(4, "api");

    drop(partition);
    pod.targets().wait_for("db", "v3");
}

/// Covers secrets-store-csi-driver#1079. Another pod takes the CPU that the old driver had requested, and then waits
/// for the new driver.
#[test]
fn the_driver_is_replaced_on_a_full_node() {
    let _alone = alone();
    let millicores = |quantity: &Value| match api::text(quantity) {
        text if text.ends_with('m') => text.trim_end_matches('m').parse::<u64>().unwrap(),
        text => text.parse::<u64>().unwrap() * 1000,
    };
    let all = millicores(&api::get(&format!("/api/v1/nodes/{}", node::NAME))["status"]["allocatable"]["cpu"]);
    let own = millicores(&driver::pod().object()["spec"]["containers"][0]["resources"]["requests"]["cpu"]);
    let ns = Namespace::with_objects("full", &["db"]);
    let spec = |name, cpu: u64| {
        PodSpec::new(name)
            .cells("db", &[])
            .with_container(json!({"resources": {"requests": {"cpu": format!("{cpu}m")}}}))
    };
    let large = ns.run(&spec("large", all - own));

    let outage = driver::hold();
    let usurper = ns.start(&spec("usurper", own));
    usurper.wait_for_event("FailedMount", &["downward.csi"]);
    drop(outage);

    usurper.wait_until_gone();
    ns.put_both("db", "v2");
    wait_after_republish(&large, "db", "v2");
    large.delete();
    assert_nothing_left(&ns, &[&large]);
}
