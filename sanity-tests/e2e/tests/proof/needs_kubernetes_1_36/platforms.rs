//! Stand-ins for platforms that the test cluster cannot run. `runtime.rs` has the stand-in for CRI-O.

use super::*;

/// The pod has a token volume like the one that OpenShift's admission gives every pod.
#[test]
fn the_service_ca_of_openshift_has_no_row_unless_it_is_named() {
    let _shared = shared_cluster();
    let ns = namespace("openshift");
    let name = "openshift-service-ca.crt";
    ns.put(CONFIG_MAP, name, &[("service-ca.crt", "first")]);
    let sources = json!([
        {"serviceAccountToken": {"path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"configMap": {"name": name, "items": [{"key": "service-ca.crt", "path": "service-ca.crt"}]}},
    ]);
    let pod = run(&ns, &with_env("web").any_volume("token", json!({"projected": {"sources": sources}})));
    ns.put(CONFIG_MAP, name, &[("service-ca.crt", "second")]);
    sync_until(&pod, "token/service-ca.crt", "second");
    assert_eq!(holders(&ns, &format!("cm/{name}")).columns(&["state"]), ["delivered"]);
    let everything: Value = serde_json::from_str(&holders(&ns, "").exits(0).out).unwrap();
    assert_eq!((&everything["holders"], &everything["current"]), (&json!([]), &json!(1)));
}

/// The pod's status names Docker as its runtime, as under cri-dockerd, and the node has a socket of containerd beside it.
#[test]
fn a_node_that_runs_docker_gives_untracked_and_is_rolled() {
    let _whole = whole_cluster();
    let ns = namespace("docker");
    let pod = run_as("Deployment", &ns, &with_env("web").any_volume("db", secret("db")));
    let mut statuses = pod.object()["status"]["containerStatuses"].take();
    statuses[0]["containerID"] = format!("docker://{}", "0".repeat(64)).into();
    // Kubelet restores the real status within seconds, so each attempt writes the fake status again.
    let under_docker = |line: &str| {
        api::patch(&format!("{}/status", pod.path()), &json!({"status": {"containerStatuses": statuses}}));
        ns.cli(line)
    };
    let ran = eventually("the driver sees Docker", || {
        Some(under_docker("holders secret/db -o json")).filter(|ran| ran.code == 3)
    });
    assert_eq!(ran.says("only under containerd and CRI-O").columns(&["state"]), ["untracked"; 2]);
    eventually("restart would roll the workload", || {
        under_docker("restart secret/db --dry-run -o json").out.contains("wouldRestart")
    });
    pod.republish();
    eventually_eq("containerd is judged again", 0, || ns.cli("holders secret/db").code);
}
