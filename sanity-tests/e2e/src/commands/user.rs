//! A user who runs the commands with only the permissions that the commands ask for.

use std::process::Command;

use serde_json::json;

use super::cli::Ran;
use crate::cluster::{api, node};
use crate::drivers::driver;
use crate::drivers::rig::Rig;
use crate::support::wait::eventually;
use crate::workloads::namespace::Namespace;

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

    /// A user who has a built-in role, such as `edit`, in this namespace alone.
    pub fn with_role(ns: &'a Namespace, role: &str) -> Self {
        let user = Self::new(ns);
        ns.create(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1", "kind": "RoleBinding", "metadata": {"name": role},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": "user", "namespace": ns.name}],
        }));
        let action = json!({"namespace": ns.name, "verb": "list", "resource": "pods"});
        eventually("the role applies", || api::can(&ns.name, "user", &action));
        user
    }

    pub fn run(&self, line: &str) -> Ran {
        self.run_in(self.ns, line)
    }

    pub fn run_in(&self, ns: &Namespace, line: &str) -> Ran {
        ns.cli(&format!("{line} --kubeconfig {}", self.kubeconfig.path().display()))
    }

    /// Runs a shell command, in which `kubectl` and `downward-csi` act as this user.
    pub fn shell(&self, script: &str) -> Ran {
        let script = format!("downward-csi() {{ \"$BINARY\" \"$@\"; }}; {script}");
        let mut command = Command::new("bash");
        Ran::of(command.args(["-c", &script]).env("BINARY", Rig::binary()).env("KUBECONFIG", self.kubeconfig.path()))
    }

    /// Runs the command until it reports a missing permission with these words, and then runs the `kubectl` commands
    /// that it suggests.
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
