//! What the driver's and the controller's service accounts can do, tested with the tokens of their real pods.

use sanity_tests::driver::controller;
use sanity_tests::*;

use super::app::{self, App, ROLLED_FOR, Route, server};

/// The pod's token, and the path of the cluster's certificate authority.
fn credentials(pod: &Pod) -> (String, String) {
    let token = pod.main().text("/var/run/secrets/kubernetes.io/serviceaccount/token");
    (token, node::state().join("pki/ca.crt").display().to_string())
}

/// Runs kubectl with the pod's token, and no other credentials.
fn as_pod(pod: &Pod, ns: &Namespace, words: &[&str]) -> Result<String, String> {
    let (token, authority) = credentials(pod);
    let kubectl = ["kubectl", "--kubeconfig=/dev/null", "--server=https://127.0.0.1:443", "-n", &ns.name];
    node::try_run(&[&kubectl[..], &["--certificate-authority", &authority, "--token", &token], words].concat(), "")
}

#[track_caller]
fn assert_refused(result: Result<String, String>, cause: &str) {
    assert!(result.as_ref().is_err_and(|refusal| refusal.contains(cause)), "expected {cause:?}: {result:?}");
}

#[test]
fn the_controller_reads_no_secret_and_changes_only_its_own_fields() {
    let _cluster = shared_cluster();
    let (ns, controller) = (app::namespace("confined", "none"), controller());
    let run = |words: &[&str]| as_pod(&controller, &ns, words);
    for words in [["get", "secret/db"], ["get", "secrets"], ["get", "configmap/db"], ["get", "configmaps"]] {
        assert_refused(run(&words), "cannot");
    }
    let template = |patch: Value| json!({"spec": {"template": patch}});
    let stamp = template(json!({"metadata": {"annotations": {ROLLED_FOR: "secret/db@1"}}}));
    for kind in ["Deployment", "StatefulSet", "DaemonSet"] {
        let name = kind.to_lowercase();
        let app = App::start(&ns, kind, &server(&name, Route::Env), 1);
        let patch = |patch: &Value| run(&["patch", kind, &name, "--dry-run=server", "-p", &patch.to_string()]);
        patch(&stamp).unwrap();
        patch(&json!({"spec": {"minReadySeconds": 7}})).unwrap();
        for more in [
            template(json!({"spec": {"containers": [{"name": "main", "image": "other"}]}})),
            template(json!({"spec": {"serviceAccountName": "default"}})),
            template(json!({"metadata": {"annotations": {"other": "x"}}})),
            template(json!({"metadata": {"labels": {"other": "x"}}})),
            json!({"spec": {"revisionHistoryLimit": 7}}),
            json!({"metadata": {"annotations": {"other": "x"}}}),
            json!({"metadata": {"finalizers": ["example.com/x"]}}),
        ] {
            let mut both = stamp.clone();
            merge(&mut both, more);
            assert_refused(patch(&both), "may change only the annotation");
        }
        app.wait_for("v1");
        let pod = api::text(&app.pods()[0]["metadata"]["name"]);
        assert_refused(run(&["delete", "pod", &pod, "--wait=false"]), "unready and behind");
        // `kubectl patch` would read the pod first, which the controller may not.
        let add = |path: &str, value: Value| {
            let patch = json!([{"op": "add", "path": path, "value": value}]).to_string();
            let url = format!("https://127.0.0.1:443{}?dryRun=All", ns.path("v1", &format!("pods/{pod}")));
            let (token, authority) = credentials(&controller);
            let headers =
                ["-H", &format!("Authorization: Bearer {token}"), "-H", "Content-Type: application/json-patch+json"];
            let curl = ["curl", "-sS", "--fail-with-body", "--cacert", &authority, "-X", "PATCH", "-d", &patch, &url];
            node::try_run(&[&curl[..], &headers].concat(), "")
        };
        add("/spec/tolerations/-", json!({"key": "downward.csi/trial", "value": "1"})).unwrap();
        for (path, value) in [
            ("/spec/tolerations/-", json!({"operator": "Exists"})),
            ("/spec/containers/0/image", json!("other")),
            ("/spec/activeDeadlineSeconds", json!(1)),
            ("/metadata/labels/other", json!("x")),
            ("/metadata/finalizers", json!(["example.com/x"])),
        ] {
            assert_refused(add(path, value), "may only add the toleration");
        }
        api::delete(&app.path);
    }
}

#[test]
fn a_driver_writes_only_its_condition_and_only_on_its_own_node() {
    let _cluster = shared_cluster();
    let ns = Namespace::new("confined");
    let [own, other] = [NODE_1, NODE_2].map(|node| ns.run(&PodSpec::new(node.name).on(node)));
    let patch = |pod: &Pod, patch: &Value| {
        let words = ["patch", "pod", &pod.name, "--subresource=status", "--dry-run=server", "-p", &patch.to_string()];
        as_pod(&driver::pod_on(NODE_1), &ns, &words)
    };
    let condition = |kind: &str| json!({"status": {"conditions": [{"type": kind, "status": "Unknown"}]}});
    // kubectl reads the pod first, which the driver's own account may not.
    ns.create(&json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "read"},
        "rules": [{"apiGroups": [""], "resources": ["pods", "pods/status"], "verbs": ["get"]}]}));
    ns.create(
        &json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": "read"},
        "roleRef": {"kind": "Role", "name": "read"},
        "subjects": [{"kind": "ServiceAccount", "name": "downward-csi", "namespace": driver::NAMESPACE}]}),
    );
    eventually("it may write its condition", || patch(&own, &condition("downward.csi/Current")));
    patch(&own, &condition("downward.csi/Replaceable")).unwrap();
    assert_refused(patch(&other, &condition("downward.csi/Current")), "only the pods of the node");
    for change in [
        condition("Ready"),
        condition("example.com/Gate"),
        json!({"status": {"message": "x"}}),
        json!({"metadata": {"labels": {"app": "other"}}}),
        json!({"metadata": {"annotations": {"a": "b"}}}),
    ] {
        assert_refused(patch(&own, &change), "only the condition");
    }
}
