//! The Secret or ConfigMap that a command is about: how people name it, and what its metadata shows.

use anyhow::{bail, ensure};
use downward_csi_driver::request::is_subdomain;
use downward_csi_driver::source::{Kind, ObjectName};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

const FORM: &str = "name one object, as in secret/db or configmap/settings";

/// Reads `KIND/NAME` or `KIND NAME`, with the kind in any of kubectl's spellings.
pub fn parse(words: &[String]) -> anyhow::Result<ObjectName> {
    let parts: Vec<_> = words.iter().flat_map(|word| word.split('/')).map(str::trim).collect();
    let [kind, name] = parts[..] else { bail!("cannot read {:?}: {FORM}", words.join(" ")) };
    let lower = kind.to_ascii_lowercase();
    // In full, kubectl's form is RESOURCE.VERSION.GROUP, and the group of both kinds is empty.
    let kind = match lower.trim_end_matches('.').trim_end_matches(".v1") {
        "secret" | "secrets" => Kind::Secret,
        "configmap" | "configmaps" | "cm" => Kind::ConfigMap,
        _ => bail!("the kind {kind:?} is neither secret nor configmap: {FORM}"),
    };
    ensure!(is_subdomain(name), "no {kind} can be called {name:?}: a name has lower-case letters, digits, '-' and '.'");
    Ok(ObjectName { kind, name: name.to_owned() })
}

/// The object as kubectl prints it, such as `secret/db`.
pub fn short_name(object: &ObjectName) -> String {
    format!("{}/{}", object.kind.to_string().to_ascii_lowercase(), object.name)
}

/// One version of the object. It leaves out the annotations, because `kubectl apply` copies the values into one.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub uid: String,
    pub resource_version: String,
    creation_timestamp: Option<Timestamp>,
    #[serde(default)]
    managed_fields: Vec<ManagedFields>,
}

/// The fields that one client owns, and when it last wrote them.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ManagedFields {
    time: Option<Timestamp>,
    #[serde(default)]
    fields_v1: Value,
}

impl Version {
    /// The latest write whose time is known, leaving out the clients that own only labels or annotations.
    ///
    /// The real last write may be later: removing a key leaves no time, and a client can clear `managedFields`. So this
    /// can show that a container is old, and never that it is current.
    pub fn known_write(&self) -> Option<Timestamp> {
        let owns_data = |entry: &&ManagedFields| {
            ["f:data", "f:binaryData", "f:stringData"].iter().any(|field| entry.fields_v1.get(field).is_some())
        };
        let writes = self.managed_fields.iter().filter(owns_data).filter_map(|entry| entry.time);
        writes.chain(self.creation_timestamp).max()
    }
}
