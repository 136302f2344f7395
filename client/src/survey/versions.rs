//! Reads the metadata of the Secrets and ConfigMaps that the user has permission to read.

use std::collections::BTreeMap;

use downward_csi_model::source::{self, ObjectName};
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use kube::api::GetParams;
use serde::Deserialize;
use serde_json::Value;

use downward_csi_api::collection;
use downward_csi_api::{Api, Partial, Permission};

const READS_AT_ONCE: usize = 32;

/// An object's namespace and name.
pub type Key = (String, ObjectName);

/// For each object, its version, or `None` if it does not exist. The error is the permission that the user lacks.
pub type Versions = BTreeMap<Key, Result<Option<Version>, Permission>>;

pub async fn read(api: &Api, keys: impl IntoIterator<Item = Key>) -> anyhow::Result<Versions> {
    let read_one = async |key: Key| {
        let (namespace, ObjectName { kind, name }) = (key.0.as_str(), &key.1);
        let needs = Permission::new("get", kind.resource(), namespace).for_name(name);
        let request = collection("api/v1", namespace, kind.resource()).get_metadata(name, &GetParams::default());
        let found = match api.send(request, &needs).await {
            Ok(found) => Ok(found.map(|object: Partial<Version>| object.metadata)),
            Err(error) => Err(error.downcast::<Permission>()?),
        };
        Ok((key, found))
    };
    stream::iter(keys).map(read_one).buffer_unordered(READS_AT_ONCE).try_collect().await
}

/// The metadata of one version of an object. It leaves out the annotations, because `kubectl apply` copies the object's
/// values into an annotation.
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
    /// Returns the UID and resource version, by which a driver identifies this version.
    pub fn id(&self) -> source::Version {
        source::Version { uid: self.uid.clone(), resource_version: self.resource_version.clone() }
    }

    /// Returns the time of the latest known write. Clients that own only labels or annotations are ignored.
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
