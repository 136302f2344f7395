//! `convert --rbac`: the Roles that `check --rbac` would print for the converted manifests.

use downward_csi_model::policy::Policy;

use crate::manifest::{Findings, Input, PodSpec, Roles, input, volume, workloads};

/// What messages call the converted text. Their line numbers are those of `convert` without `--rbac`.
const NAME: &str = "<output>";

/// The Roles and RoleBindings that the pods in `converted` need, as YAML. Empty if they need none.
/// `namespace` and `account` are for the pods that name none.
pub fn needed_by(
    converted: &str,
    mut roles: Roles,
    namespace: Option<&str>,
    account: Option<&str>,
    policy: &Policy,
    findings: &mut Findings,
) -> String {
    let documents = input::documents(converted).map_err(|error| findings.error(NAME, error)).unwrap_or_default();
    let input = Input { name: NAME.to_owned(), documents };
    let mut names_an_object = false;
    for workload in workloads::workloads(&input, namespace, findings) {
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
