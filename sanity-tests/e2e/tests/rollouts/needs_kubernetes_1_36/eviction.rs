//! Workloads whose pods are evicted one at a time, because the controller does not change their pod templates.

use sanity_tests::*;

use super::app::{self, App, BAD};

const REPLACE_BY: &str = "downward.csi/replace-by";

/// Creates an object of a custom kind, and returns an owner reference to it. Also creates the kind's CRD, so that the
/// garbage collector finds the owner.
fn custom_owner(ns: &Namespace, group: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let version =
        json!({"name": "v1alpha1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let spec = json!({"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": [version]});
    let definition = json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": spec});
    let created = api::request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    assert!(created.err().is_none_or(|error| error.code == 409));
    let api_version = format!("{group}/v1alpha1");
    let object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "web"}});
    let object = eventually("the kind is served", || api::request("POST", &ns.path(&api_version, &plural), &object));
    json!({"apiVersion": api_version, "kind": kind, "name": "web", "uid": object["metadata"]["uid"], "controller": true})
}

/// Stands in for an Argo Rollout, whose pods belong to a ReplicaSet that the Rollout controls.
fn argo_rollout<'a>(ns: &'a Namespace, pod: &PodSpec, replicas: usize) -> App<'a> {
    let mut replica_set = App::manifest("ReplicaSet", pod, replicas);
    replica_set["metadata"]["ownerReferences"] = json!([custom_owner(ns, "argoproj.io", "Rollout")]);
    App::of(ns, &ns.create(&replica_set))
}

#[test]
fn an_argo_rollout_is_rolled_within_its_budget_and_loses_one_pod_to_a_bad_value() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("argo");
    let web = argo_rollout(&ns, &ns.worker("web", Failure::Crash), 3);
    web.wait_for("v1");
    // A budget with an absolute `minAvailable` does not need the pods' controller to have a `scale` subresource.
    let spec = |pods: u32| json!({"minAvailable": pods, "selector": {"matchLabels": {"app": "web"}}});
    let budget =
        json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": "web"}, "spec": spec(3)});
    ns.create(&budget);
    let history = PodHistory::start(&ns);
    ns.write("v2");
    history.losing_at_most(0, "the budget holds it", || ns.state_of("rollout.argoproj.io/web") == "Stuck");

    let changes = api::watch(&ns.path("apps/v1", "replicasets"), "web");
    api::patch(&ns.path("policy/v1", "poddisruptionbudgets/web"), &json!({"spec": spec(2)}));
    ns.wait_for_phase("Complete");
    web.wait_for("v2");
    api::patch(&web.path, &json!({"metadata": {"annotations": {"end": "here"}}}));
    let during =
        changes.map(|mut it| it["object"].take()).take_while(|it| it["metadata"]["annotations"]["end"].is_null());
    assert_eq!(during.map(|it| it["status"]["readyReplicas"].as_u64()).min(), Some(Some(2)));
    assert_eq!((history.created().len(), &api::get(&web.path)["metadata"]["generation"]), (3, &json!(1)));

    let history = PodHistory::start(&ns);
    ns.write(BAD);
    history.losing_at_most(1, "the rollout is halted", || ns.halt());
    ns.write("v2");
    ns.wait_for_phase("Complete");
    web.wait_for("v2");
    history.assert_lost_at_most(1);
}

#[test]
fn an_argo_rollout_with_reloaders_opt_out_keeps_its_pods() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("argo-out");
    let web = argo_rollout(&ns, &ns.worker("web", Failure::Crash), 2);
    // Argo copies the Rollout's annotations to its ReplicaSet.
    api::patch(&web.path, &json!({"metadata": {"annotations": {"reloader.stakater.com/auto": "false"}}}));
    web.wait_for("v1");
    let history = PodHistory::start(&ns);
    ns.write("v2");
    eventually("the pods are behind", || web.pods().iter().all(|pod| app::current(pod) == "False Old"));
    app::let_the_controller_catch_up(&ns);
    history.assert_lost_at_most(0);
}

#[test]
fn an_on_delete_stateful_set_is_rolled_once_its_own_metadata_asks_for_eviction() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("on-delete");
    let on_delete = json!({"updateStrategy": {"type": "OnDelete"}});
    let db = App::start_with(&ns, "StatefulSet", &ns.worker("db", Failure::Crash), 2, on_delete);
    db.wait_for("v1");
    ns.write("v2");
    assert!(db.wait_for_event("NotRolled", 1).contains(REPLACE_BY));
    api::patch(&db.path, &json!({"metadata": {"annotations": {REPLACE_BY: "eviction"}}}));
    db.wait_for_event("RolloutFinished", 1);
    db.wait_for("v2");
    assert_eq!(api::get(&db.path)["metadata"]["generation"], 1);
}

#[test]
fn an_operators_only_pod_is_evicted_and_its_failure_halts_the_secret() {
    let _cluster = shared_cluster();
    let ns = Tenant::new("operator");
    let mut pod = ns.worker("web", Failure::Crash).annotation(REPLACE_BY, "eviction");
    pod.0["metadata"]["ownerReferences"] = json!([custom_owner(&ns, "example.com", "Database")]);
    let path = ns.path("v1", "pods/web");
    let operate = || {
        if api::find(&path).is_none() {
            ns.create(&pod.0);
        }
        std::thread::sleep(std::time::Duration::from_secs(2));
    };
    let serves = |value: &str| api::find(&path).is_some_and(|pod| is_healthy(&pod) && app::ask(&pod) == value);
    meanwhile(operate, || {
        eventually("the pod runs", || serves("v1"));
        ns.write("v2");
        eventually("the rollout has finished", || ns.events("RolloutFinished").pop());
        assert!(serves("v2"));
        ns.write(BAD);
        ns.wait_for_phase("Halted");
        ns.write("v3");
        eventually("the fix has reached the pod", || serves("v3"));
    });
}
