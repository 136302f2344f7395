//! Tracks groups of `live` volumes. The members of a group share one tmpfs.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use downward_csi_model::call::Target;
use downward_csi_model::source::Digest;
use parking_lot::Mutex;

use super::generations::Live;
use crate::store::error::Result;

/// A group's tmpfs, which each member holds. Dropping the last reference unmounts the driver's private mount of it, but
/// deletes no files.
pub type SharedLive = Arc<Mutex<Live>>;

#[derive(Default)]
pub struct Groups {
    /// The groups by key, for a new volume to find its group. If the two disagree, `Live::key` is authoritative.
    by_key: Mutex<HashMap<Digest, Weak<Mutex<Live>>>>,
    /// The groups by device number, for a volume from an earlier run to find its group.
    by_device: Mutex<HashMap<u64, Weak<Mutex<Live>>>>,
    /// The targets at which each tmpfs is mounted, by device number. This includes targets that this run has not taken
    /// over yet, because their `subPath` mounts also keep generations in use.
    targets: Mutex<HashMap<u64, HashSet<Target>>>,
}

impl Groups {
    /// Returns the group with `key`, or else a new group made by `create`.
    pub fn join(&self, key: Option<Digest>, create: impl FnOnce() -> Result<Live>) -> Result<SharedLive> {
        let mut by_key = self.by_key.lock();
        if let Some(group) = key.and_then(|key| by_key.get(&key)?.upgrade()) {
            return Ok(group);
        }
        let mut live = create()?;
        live.key = key;
        let device = live.device;
        let group = Arc::new(Mutex::new(live));
        by_key.extend(key.map(|key| (key, Arc::downgrade(&group))));
        self.by_device.lock().insert(device, Arc::downgrade(&group));
        Ok(group)
    }

    /// Returns the group whose tmpfs has this device number, or else a new group made by `reopen`.
    pub fn take_back(&self, device: u64, reopen: impl FnOnce() -> Result<Live>) -> Result<SharedLive> {
        let mut by_device = self.by_device.lock();
        if let Some(group) = by_device.get(&device).and_then(Weak::upgrade) {
            return Ok(group);
        }
        let group = Arc::new(Mutex::new(reopen()?));
        by_device.insert(device, Arc::downgrade(&group));
        Ok(group)
    }

    /// Changes the key under which new volumes find `group`. `live` is the locked content of `group`.
    pub fn rekey(&self, group: &SharedLive, live: &mut Live, key: Digest) {
        let own = Arc::downgrade(group);
        let mut by_key = self.by_key.lock();
        if let Some(old) = live.key.replace(key).filter(|old| by_key.get(old).is_some_and(|found| found.ptr_eq(&own))) {
            by_key.remove(&old);
        }
        if by_key.get(&key).is_none_or(|other| other.strong_count() == 0) {
            by_key.insert(key, own);
        }
    }

    pub fn add_target(&self, device: u64, target: &Target) {
        self.targets.lock().entry(device).or_default().insert(target.clone());
    }

    pub fn remove_target(&self, device: u64, target: &Target) {
        let mut targets = self.targets.lock();
        if targets.get_mut(&device).is_some_and(|all| all.remove(target) && all.is_empty()) {
            targets.remove(&device);
        }
    }

    pub fn targets(&self, device: u64) -> Vec<Target> {
        self.targets.lock().get(&device).into_iter().flatten().cloned().collect()
    }

    /// Drops one member's reference to `group`, and forgets the group if that member was the last.
    pub fn leave(&self, group: SharedLive) {
        let Some(live) = Arc::into_inner(group).map(Mutex::into_inner) else { return };
        let is_dead = |found: &Weak<Mutex<Live>>| found.strong_count() == 0;
        let mut by_key = self.by_key.lock();
        if let Some(key) = live.key.filter(|key| by_key.get(key).is_some_and(is_dead)) {
            by_key.remove(&key);
        }
        let mut by_device = self.by_device.lock();
        if by_device.get(&live.device).is_some_and(is_dead) {
            by_device.remove(&live.device);
        }
    }
}
