//! Tracks the mounts that an earlier run of the driver left, until this run replaces or removes them.

use std::collections::HashSet;
use std::fs::{self, OpenOptions};
use std::io;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::fcntl::OFlag;
use parking_lot::Mutex;

use crate::store::memory::cost;
use crate::store::records::users;
use crate::store::system::files;

pub struct Leftovers {
    /// The targets whose snapshot is a directory in a pool of the earlier run.
    pooled: Mutex<HashSet<PathBuf>>,
    /// The targets whose interrupted swap could not be finished at startup.
    stacked: Mutex<HashSet<PathBuf>>,
    /// Held while a snapshot is emptied. If two snapshots that share a file were emptied at once, each would leave the
    /// file for the other to free.
    emptying: Mutex<()>,
}

impl Leftovers {
    pub fn new(pooled: HashSet<PathBuf>, stacked: HashSet<PathBuf>) -> Self {
        Self { pooled: Mutex::new(pooled), stacked: Mutex::new(stacked), emptying: Mutex::new(()) }
    }

    /// True when an earlier run left a swap unfinished at `target`. The entry is removed, so the caller must finish the
    /// swap.
    pub fn take_stacked(&self, target: &Path) -> bool {
        self.stacked.lock().remove(target)
    }

    /// True when `target` holds a pooled snapshot from an earlier run. The entry is removed, so the caller must replace
    /// or remove the snapshot.
    pub fn take_pooled(&self, target: &Path) -> bool {
        self.pooled.lock().remove(target)
    }

    /// Deletes the files of an earlier run's pooled snapshot whose pod has ended, unless another volume also uses the
    /// snapshot. `root` is a writable mount of it. Returns the number of bytes freed.
    ///
    /// Each file in a pool has one more link at the top of the pool, which this run cannot reach through any mount. So
    /// when only that link and this snapshot's remain, the file is truncated to free its pages.
    pub fn empty(&self, root: &Path) -> io::Result<u64> {
        let _one_at_a_time = self.emptying.lock();
        match users::count(root)? {
            users @ 2.. => users::set(root, users - 1).map(|()| 0),
            _ => empty(root),
        }
    }
}

fn empty(directory: &Path) -> io::Result<u64> {
    let mut freed = 0;
    for name in files::names(directory)? {
        let path = directory.join(&name);
        let found = fs::symlink_metadata(&path)?;
        if found.is_dir() {
            freed += empty(&path)? + cost::INODE;
            fs::remove_dir(&path)?;
        } else {
            if found.is_file() && found.nlink() == 2 {
                OpenOptions::new().write(true).truncate(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(&path)?;
                freed += found.blocks() * 512;
            }
            fs::remove_file(&path)?;
        }
        freed += cost::NAME + cost::long_name(&name);
    }
    Ok(freed)
}
