//! `convert --rbac`: the Roles that `check --rbac` would print for the converted manifests.

use downward_csi_driver::request::Policy;

use super::Args;
use crate::check::findings::Findings;
use crate::check::input::{self, Input};
use crate::check::pod::PodSpec;
use crate::check::rbac::Roles;
use crate::check::{manifest, volume};

/// What messages call the converted text. Their line numbers are those of `convert` without `--rbac`.
const NAME: &str = "<output>";

/// The Roles and RoleBindings that the pods in `converted` need, as YAML. Empty if they need none.
pub fn needed_by(converted: &str, args: &Args, policy: &Policy, findings: &mut Findings) -> String {
    let documents = input::documents(converted).map_err(|error| findings.error(NAME, error)).unwrap_or_default();
    let input = Input { name: NAME.to_owned(), documents };
    let (namespace, account) = (args.namespace.as_deref(), args.service_account.as_deref());
    let mut roles = Roles::new(args.node_identity);
    let mut names_an_object = false;
    for workload in manifest::workloads(&input, namespace, findings) {
        let pod = PodSpec::read(&workload, findings).or_account(account);
        for node in &workload.volumes {
            let Some(volume) = volume::check(node, &workload, policy, findings) else { continue };
            names_an_object |= !roles.needed(&volume.spec).is_empty();
            roles.add(&workload, &pod.account, &volume.spec, findings);
        }
    }
    // `Roles` would print one that grants nothing, which only an output with no other object needs.
    if !names_an_object {
        return String::new();
    }
    roles.to_yaml().map_err(|error| findings.error("cannot write the Roles", error)).unwrap_or_default()
}
