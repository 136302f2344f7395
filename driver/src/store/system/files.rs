//! Writes snapshots as files, and reads them back.

use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::Path;
use std::sync::Arc;

use downward_csi_model::render::{File, META_DIRECTORY, META_PATH, Meta, Tree};
use downward_csi_model::source::{Content, Digest};
use nix::fcntl::OFlag;

/// The name of the link to the directory with the current files, in kubelet's built-in volumes and in `live` volumes.
pub const DATA: &str = "..data";

/// What the driver remembers of a snapshot that is mounted.
#[derive(Clone)]
pub struct MountedSnapshot {
    pub fingerprint: Digest,
    pub meta: Arc<Meta>,
}

/// Every file of a snapshot, with its metadata file if it has one.
pub fn all<'a>(tree: &'a Tree, meta: Option<&'a File>) -> impl Iterator<Item = (&'a str, &'a File)> {
    tree.files.iter().map(|(path, file)| (path.as_str(), file)).chain(meta.map(|meta| (META_PATH, meta)))
}

pub fn write(path: &Path, file: &File) -> io::Result<()> {
    let mut out = OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)?;
    out.write_all(file.content.bytes())?;
    fchown(&out, Some(file.uid), Some(file.gid))?;
    out.set_permissions(Permissions::from_mode(file.mode))
}

/// Creates `root` and every directory of the snapshot below it.
pub fn create_directories(root: &Path, tree: &Tree, meta: Option<&File>) -> io::Result<()> {
    fs::create_dir(root)?;
    let directories = tree.directories.iter().map(String::as_str).chain(meta.map(|_| META_DIRECTORY));
    directories.into_iter().try_for_each(|directory| fs::create_dir(root.join(directory)))
}

/// Reads a file, or fails with `WouldBlock` if a container holds a lease on it. A container can take a lease on any
/// file that it owns, and a plain `open` would then wait for up to 45 s.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    OpenOptions::new().read(true).custom_flags(OFlag::O_NONBLOCK.bits()).open(path)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Reads back the snapshot at `root`, or logs why it cannot.
pub fn read_mounted_snapshot(root: &Path, meta: Option<Meta>) -> Option<(Tree, MountedSnapshot)> {
    match (read_tree(root), meta) {
        (Ok(tree), Some(meta)) => {
            let whole = MountedSnapshot { fingerprint: tree.fingerprint(), meta: Arc::new(meta) };
            return Some((tree, whole));
        }
        (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {
            tracing::info!("a container has a lease on a file, so the driver cannot read the mounted snapshot back");
        }
        _ => tracing::warn!("the mounted snapshot is damaged"),
    }
    None
}

fn read_tree(root: &Path) -> io::Result<Tree> {
    let mut tree = Tree::default();
    walk(root, "", &mut |path, found| {
        if path.starts_with(META_DIRECTORY) {
            return Ok(());
        }
        if found.is_dir() {
            tree.directories.insert(path.to_owned());
        } else if found.is_file() {
            let content = Content::new(read(&root.join(path))?);
            let file = File { content, mode: found.mode() & 0o7777, uid: found.uid(), gid: found.gid() };
            tree.files.insert(path.to_owned(), file);
        } else {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(())
    })?;
    Ok(tree)
}

/// The space that one volume uses, including what it shares with other volumes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    /// The bytes of the pages of the volume's files.
    pub bytes: u64,
    /// The number of the volume's files, directories and links.
    pub inodes: u64,
}

pub fn usage(root: &Path) -> io::Result<Usage> {
    let mut usage = Usage { bytes: 0, inodes: 1 };
    walk(root, "", &mut |_, found| {
        usage.bytes += found.blocks() * 512;
        usage.inodes += 1;
        Ok(())
    })?;
    Ok(usage)
}

/// Calls `visit` for every entry below `root`. Does not follow symbolic links, and skips entries that are deleted
/// during the walk.
pub fn walk(
    root: &Path,
    prefix: &str,
    visit: &mut impl FnMut(&str, &fs::Metadata) -> io::Result<()>,
) -> io::Result<()> {
    // List the names first, so that no open directory keeps the mount busy for long.
    let names = names(&root.join(prefix))?;
    names.into_iter().try_for_each(|name| {
        let path = format!("{prefix}{name}");
        ignore_missing(fs::symlink_metadata(root.join(&path)).and_then(|found| {
            visit(&path, &found)?;
            if found.is_dir() { walk(root, &format!("{path}/"), visit) } else { Ok(()) }
        }))
    })
}

pub fn names(directory: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

pub fn ignore_missing(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        other => other,
    }
}
