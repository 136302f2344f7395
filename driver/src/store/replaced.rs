//! The layout of `onRestart` and `never` volumes. A snapshot is never edited, and a refresh replaces the mount.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Weak};

use downward_csi_model::call::Target;
use downward_csi_model::limits::{Exceeded, Limit};
use downward_csi_model::render::Snapshot;
use tokio::time::Instant;

use super::error::{During, Error, Result};
use super::memory::{Meter, cost};
use super::placement::Placement;
use super::pooled::{Directory, Pool, swap};
use super::records::{Attributes, users};
use super::shared::Store;
use super::system::{files, mounts};
use crate::budget::Room;

/// A volume moves to a new pool once it has more than this many directories in its current pool. Replaced directories
/// pile up because nothing reports when one loses its last reader.
const MAX_REPLACED: usize = 64;

#[derive(Default)]
pub struct Replaced {
    pool: Option<Arc<Pool>>,
    /// The memory charge for a snapshot that an earlier run mounted. Such a snapshot has no `pool`.
    inherited: Option<Meter>,
    /// The volume's directories, current and replaced, in pools that the driver can still write to.
    directories: Vec<(Weak<Pool>, Arc<Directory>)>,
    /// When the new snapshot was mounted beneath the old one. `None` unless a swap is in progress.
    covered: Option<Instant>,
    /// The old snapshot's pool. Dropping a pool is slow, so it is kept until the swap has finished.
    previous: Option<Arc<Pool>>,
}

impl Replaced {
    /// Takes over a volume that an earlier run mounted, and charges for the volume's share of its pool.
    pub fn reopen(store: &Store, target: &Target, namespace: &str) -> Result<Self> {
        let meter = store.workspace.lifetimes.meter(target.path(), namespace)?;
        let share = share_of_pool(target.path()).during("measure the volume")?;
        {
            let mut charge = meter.lock();
            let bytes = charge.bytes();
            charge.set(bytes + share);
        }
        let covered = store.leftovers.take_stacked(target.path()).then(Instant::now);
        Ok(Self { inherited: Some(meter), covered, ..Self::default() })
    }

    /// True when no swap is in progress. Starting a second swap during one would expose the wrong snapshot.
    pub fn is_ready(&self) -> bool {
        self.covered.is_none()
    }

    /// Writes one snapshot:
    ///
    /// 1. Copy the records of the snapshots that containers may still hold.
    /// 2. Write the files and the records in a directory of a pool, linking each file that the pool has already.
    /// 3. Mount that directory at the target, beneath the old snapshot if there is one.
    /// 4. Leave the old snapshot on top. `clean_up` unmounts it, and every container that starts then gets the new one.
    pub fn install(
        &mut self,
        store: &Store,
        target: &Target,
        namespace: &str,
        snapshot: &Snapshot,
        placement: &Placement,
    ) -> Result<()> {
        // 1.
        let old = mounts::open_mounted(target.path()).during("examine the target")?;
        let stacked = old.is_some();
        let mut records = Attributes::of(&placement.key_digests);
        if let Some(old) = old {
            let is_freed = |device| store.workspace.lifetimes.is_freed(device);
            records.inherit(&old, is_freed).during("examine the target")?;
        }
        // 2.
        let (pool, directory) = self.write(store, namespace, snapshot, placement, &records)?;
        // 3.
        let source = pool.source(&directory);
        let mounted = match stacked {
            true => store.swap.stack(&store.workspace, &source, target.path()),
            false => Store::bind_target(&source, target),
        };
        if mounted.is_err() {
            pool.remove(&directory);
            return mounted;
        }
        // 4.
        store.leftovers.take_pooled(target.path());
        self.covered = stacked.then(Instant::now);
        self.directories.retain(|(pool, _)| pool.strong_count() > 0);
        self.directories.push((Arc::downgrade(&pool), directory));
        self.previous = self.pool.replace(pool).filter(|_| stacked);
        Ok(())
    }

    fn write(
        &self,
        store: &Store,
        namespace: &str,
        snapshot: &Snapshot,
        placement: &Placement,
        records: &Attributes,
    ) -> Result<(Arc<Pool>, Arc<Directory>)> {
        let uses = |pool: &Weak<Pool>| self.directories.iter().filter(|(own, _)| own.ptr_eq(pool)).count();
        let pool = store.pools.get(&store.workspace, namespace, placement.pool, |pool| uses(pool) > MAX_REPLACED)?;
        let error = match pool.add(snapshot, placement, records, Room::Limit) {
            Ok(directory) => return Ok((pool, directory)),
            Err(error) => error,
        };
        // If restarting containers would free nothing, a namespace at its limit would be blocked forever. In that case
        // the volume may exceed the limit by the size of the pool that it leaves. Later restarts free that pool.
        let inherited = self.inherited.as_ref().map(|meter| meter.lock().bytes());
        let Some(leaving) = self.pool.as_ref().map(|pool| pool.bytes()).or(inherited) else { return Err(error) };
        let is_full = matches!(error, Error::Limit(Exceeded { limit: Limit::NamespaceBytes, .. }));
        if !is_full || store.workspace.lifetimes.has_abandoned(namespace) {
            return Err(error);
        }
        let other = store.pools.get(&store.workspace, namespace, placement.pool, |pool| uses(pool) > 0)?;
        let directory = other.add(snapshot, placement, records, Room::Overdraft(leaving))?;
        Ok((other, directory))
    }

    /// Finishes a swap by unmounting the old snapshot. Returns the time to retry if that snapshot is busy.
    pub fn clean_up(&mut self, target: &Target) -> Result<Option<Instant>> {
        let Some(since) = self.covered else { return Ok(None) };
        if !swap::uncover(target.path(), since.elapsed())? {
            return Ok(Some(Instant::now() + swap::BUSY_RETRY));
        }
        self.covered = None;
        self.previous = None;
        self.inherited = None;
        Ok(None)
    }

    /// Releases the volume's directories in its pools. Call this only after its pod has ended.
    pub fn discard(&mut self) {
        for (pool, directory) in self.directories.drain(..) {
            if let Some(pool) = pool.upgrade() {
                pool.remove(&directory);
            }
        }
    }
}

/// Estimates one volume's share of the memory for the inodes and long names of the pooled snapshot at `root`. Each
/// file's inode is divided among the snapshots that link to it, and the total among the volumes that use the snapshot.
fn share_of_pool(root: &Path) -> io::Result<u64> {
    let mut bytes = cost::INODE;
    files::walk(root, "", &mut |path, found| {
        // One link to each file belongs to the pool itself.
        let snapshots = if found.is_dir() { 1 } else { found.nlink().max(2) - 1 };
        bytes += cost::INODE / snapshots + cost::long_name(path);
        Ok(())
    })?;
    Ok(bytes / users::count(root)?.max(1))
}
