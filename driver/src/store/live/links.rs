//! Maintains the visible names of a `live` volume: the links into `..data`, and the mount points on which containers
//! mount something else.
//!
//! A mount disappears when the directory under it is deleted, and every generation is eventually deleted. So each mount
//! point, and each directory above it, is a real entry outside the generations, and such a directory holds its own
//! links into `..data`. These entries are created with the volume and never removed, so a restarted driver recognises
//! them by their file type.

use std::collections::BTreeSet;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use downward_csi_model::render::META_DIRECTORY;
use downward_csi_model::source::MountPoint;

use crate::store::system::{DATA, files};

pub fn create_mount_points(root: &Path, points: &[MountPoint]) -> io::Result<()> {
    for point in points.iter().filter(|point| point.in_whole_mount) {
        let path = root.join(&point.path);
        if point.is_file {
            fs::create_dir_all(path.parent().unwrap_or(root))?;
            fs::write(path, "")?;
        } else {
            fs::create_dir_all(path)?;
        }
    }
    Ok(())
}

/// Makes the links below `root` match `generation`. A correct link is left alone, because a watcher would see it vanish
/// if it were recreated.
pub fn update(root: &Path, generation: &Path) -> io::Result<()> {
    update_directory(root, generation, Path::new(""))
}

fn update_directory(root: &Path, generation: &Path, directory: &Path) -> io::Result<()> {
    let source = generation.join(directory);
    let mut wanted = BTreeSet::from_iter(if source.is_dir() { files::names(&source)? } else { Vec::new() });
    let mut unwanted = Vec::new();
    for entry in fs::read_dir(root.join(directory))? {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().into_owned();
        if directory.as_os_str().is_empty() && name.starts_with("..") && name != META_DIRECTORY {
            continue;
        }
        let is_wanted = wanted.remove(&name);
        match entry.file_type()? {
            kind if kind.is_dir() => update_directory(root, generation, &directory.join(name))?,
            kind if kind.is_symlink() && !is_wanted => unwanted.push(entry.path()),
            _ => {}
        }
    }
    let source = Path::new(&"../".repeat(directory.components().count())).join(DATA).join(directory);
    wanted.iter().try_for_each(|name| symlink(source.join(name), root.join(directory).join(name)))?;
    unwanted.iter().try_for_each(fs::remove_file)
}
