//! The fields that the driver reads from the API server's JSON. None of these types implements `Debug`.

use std::collections::BTreeMap;

use downward_csi_model::source::{OwnerReference, Version};
use serde::Deserialize;

/// The metadata of an object of any kind. Annotations are omitted, because kubectl copies a Secret's values into one.
#[derive(Deserialize)]
pub struct Partial {
    pub metadata: CommonMetadata,
}

/// The metadata that the driver reads from an object of any kind. Unlike `pod::Metadata`, it has no annotations.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CommonMetadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub deletion_timestamp: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub owner_references: Vec<OwnerReference>,
}

impl CommonMetadata {
    pub fn version(&self) -> Version {
        Version { uid: self.uid.clone(), resource_version: self.resource_version.clone() }
    }
}

/// The UID and `resourceVersion` of an object of any kind. They can be parsed even if the rest of the object cannot.
#[derive(Deserialize)]
pub struct Versioned {
    pub metadata: VersionFields,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VersionFields {
    pub uid: String,
    pub resource_version: String,
}

#[derive(Deserialize)]
pub struct List<T> {
    pub metadata: CommonMetadata,
    pub items: Option<Vec<T>>,
}

#[derive(Deserialize)]
pub struct Status {
    pub reason: String,
    pub details: Option<StatusDetails>,
}

/// The resource that a `Status` is about.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StatusDetails {
    pub group: String,
    /// Despite its name, this holds a resource, such as `pods`.
    pub kind: String,
}
