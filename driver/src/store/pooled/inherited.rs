//! The mounts that an earlier run of the driver left, until this run replaces or removes them.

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
    /// The targets whose swap could not be finished at the start.
    stacked: Mutex<HashSet<PathBuf>>,
    /// Two snapshots that share a file must not be emptied at once, or each would leave the file to the other.
    emptying: Mutex<()>,
}

impl Leftovers {
    pub fn new(pooled: HashSet<PathBuf>, stacked: HashSet<PathBuf>) -> Self {
        Self { pooled: Mutex::new(pooled), stacked: Mutex::new(stacked), emptying: Mutex::new(()) }
    }

    /// Whether an earlier run's swap is unfinished at `target`. The caller then finishes it.
    pub fn take_stacked(&self, target: &Path) -> bool {
        self.stacked.lock().remove(target)
    }

    /// Whether `target` has had an earlier run's pooled snapshot until now. The caller replaces or removes it.
    pub fn take_pooled(&self, target: &Path) -> bool {
        self.pooled.lock().remove(target)
    }

    /// Deletes what is below `root`, a writable mount of such a snapshot whose pod has ended, unless another volume
    /// uses it too. Gives the bytes freed.
    ///
    /// Each file in a pool has one more link, at the pool's top, which no mount of this run reaches. So a file that is
    /// down to that link and this one is truncated, which frees its pages.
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
