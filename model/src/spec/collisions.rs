//! Finds the entries of a volume that claim the same path.

use std::collections::BTreeMap;

use super::entry::{Entry, Source};
use super::volume::Spec;
use crate::syntax::quote;

/// The maximum number of a projected volume's objects that one message names, to keep Events readable.
const MAX_NAMED: usize = 4;

/// The paths of a volume that have been claimed so far, each with the entry that claimed it.
///
/// Its methods take paths that have been through `paths::clean`.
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
    /// True if `second` needs a directory where `first` has a file. Otherwise both entries produce the same path.
    is_in_the_way: bool,
}

impl<'a> TakenPaths<'a> {
    /// Claims a path as a file, and its parents as directories. Fails if the path is taken, or if a parent is a file.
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

    /// Claims a path and its parents as directories, which entries may share. Fails if any of these paths is a file.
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

    /// Returns an error message that names both entries and their objects. `spec` is used to look up the objects in
    /// built-in volumes.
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
