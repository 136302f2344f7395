//! A pool is a tmpfs for one namespace and one set of objects with fixed data. Each snapshot in a pool is a directory
//! of hard links, so equal files are stored once for all pods. Volumes with identical snapshots can mount the same
//! directory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::fs;
use std::path::PathBuf;
use std::sync::{Arc, Weak};

use downward_csi_model::render::{File, Snapshot};
use downward_csi_model::source::Digest;
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;

use crate::budget::Room;
use crate::metrics::{Metrics, Share};
use crate::store::error::{During, Result};
use crate::store::memory::{Private, Tmpfs, Workspace, cost};
use crate::store::placement::Placement;
use crate::store::records::{Attributes, meta, users};
use crate::store::system::files;

type Index = Mutex<HashMap<Digest, Weak<Pool>>>;

pub struct Pools {
    index: Arc<Index>,
    saved: Gauge,
}

impl Pools {
    pub fn new(metrics: &Metrics) -> Self {
        Self { index: Arc::default(), saved: metrics.shared_saved_bytes.clone() }
    }

    /// Returns the pool for `key`. Creates a new pool if there is none, or if `is_worn_out` returns true for the
    /// existing one.
    pub fn get(
        &self,
        workspace: &Workspace,
        namespace: &str,
        key: Digest,
        is_worn_out: impl Fn(&Weak<Pool>) -> bool,
    ) -> Result<Arc<Pool>> {
        let mut index = self.index.lock();
        if let Some(pool) = index.get(&key).filter(|pool| !is_worn_out(pool)).and_then(Weak::upgrade) {
            return Ok(pool);
        }
        let tmpfs = workspace.tmpfs(namespace)?;
        let view = workspace.read_only_view(&tmpfs)?;
        let contents = Contents { blobs: HashMap::new(), next: 0, saved: Share::new(&self.saved, 0) };
        let (shared, contents) = (Mutex::default(), Mutex::new(contents));
        let pool = Arc::new(Pool { key, index: self.index.clone(), view, tmpfs, shared, contents });
        index.insert(key, Arc::downgrade(&pool));
        Ok(pool)
    }
}

/// One pool, held by each volume whose current snapshot is in it. Dropping the last reference deletes nothing, because
/// containers may still read the files. The kernel frees them when the last such container exits.
pub struct Pool {
    key: Digest,
    index: Arc<Index>,
    view: Private,
    tmpfs: Tmpfs,
    /// The directories that volumes can share, by key. Lock this before `contents`. It stays locked while a shared
    /// directory is written, so that a second volume waits until the directory is complete.
    shared: Mutex<HashMap<Digest, Shared>>,
    contents: Mutex<Contents>,
}

/// A directory that several volumes can share, and how many use it.
struct Shared {
    directory: Arc<Directory>,
    users: u64,
}

struct Contents {
    blobs: HashMap<BlobKey, Blob>,
    /// The last number used as a name. Names are never derived from the data, because the mount table shows them.
    next: u64,
    saved: Share,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct BlobKey {
    content: Digest,
    mode: u32,
    uid: u32,
    gid: u32,
}

struct Blob {
    name: u64,
    /// The bytes of the file's pages.
    bytes: u64,
    links: u64,
}

/// One snapshot's directory in a pool.
pub struct Directory {
    name: u64,
    /// The directory's key in `Pool::shared`, if it can be shared.
    key: Option<Digest>,
    blobs: Vec<BlobKey>,
    /// The bytes of the pages of the directory's files.
    bytes: u64,
    /// The memory that the snapshot's directories, links and records use.
    structure: u64,
}

impl Blob {
    fn cost(&self) -> u64 {
        self.bytes + cost::INODE + cost::NAME
    }
}

impl Pool {
    /// The memory that the pool holds.
    pub fn bytes(&self) -> u64 {
        self.tmpfs.meter.lock().bytes()
    }

    /// Returns a directory that holds the snapshot, and that other volumes may share. Each call must be matched by one
    /// call of `remove`.
    pub fn add(
        &self,
        snapshot: &Snapshot,
        placement: &Placement,
        records: &Attributes,
        room: Room,
    ) -> Result<Arc<Directory>> {
        let write = |key| self.write(key, snapshot, placement.has_meta_file, records, room).map(Arc::new);
        let Some(key) = placement.directory.map(|key| records.qualify(&key)) else { return write(None) };
        match self.shared.lock().entry(key) {
            Entry::Vacant(entry) => {
                Ok(entry.insert(Shared { directory: write(Some(key))?, users: 1 }).directory.clone())
            }
            Entry::Occupied(mut entry) => {
                let Shared { directory, users } = entry.get_mut();
                // Without the stored count, as on a tmpfs with no extended attributes, a later run would assume that
                // only one pod uses the directory. So do not share it.
                if users::set(&self.path(directory.name), *users + 1).is_err() {
                    return write(None);
                }
                *users += 1;
                self.contents.lock().saved.add(directory.bytes.cast_signed());
                Ok(directory.clone())
            }
        }
    }

    fn write(
        &self,
        key: Option<Digest>,
        snapshot: &Snapshot,
        has_meta_file: bool,
        records: &Attributes,
        room: Room,
    ) -> Result<Directory> {
        let structure = cost::structure(&snapshot.tree) + records.cost();
        self.tmpfs.meter.lock().grow_within(structure, room)?;
        let name = self.contents.lock().next_name();
        let mut directory = Directory { name, key, blobs: Vec::new(), bytes: 0, structure };
        match self.fill(&mut directory, snapshot, has_meta_file, room) {
            Ok(()) => {
                records.write(&self.path(directory.name));
                Ok(directory)
            }
            Err(error) => {
                self.delete(&directory);
                Err(error)
            }
        }
    }

    fn fill(&self, directory: &mut Directory, snapshot: &Snapshot, has_meta_file: bool, room: Room) -> Result<()> {
        let root = self.path(directory.name);
        let meta = snapshot.meta_file();
        let meta_file = has_meta_file.then_some(&meta);
        files::create_directories(&root, &snapshot.tree, meta_file).during("create a directory")?;
        if !has_meta_file {
            meta::hide(&root, &meta).during("write the metadata")?;
        }
        directory.blobs.reserve_exact(snapshot.tree.files.len() + 1);
        for (path, file) in files::all(&snapshot.tree, meta_file) {
            let key = BlobKey { content: *file.content.digest(), mode: file.mode, uid: file.uid, gid: file.gid };
            let blob = self.retain(key, file, room)?;
            directory.blobs.push(key);
            directory.bytes += cost::pages(file.content.bytes().len());
            fs::hard_link(self.path(blob), root.join(path)).during("link a file")?;
        }
        Ok(())
    }

    /// Counts one more link to the file with `key`, and writes the file if the pool does not have it yet. Returns the
    /// file's name in the pool.
    fn retain(&self, key: BlobKey, file: &File, room: Room) -> Result<u64> {
        let contents = &mut *self.contents.lock();
        if let Some(blob) = contents.blobs.get_mut(&key) {
            blob.links += 1;
            contents.saved.add(blob.bytes.cast_signed());
            return Ok(blob.name);
        }
        let name = contents.next_name();
        let blob = Blob { name, bytes: cost::pages(file.content.bytes().len()), links: 1 };
        self.tmpfs.meter.lock().grow_within(blob.cost(), room)?;
        if let Err(error) = files::write(&self.path(name), file) {
            files::ignore_missing(fs::remove_file(self.path(name))).during("remove a half-written file")?;
            self.tmpfs.meter.lock().shrink(blob.cost());
            return Err(error).during("write a file");
        }
        contents.blobs.insert(key, blob);
        Ok(name)
    }

    /// Ends one volume's use of a directory, and deletes the directory if no other volume uses it. None of the volume's
    /// containers may still be reading it.
    pub fn remove(&self, directory: &Directory) {
        if let Some(key) = directory.key
            && let Entry::Occupied(mut entry) = self.shared.lock().entry(key)
        {
            let users = &mut entry.get_mut().users;
            *users -= 1;
            if *users > 0 {
                self.contents.lock().saved.add(-directory.bytes.cast_signed());
                // Ignore a failure: a count that is too high only stops a later run from emptying the directory.
                return drop(users::set(&self.path(directory.name), *users));
            }
            entry.remove();
        }
        self.delete(directory);
    }

    fn delete(&self, directory: &Directory) {
        let mut removed = files::ignore_missing(fs::remove_dir_all(self.path(directory.name)));
        let mut freed = directory.structure;
        let contents = &mut *self.contents.lock();
        for key in &directory.blobs {
            let Some(blob) = contents.blobs.get_mut(key) else { continue };
            blob.links -= 1;
            if blob.links > 0 {
                contents.saved.add(-blob.bytes.cast_signed());
            } else {
                removed = removed.and(fs::remove_file(self.path(blob.name)));
                freed += blob.cost();
                contents.blobs.remove(key);
            }
        }
        match removed {
            Ok(()) => self.tmpfs.meter.lock().shrink(freed),
            Err(error) => {
                tracing::warn!(%error, "cannot delete a snapshot's files, so they stay until their pool is freed")
            }
        }
    }

    /// The path to mount `directory` from.
    pub fn source(&self, directory: &Directory) -> PathBuf {
        self.view.path().join(directory.name.to_string())
    }

    fn path(&self, name: u64) -> PathBuf {
        self.tmpfs.path().join(name.to_string())
    }
}

impl Contents {
    fn next_name(&mut self) -> u64 {
        self.next += 1;
        self.next
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        let mut index = self.index.lock();
        // A newer pool may have replaced this one under the same key.
        if index.get(&self.key).is_some_and(|pool| pool.strong_count() == 0) {
            index.remove(&self.key);
        }
    }
}
