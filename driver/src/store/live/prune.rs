//! Deletes the replaced generations of a `live` volume, except for the parts that `subPath` mounts still use.

use std::collections::HashSet;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use downward_csi_model::call::Target;

/// The inodes on `device` that kubelet has bind-mounted as a `subPath` of these targets. Kubelet binds each `subPath`
/// at `<container>/<index>` in a directory of the pod, and can remove that directory at any moment.
pub fn subpath_inodes(targets: &[Target], device: u64) -> io::Result<HashSet<u64>> {
    let mut inodes = HashSet::new();
    for target in targets {
        for container in entries(&target.subpaths_dir())? {
            for mount in entries(&container.path())? {
                let found = unless_missing(fs::symlink_metadata(mount.path()))?;
                inodes.extend(found.filter(|found| found.dev() == device).map(|found| found.ino()));
            }
        }
    }
    Ok(inodes)
}

/// Deletes `path`, except for the inodes in `used`, their parents and their contents. Returns true if everything was
/// deleted.
pub fn prune(path: &Path, used: &HashSet<u64>) -> io::Result<bool> {
    let Some(found) = unless_missing(fs::symlink_metadata(path))? else { return Ok(true) };
    if used.contains(&found.ino()) {
        return Ok(false);
    }
    if !found.is_dir() {
        return fs::remove_file(path).map(|()| true);
    }
    if used.is_empty() {
        return fs::remove_dir_all(path).map(|()| true);
    }
    let mut emptied = true;
    for entry in entries(path)? {
        emptied &= prune(&entry.path(), used)?;
    }
    if emptied {
        fs::remove_dir(path)?;
    }
    Ok(emptied)
}

pub fn remove(path: &Path) -> io::Result<()> {
    prune(path, &HashSet::new()).map(drop)
}

fn entries(directory: &Path) -> io::Result<Vec<fs::DirEntry>> {
    Ok(unless_missing(fs::read_dir(directory).and_then(Iterator::collect))?.unwrap_or_default())
}

fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
