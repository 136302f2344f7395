//! Builds the minimal Role and RoleBinding for each workload.
//!
//! A Role is named after its workload, not its service account. Two manifests can share an account. If they shared a
//! Role too, applying the second manifest's Role would remove the permissions that the first needs.

use std::collections::{BTreeMap, BTreeSet};

use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::spec::Spec;
use k8s_openapi::Resource;
use k8s_openapi::api::rbac::v1::{PolicyRule, Role, RoleBinding, RoleRef, Subject};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_saphyr::SerializeError;

use super::findings::Findings;
use super::workloads::Workload;

/// The objects that each service account needs, for each workload.
///
/// A workload usually has one account. A custom resource with several pod specs can have more, each with its own Role.
#[derive(Default)]
pub struct Roles {
    needs: BTreeMap<RoleName, BTreeMap<String, BTreeSet<ObjectName>>>,
    /// True if the chart has `nodeIdentity`. The driver then uses its node's identity to read the objects that only a
    /// built-in volume names, so they need no Role.
    node_identity: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct RoleName {
    /// `None` leaves the choice to `kubectl apply`.
    namespace: Option<String>,
    name: String,
}

impl Roles {
    pub fn new(node_identity: bool) -> Self {
        Self { node_identity, ..Self::default() }
    }

    /// Returns the objects that the driver will read with the pod's own token.
    pub fn needed<'a>(&self, spec: &'a Spec) -> BTreeSet<&'a ObjectName> {
        spec.objects().iter().chain(spec.built_in_objects().iter().filter(|_| !self.node_identity)).collect()
    }

    /// Returns a line that says whether the volume needs a Role, if it has a built-in source or the cluster has
    /// `nodeIdentity`. Any other volume gets no line, since it needs a Role for exactly the objects in its listing.
    pub fn advice(&self, spec: &Spec) -> Option<String> {
        if !spec.has_built_in_sources() && !self.node_identity {
            return None;
        }
        let needed: Vec<_> = self.needed(spec).into_iter().map(ToString::to_string).collect();
        let with_node = match spec.objects().len() {
            direct if direct == needed.len() => "",
            0 => "; none is needed with the chart's nodeIdentity (--node-identity)",
            _ => "; a smaller Role is enough with the chart's nodeIdentity (--node-identity)",
        };
        Some(if needed.is_empty() {
            "needs no Role".to_owned()
        } else {
            format!("needs a Role for {}{with_node}", needed.join(", "))
        })
    }

    /// Records that the workload's account must be able to read the objects that one of its volumes names.
    pub fn add(&mut self, workload: &Workload, account: &str, spec: &Spec, findings: &mut Findings) {
        let object = workload.object;
        let needed = self.needed(spec);
        if account == "default" && !needed.is_empty() {
            findings.warning(
                object.place(workload.spec),
                "the service account is \"default\", so every pod of the namespace that names no account gets this \
                 Role too: set serviceAccountName to a dedicated account, or pass --service-account if an \
                 operator chooses the account",
            );
        }
        let name = format!("downward-csi-{}-{}", object.kind.to_lowercase(), object.name.trim_end_matches('-'));
        let accounts = self.needs.entry(RoleName { namespace: object.namespace.map(str::to_owned), name }).or_default();
        accounts.entry(account.to_owned()).or_default().extend(needed.into_iter().cloned());
    }

    /// Returns the Roles and RoleBindings as input for `kubectl apply`, or an empty string if no volume was added.
    pub fn to_yaml(&self) -> Result<String, SerializeError> {
        let mut yaml = String::new();
        for (RoleName { namespace, name }, accounts) in &self.needs {
            for (account, objects) in accounts.iter().filter(|(_, objects)| !objects.is_empty()) {
                let name = if accounts.len() == 1 { name.clone() } else { format!("{name}-{account}") };
                let metadata = metadata(namespace.clone(), name);
                yaml += &document(&role(metadata.clone(), objects))?;
                yaml += &document(&binding(metadata, account))?;
            }
        }
        if let Some(RoleName { namespace, name }) = self.needs.keys().next().filter(|_| yaml.is_empty()) {
            yaml += "# These volumes need no Role. This one grants nothing: kubectl refuses an empty input.\n";
            yaml += &document(&role(metadata(namespace.clone(), name.clone()), &BTreeSet::new()))?;
        }
        Ok(yaml)
    }
}

fn metadata(namespace: Option<String>, name: String) -> ObjectMeta {
    ObjectMeta { namespace, name: Some(name), ..ObjectMeta::default() }
}

/// Builds a Role that allows reading these objects and no others.
fn role(metadata: ObjectMeta, objects: &BTreeSet<ObjectName>) -> Role {
    let rules = [Kind::Secret, Kind::ConfigMap].into_iter().filter_map(|kind| {
        let names: Vec<_> = objects.iter().filter(|o| o.kind == kind).map(|o| o.name.clone()).collect();
        // A rule with no names would cover every object of the kind.
        (!names.is_empty()).then(|| PolicyRule {
            api_groups: Some(vec![String::new()]),
            resources: Some(vec![kind.resource().to_owned()]),
            resource_names: Some(names),
            verbs: ["get", "list", "watch"].map(str::to_owned).into(),
            ..PolicyRule::default()
        })
    });
    Role { metadata, rules: Some(rules.collect()) }
}

/// Builds a RoleBinding that gives the account the Role with the same name as the binding.
fn binding(metadata: ObjectMeta, account: &str) -> RoleBinding {
    let role_ref = RoleRef {
        api_group: Role::GROUP.to_owned(),
        kind: Role::KIND.to_owned(),
        name: metadata.name.clone().unwrap_or_default(),
    };
    // Kubernetes looks for an account with no namespace in the namespace that the binding is applied to.
    let subject = Subject {
        kind: "ServiceAccount".to_owned(),
        name: account.to_owned(),
        namespace: metadata.namespace.clone(),
        api_group: None,
    };
    RoleBinding { metadata, role_ref, subjects: Some(vec![subject]) }
}

/// Serialises an object as a YAML document. It always starts with `---`, so that the output of several runs can be
/// concatenated.
///
/// The serialiser quotes each name that kubectl's YAML 1.1 would read as a number or a boolean, such as `1e3` or `no`.
fn document(object: &impl Serialize) -> Result<String, SerializeError> {
    // Without this, a long name would be moved to a line of its own.
    let options = serde_saphyr::ser_options! { prefer_block_scalars: false };
    Ok(format!("---\n{}", serde_saphyr::to_string_with_options(object, options)?))
}
