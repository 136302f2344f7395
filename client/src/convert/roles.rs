//! `convert --rbac`: the Roles that `check --rbac` would print for the converted manifests.

use downward_csi_model::policy::Policy;

use crate::manifest::{Findings, Input, PodSpec, Roles, input, volume, workloads};

/// The file name that messages use for the converted text. Line numbers refer to the output of `convert` without
/// `--rbac`.
const NAME: &str = "<output>";

/// Returns the Roles and RoleBindings that the pods in `converted` need, as YAML, or an empty string if they need none.
/// `namespace` and `account` are the defaults for pods that do not specify them.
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
    // `Roles` would print an empty Role, so that kubectl has some input. This output already has other objects.
    if !names_an_object {
        return String::new();
    }
    roles.to_yaml().map_err(|error| findings.error("cannot write the Roles", error)).unwrap_or_default()
}
