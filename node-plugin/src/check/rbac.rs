//! The least Role and RoleBinding for each workload.
//!
//! A Role is named after its workload, not its account, so that applying one manifest's never takes away another's.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};

use downward_csi_driver::request::Spec;
use downward_csi_driver::source::{Kind, ObjectName};
use serde_json::json;

use super::manifest::Workload;
use super::report::Report;

const GROUP: &str = "rbac.authorization.k8s.io";

/// The objects that each account needs, by the Role's namespace and name.
#[derive(Default)]
pub struct Roles(BTreeMap<(Option<String>, String), BTreeMap<String, BTreeSet<ObjectName>>>);

impl Roles {
    pub fn add(&mut self, workload: &Workload, account: &str, spec: &Spec, report: &mut Report) {
        let object = workload.object;
        if account == "default" && !spec.objects().is_empty() {
            report.warning(
                object.place(workload.spec),
                "the service account is \"default\", so every pod of the namespace that names no account gets this \
                 Role too: set serviceAccountName to an account of its own",
            );
        }
        let name = format!("downward-csi-{}-{}", object.kind.to_lowercase(), object.name.trim_end_matches('-'));
        let accounts = self.0.entry((object.namespace.map(str::to_owned), name)).or_default();
        accounts.entry(account.to_owned()).or_default().extend(spec.objects().iter().cloned());
    }
}

impl Display for Roles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut printed = false;
        for ((namespace, name), accounts) in &self.0 {
            for (account, objects) in accounts.iter().filter(|(_, objects)| !objects.is_empty()) {
                let name = if accounts.len() == 1 { name.clone() } else { format!("{name}-{account}") };
                role(f, namespace.as_deref(), &name, objects)?;
                binding(f, namespace.as_deref(), &name, account)?;
                printed = true;
            }
        }
        if let Some((namespace, name)) = self.0.keys().next().filter(|_| !printed) {
            writeln!(f, "# These volumes need no Role. This one grants nothing: kubectl refuses an empty input.")?;
            header(f, "Role", namespace.as_deref(), name)?;
            writeln!(f, "rules: []")?;
        }
        Ok(())
    }
}

// Names are written as JSON strings, which YAML never takes for a number or a boolean.
fn header(f: &mut fmt::Formatter<'_>, kind: &str, namespace: Option<&str>, name: &str) -> fmt::Result {
    writeln!(f, "---\napiVersion: {GROUP}/v1\nkind: {kind}\nmetadata:\n  name: {}", json!(name))?;
    namespace.map_or(Ok(()), |namespace| writeln!(f, "  namespace: {}", json!(namespace)))
}

fn role(
    f: &mut fmt::Formatter<'_>,
    namespace: Option<&str>,
    name: &str,
    objects: &BTreeSet<ObjectName>,
) -> fmt::Result {
    header(f, "Role", namespace, name)?;
    writeln!(f, "rules:")?;
    for kind in [Kind::Secret, Kind::ConfigMap] {
        let names: Vec<_> = objects.iter().filter(|o| o.kind == kind).map(|o| json!(o.name).to_string()).collect();
        // A rule with no names would cover every object of the kind.
        if !names.is_empty() {
            writeln!(f, "  - apiGroups: [\"\"]\n    resources: [{}]", kind.resource())?;
            writeln!(f, "    resourceNames: [{}]\n    verbs: [get, list, watch]", names.join(", "))?;
        }
    }
    Ok(())
}

fn binding(f: &mut fmt::Formatter<'_>, namespace: Option<&str>, name: &str, account: &str) -> fmt::Result {
    header(f, "RoleBinding", namespace, name)?;
    writeln!(f, "roleRef:\n  apiGroup: {GROUP}\n  kind: Role\n  name: {}", json!(name))?;
    // A subject with no namespace is in the binding's own.
    writeln!(f, "subjects:\n  - kind: ServiceAccount\n    name: {}", json!(account))?;
    namespace.map_or(Ok(()), |namespace| writeln!(f, "    namespace: {}", json!(namespace)))
}
