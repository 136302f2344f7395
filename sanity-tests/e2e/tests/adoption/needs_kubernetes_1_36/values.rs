//! A misspelt value of the label or of an annotation is refused when it is set.

use sanity_tests::node::Outage;
use sanity_tests::*;

use crate::support::*;

const LIST: &str = "is not valid: use live, onRestart, never or none";

#[track_caller]
fn assert_refused(method: &str, path: &str, body: &Value, named: &str) {
    let refusal = api::request(method, &format!("{path}?dryRun=All"), body).expect_err(named);
    assert!(refusal.message.contains(named) && refusal.message.contains(LIST), "{refusal}");
}

#[test]
fn a_bad_value_is_refused_with_the_list() {
    let _cluster = shared_cluster();
    let ns = labelled_namespace("values", "live");
    let label = |value: &str| json!({"metadata": {"labels": {LABEL: value}}});
    let path = format!("/api/v1/namespaces/{}", ns.name);
    for value in ["true", "", "on-restart"] {
        assert_refused("PATCH", &path, &label(value), &format!("{LABEL}={value} "));
    }
    let new = json!({"metadata": {"name": "never-made", "labels": {LABEL: "enabled"}}});
    assert_refused("POST", "/api/v1/namespaces", &new, "enabled");

    let pods = ns.path("v1", "pods");
    assert_refused("POST", &pods, &labelled("web", "yes").0, "downward.csi/adopt=yes");
    for value in ["always", " live", "live=", "live\nnever"] {
        let pod = with_metadata(ordinary("web"), json!({"annotations": {"adopt.downward.csi/db": value}}));
        assert_refused("POST", &pods, &pod.0, "adopt.downward.csi/");
    }
    let running = ns.start(&PodSpec::new("running"));
    assert_refused("PATCH", &running.path(), &label("off"), "off");

    for kind in ["Deployment", "DaemonSet", "ReplicaSet", "StatefulSet", "Job", "CronJob"] {
        let workload = |value| labelled("web", value).workload(kind);
        let path = ns.path(&api::text(&workload("")["apiVersion"]), &format!("{}s", kind.to_lowercase()));
        assert_refused("POST", &path, &workload("yes"), "downward.csi/adopt=yes");
        api::create(&format!("{path}?dryRun=All"), &workload("OnRestart"));
    }
}

#[test]
fn a_bad_value_from_before_the_policy_adopts_nothing_and_blocks_nothing() {
    let _cluster = whole_cluster();
    let ns = namespace("before");
    let path = format!("/api/v1/namespaces/{}", ns.name);
    let label = |key: &str, value: &str| api::request("PATCH", &path, &json!({"metadata": {"labels": {key: value}}}));
    let restore = Outage::until_dropped(|| driver::install_as(true));
    node::cluster(&["install", "--set", "nodeIdentity=true,adoption.enabled=false"]);
    eventually("no policy refuses the value", || label(LABEL, "yes"));
    drop(restore);

    eventually("the policies are back", || {
        let refuses = api::request("POST", &ns.path("v1", "pods?dryRun=All"), &labelled("web", "yes").0).is_err();
        refuses && !adopted(&admit(&ns, &labelled("web", "live"))).is_empty()
    });
    assert_eq!(adopted(&admit(&ns, &controlled(ordinary("web")))), [""; 0]);
    label("team", "shop").unwrap();
    label(LABEL, "no").unwrap_err();
}
