//! The data of one object. Each version is held once, whichever accounts have read it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde::Deserialize;

use super::{Answer, Entry};
use crate::budget::{Charge, Holder};
use crate::cluster::api::{Failure, unreadable};
use crate::metrics::{Metrics, Share};
use crate::source::{Content, Digest, Kind, Object, Version};

/// A digest of this would be a digest of the Secret, and no set is matched by it.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// About what a key costs besides its name and its value.
const KEY_OVERHEAD: usize = 128;

pub struct Cached {
    pub object: Arc<Object>,
    _charge: Charge,
}

pub struct Bodies {
    held: Mutex<Held>,
    _counted: Share,
}

#[derive(Default)]
struct Held {
    /// The last to arrive, kept for the reads that are about to ask for it.
    latest: Option<Arc<Cached>>,
    /// An older version lives only until each account has read the newer one.
    versions: Vec<Weak<Cached>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WireObject {
    metadata: WireMetadata,
    #[serde(default)]
    data: BTreeMap<String, Option<String>>,
    #[serde(default)]
    binary_data: BTreeMap<String, Option<String>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WireMetadata {
    uid: String,
    resource_version: String,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

impl WireObject {
    pub fn version(&self) -> Version {
        Version { uid: self.metadata.uid.clone(), resource_version: self.metadata.resource_version.clone() }
    }

    fn decode(self, kind: Kind) -> Result<Object, Failure> {
        let version = self.version();
        let annotations = (self.metadata.annotations.into_iter())
            .filter(|(key, value)| key != LAST_APPLIED && !value.is_empty())
            .map(|(key, value)| (key, Digest::of(value.as_bytes())));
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
        Ok(Object { version, annotations: annotations.collect(), data })
    }
}

impl Bodies {
    pub fn new(metrics: &Metrics) -> Self {
        Self { held: Mutex::default(), _counted: Share::new(&metrics.cached_objects, 1) }
    }

    pub fn is_empty(&self) -> bool {
        self.held.lock().latest.is_none()
    }

    pub fn find(&self, version: &Version) -> Option<Arc<Cached>> {
        self.held.lock().find(version)
    }

    pub fn forget_latest(&self) {
        self.held.lock().latest = None;
    }
}

impl Held {
    fn find(&self, version: &Version) -> Option<Arc<Cached>> {
        self.versions.iter().filter_map(Weak::upgrade).find(|cached| cached.object.version == *version)
    }
}

impl Entry {
    /// Caches `wire`, unless that version is held already.
    pub(super) fn keep(&self, wire: WireObject) -> Result<Answer, Failure> {
        let mut held = self.bodies.held.lock();
        if let Some(cached) = held.find(&wire.version()) {
            held.latest = Some(cached.clone());
            return Ok(Answer::Present(cached));
        }
        held.latest = None;
        let (namespace, name) = &self.key;
        let object = wire.decode(name.kind)?;
        let keys = object.data.keys().chain(object.annotations.keys()).map(|key| key.len() + KEY_OVERHEAD);
        let bytes: usize = keys.chain(object.data.values().map(|value| value.bytes().len())).sum();
        let mut charge = self.cache.budget.charge(namespace, Holder::Cache);
        if let Err(exceeded) = charge.grow(bytes as u64) {
            return Ok(Answer::TooLarge(exceeded));
        }
        let cached = Arc::new(Cached { object: Arc::new(object), _charge: charge });
        held.versions.retain(|version| version.strong_count() > 0);
        held.versions.push(Arc::downgrade(&cached));
        held.latest = Some(cached.clone());
        Ok(Answer::Present(cached))
    }
}
