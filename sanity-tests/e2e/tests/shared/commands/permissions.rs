use super::*;

/// A service account that starts with no permission, and its kubeconfig.
struct User<'a> {
    ns: &'a Namespace,
    kubeconfig: tempfile::NamedTempFile,
}

impl<'a> User<'a> {
    fn new(ns: &'a Namespace) -> Self {
        ns.account("user");
        let cluster =
            json!({"server": "https://127.0.0.1:443", "certificate-authority": node::state().join("pki/ca.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": api::token(&ns.name, "user", None)}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        });
        let kubeconfig = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { ns, kubeconfig }
    }

    fn run(&self, line: &str) -> Ran {
        self.ns.cli(&format!("{line} --kubeconfig {}", self.kubeconfig.path().display()))
    }

    /// Waits until the command names a missing permission with these words, and runs the commands that it advises.
    fn follow_advice(&self, line: &str, words: &str) {
        let refusal = eventually(&format!("the command asks for {words:?}"), || match self.run(line) {
            ran if ran.err.contains(words) => Ok(ran.exits(2).err),
            ran => Err(ran.err),
        });
        let user = format!("system:serviceaccount:{}:user", self.ns.name);
        for advice in refusal.lines().filter(|line| line.starts_with("  kubectl ")) {
            node::run(&["sh", "-c", &advice.replace("USER", &user)]);
        }
    }

    fn can_in_drivers_namespace(&self, resource: &str, subresource: &str) -> bool {
        ["get", "create"].iter().any(|verb| {
            let action =
                json!({"namespace": driver::NAMESPACE, "verb": verb, "resource": resource, "subresource": subresource});
            api::can(&self.ns.name, "user", &action)
        })
    }
}

#[test]
fn the_viewer_role_and_read_access_are_enough_and_each_missing_permission_is_named() {
    let ns = Namespace::with_objects("viewer", &["db"]);
    ns.create(&with_volume(PodSpec::new("web"), "onRestart").workload("Deployment"));
    eventually("the Deployment has a pod", || ns.pods("app=web").pop()).main();
    let user = User::new(&ns);
    let holders = "holders secret/db";
    user.follow_advice(holders, "permission to get secrets \"db\"");
    user.follow_advice(holders, &format!("permission to list pods in the namespace {:?}", ns.name));
    user.follow_advice(holders, "permission to list replicasets.apps");
    user.follow_advice(holders, "The Role downward-csi-viewer grants it");
    eventually_eq("the last Role applies", 0, || user.run(holders).code);
    assert!(!user.can_in_drivers_namespace("pods", "exec") && !user.can_in_drivers_namespace("secrets", ""));

    ns.put(SECRET, "db", &[("key", "v2")]);
    assert_eq!(
        answered(|| user.run("holders secret/db -o json")).exits(1).columns(&["workload", "state"]),
        ["deployment/web old"]
    );
    user.follow_advice("restart secret/db", "permission to get and patch deployments.apps");
    eventually_eq("the user can restart", 0, || user.run("restart secret/db").code);
}

#[test]
fn a_wrong_namespace_for_the_driver_is_no_all_clear() {
    let ns = Namespace::with_objects("elsewhere", &["db"]);
    ns.run(&with_volume(PodSpec::new("web"), "live"));
    ns.cli("holders secret/db --driver-namespace default").exits(1).says("unknown").says("pass --driver-namespace");
}
