//! Lets volumes that refresh at the same time share one rendering.
//!
//! A write of a Secret wakes all of its volumes at once. Each joins the batch for the versions that it has gathered, and
//! then waits for a thread. A batch ends when its last volume has finished, so no rendering stays in memory afterwards.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use downward_csi_model::source::{Digest, Digester};
use parking_lot::Mutex;

use super::contents::Contents;
use crate::volumes::inputs::Objects;

/// How many different renderings a batch holds. No memory limit covers them, so the number must be small.
const MAX_RENDERINGS: usize = 4;

type Index = Mutex<HashMap<Digest, Weak<Batch>>>;

/// The node's current batches, by a digest of the Secrets and ConfigMaps that their volumes use.
#[derive(Clone, Default)]
pub struct Batches(Arc<Index>);

/// The latest renderings of the volumes that use the same versions of the same Secrets and ConfigMaps.
/// `Batch::default()` makes a batch that no other volume can join.
#[derive(Default)]
pub struct Batch {
    renderings: Mutex<VecDeque<(Digest, Arc<Contents>)>>,
    /// The index that lists this batch, and its key there.
    entry: Option<(Batches, Digest)>,
}

impl Batches {
    pub fn join(&self, objects: &Objects) -> Arc<Batch> {
        let mut key = Digester::default();
        for (name, cached) in objects {
            let version = &cached.object.version;
            key.field(name.kind.resource()).field(&name.name).field(&version.uid).field(&version.resource_version);
            // After a restore of etcd, one version can stand for other data, or for other annotations.
            key.digest(&cached.digest).field(cached.object.annotations.len().to_le_bytes());
            cached.object.annotations.iter().for_each(|(name, value)| _ = key.field(name).digest(value));
        }
        let key = key.finish();
        let mut index = self.0.lock();
        index.get(&key).and_then(Weak::upgrade).unwrap_or_else(|| {
            let batch = Arc::new(Batch { renderings: Mutex::default(), entry: Some((self.clone(), key)) });
            index.insert(key, Arc::downgrade(&batch));
            batch
        })
    }
}

impl Batch {
    pub(super) fn find(&self, key: &Digest) -> Option<Arc<Contents>> {
        self.renderings.lock().iter().find(|(own, _)| own == key).map(|(_, contents)| contents.clone())
    }

    pub(super) fn insert(&self, key: Digest, contents: Arc<Contents>) {
        let mut renderings = self.renderings.lock();
        renderings.retain(|(own, _)| *own != key);
        renderings.truncate(MAX_RENDERINGS - 1);
        renderings.push_front((key, contents));
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        let Some((Batches(index), key)) = &self.entry else { return };
        let mut index = index.lock();
        // A newer batch may have the key by now.
        if index.get(key).is_some_and(|batch| batch.strong_count() == 0) {
            index.remove(key);
        }
    }
}
