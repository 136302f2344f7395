//! The paths inside a volume: which are valid, and which collide.

use std::collections::BTreeMap;

use super::entry::{Entry, Source};
use super::{Spec, quote};

const MAX_PART_BYTES: usize = 255;
const MAX_PATH_BYTES: usize = 1024;
pub const MAX_DEPTH: usize = 32;
/// Kubelet's own bound is the kernel's 4,096 bytes, less the path of the volume on the node.
const MAX_ITEM_BYTES: usize = 3072;
const MAX_ITEM_DEPTH: usize = 256;
/// Of the objects of one projected volume, so that an Event stays readable.
const MAX_NAMED: usize = 4;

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

/// The paths of a volume that are taken so far, each with the entry that took it.
///
/// Its methods take paths that have been through [`clean`].
#[derive(Default)]
pub struct TakenPaths<'a> {
    /// The paths that are files.
    pub files: BTreeMap<String, &'a Entry>,
    /// The paths that are directories. That includes every parent of a path that is taken, but not the volume's root.
    pub directories: BTreeMap<String, &'a Entry>,
}

/// A path that two entries both claim.
pub struct Collision<'a> {
    path: String,
    first: &'a Entry,
    second: &'a Entry,
    /// Whether the second wants a directory where the first has a file. If not, both want the same.
    is_in_the_way: bool,
}

impl<'a> TakenPaths<'a> {
    /// Takes a path for a file, and its parents for directories. Fails if the path is taken, or a parent is a file.
    pub fn add_file(&mut self, path: &str, entry: &'a Entry) -> Result<(), Collision<'a>> {
        if let Some(other) = self.files.get(path) {
            return Err(Collision::twice(path, other, entry));
        }
        if let Some(other) = self.directories.get(path) {
            return Err(Collision { is_in_the_way: true, ..Collision::twice(path, entry, other) });
        }
        self.add_directory(parent(path), entry)?;
        self.files.insert(path.to_owned(), entry);
        Ok(())
    }

    /// Takes a path and its parents for directories, which entries may share. Fails if any of them is a file.
    pub fn add_directory(&mut self, path: &str, entry: &'a Entry) -> Result<(), Collision<'a>> {
        if path.is_empty() || self.directories.contains_key(path) {
            return Ok(());
        }
        if let Some(other) = self.files.get(path) {
            return Err(Collision { is_in_the_way: true, ..Collision::twice(path, other, entry) });
        }
        self.add_directory(parent(path), entry)?;
        self.directories.insert(path.to_owned(), entry);
        Ok(())
    }
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

impl<'a> Collision<'a> {
    pub fn twice(path: &str, first: &'a Entry, second: &'a Entry) -> Self {
        Self { path: path.to_owned(), first, second, is_in_the_way: false }
    }

    /// Names both entries, and the objects that they lay out. `spec` knows the objects behind built-in volumes.
    pub fn message(&self, spec: Option<&Spec>) -> String {
        let [first, second] = [self.first, self.second].map(|entry| match &entry.source {
            Source::Object(object) => format!("{} ({object})", entry.origin),
            Source::Volume { name, .. } => {
                let objects = spec.and_then(|spec| spec.built_in(name)).map(|volume| volume.objects());
                let objects = objects.iter().flatten().take(MAX_NAMED).map(|object| format!(", {object}"));
                format!("{} (the volume {name:?}{})", entry.origin, String::from_iter(objects))
            }
            _ => entry.origin.to_string(),
        });
        let path = quote(if self.path.is_empty() { "." } else { &self.path });
        match self.is_in_the_way {
            true => format!("the path {path} is a file for {first} but a directory for {second}: change one of them"),
            false => format!("the path {path} comes from both {first} and {second}: change one of them"),
        }
    }
}
