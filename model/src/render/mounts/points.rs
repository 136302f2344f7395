//! Adds mount points to a snapshot, for containers that mount another volume inside this one.

use std::path::Path;

use crate::render::snapshot::{File, Tree};
use crate::source::{Content, MountPoint};

/// Adds each mount point to the tree, and returns the points that are now a directory or an empty placeholder file.
///
/// If a file already exists at a point's path or at one of its parents, the file is removed only when the point needs a
/// directory. Kubelet's volumes behave in the same way.
pub fn add_mount_points(tree: &mut Tree, points: &[MountPoint]) -> Vec<MountPoint> {
    let mut usable = Vec::new();
    for point in points {
        let paths = || Path::new(&point.path).ancestors().filter_map(Path::to_str).filter(|path| !path.is_empty());
        if point.needs_directory {
            paths().for_each(|path| _ = tree.files.remove(path));
        } else if paths().any(|path| tree.files.contains_key(path)) {
            continue;
        }
        let is_file = point.is_file && !tree.directories.contains(&point.path);
        tree.directories.extend(paths().skip(is_file.into()).map(str::to_owned));
        if is_file {
            tree.files.insert(point.path.clone(), File { content: Content::new(""), mode: 0o644, uid: 0, gid: 0 });
        }
        usable.push(MountPoint { is_file, ..point.clone() });
    }
    usable
}
