//! The tmpfs mounts of `live` volumes, and which volumes share each.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};

use downward_csi_model::call::Target;
use downward_csi_model::source::Digest;
use parking_lot::Mutex;

use super::generations::Live;
use crate::store::error::Result;

/// Each member holds this. The last to let go unmounts the driver's own view, and deletes nothing.
pub type SharedLive = Arc<Mutex<Live>>;

#[derive(Default)]
pub struct Groups {
    /// For a new volume to find its group. The `Live` has the last word on its key.
    by_key: Mutex<HashMap<Digest, Weak<Mutex<Live>>>>,
    /// For a volume that is taken back to find its group.
    by_device: Mutex<HashMap<u64, Weak<Mutex<Live>>>>,
    /// Every target that has each tmpfs mounted, even one that has not been taken back: its `subPath` mounts count.
    targets: Mutex<HashMap<u64, HashSet<Target>>>,
}

impl Groups {
    /// The group that has `key`, or else a new one from `create`.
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

    /// The group on the tmpfs with this device number, or else the one that `reopen` gives.
    pub fn take_back(&self, device: u64, reopen: impl FnOnce() -> Result<Live>) -> Result<SharedLive> {
        let mut by_device = self.by_device.lock();
        if let Some(group) = by_device.get(&device).and_then(Weak::upgrade) {
            return Ok(group);
        }
        let group = Arc::new(Mutex::new(reopen()?));
        by_device.insert(device, Arc::downgrade(&group));
        Ok(group)
    }

    /// Has new volumes find `group` under `key`, and no longer under its last one. `live` is the group, locked.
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

    /// Lets go of one member's hold on `group`, and forgets the group if that was the last.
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
