//! The layout of `onRestart` and `never`: a snapshot is never edited, and a refresh replaces the mount.

use std::sync::{Arc, Weak};

use tokio::time::Instant;

use super::pool::{Directory, Pool};
use super::{During, Result, Store, mounts, swap};
use crate::request::Target;
use crate::snapshot::Snapshot;
use crate::source::Digest;

/// Nothing tells when a replaced directory loses its last reader, so a volume leaves a pool in which it has this many.
const MAX_REPLACED: usize = 64;

#[derive(Default)]
pub struct Replaced {
    pool: Option<Arc<Pool>>,
    /// The volume's directories, current and replaced, in pools that the driver can still write to.
    directories: Vec<(Weak<Pool>, Directory)>,
    /// Since when the old snapshot has covered the new one.
    covered: Option<Instant>,
    /// The old snapshot's pool. Letting go of it takes time, so that waits until the swap is over.
    previous: Option<Arc<Pool>>,
}

impl Replaced {
    /// A stacked target must not be swapped again: that would expose the wrong snapshot.
    pub fn is_ready(&self) -> bool {
        self.covered.is_none()
    }

    pub fn install(
        &mut self,
        store: &Store,
        target: &Target,
        namespace: &str,
        snapshot: &Snapshot,
        key: Digest,
    ) -> Result<()> {
        let worn =
            |pool: &Weak<Pool>| self.directories.iter().filter(|(own, _)| own.ptr_eq(pool)).count() > MAX_REPLACED;
        let pool = store.pools.get(&store.workspace, namespace, key, worn)?;
        let stacked = mounts::is_mounted(target.path()).during("examine the target")?;
        let directory = pool.add(snapshot)?;
        let source = pool.source(&directory);
        let mounted = match stacked {
            true => store.swap.stack(&store.workspace, &source, target.path()),
            false => Store::bind_target(&source, target),
        };
        if mounted.is_err() {
            pool.remove(directory);
            return mounted;
        }
        self.covered = stacked.then(Instant::now);
        self.directories.retain(|(pool, _)| pool.strong_count() > 0);
        self.directories.push((Arc::downgrade(&pool), directory));
        self.previous = self.pool.replace(pool).filter(|_| stacked);
        Ok(())
    }

    /// Finishes a swap. Gives the time to try again, if the old snapshot is busy.
    pub fn tend(&mut self, target: &Target) -> Result<Option<Instant>> {
        let Some(since) = self.covered else { return Ok(None) };
        if !swap::uncover(target.path(), since.elapsed())? {
            return Ok(Some(Instant::now() + swap::BUSY_RETRY));
        }
        (self.covered, self.previous) = (None, None);
        Ok(None)
    }

    /// Deletes the volume's directories, once its pod has ended.
    pub fn discard(&mut self) {
        for (pool, directory) in self.directories.drain(..) {
            if let Some(pool) = pool.upgrade() {
                pool.remove(directory);
            }
        }
    }
}
