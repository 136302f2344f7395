//! The permissions that `holders` and `restart` need, and the advice that they give when one is missing.

use super::*;

#[test]
fn no_permission_on_the_secret_is_needed_and_each_missing_permission_is_named() {
    let ns = Namespace::with_objects("viewer", &["db"]);
    ns.create(&with_volume(PodSpec::new("web"), "onRestart").workload("Deployment"));
    eventually("the Deployment has a pod", || ns.pods("app=web").pop()).main();
    let user = User::new(&ns);
    let holders = "holders secret/db";
    user.follow_advice(holders, &format!("permission to list pods in the namespace {:?}", ns.name));
    user.follow_advice(holders, "permission to list replicasets.apps");
    user.follow_advice(holders, "The Role downward-csi-viewer grants it");
    eventually_eq("the last Role applies", 0, || user.run(holders).code);
    assert!(!ns.can("user", "get", SECRET, "db"));
    user.run("holders secret/bd").exits(2).says("permission to get secrets \"bd\"");
    assert!(!user.can_in_drivers_namespace("pods", "exec") && !user.can_in_drivers_namespace("secrets", ""));

    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_eq!(
        answered(|| user.run("holders secret/db -o json")).exits(1).columns(&["workload", "state"]),
        ["deployment/web old"]
    );
    user.follow_advice("restart secret/db", "permission to get and patch deployments.apps");
    // Only a kubelet that reports a pod's generation can be asked for a fresh status.
    if !ns.pods("app=web")[0].object()["status"]["observedGeneration"].is_null() {
        user.follow_advice("restart secret/db", "permission to patch pods");
    }
    eventually_eq("the user can restart", 0, || user.run("restart secret/db --trial 2s").code);
}

#[test]
fn a_use_that_no_driver_judges_needs_permission_on_the_secret() {
    let ns = Namespace::with_objects("viewer-env", &["db"]);
    ns.run(&with_env(PodSpec::new("web")));
    let user = User::new(&ns);
    for words in ["permission to list pods", "The Role downward-csi-viewer", "permission to get secrets \"db\""] {
        user.follow_advice("holders secret/db", words);
    }
    eventually_eq("the last Role applies", 3, || user.run("holders secret/db").code);
}

#[test]
fn a_wrong_namespace_for_the_driver_is_no_all_clear() {
    let ns = Namespace::with_objects("elsewhere", &["db"]);
    ns.run(&with_volume(PodSpec::new("web"), "live"));
    ns.cli("holders secret/db --driver-namespace default").exits(1).says("unknown").says("pass --driver-namespace");
}
