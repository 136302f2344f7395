//! The sources that a snapshot is made from. The driver reads them from the cluster, and [`render`](crate::render)
//! turns them into files.

mod facts;
mod quantity;

pub use self::facts::{Fact, Facts};
pub use self::quantity::Quantity;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

/// The kinds of object whose data a volume can hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    /// A Secret, whose values are all in `data`.
    Secret,
    /// A ConfigMap, whose values are in `data` and `binaryData`.
    ConfigMap,
}

impl Kind {
    /// Reads a `kind` as the API spells it.
    pub fn parse(kind: &str) -> Option<Self> {
        [Self::Secret, Self::ConfigMap].into_iter().find(|known| known.to_string() == kind)
    }

    /// Reads a kind in any of kubectl's spellings.
    pub fn as_typed(kind: &str) -> Option<Self> {
        match &*kind.to_ascii_lowercase() {
            "secret" | "secrets" => Some(Self::Secret),
            "configmap" | "configmaps" | "cm" => Some(Self::ConfigMap),
            _ => None,
        }
    }

    /// The plural resource name that is used in URLs and Roles.
    pub fn resource(self) -> &'static str {
        match self {
            Self::Secret => "secrets",
            Self::ConfigMap => "configmaps",
        }
    }
}

/// Formats the kind as the API spells it. `snapshot.json` stores this text, so it must not change.
impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Secret => "Secret",
            Self::ConfigMap => "ConfigMap",
        })
    }
}

/// The kind and name of a Secret or ConfigMap in the pod's namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ObjectName {
    /// Whether the object is a Secret or a ConfigMap.
    pub kind: Kind,
    /// The object's `metadata.name`.
    pub name: String,
}

impl ObjectName {
    /// Formats the name as kubectl prints it, such as `secret/db`.
    pub fn short(&self) -> String {
        format!("{}/{}", self.kind.to_string().to_ascii_lowercase(), self.name)
    }
}

impl fmt::Display for ObjectName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.kind, self.name)
    }
}

/// A SHA-256 digest. It cannot be printed, because a short Secret can be recovered from its digest by brute force.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Digest([u8; 32]);

impl Digest {
    /// Hashes the bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self(Sha256::digest(bytes).into())
    }

    /// Returns the first half of the digest, for storing on tmpfs. It reveals a short Secret just as the full digest
    /// does.
    pub fn shortened(&self) -> u128 {
        self.0.iter().take(16).fold(0, |number, byte| number << 8 | u128::from(*byte))
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<digest>")
    }
}

/// Computes the digest of a sequence of fields. Each field is prefixed by its length, so different sequences never
/// produce the same input to the hash.
#[derive(Default)]
pub struct Digester(Sha256);

impl Digester {
    /// Adds these bytes as the next field.
    pub fn field(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.0.update(bytes.as_ref().len().to_le_bytes());
        self.0.update(bytes);
        self
    }

    /// Adds a digest as the next field, in place of bytes that have already been hashed.
    pub fn digest(&mut self, digest: &Digest) -> &mut Self {
        self.field(digest.0)
    }

    /// The digest of all the fields, in the order in which they were added.
    pub fn finish(self) -> Digest {
        Digest(self.0.finalize().into())
    }
}

/// Adapts a [`Digester`] to values that derive `Hash`. The bytes that `Hash` produces can differ between builds, so
/// never store the result.
pub(crate) struct Hashing<'a>(pub &'a mut Digester);

impl std::hash::Hasher for Hashing<'_> {
    fn write(&mut self, bytes: &[u8]) {
        self.0.field(bytes);
    }

    fn finish(&self) -> u64 {
        self.0.0.clone().finalize().iter().fold(0, |hash, byte| hash << 8 | u64::from(*byte))
    }
}

/// The bytes of a value or a file, with their digest. Clones share the bytes, which are hashed only once however many
/// volumes use them.
#[derive(Clone, PartialEq, Eq)]
pub struct Content(
    // Keep this type the size of one pointer, because even a `BTreeMap` with one entry allocates room for eleven.
    Arc<(Digest, Bytes)>,
);

impl Content {
    /// Wraps the bytes and computes their digest.
    pub fn new(bytes: impl Into<Bytes>) -> Self {
        let bytes = bytes.into();
        Self(Arc::new((Digest::of(&bytes), bytes)))
    }

    /// Returns the bytes. They may come from a Secret, so keep them out of logs and messages.
    pub fn bytes(&self) -> &[u8] {
        &self.0.1
    }

    /// Returns the digest of the bytes, which [`Content::new`] has already computed.
    pub fn digest(&self) -> &Digest {
        &self.0.0
    }
}

impl fmt::Debug for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<content>")
    }
}

/// Identifies one version of an API object. Versions are opaque: compare them only for equality.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Version {
    /// The object's `metadata.uid`, which changes when it is deleted and created again.
    pub uid: String,
    /// The object's `metadata.resourceVersion`, which changes with each write.
    pub resource_version: String,
}

/// True if both `resourceVersion`s are numbers and `version` is the lower one. Both must belong to the same resource.
///
/// Kubernetes guarantees this ordering from 1.35 on, and etcd has always provided it. The driver lets the ordering
/// decide a volume's content only when it reads with its node's identity, which requires 1.36.
pub fn is_earlier(version: &str, other: &str) -> bool {
    matches!((version.parse::<u128>(), other.parse::<u128>()), (Ok(version), Ok(other)) if version < other)
}

/// One version of a Secret or ConfigMap.
#[derive(Clone, Debug, Default)]
pub struct Object {
    /// The version of the object that the other fields were read from.
    pub version: Version,
    /// A digest of each non-empty annotation, by key. `matchAnnotation` needs only the digest. The value is not kept
    /// because it can repeat the object's data, as the annotation written by `kubectl apply` does.
    pub annotations: BTreeMap<String, Digest>,
    /// The values of `data` and `binaryData` together, by key, with any base64 decoded.
    pub data: BTreeMap<String, Content>,
    /// The keys of a ConfigMap's `binaryData`. Kubelet does not turn these keys into variables.
    pub binary_keys: BTreeSet<String>,
    /// True if the object is immutable, so its data can change only if the object is deleted and created again.
    pub is_immutable: bool,
    /// Whether a label or an annotation of the object says that its changes start no rollout.
    pub is_opted_out: bool,
}

/// The four fields that identify an owner.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Owner {
    /// The owner's group and version, such as `apps/v1`.
    pub api_version: String,
    /// The owner's kind, such as `ReplicaSet`.
    pub kind: String,
    /// The owner's `metadata.name`.
    pub name: String,
    /// The owner's `metadata.uid`, which distinguishes it from a later object with the same name.
    pub uid: String,
}

/// An entry of `ownerReferences`. It serialises to the same JSON as in the API.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct OwnerReference {
    /// The object that the reference points to.
    #[serde(flatten)]
    pub owner: Owner,
    /// True for the one owner that manages the object.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    /// True if a foreground deletion of the owner waits until the object is gone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

/// Returns the owner reference that has `controller: true`, if any.
pub fn controller(references: &[OwnerReference]) -> Option<&OwnerReference> {
    references.iter().find(|reference| reference.controller == Some(true))
}

/// A pod's controllers, from the nearest to the top.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Chain {
    /// The pod's controller, then that controller's controller, and so on. Empty if the pod has no controller.
    pub items: Vec<Owner>,
    /// Why the chain ends before the top controller, if it does.
    pub broken: Option<ChainBreak>,
}

/// Why a [`Chain`] could not be followed to the top.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ChainBreak {
    /// Names the owner at which the chain stops, and the cause. It goes into `owners/chain.json` and into messages.
    pub reason: String,
    /// True if the driver may not read the chain's last item. A `${top:...}` reference then fails even if it has a
    /// default, so that a missing permission is not mistaken for a missing owner.
    pub forbidden: bool,
    /// The item of the chart's `owners.extraRules` that would let the driver read a forbidden owner, if it is known.
    pub rule: Option<String>,
}

impl ChainBreak {
    /// Says how to let the driver read the forbidden owner.
    pub fn fix(&self) -> String {
        let rule = self.rule.as_deref().unwrap_or("that kind");
        format!("ask the administrator to add {rule} to the chart's owners.extraRules")
    }
}

/// The fields of a pod that a snapshot can use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pod {
    /// The pod's `metadata.name`.
    pub name: String,
    /// The version of the pod that the other fields were read from.
    pub version: Version,
    /// The pod's `metadata.ownerReferences`, in the API's order.
    pub owner_references: Vec<OwnerReference>,
}

/// The fields of a Node that a snapshot can use.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// The Node's `metadata.name`.
    pub name: String,
    /// The version of the Node that the other fields were read from.
    pub version: Version,
    /// The labels that `topology: all` includes under the [`LabelPolicy`](crate::policy::LabelPolicy), by key.
    pub labels: BTreeMap<String, String>,
    /// The other labels that pods may read. A volume gets one of these only by asking for it by name.
    pub named_labels: BTreeMap<String, String>,
    /// The facts about the Node that the [`FactPolicy`](crate::policy::FactPolicy) lets pods read.
    pub facts: Facts,
}

impl Node {
    /// The value of a label that pods may read.
    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).or_else(|| self.named_labels.get(key)).map(String::as_str)
    }
}

/// A path in a volume on which a container mounts something else. The volume is read-only, so the runtime cannot
/// create it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MountPoint {
    /// The normalised path, relative to the volume's root.
    pub path: String,
    pub is_file: bool,
    /// True if a directory is mounted here, so any file of the volume at this path must be removed.
    pub needs_directory: bool,
    /// True if the point is reached through a mount of the whole volume, and is not inside any `subPath` mount. A
    /// `live` volume keeps such a point outside its generations, because deleting a directory also removes the mounts
    /// on it.
    pub in_whole_mount: bool,
}

/// Resource amounts, keyed by resource name, such as `cpu`.
pub type Amounts = BTreeMap<String, Quantity>;

/// The `resources` of one container.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub limits: Amounts,
    pub requests: Amounts,
}

/// The fields of a pod that the downward API exposes, in addition to those in [`Pod`]. Labels and annotations are
/// stored as [`Content`], which cannot be printed, because an annotation can contain a Secret's value.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodDetails {
    pub namespace: String,
    pub service_account: String,
    pub labels: BTreeMap<String, Content>,
    pub annotations: BTreeMap<String, Content>,
    /// The resources in the spec of each container and init container, keyed by container name.
    pub resources: BTreeMap<String, Resources>,
}

/// A `subPath` at which a container mounts a part of a volume.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SubPath {
    /// The normalised path, relative to the volume's root. It is never empty.
    pub path: String,
    /// True if kubelet has tried to start the container, and has failed in the way that it does when the path is
    /// missing.
    pub is_awaited: bool,
}
