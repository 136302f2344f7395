//! What identifies an object of a manifest, and the rules of the API server for its fields.

use downward_csi_model::syntax::is_subdomain;
use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::findings::Findings;

/// The fix for an object's name that Kubernetes would refuse.
pub const NAME_RULE: &str = "use lower-case letters, digits, '-' and '.'";

/// What identifies a Kubernetes object in the input, for messages and for the name of its Role.
#[derive(Clone, Copy)]
pub struct ManifestObject<'a> {
    /// The name of the input that holds it.
    pub file: &'a str,
    /// Its `kind`, or "object" if it has none.
    pub kind: &'a str,
    /// Its own namespace, or else the one that `--namespace` gives.
    pub namespace: Option<&'a str>,
    /// Its `name`, or else its `generateName`. Empty if it has neither.
    pub name: &'a str,
}

impl ManifestObject<'_> {
    /// The start of a message about a node of this object.
    pub fn place(&self, node: &Yaml) -> String {
        let namespace = self.namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = format!("{} {namespace}{}", self.kind, self.name);
        format!("{}:{}: {}", self.file, node.line, name.trim_end().escape_debug())
    }

    /// Reads a user or group. Kubernetes takes one only as a number, so anything else is noted as an error.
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

    /// Looks up a field of a map. The API server knows a field in one letter case only, so any other case is noted as
    /// an error. The value is returned all the same, so that its own faults are found in the same run.
    pub fn field<'y>(&self, map: &'y Yaml, name: &str, findings: &mut Findings) -> Option<&'y Yaml> {
        for (typed, value) in map.pairs().iter().filter(|(typed, _)| typed.eq_ignore_ascii_case(name)) {
            if **typed != *name {
                findings.error(self.place(value), format!("Kubernetes has no field {typed:?}: write {name:?}"));
            }
        }
        map.get(name).or_else(|| in_any_case(map, name))
    }
}

pub fn in_any_case<'y>(map: &'y Yaml, name: &str) -> Option<&'y Yaml> {
    let mut pairs = map.pairs().iter().rev();
    pairs
        .find(|(typed, _)| typed.eq_ignore_ascii_case(name))
        .map(|(_, value)| &**value)
        .filter(|value| !value.is_null())
}

pub fn account_name(text: &str) -> Result<String, &'static str> {
    if is_subdomain(text) { Ok(text.to_owned()) } else { Err(NAME_RULE) }
}
