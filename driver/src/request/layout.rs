//! The paths inside a volume: which are valid, and which collide.

use std::collections::BTreeMap;

use super::{Origin, quote};

const MAX_PART_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;
pub const MAX_DEPTH: usize = 32;
/// Kubelet's own bound is the kernel's 4,096 bytes, less the path of the volume on the node.
const MAX_ITEM_BYTES: usize = 3072;
const MAX_ITEM_DEPTH: usize = 256;

/// Validates a path and drops its `.` and empty parts. The volume's root is the empty string.
pub fn clean(path: &str) -> Result<String, String> {
    clean_within(path, char::is_control, MAX_PATH_BYTES, MAX_DEPTH)
}

/// As [`clean`], for the path of a file in a built-in volume. Kubelet allows more there than the attributes do.
pub fn clean_item(path: &str) -> Result<String, String> {
    let cleaned = clean_within(path, |character| character == '\0', MAX_ITEM_BYTES, MAX_ITEM_DEPTH)?;
    if cleaned.is_empty() {
        Err(format!("the path {} names no file: give it a name", quote(path)))
    } else {
        Ok(cleaned)
    }
}

fn clean_within(path: &str, is_barred: fn(char) -> bool, max_bytes: usize, max_depth: usize) -> Result<String, String> {
    let parts: Vec<_> = path.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let cleaned = parts.join("/");
    let fault = if path.is_empty() {
        "is empty: name a file or directory".to_owned()
    } else if path.starts_with('/') {
        "is absolute: write it relative to the volume".to_owned()
    } else if parts.contains(&"..") {
        "has a \"..\" part: stay inside the volume".to_owned()
    } else if cleaned.starts_with("..") {
        "starts with \"..\", which is kept for the driver: rename it".to_owned()
    } else if path.contains(is_barred) {
        "holds a control character: remove it".to_owned()
    } else if parts.iter().any(|part| part.len() > MAX_PART_BYTES) {
        format!("has a part longer than {MAX_PART_BYTES} bytes: shorten it")
    } else if cleaned.len() > max_bytes {
        format!("is longer than {max_bytes} bytes: shorten it")
    } else if parts.len() > max_depth {
        format!("is more than {max_depth} levels deep: shorten it")
    } else {
        return Ok(cleaned);
    };
    Err(format!("the path {} {fault}", quote(path)))
}

/// The paths of a volume that are taken so far, each with the attribute or `files` entry that took it.
///
/// Its methods take paths that have been through [`clean`].
#[derive(Default)]
pub struct TakenPaths {
    /// The paths that are files.
    pub files: BTreeMap<String, Origin>,
    /// The paths that are directories. That includes every parent of a path that is taken, but not the volume's root.
    pub directories: BTreeMap<String, Origin>,
}

impl TakenPaths {
    /// Takes a path for a file, and its parents for directories. Fails if the path is taken, or a parent is a file.
    pub fn add_file(&mut self, path: &str, origin: Origin) -> Result<(), String> {
        if let Some(other) = self.files.get(path) {
            return Err(twice(path, *other, origin));
        }
        if let Some(other) = self.directories.get(path) {
            return Err(in_the_way(path, origin, *other));
        }
        self.add_directory(parent(path), origin)?;
        self.files.insert(path.to_owned(), origin);
        Ok(())
    }

    /// Takes a path and its parents for directories, which entries may share. Fails if any of them is a file.
    pub fn add_directory(&mut self, path: &str, origin: Origin) -> Result<(), String> {
        if path.is_empty() || self.directories.contains_key(path) {
            return Ok(());
        }
        if let Some(other) = self.files.get(path) {
            return Err(in_the_way(path, *other, origin));
        }
        self.add_directory(parent(path), origin)?;
        self.directories.insert(path.to_owned(), origin);
        Ok(())
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

/// The message for a path that two entries both claim.
pub fn twice(path: &str, first: Origin, second: Origin) -> String {
    let path = if path.is_empty() { "." } else { path };
    format!("the path {} comes from both {first} and {second}: change one of them", quote(path))
}

fn in_the_way(path: &str, file: Origin, directory: Origin) -> String {
    format!("the path {} is a file for {file} but a directory for {directory}: change one of them", quote(path))
}
