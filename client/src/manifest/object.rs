//! Identifies an object in a manifest, and reads its fields by the API server's rules.

use downward_csi_model::syntax::is_subdomain;
use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::findings::Findings;

/// The advice to give for an object name that Kubernetes would refuse.
pub const NAME_RULE: &str = "use lower-case letters, digits, '-' and '.'";

/// What identifies a Kubernetes object in the input, for messages and for the name of its Role.
#[derive(Clone, Copy)]
pub struct ManifestObject<'a> {
    /// The name of the file that holds the object.
    pub file: &'a str,
    /// The object's `kind`, or "object" if it has none.
    pub kind: &'a str,
    /// The object's own namespace, or else the one that `--namespace` gives.
    pub namespace: Option<&'a str>,
    /// The object's `name`, or else its `generateName`. Empty if it has neither.
    pub name: &'a str,
}

impl ManifestObject<'_> {
    /// Formats the location of a node in this object as `FILE:LINE: KIND NAME`, for the start of a message.
    pub fn place(&self, node: &Yaml) -> String {
        let namespace = self.namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = format!("{} {namespace}{}", self.kind, self.name);
        format!("{}:{}: {}", self.file, node.line, name.trim_end().escape_debug())
    }

    /// Reads a user or group ID. Kubernetes accepts only a number, so anything else is reported as an error.
    pub fn id(&self, node: Option<&Yaml>, findings: &mut Findings) -> Option<u32> {
        let node = node?;
        let id = match &node.value {
            Value::Scalar { text, plain: true } => text.strip_suffix(".0").unwrap_or(text).parse().ok(),
            _ => None,
        };
        if id.is_none() {
            findings.error(self.place(node), "this user or group is not a number: write digits, without quotes");
        }
        id
    }

    /// Looks up a field of a map. The API server's field names are case-sensitive, so a key in the wrong case is
    /// reported as an error. Its value is still returned, so that errors in the value are found in the same run.
    pub fn field<'y>(&self, map: &'y Yaml, name: &str, findings: &mut Findings) -> Option<&'y Yaml> {
        for (typed, value) in map.pairs().iter().filter(|(typed, _)| typed.eq_ignore_ascii_case(name)) {
            if **typed != *name {
                findings.error(self.place(value), format!("Kubernetes has no field {typed:?}: write {name:?}"));
            }
        }
        map.get(name).or_else(|| in_any_case(map, name))
    }
}

/// Looks up a field of a map, ignoring the case of its key. A null value counts as absent.
pub fn in_any_case<'y>(map: &'y Yaml, name: &str) -> Option<&'y Yaml> {
    let mut pairs = map.pairs().iter().rev();
    pairs
        .find(|(typed, _)| typed.eq_ignore_ascii_case(name))
        .map(|(_, value)| &**value)
        .filter(|value| !value.is_null())
}

/// Validates the value of `--service-account`.
pub fn account_name(text: &str) -> Result<String, &'static str> {
    if is_subdomain(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) }
}
