//! Kubelet's own probes of the driver.

use sanity_tests::node::Outage;
use sanity_tests::*;

use super::install;

const EVERY_SECOND: &str = "probes.liveness.periodSeconds=1,probes.readiness.periodSeconds=1";

/// How often kubelet has seen this probe of the pod succeed.
fn successes(pod: &Pod, probe: &str) -> u64 {
    let metrics = node::run(&["curl", "-fsSk", "https://127.0.0.1:10250/metrics/probes"]);
    let labels = ["prober_probe_total{", &pod.uid, &format!("probe_type=\"{probe}\""), "result=\"successful\""];
    let series = metrics.lines().find(|line| labels.iter().all(|label| line.contains(label)));
    series.map_or(0, |line| line.rsplit(' ').next().unwrap().parse().unwrap())
}

fn assert_every_probe_passes(pod: &Pod) {
    for probe in ["Startup", "Liveness", "Readiness"] {
        eventually(&format!("the {probe} probe passes"), || successes(pod, probe) > 0);
    }
    assert_eq!(pod.object()["status"]["containerStatuses"][0]["restartCount"], 0);
}

fn assert_outlives_an_api_outage(pod: &Pod) {
    let window = pod.object()["spec"]["containers"][0]["livenessProbe"]["failureThreshold"].as_u64().unwrap();
    let container = pod.main();
    let outage = node::hold("apiserver");
    for probe in ["Liveness", "Readiness"].map(|probe| (probe, successes(pod, probe))) {
        eventually("probes pass for longer than the window", || successes(pod, probe.0) > probe.1 + window + 1);
    }
    drop(outage);
    assert_eq!(pod.main().id, container.id);
}

#[test]
fn soak_probes_pass_over_ipv4_and_through_an_api_outage() {
    let _alone = alone();
    // The soak run uses the chart's default period, so the outage outlasts the liveness probe's real failure threshold.
    let _values =
        install(&[&format!("probes.liveness.periodSeconds={}", count(1, 10)), "probes.readiness.periodSeconds=1"]);
    let pod = driver::pod();
    assert_eq!(pod.object()["status"]["podIPs"].as_array().unwrap().len(), 1);
    assert!(api::text(&pod.object()["status"]["podIP"]).starts_with("10."));
    assert_every_probe_passes(&pod);
    assert_outlives_an_api_outage(&pod);
}

#[test]
fn probes_pass_and_volumes_work_with_ipv6_alone() {
    let _alone = alone();
    let _restore = Outage::until_dropped(|| {
        node::cluster(&["pods", "ipv4"]);
        node::cluster(&["install"]);
    });
    node::cluster(&["pods", "ipv6"]);
    node::cluster(&["install", "--set", EVERY_SECOND, "--set", "env.KUBERNETES_SERVICE_HOST=fd00:200::1"]);
    let pod = driver::pod();
    assert_eq!(pod.object()["status"]["podIPs"].as_array().unwrap().len(), 1);
    assert!(api::text(&pod.object()["status"]["podIP"]).starts_with("fd00:"));
    assert_every_probe_passes(&pod);

    let ns = Namespace::new("ipv6");
    assert_eq!(ns.run(&PodSpec::new("web").volume("v", &[])).main().text("/v/topology/zone"), "z1");
}

#[test]
fn probes_pass_by_exec() {
    let _alone = alone();
    let _values = install(&[EVERY_SECOND, "probes.mode=exec"]);
    let pod = driver::pod();
    assert!(!pod.object()["spec"].to_string().contains("httpGet"));
    assert_every_probe_passes(&pod);
}

#[test]
fn the_exec_probe_fails_with_no_driver_and_is_not_ready_before_registration() {
    let _alone = alone();
    let rig = Rig::new(&[]);
    let probe = |flags: &[&str]| rig.command().arg("probe").args(flags).output().unwrap().status.code();
    assert_eq!(probe(&[]), Some(1));
    rig.serve();
    eventually_eq("the driver is alive", Some(0), || probe(&[]));
    assert_eq!(probe(&["--ready"]), Some(1));
    assert_eq!(node::http_get(&format!("127.0.0.1:{}", rig.port()), "/readyz").unwrap().0, 503);
}
