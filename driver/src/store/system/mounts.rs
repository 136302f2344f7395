//! Thin wrappers around the mount system calls.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use downward_csi_model::DRIVER_NAME;
use nix::mount::{MntFlags, MsFlags, mount, umount2};
use rustix::fs::{AtFlags, Mode, OFlags, fstat, open, statat};
use rustix::io::Errno;

const NONE: Option<&str> = None;
const HARDENED: MsFlags = MsFlags::MS_NOSUID.union(MsFlags::MS_NODEV);

/// Mounts a tmpfs at `path`. Its source is the driver's name, by which a later run finds its volumes in the mount
/// table.
pub fn tmpfs(path: &Path, options: &str) -> nix::Result<()> {
    mount(Some(DRIVER_NAME), path, Some("tmpfs"), HARDENED, Some(options))
}

/// Bind-mounts `source` at `path`, without the mounts below `source`.
pub fn bind(source: &Path, path: &Path) -> nix::Result<()> {
    mount(Some(source), path, NONE, MsFlags::MS_BIND, NONE)
}

pub fn make_read_only(path: &Path) -> nix::Result<()> {
    mount(NONE, path, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | HARDENED | MsFlags::MS_RDONLY, NONE)
}

pub fn make_writable(path: &Path) -> nix::Result<()> {
    mount(NONE, path, NONE, MsFlags::MS_BIND | MsFlags::MS_REMOUNT | HARDENED, NONE)
}

/// Turns off propagation for the mount at `path` and every mount below it.
pub fn make_private(path: &Path) -> nix::Result<()> {
    mount(NONE, path, NONE, MsFlags::MS_REC | MsFlags::MS_PRIVATE, NONE)
}

pub fn unmount(path: &Path) -> nix::Result<()> {
    umount2(path, MntFlags::UMOUNT_NOFOLLOW)
}

pub fn detach(path: &Path) -> nix::Result<()> {
    umount2(path, MntFlags::UMOUNT_NOFOLLOW | MntFlags::MNT_DETACH)
}

/// Opens the root of the mount at `path`, or returns `None` if nothing is mounted there. Unlike `is_mounted` followed
/// by `open`, this resolves the path only once.
pub fn open_mounted(path: &Path) -> io::Result<Option<fs::File>> {
    let flags = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let root = match open(path, flags, Mode::empty()) {
        Err(Errno::NOENT) => return Ok(None),
        opened => opened?,
    };
    Ok((fstat(&root)?.st_dev != statat(&root, "..", AtFlags::empty())?.st_dev).then(|| root.into()))
}

/// True when a filesystem is mounted at `path`. Each tmpfs has its own device number, so this compares device numbers
/// instead of reading the mount table.
pub fn is_mounted(path: &Path) -> io::Result<bool> {
    match fs::symlink_metadata(path) {
        Ok(found) => Ok(found.dev() != fs::metadata(path.parent().unwrap_or(path))?.dev()),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        Err(error) => Err(error),
    }
}
