//! Adds a directory for each missing `subPath` of a volume that has `from`, as kubelet does in its own volumes.
//!
//! Kubelet bind-mounts a `subPath` onto a file or directory that it creates and keeps for the life of the pod. It
//! recovers if a file becomes a directory. If a directory becomes a file, however, the container can never start again.
//! So once a `subPath` has been a directory, it stays a directory.

use std::collections::BTreeSet;
use std::path::Path;

use crate::render::snapshot::Tree;
use crate::source::SubPath;

/// Adds the directories to the tree, and returns the paths of the files that were removed to make room for them.
///
/// `mounted_directories` holds the directories of the snapshot that is currently mounted. It is `None` before the first
/// snapshot.
pub fn add_sub_paths(
    tree: &mut Tree,
    sub_paths: &[SubPath],
    mounted_directories: Option<&BTreeSet<String>>,
) -> Vec<String> {
    let mut hidden = Vec::new();
    for SubPath { path, is_awaited } in sub_paths {
        let paths = || Path::new(path).ancestors().filter_map(Path::to_str).filter(|path| !path.is_empty());
        if mounted_directories.is_some_and(|directories| directories.contains(path)) {
            hidden.extend(paths().filter_map(|path| Some(tree.files.remove_entry(path)?.0)));
        } else if paths().any(|path| tree.files.contains_key(path)) {
            continue;
        } else if mounted_directories.is_some() && !is_awaited {
            // The file has disappeared since the first snapshot. It may come back before the container next starts, and
            // a directory at this path would then hide it permanently.
            continue;
        }
        tree.directories.extend(paths().map(str::to_owned));
    }
    hidden
}
