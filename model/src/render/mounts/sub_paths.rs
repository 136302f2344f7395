//! Gives a volume that has `from` a directory at each `subPath` that it lacks, as kubelet does in its own volumes.
//!
//! Kubelet binds a `subPath` on a file or a directory of its own, which it keeps for the pod's life. It gets over a
//! file that has become a directory, but never over a directory that has become a file: that container could not start
//! again. So a `subPath` that has once been a directory stays one.

use std::collections::BTreeSet;
use std::path::Path;

use crate::render::snapshot::Tree;
use crate::source::SubPath;

/// Adds the directories, and gives the paths of the files that had to make way for them.
///
/// `mounted_directories` has the paths at which the snapshot that is mounted now has a directory. It is `None` before
/// the first snapshot.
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
            // The file has gone since the first snapshot. It may well be back before the container next starts, and a
            // directory here would then hide it for good.
            continue;
        }
        tree.directories.extend(paths().map(str::to_owned));
    }
    hidden
}
