//! Stores the data of one object. Each version is held only once, however many principals have read it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use downward_csi_model::change::opt_out::is_opted_out;
use downward_csi_model::limits::Exceeded;
use downward_csi_model::source::{Content, Digest, Digester, Kind, Object, Version};
use parking_lot::Mutex;
use serde::Deserialize;

use crate::budget::{Budget, Charge, Holder};
use crate::kube::Failure;
use crate::kube::api::unreadable;
use crate::metrics::{Metrics, Share};

/// An annotation that the cache discards. It contains the Secret's values, so its digest would be a digest of the
/// Secret, and it is of no use to `matchAnnotation`.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The approximate memory that a key needs in addition to its name and value.
const KEY_OVERHEAD: usize = 128;
/// The approximate memory needed to follow an object of any size: its watch, and its watcher and reader tasks.
const OBJECT_OVERHEAD: u64 = 8 << 10;

/// One version of an object in the cache. Its memory counts against the namespace's limit until it is dropped.
pub struct Cached {
    pub object: Arc<Object>,
    /// A digest of the object's keys and values.
    pub digest: Digest,
    charge: Charge,
}

impl Cached {
    /// The memory that the cache needs for this object.
    pub fn cost(&self) -> u64 {
        self.charge.bytes() + OBJECT_OVERHEAD
    }
}

/// The versions of one object that are currently in memory.
pub struct Bodies {
    budget: Arc<Budget>,
    namespace: String,
    kind: Kind,
    /// A version stays in memory while it is the latest that the watch or any principal has seen, or while a render is
    /// using it.
    versions: Mutex<Vec<Weak<Cached>>>,
    _counted: Share,
    _overhead: Charge,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WireObject {
    metadata: ObjectMetadata,
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
    #[serde(default)]
    binary_data: BTreeMap<String, Option<String>>,
    immutable: Option<bool>,
}

/// The metadata of a Secret or ConfigMap. Parsing fails if the UID or the version is missing.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ObjectMetadata {
    uid: String,
    resource_version: String,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl WireObject {
    fn decode(self, kind: Kind) -> Result<Object, Failure> {
        let version = Version { uid: self.metadata.uid, resource_version: self.metadata.resource_version };
        let is_opted_out = is_opted_out(&self.metadata.labels, &self.metadata.annotations);
        let annotations = (self.metadata.annotations.into_iter())
            .filter(|(key, value)| key != LAST_APPLIED && !value.is_empty())
            .map(|(key, value)| (key, Digest::of(value.as_bytes())));
        let binary_keys = self.binary_data.keys().cloned().collect();
        let (text, encoded) = match kind {
            Kind::Secret => (BTreeMap::new(), self.data),
            Kind::ConfigMap => (self.data, self.binary_data),
        };
        let mut data = BTreeMap::new();
        data.extend(text.into_iter().map(|(key, value)| (key, Content::new(value.unwrap_or_default()))));
        for (key, value) in encoded {
            data.insert(
                key,
                Content::new(BASE64_STANDARD.decode(value.unwrap_or_default()).map_err(|_| unreadable())?),
            );
        }
        Ok(Object {
            version,
            annotations: annotations.collect(),
            data,
            binary_keys,
            is_immutable: self.immutable == Some(true),
            is_opted_out,
        })
    }
}

impl Bodies {
    pub fn new(budget: Arc<Budget>, metrics: &Metrics, namespace: &str, kind: Kind) -> Self {
        let mut overhead = budget.charge(namespace, Holder::Cache);
        overhead.set(OBJECT_OVERHEAD);
        Self {
            budget,
            namespace: namespace.to_owned(),
            kind,
            versions: Mutex::default(),
            _counted: Share::new(&metrics.cached_objects, 1),
            _overhead: overhead,
        }
    }

    pub fn find(&self, version: &Version) -> Option<Arc<Cached>> {
        find(&self.versions.lock(), version)
    }

    /// Adds `wire` to the cache, or returns the cached copy if there is one. The outer error means that the object
    /// cannot be decoded. The inner error means that it would exceed a memory limit.
    pub fn keep(&self, wire: WireObject) -> Result<Result<Arc<Cached>, Exceeded>, Failure> {
        let object = wire.decode(self.kind)?;
        let mut digester = Digester::default();
        for (key, value) in &object.data {
            digester.field(key).digest(value.digest());
        }
        let digest = digester.finish();

        let mut versions = self.versions.lock();
        // After etcd is restored, the same version can have different contents, so compare the contents too.
        let is_same = |held: &Arc<Cached>| {
            held.digest == digest
                && held.object.annotations == object.annotations
                && held.object.is_opted_out == object.is_opted_out
        };
        if let Some(held) = find(&versions, &object.version).filter(is_same) {
            return Ok(Ok(held));
        }
        versions.retain(|held| held.upgrade().is_some_and(|held| held.object.version != object.version));
        let keys = object.data.keys().chain(object.annotations.keys()).map(|key| key.len() + KEY_OVERHEAD);
        let bytes: usize = keys.chain(object.data.values().map(|value| value.bytes().len())).sum();
        let mut charge = self.budget.charge(&self.namespace, Holder::Cache);
        Ok(charge.grow(bytes as u64).map(|()| {
            let cached = Arc::new(Cached { object: Arc::new(object), digest, charge });
            versions.push(Arc::downgrade(&cached));
            cached
        }))
    }
}

fn find(versions: &[Weak<Cached>], version: &Version) -> Option<Arc<Cached>> {
    versions.iter().filter_map(Weak::upgrade).find(|cached| cached.object.version == *version)
}
