//! The layout of `live`, which is kubelet's: `..data` links to a generation, and each top-level name into `..data`.
//!
//! The volume has its own tmpfs and inodes. Watchers wait for a file's deletion, which a shared hard link would put off.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use tokio::time::Instant;

use super::tmpfs::Tmpfs;
use super::{During, Result, Store, files};
use crate::request::Target;
use crate::snapshot::{META_DIRECTORY, Snapshot};

pub const DATA: &str = "..data";
const DATA_TMP: &str = "..data_tmp";
/// How long a replaced generation stays, so that its readers finish.
const GRACE: Duration = Duration::from_secs(2);
/// With this many generations in their grace, further changes wait, and so coalesce.
const MAX_REPLACED: usize = 8;

pub struct Live {
    tmpfs: Tmpfs,
    /// Replaced generations, each with the end of its grace.
    replaced: VecDeque<(PathBuf, Instant)>,
    /// Generations past their grace, of which a `subPath` mount still uses a part.
    pinned: Vec<PathBuf>,
    linked: bool,
}

impl Live {
    /// Mounts a new volume, which is whole before it appears at the target.
    pub fn create(store: &Store, target: &Target, namespace: &str, snapshot: &Snapshot) -> Result<Self> {
        let mut live = Self::on(store.workspace.tmpfs(namespace)?);
        live.install(snapshot)?;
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
        Self { tmpfs, replaced: VecDeque::new(), pinned: Vec::new(), linked: false }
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
    pub fn install(&mut self, snapshot: &Snapshot) -> Result<()> {
        let (root, meta) = (self.tmpfs.path(), snapshot.meta_file());
        self.tmpfs.reserve(files::all(snapshot, &meta).map(|(_, file)| files::footprint(file)).sum())?;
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
            self.tmpfs.recount();
            return written.and(undone).during("write a generation");
        }
        self.linked = false;
        self.replaced.extend(previous.map(|path| (path, Instant::now() + GRACE)));
        Ok(())
    }

    /// Brings the visible links up to date and deletes what is due. Gives the time at which more will be.
    pub fn tend(&mut self, target: &Target) -> Result<Option<Instant>> {
        if !self.linked {
            self.link().during("link the top-level names")?;
            self.linked = true;
        }
        while let Some((path, _)) = self.replaced.pop_front_if(|(_, due)| *due <= Instant::now()) {
            self.pinned.push(path);
        }
        if !self.pinned.is_empty() {
            let used = self.subpath_inodes(target).during("find the subPath mounts")?;
            let pruned = self.pinned.iter().try_for_each(|path| prune(path, &used).map(drop));
            self.pinned.retain(|path| path.exists());
            self.tmpfs.recount();
            pruned.during("delete a replaced generation")?;
        }
        Ok(self.replaced.front().map(|(_, due)| *due))
    }

    /// A link that is right stays untouched, because a watcher would see it vanish.
    fn link(&self) -> io::Result<()> {
        let root = self.tmpfs.path();
        let Some(current) = self.current().filter(|path| path.is_dir()) else { return Ok(()) };
        let wanted = BTreeSet::from_iter(files::names(&current)?);
        let mut present = BTreeSet::from_iter(files::names(root)?);
        present.retain(|name| !name.starts_with("..") || name == META_DIRECTORY);
        wanted.difference(&present).try_for_each(|name| symlink(Path::new(DATA).join(name), root.join(name)))?;
        present.difference(&wanted).try_for_each(|name| remove(&root.join(name)))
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
