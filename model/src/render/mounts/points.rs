//! Adds the places on which a pod's containers mount something else.

use std::path::Path;

use crate::render::snapshot::{File, Tree};
use crate::source::{Content, MountPoint};

/// Adds each point. A file at its path, or above it, makes way only for a point that needs a directory, as in kubelet's
/// volumes. Gives the points that are then a directory, or a file that is only there to be mounted on.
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
