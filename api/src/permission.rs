//! Describes the permissions that the commands need, and tells the user how to grant a missing one.

use std::fmt;

/// The chart's Role that lets a user query the drivers.
const VIEWER_ROLE: &str = "downward-csi-viewer";

/// The RBAC permission that a request needs. As an error, it says that the user lacks the permission, and how to grant
/// it.
#[derive(Clone, Debug, PartialEq)]
pub struct Permission {
    /// The verbs, separated by commas as for `kubectl create role --verb`.
    verbs: &'static str,
    /// The resource, written as for `kubectl create role --resource`.
    resource: String,
    /// The name of the object, if the Role can be limited to a single object.
    name: Option<String>,
    /// The namespace, or `None` for all namespaces.
    namespace: Option<String>,
    is_in_viewer_role: bool,
    /// The ClusterRole of the chart that has this permission, if there is one.
    cluster_role: Option<&'static str>,
}

impl Permission {
    pub fn new<'a>(verbs: &'static str, resource: &str, namespace: impl Into<Option<&'a str>>) -> Self {
        let resource = resource.to_owned();
        Self {
            verbs,
            resource,
            name: None,
            namespace: namespace.into().map(str::to_owned),
            is_in_viewer_role: false,
            cluster_role: None,
        }
    }

    /// Limits the permission to the object with this name.
    pub fn for_name(self, name: &str) -> Self {
        Self { name: Some(name.to_owned()), ..self }
    }

    /// Records that the chart's viewer Role grants the permission, so that the error suggests binding that Role.
    pub fn in_viewer_role(self) -> Self {
        Self { is_in_viewer_role: true, ..self }
    }

    /// Records that this ClusterRole of the chart grants the permission, so that the error suggests binding it.
    pub fn in_cluster_role(self, name: &'static str) -> Self {
        Self { cluster_role: Some(name), ..self }
    }

    /// Returns the `resourceAttributes` of an access review for the object called `name`, once for each verb.
    pub(crate) fn resource_attributes(&self, name: &str) -> Vec<serde_json::Value> {
        let (resource, subresource) = self.resource.split_once('/').unwrap_or((&self.resource, ""));
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let attributes = |verb| {
            serde_json::json!({
                "namespace": self.namespace, "verb": verb, "group": group, "resource": resource,
                "subresource": subresource, "name": name,
            })
        };
        self.verbs.split(',').map(attributes).collect()
    }
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { verbs, resource, name, namespace, is_in_viewer_role, cluster_role } = self;
        let object = name.as_ref().map(|name| format!(" {name:?}")).unwrap_or_default();
        let actions = verbs.replace(',', " and ");
        if let Some(role) = cluster_role {
            let (place, create) = match namespace {
                Some(namespace) => {
                    (format!("the namespace {namespace:?}"), format!("-n {namespace} create rolebinding"))
                }
                None => ("every namespace".to_owned(), "create clusterrolebinding".to_owned()),
            };
            writeln!(f, "you need permission to {actions} {resource} in {place}. This binding grants it:")?;
            return write!(f, "  kubectl {create} {role}-USER --clusterrole={role} --user=USER");
        }
        let Some(namespace) = namespace else {
            let role = format!("downward-csi-{}", resource.trim_end_matches(".apps"));
            writeln!(f, "you need permission to {actions} {resource} in every namespace. This ClusterRole grants it:")?;
            writeln!(f, "  kubectl create clusterrole {role} --verb={verbs} --resource={resource}")?;
            return write!(f, "  kubectl create clusterrolebinding {role}-USER --clusterrole={role} --user=USER");
        };
        write!(f, "you need permission to {actions} {resource}{object} in the namespace {namespace:?}. ")?;
        let role = if *is_in_viewer_role {
            writeln!(f, "The Role {VIEWER_ROLE} grants it, in the driver's namespace (--driver-namespace):")?;
            VIEWER_ROLE.to_owned()
        } else {
            let role = format!("downward-csi-{}", resource.trim_end_matches(".apps").replace('/', "-"));
            let (role, limit) = match name {
                // The commands can ask for several different permissions on pods, so each needs its own Role name.
                None if resource == "pods" && *verbs != "list" => (format!("{role}-{verbs}"), String::new()),
                Some(name) => (format!("{role}-{name}"), format!(" --resource-name={name}")),
                None => (role, String::new()),
            };
            writeln!(f, "This Role grants it:")?;
            writeln!(f, "  kubectl -n {namespace} create role {role} --verb={verbs} --resource={resource}{limit}")?;
            role
        };
        write!(f, "  kubectl -n {namespace} create rolebinding {role}-USER --role={role} --user=USER")
    }
}

impl std::error::Error for Permission {}
