//! Writes the generations of a `live` volume in kubelet's own layout: `..data` is a link to the current generation, and
//! each top-level name is a link into `..data`.
//!
//! Programs that watch a file wait for its deletion, which a shared hard link would delay. So `live` volumes use no
//! hard links, and share memory only by mounting the same tmpfs.

use std::collections::VecDeque;
use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use downward_csi_model::call::Target;
use downward_csi_model::render::{META_DIRECTORY, Snapshot, Tree};
use downward_csi_model::source::Digest;
use tokio::sync::watch;
use tokio::time::Instant;

use super::links;
use super::prune::{prune, remove, subpath_inodes};
use super::times;
use crate::budget::Room;
use crate::store::error::{During, Error, Result};
use crate::store::memory::{Lifetimes, Tmpfs, cost};
use crate::store::placement::Placement;
use crate::store::records::{Attributes, key_digests, meta};
use crate::store::system::{DATA, MountedSnapshot, files};

const DATA_TMP: &str = "..data_tmp";
/// The number of entries in a new tmpfs besides its files and their links: `..data`, the link `..meta`, and the
/// extended attributes, which the kernel counts as one more entry.
const OWN_ENTRIES: u64 = 3;
/// The grace period: how long a replaced generation is kept so that its readers can finish.
const GRACE: Duration = Duration::from_secs(2);
/// The maximum number of generations in their grace period. Further changes wait, and so are coalesced.
const MAX_REPLACED: usize = 8;
/// How often to check whether containers have released a `subPath` mount or a deleted file. Nothing reports either
/// event.
const HELD_POLL: Duration = Duration::from_secs(20);

pub struct Live {
    pub tmpfs: Tmpfs,
    pub device: u64,
    /// The `Placement::group` of the newest snapshot that a member has installed. `order` is that snapshot's sequence
    /// number.
    pub key: Option<Digest>,
    pub order: u64,
    /// The current generation, if there is one and it could be read.
    pub whole: Option<MountedSnapshot>,
    /// The name of the newest generation whose visible links are all in place.
    pub visible: watch::Sender<Option<String>>,
    /// The replaced generations, each with the time at which its grace period ends.
    replaced: VecDeque<(PathBuf, Instant)>,
    /// Generations whose grace period has ended, but that a `subPath` mount still partly uses.
    pinned: Vec<PathBuf>,
    /// When to check `pinned` again. Every member of the group calls `clean_up`, and one check is enough for all of
    /// them.
    next_check: Instant,
    linked: bool,
    /// The estimated cost of each entry in the tmpfs: an inode, plus the highest average cost of a name in any
    /// generation.
    per_entry: u64,
    /// The bytes of the current generation's pages. When no other generation remains, any further pages in the tmpfs
    /// belong to deleted files that are still open.
    current_pages: Option<u64>,
}

impl Live {
    /// Takes over a new tmpfs, or one that an earlier run mounted. `clean_up` then repairs whatever a killed driver
    /// left behind.
    pub fn on(tmpfs: Tmpfs) -> Result<Self> {
        let mut live = Self {
            device: fs::metadata(tmpfs.path()).during("examine a tmpfs")?.dev(),
            tmpfs,
            key: None,
            order: 0,
            whole: None,
            visible: watch::Sender::new(None),
            replaced: VecDeque::new(),
            pinned: Vec::new(),
            next_check: Instant::now(),
            linked: false,
            per_entry: cost::INODE + cost::NAME,
            current_pages: None,
        };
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

    /// Reads the current generation that an earlier run wrote, unless it is already known.
    pub fn examine(&mut self) {
        let root = self.tmpfs.path();
        if self.whole.is_none()
            && let Some((tree, whole)) = files::read_mounted_snapshot(&root.join(DATA), meta::read(root))
        {
            self.count(&tree);
            self.whole = Some(whole);
        }
    }

    /// Records the size of the current generation.
    fn count(&mut self, tree: &Tree) {
        let entries = tree.files.len() + tree.directories.len() + 1;
        self.per_entry = self.per_entry.max(cost::INODE + cost::NAME + cost::long_names(tree) / entries as u64);
        self.current_pages = Some(pages(tree));
    }

    fn current(&self) -> Option<PathBuf> {
        fs::read_link(self.tmpfs.path().join(DATA)).ok().map(|name| self.tmpfs.path().join(name))
    }

    /// The modification time of the current generation's directory.
    fn current_time(&self) -> Option<SystemTime> {
        fs::metadata(self.current()?).and_then(|found| found.modified()).ok()
    }

    /// Writes a generation and points `..data` at it. Returns `false` if replaced generations must be deleted first,
    /// which happens within their grace period. The caller must call `clean_up` afterwards.
    pub fn install(
        &mut self,
        lifetimes: &Lifetimes,
        namespace: &str,
        snapshot: &Snapshot,
        placement: &Placement,
    ) -> Result<bool> {
        if !self.replaced.is_empty() {
            let can_write = self.replaced.len() < MAX_REPLACED && !times::must_wait(self.current_time());
            let written = can_write.then(|| self.write(snapshot, placement, Room::Half));
            return match written {
                None | Some(Err(Error::Limit(_))) => Ok(false),
                Some(written) => written.map(|()| true),
            };
        }
        let can_overdraw = self.current().is_some() && self.pinned.is_empty();
        let written = match self.write(snapshot, placement, Room::Limit) {
            // Exceed the limit briefly: no container restart would free memory, and the old generation will soon be
            // deleted.
            Err(Error::Limit(_)) if can_overdraw && !lifetimes.has_abandoned(namespace) => {
                let replaced = self.tmpfs.meter.lock().bytes();
                self.write(snapshot, placement, Room::Overdraft(replaced))
            }
            written => written,
        };
        written.map(|()| true)
    }

    /// Writes one generation:
    ///
    /// 1. Charge for its memory. At a limit, fail before anything is written.
    /// 2. Write its files and records in a new directory.
    /// 3. Give them all a modification time later than the previous generation's.
    /// 4. Rename a new link onto `..data`. Every reader now gets the new files.
    /// 5. Keep the old generation for its readers. `clean_up` links the top-level names, and later deletes the old
    ///    generation.
    fn write(&mut self, snapshot: &Snapshot, placement: &Placement, room: Room) -> Result<()> {
        // 1.
        let root = self.tmpfs.path();
        let previous = self.current();
        let tree = &snapshot.tree;
        let meta = snapshot.meta_file();
        let top_level = tree.files.keys().chain(&tree.directories).filter(|path| !path.contains('/'));
        // If this estimate were too low, `recount` could push the namespace over its limit, which would block
        // rotations.
        let links = if previous.is_none() { (top_level.count() as u64 + OWN_ENTRIES) * self.per_entry } else { 0 };
        let contents =
            (tree.files.len() as u64 + 1) * cost::INODE + pages(tree) + cost::pages(meta.content.bytes().len());
        let records = Attributes::of_generation(root, &placement.key_digests);
        self.tmpfs.meter.lock().grow_within(cost::structure(tree) + contents + links + records.cost(), room)?;

        // The name starts with the time, as kubelet's do. The random suffix keeps it unique if the clock is set back.
        let name = format!("..{}.{}", snapshot.meta.taken_at.strftime("%Y_%m_%d_%H_%M_%S"), fastrand::u32(..));
        let generation = root.join(&name);
        let link = root.join(DATA_TMP);
        let time = times::after(self.current_time());
        let write = || {
            // 2.
            let meta_file = placement.has_meta_file.then_some(&meta);
            files::create_directories(&generation, tree, meta_file)?;
            files::all(tree, meta_file).try_for_each(|(path, file)| files::write(&generation.join(path), file))?;
            if !placement.has_meta_file {
                meta::hide(&generation, &meta)?;
            }
            records.write(&generation);
            if previous.is_none() {
                links::create_mount_points(root, &placement.mount_points)?;
            }
            // 3.
            symlink(Path::new(&name), &link)?;
            let inside =
                files::all(tree, meta_file).map(|(path, _)| path).chain(tree.directories.iter().map(String::as_str));
            inside
                .map(|path| generation.join(path))
                .chain([generation.clone(), link.clone()])
                .try_for_each(|path| times::set(&path, time))?;
            // 4.
            fs::rename(&link, root.join(DATA))
        };
        if let Err(error) = write() {
            let undone = remove(&link).and(remove(&generation));
            self.recount();
            return undone.and(Err(error)).during("write a generation");
        }
        // 5.
        self.linked = false;
        self.count(tree);
        self.replaced.extend(previous.map(|path| (path, Instant::now() + GRACE)));
        Ok(())
    }

    /// Updates the visible links and deletes the generations whose grace period has ended. Returns the time at which to
    /// call it again. `targets` lists every target at which this tmpfs is mounted.
    pub fn clean_up(&mut self, targets: impl FnOnce() -> Vec<Target>) -> Result<Option<Instant>> {
        if !self.linked {
            if let Some(current) = self.current().filter(|path| path.is_dir()) {
                links::update(self.tmpfs.path(), &current).during("link the top-level names")?;
            }
            self.linked = true;
            self.visible.send_replace(key_digests::generation(self.tmpfs.path()));
        }
        while let Some((path, _)) = self.replaced.pop_front_if(|(_, due)| *due <= Instant::now()) {
            self.pinned.push(path);
            self.next_check = Instant::now();
        }
        let pruned = if self.next_check <= Instant::now() { self.prune_pinned(targets) } else { Ok(()) };
        self.recount();
        pruned?;
        let check = || (!self.pinned.is_empty() || self.has_open_files()).then_some(self.next_check);
        Ok(self.replaced.front().map(|(_, due)| *due).or_else(check))
    }

    fn prune_pinned(&mut self, targets: impl FnOnce() -> Vec<Target>) -> Result<()> {
        if !self.pinned.is_empty() {
            let used = subpath_inodes(&targets(), self.device).during("find the subPath mounts")?;
            let pruned = self.pinned.iter().try_for_each(|path| prune(path, &used).map(drop));
            self.pinned.retain(|path| path.exists());
            pruned.during("delete a replaced generation")?;
        }
        self.next_check = Instant::now() + HELD_POLL;
        Ok(())
    }

    fn recount(&self) {
        if let Ok(bytes) = cost::measure(self.tmpfs.path(), self.per_entry) {
            self.tmpfs.meter.lock().set(bytes);
        }
    }

    /// True when containers hold enough deleted files open that the memory is worth measuring again later.
    fn has_open_files(&self) -> bool {
        // Allows for the metadata, and for links that are too long to fit in their inodes.
        const SLACK: u64 = 128 << 10;
        let held = cost::measure(self.tmpfs.path(), 0).ok();
        held.zip(self.current_pages).is_some_and(|(held, current)| held > current + SLACK)
    }
}

fn pages(tree: &Tree) -> u64 {
    tree.files.values().map(|file| cost::pages(file.content.bytes().len())).sum()
}
