//! The layout of `live`, which is kubelet's: `..data` links to a generation, and each top-level name into `..data`.
//!
//! The volume has its own tmpfs and inodes. Watchers wait for a file's deletion, which a shared hard link would put off.

use std::collections::{HashSet, VecDeque};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::time::Instant;

use super::error::{During, Error, Result};
use super::links::{self, DATA};
use super::tmpfs::Tmpfs;
use super::{Store, cost, files};
use crate::budget::Room;
use crate::request::Target;
use crate::snapshot::{META_DIRECTORY, Snapshot, Tree};
use crate::source::MountPoint;

const DATA_TMP: &str = "..data_tmp";
/// How long a replaced generation stays, so that its readers finish.
const GRACE: Duration = Duration::from_secs(2);
/// With this many generations in their grace, further changes wait, and so coalesce.
const MAX_REPLACED: usize = 8;
/// Nothing tells when a container lets go of a `subPath` mount or of a deleted file, so the volume looks this often.
const HELD_POLL: Duration = Duration::from_secs(20);

pub struct Live {
    tmpfs: Tmpfs,
    /// Replaced generations, each with the end of its grace.
    replaced: VecDeque<(PathBuf, Instant)>,
    /// Generations past their grace, of which a `subPath` mount still uses a part.
    pinned: Vec<PathBuf>,
    linked: bool,
    /// What each name in the tmpfs is taken to cost: its inode, and the longest average name of any generation.
    per_entry: u64,
    /// The pages of the current generation. Once it is the only one, any more are of files that are still open.
    current_pages: Option<u64>,
}

impl Live {
    /// Mounts a new volume, which is whole before it appears at the target.
    pub fn create(
        store: &Store,
        target: &Target,
        namespace: &str,
        snapshot: &Snapshot,
        mount_points: &[MountPoint],
    ) -> Result<Self> {
        let mut live = Self::on(store.workspace.tmpfs(namespace)?);
        let names = snapshot.tree.files.keys().chain(&snapshot.tree.directories);
        let links = names.filter(|path| !path.contains('/')).count() as u64;
        live.tmpfs.meter.lock().grow(links * live.per_entry)?;
        live.write(snapshot, Room::Limit)?;
        links::create_mount_points(live.tmpfs.path(), mount_points).during("create a mount point")?;
        live.tend(target)?;
        let view = store.workspace.read_only_view(&live.tmpfs)?;
        Store::bind_target(view.path(), target)?;
        Ok(live)
    }

    /// Takes over a mounted volume. `tend` then repairs whatever a kill left behind.
    pub fn reopen(store: &Store, target: &Target, namespace: &str) -> Result<Self> {
        let mut live = Self::on(store.workspace.reopen(target.path(), namespace)?);
        let current = live.current();
        for name in files::names(live.tmpfs.path()).during("list the volume")? {
            let path = live.tmpfs.path().join(&name);
            if name.starts_with("..") && ![DATA, META_DIRECTORY].contains(&&*name) && Some(&path) != current.as_ref() {
                match name.as_str() {
                    DATA_TMP => remove(&path).during("remove an abandoned link")?,
                    _ => live.replaced.push_back((path, Instant::now() + GRACE)),
                }
            }
        }
        Ok(live)
    }

    fn on(tmpfs: Tmpfs) -> Self {
        Self {
            tmpfs,
            replaced: VecDeque::new(),
            pinned: Vec::new(),
            linked: false,
            per_entry: cost::INODE + cost::NAME,
            current_pages: None,
        }
    }

    /// Notes the size of the current generation.
    pub fn count(&mut self, tree: &Tree) {
        let entries = tree.files.len() + tree.directories.len() + 1;
        self.per_entry = self.per_entry.max(cost::INODE + cost::NAME + cost::long_names(tree) / entries as u64);
        self.current_pages = Some(pages(tree));
    }

    fn current(&self) -> Option<PathBuf> {
        fs::read_link(self.tmpfs.path().join(DATA)).ok().map(|name| self.tmpfs.path().join(name))
    }

    pub fn is_ready(&self) -> bool {
        self.replaced.len() < MAX_REPLACED
    }

    pub fn has_replaced(&self) -> bool {
        !self.replaced.is_empty()
    }

    /// Writes a generation and renames `..data` onto it. `tend` must follow.
    pub fn install(&mut self, store: &Store, namespace: &str, snapshot: &Snapshot) -> Result<()> {
        if self.has_replaced() {
            return self.write(snapshot, Room::Half);
        }
        match self.write(snapshot, Room::Limit) {
            // No restart would make room, and the generation that this replaces is about to be deleted.
            Err(Error::Limit(_)) if self.pinned.is_empty() && !store.workspace.lifetimes.has_abandoned(namespace) => {
                let replaced = self.tmpfs.meter.lock().bytes();
                self.write(snapshot, Room::Overdraft(replaced))
            }
            written => written,
        }
    }

    fn write(&mut self, snapshot: &Snapshot, room: Room) -> Result<()> {
        let (root, meta) = (self.tmpfs.path(), snapshot.meta_file());
        let inodes = (snapshot.tree.files.len() as u64 + 1) * cost::INODE;
        let bytes = cost::structure(&snapshot.tree) + inodes + pages(&snapshot.tree);
        self.tmpfs.meter.lock().grow_within(bytes + cost::pages(meta.content.bytes().len()), room)?;
        // Named by the time, as kubelet's are. The end is random, so that a clock that is set back repeats no name.
        let name = format!("..{}.{}", snapshot.meta.taken_at.strftime("%Y_%m_%d_%H_%M_%S"), fastrand::u32(..));
        let (generation, link, previous) = (root.join(&name), root.join(DATA_TMP), self.current());
        let written = files::create_directories(&generation, snapshot)
            .and_then(|()| {
                files::all(snapshot, &meta).try_for_each(|(at, file)| files::write(&generation.join(at), file))
            })
            .and_then(|()| symlink(&name, &link))
            .and_then(|()| fs::rename(&link, root.join(DATA)));
        if written.is_err() {
            let undone = remove(&link).and(remove(&generation));
            self.recount();
            return written.and(undone).during("write a generation");
        }
        self.linked = false;
        self.count(&snapshot.tree);
        self.replaced.extend(previous.map(|path| (path, Instant::now() + GRACE)));
        Ok(())
    }

    /// Brings the visible links up to date and deletes what is due. Gives the time at which more will be.
    pub fn tend(&mut self, target: &Target) -> Result<Option<Instant>> {
        if !self.linked {
            if let Some(current) = self.current().filter(|path| path.is_dir()) {
                links::update(self.tmpfs.path(), &current).during("link the top-level names")?;
            }
            self.linked = true;
        }
        while let Some((path, _)) = self.replaced.pop_front_if(|(_, due)| *due <= Instant::now()) {
            self.pinned.push(path);
        }
        let pruned = self.prune_pinned(target);
        self.recount();
        pruned?;
        let poll = || (!self.pinned.is_empty() || self.has_open_files()).then(|| Instant::now() + HELD_POLL);
        Ok(self.replaced.front().map(|(_, due)| *due).or_else(poll))
    }

    fn prune_pinned(&mut self, target: &Target) -> Result<()> {
        if self.pinned.is_empty() {
            return Ok(());
        }
        let used = self.subpath_inodes(target).during("find the subPath mounts")?;
        let pruned = self.pinned.iter().try_for_each(|path| prune(path, &used).map(drop));
        self.pinned.retain(|path| path.exists());
        pruned.during("delete a replaced generation")
    }

    fn recount(&self) {
        if let Ok(bytes) = cost::measure(self.tmpfs.path(), self.per_entry) {
            self.tmpfs.meter.lock().set(bytes);
        }
    }

    /// Whether a container keeps deleted files open that are worth another look.
    fn has_open_files(&self) -> bool {
        // For the metadata, and for links that are too long to fit in their inodes.
        const SLACK: u64 = 128 << 10;
        let held = cost::measure(self.tmpfs.path(), 0).ok();
        held.zip(self.current_pages).is_some_and(|(held, current)| held > current + SLACK)
    }

    /// Kubelet binds each `subPath` at `<container>/<index>` in a directory of the pod.
    fn subpath_inodes(&self, target: &Target) -> io::Result<HashSet<u64>> {
        let device = fs::metadata(self.tmpfs.path())?.dev();
        let mut inodes = HashSet::new();
        let containers = match fs::read_dir(target.subpaths_dir()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(inodes),
            containers => containers?,
        };
        for container in containers {
            for mount in fs::read_dir(container?.path())? {
                let found = fs::symlink_metadata(mount?.path())?;
                inodes.extend((found.dev() == device).then(|| found.ino()));
            }
        }
        Ok(inodes)
    }
}

fn pages(tree: &Tree) -> u64 {
    tree.files.values().map(|file| cost::pages(file.content.bytes().len())).sum()
}

/// Deletes `path`, apart from the inodes in `used` and what is above and below them. Says whether all of it went.
fn prune(path: &Path, used: &HashSet<u64>) -> io::Result<bool> {
    let found = match fs::symlink_metadata(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(true),
        found => found?,
    };
    if used.contains(&found.ino()) {
        return Ok(false);
    }
    if !found.is_dir() {
        return fs::remove_file(path).map(|()| true);
    }
    let mut emptied = true;
    for entry in fs::read_dir(path)?.collect::<Vec<_>>() {
        emptied &= prune(&entry?.path(), used)?;
    }
    if emptied {
        fs::remove_dir(path)?;
    }
    Ok(emptied)
}

fn remove(path: &Path) -> io::Result<()> {
    prune(path, &HashSet::new()).map(drop)
}
