//! Someone who runs the commands with no more permission than they ask for.

use serde_json::json;

use crate::{Namespace, Ran, api, driver, eventually, node};

/// A service account that starts with no permission, and its kubeconfig.
pub struct User<'a> {
    ns: &'a Namespace,
    kubeconfig: tempfile::NamedTempFile,
}

impl<'a> User<'a> {
    pub fn new(ns: &'a Namespace) -> Self {
        ns.account("user");
        let cluster =
            json!({"server": "https://127.0.0.1:443", "certificate-authority": node::state().join("pki/ca.crt")});
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "c",
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"token": api::token(&ns.name, "user", None)}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        });
        let kubeconfig = tempfile::NamedTempFile::new().expect("make a file");
        std::fs::write(&kubeconfig, config.to_string()).expect("write a kubeconfig");
        Self { ns, kubeconfig }
    }

    pub fn run(&self, line: &str) -> Ran {
        self.ns.cli(&format!("{line} --kubeconfig {}", self.kubeconfig.path().display()))
    }

    /// Waits until the command names a missing permission with these words, and runs the commands that it advises.
    pub fn follow_advice(&self, line: &str, words: &str) {
        let refusal = eventually(&format!("the command asks for {words:?}"), || match self.run(line) {
            ran if ran.err.contains(words) => Ok(ran.exits(2).err),
            ran => Err(ran.err),
        });
        let user = format!("system:serviceaccount:{}:user", self.ns.name);
        for advice in refusal.lines().filter(|line| line.starts_with("  kubectl ")) {
            node::run(&["sh", "-c", &advice.replace("USER", &user)]);
        }
    }

    pub fn can_in_drivers_namespace(&self, resource: &str, subresource: &str) -> bool {
        ["get", "create"].iter().any(|verb| {
            let action =
                json!({"namespace": driver::NAMESPACE, "verb": verb, "resource": resource, "subresource": subresource});
            api::can(&self.ns.name, "user", &action)
        })
    }
}
