//! API servers that are configured differently from the test cluster's.

use std::process::Command;

use sanity_tests::node::Outage;
use sanity_tests::*;

/// GKE's configuration of the quota plugin.
const GKE: &str = "apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical]}
";

/// Upgrades the release without waiting for it, and returns Helm's standard error.
fn upgrade(values: &str) -> String {
    let chart = node::repository().join("deploy/chart");
    let mut helm = Command::new("helm");
    helm.args(["upgrade", "downward-csi", "-n", driver::NAMESPACE, "--reuse-values", "--set", values]).arg(chart);
    Ran::of(&mut helm).exits(0).err
}

#[test]
fn the_charts_quota_admits_the_driver_where_a_priority_class_needs_one() {
    let _alone = alone();
    let config = node::state().join("admission.yaml");
    std::fs::write(&config, GKE).unwrap();
    let _gke = node::with_api_server_flags(&[&format!("--admission-control-config-file={}", config.display())]);
    let _restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    let template = driver::daemon_set()["spec"]["template"].take();
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "trial"}, "spec": template["spec"]});
    let refusal = || api::request("POST", "/api/v1/namespaces/downward-csi/pods?dryRun=All", &pod).err();

    upgrade("priorityClassQuota=false");
    eventually("the pod is refused", || refusal().is_some_and(|error| error.message.contains("insufficient quota")));
    let old = driver::pod();
    node::cluster(&["install", "--set", "log.level=debug"]);
    assert_ne!(driver::pod().uid, old.uid);
}

#[test]
fn an_api_server_that_speaks_only_http_1_serves_volumes_and_rotations_needs_kubernetes_1_31() {
    let _alone = alone();
    let ns = Namespace::with_objects("http1", &["db"]);
    let earlier = ns.run(&PodSpec::new("earlier").cells("db", &[]));
    // The driver falls back to HTTP/1.1 for the rest of its run. Restart it afterwards, so that the other tests use
    // HTTP/2.
    let _restart = Outage::until_dropped(driver::crash);
    let _http1 = node::with_api_server_flags(&["--disable-http2-serving"]);
    let pod =
        ns.run(&PodSpec::new("web").cells("db", &[]).volume("context", &[("owners", "chain"), ("topology", "zone")]));
    assert_eq!(pod.main().text("/context/topology/zone"), "z1");
    assert!(driver::logs().contains("does not offer HTTP/2"));

    eventually_eq("both objects are watched", [1, 1], || KINDS.map(|kind| ns.open_watches(kind).min(1)));
    ns.put_both("db", "v2");
    [&earlier, &pod].into_iter().for_each(|pod| pod.targets().wait_for("db", "v2"));
    ns.delete(SECRET, "db");
    pod.wait_for_event("RefreshBlocked", &["does not exist"]);
    driver::crash();
}

#[test]
fn a_driver_that_has_never_reached_the_api_server_holds_up_its_rollout() {
    let _alone = alone();
    let _restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    let old = driver::pod();
    // Nothing listens on this port of the driver's own loopback address.
    upgrade("apiServer.host=127.0.0.1,apiServer.port=1");
    let new = eventually("a second pod stands by", || driver::pods_on(NODE_1).into_iter().nth(1));
    eventually("the new pod says why it is not ready", || {
        let (code, cause) = node::http_get(&driver::address_of(&new)?, "/readyz").ok()?;
        (code == 503 && cause.contains("API server")).then_some(())
    });
    new.wait_for_event("Unhealthy", &["Readiness probe failed"]);
    assert_eq!(driver::pod().uid, old.uid);
    assert_eq!(node::http_get(&driver::address(), "/readyz").unwrap().0, 200);
}

#[test]
fn tokens_move_to_the_secrets_under_running_pods_with_no_warning_needs_kubernetes_1_35() {
    let _alone = alone();
    let path = "/apis/storage.k8s.io/v1/csidrivers/downward.csi";
    // Unset the field, as a chart that was installed on Kubernetes 1.34 would have left it.
    let earlier = api::patch(path, &json!({"spec": {"serviceAccountTokenInSecrets": null}}));
    assert_eq!(earlier["spec"]["serviceAccountTokenInSecrets"], Value::Null);
    let ns = Namespace::with_objects("in-secrets", &["db"]);
    let pod = ns.run(&PodSpec::new("web").cells("db", &[]));

    let _restore = Outage::until_dropped(|| drop(node::cluster(&["install"])));
    let old = driver::pod();
    assert_eq!(upgrade("log.level=debug"), "");
    assert_eq!(api::get(path)["spec"]["serviceAccountTokenInSecrets"], true);
    old.wait_until_gone();
    ns.put_both("db", "v2");
    eventually("the new driver has the pod's token", || {
        pod.republish();
        pod.targets().values("db")[..4] == ["v2"; 4]
    });
}
