//! The sources that a snapshot is made from: `cluster` reads them and `snapshot` renders them.

use std::collections::BTreeMap;
use std::fmt;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Secret,
    ConfigMap,
}

impl Kind {
    /// The plural that URLs and Roles use.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::ConfigMap => "configmaps",
        }
    }
}

/// The `kind` as the API spells it. `snapshot.json` stores this text, so it must not change.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        })
    }
}

/// A Secret or ConfigMap in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectName {
    pub kind: Kind,
    pub name: String,
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}

/// A SHA-256 digest. It cannot be printed, because the digest of a short Secret gives it away.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<digest>")
    }
}

/// Digests a sequence of fields. Each is prefixed by its length, so that no two sequences run together.
#[derive(Default)]
pub struct Digester(Sha256);

impl Digester {
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.update(bytes.as_ref().len().to_le_bytes());
        self.0.update(bytes);
        self
    }

    pub fn digest(&mut self, digest: &Digest) -> &mut Self {
        self.field(digest.0)
    }

    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

/// The bytes of a value or a file. A clone shares them, and they are hashed once however many volumes use them.
#[derive(Clone, PartialEq, Eq)]
pub struct Content {
    digest: Digest,
    bytes: Bytes,
}

impl Content {
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self { digest: Digest::of(&bytes), bytes }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn digest(&self) -> &Digest {
        &self.digest
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<content>")
    }
}

/// Which state of an object this is. Versions are opaque: compare them only for equality.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    pub uid: String,
    pub resource_version: String,
}

/// One version of a Secret or ConfigMap.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub version: Version,
    /// The annotations that are not empty. Only digests are kept, because an annotation can repeat the data.
    pub annotations: BTreeMap<String, Digest>,
    /// `data` and `binaryData` together.
    pub data: BTreeMap<String, Content>,
}

/// The four fields that name an owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// An entry of `ownerReferences`, which serialises as the API has it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    #[serde(flatten)]
    pub owner: Owner,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// The reference with `controller: true`.
pub fn controller(references: &[OwnerReference]) -> Option<&OwnerReference> {
    references.iter().find(|reference| reference.controller == Some(true))
}

/// A pod's controllers, from the nearest to the top.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    pub items: Vec<Owner>,
    /// Why the chain stops short of the top, if it does.
    pub broken: Option<ChainBreak>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainBreak {
    pub reason: String,
    /// The driver may not read the last item. No default covers that.
    pub forbidden: bool,
}

/// What a snapshot takes from its pod.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    pub name: String,
    pub version: Version,
    pub owner_references: Vec<OwnerReference>,
}

/// What a snapshot takes from its node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub version: Version,
    /// Only those that may leave the node.
    pub labels: BTreeMap<String, String>,
}
