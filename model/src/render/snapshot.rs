//! The output of rendering: a tree of files, and metadata that records where they came from.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::source::{Content, Digest, Digester, Version};
use crate::spec::Refresh;

/// The directory in a snapshot that is reserved for the driver.
pub const META_DIRECTORY: &str = "..meta";
/// The path of the file that holds a snapshot's [`Meta`].
pub const META_PATH: &str = "..meta/snapshot.json";
/// The `format` of [`Meta`].
pub const FORMAT: u32 = 1;

/// One file of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// The file's content.
    pub content: Content,
    /// The file's permission bits.
    pub mode: u32,
    /// The ID of the user who owns the file.
    pub uid: u32,
    /// The ID of the file's group.
    pub gid: u32,
}

/// The files of a snapshot by relative path, without `..meta`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// Every file, keyed by path.
    pub files: BTreeMap<String, File>,
    /// Every directory except the root. A parent sorts before its children.
    pub directories: BTreeSet<String>,
}

impl Tree {
    /// Returns a digest of the tree. Two trees have the same digest exactly when a container could not tell them apart.
    pub fn fingerprint(&self) -> Digest {
        let mut digester = Digester::default();
        digester.field(self.files.len().to_le_bytes());
        for (path, file) in &self.files {
            let access = [file.mode, file.uid, file.gid].map(u32::to_le_bytes);
            digester.field(path).digest(file.content.digest()).field(access.as_flattened());
        }
        for path in &self.directories {
            digester.field(path);
        }
        digester.finish()
    }
}

/// One API object that a snapshot was made from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SourceVersion {
    /// `Pod`, `Node`, `Namespace`, the kind of the top owner, `Secret` or `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// The object's UID, which distinguishes it from an earlier object with the same name.
    pub uid: String,
    /// The version that was rendered.
    pub resource_version: String,
    /// True if the volume keeps this object's data even after the object is deleted. A volume with `from` does this for
    /// an immutable object.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
}

impl SourceVersion {
    /// Creates a source version with `kept` set to false.
    pub fn new(kind: &str, name: &str, version: &Version) -> Self {
        let Version { uid, resource_version } = version.clone();
        Self { kind: kind.to_owned(), name: name.to_owned(), uid, resource_version, kept: false }
    }
}

/// The content of `..meta/snapshot.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    /// The [`FORMAT`] that the snapshot was written in.
    pub format: u32,
    /// The volume's refresh mode.
    pub refresh: Refresh,
    /// When the files were rendered, to the millisecond.
    pub taken_at: Timestamp,
    /// The snapshot's sources. The Pod, the Node, a Namespace and the top owner come first, each only if the files use
    /// it. They are followed by each Secret and ConfigMap that exists.
    pub sources: Vec<SourceVersion>,
}

/// All the files of one volume, made from one version of each source.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The files that the volume asked for.
    pub tree: Tree,
    /// When the files were rendered, and from which sources.
    pub meta: Meta,
}

impl Snapshot {
    /// Returns the file at [`META_PATH`]. It contains nothing secret, so it is readable by everyone regardless of the
    /// volume's `mode`.
    pub fn meta_file(&self) -> File {
        File { content: json(&self.meta), mode: 0o644, uid: 0, gid: 0 }
    }
}

/// The result of rendering: a snapshot, and the outputs that are not files of the volume.
#[derive(Clone, Debug)]
pub struct Rendered {
    pub snapshot: Snapshot,
    /// The file of variables, if the volume has `env`.
    pub variables: Option<File>,
    /// Problems to report to the pod that did not block the snapshot. There is at most one warning for each reason.
    pub warnings: Vec<Warning>,
}

/// A likely mistake that does not block a snapshot. A warning is posted as an Event, so it must not contain a value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    /// The Event's reason.
    pub reason: &'static str,
    /// The rest of the Event's message, which starts with the volume's name.
    pub message: String,
}

/// Serialises a value as one line of JSON with a trailing newline.
pub fn json(value: &impl Serialize) -> Content {
    Content::new(json_line(value) + "\n")
}

pub(crate) fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings, and maps with string keys, always serialise")
}
