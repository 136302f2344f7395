//! Renders a volume's sources into its files. No I/O.

mod downward;
mod encode;
mod env_file;
mod imprint;
mod mount_points;
mod render;
mod resolve;
mod sub_paths;
mod templates;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub(crate) use imprint::{Imprints, values_used};
pub(crate) use mount_points::add_mount_points;
pub use render::render;
pub(crate) use render::{read_chain, render_with};
pub(crate) use sub_paths::add_sub_paths;

use crate::limits::Exceeded;
use crate::request::Refresh;
use crate::source::{self, Content, Digest, Digester, Object, ObjectName};

/// The directory of a snapshot that is the driver's own.
pub const META_DIRECTORY: &str = "..meta";
/// Where a snapshot has its [`Meta`].
pub const META_PATH: &str = "..meta/snapshot.json";
/// The `format` of [`Meta`].
pub const FORMAT: u32 = 1;

/// One version of everything that a volume reads.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// The pod that has the volume.
    pub pod: &'a source::Pod,
    /// The pod's Node, if the volume needs it.
    pub node: Option<&'a source::Node>,
    /// The pod's controllers, if the volume needs them.
    pub chain: Option<&'a source::Chain>,
    /// Those that exist. The caller deals with those that the pod may not read.
    pub objects: &'a BTreeMap<ObjectName, Arc<Object>>,
    /// The `runAsUser` that the containers mounting the volume have in common.
    pub run_as_user: Option<u32>,
    /// The pod's `fsGroup`.
    pub fs_group: Option<u32>,
}

/// What a `downwardAPI` source and the references to the pod's own fields read, beyond [`Sources`].
#[derive(Clone, Copy)]
pub(crate) struct Details<'a> {
    pub pod: &'a source::PodDetails,
    /// What the pod's Node can allocate. Empty unless the volume needs the Node.
    pub allocatable: &'a source::Amounts,
}

/// One file of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// Its bytes.
    pub content: Content,
    /// Its permission bits.
    pub mode: u32,
    /// Its user.
    pub uid: u32,
    /// Its group.
    pub gid: u32,
}

/// The files of a snapshot by relative path, without `..meta`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tree {
    /// Every file.
    pub files: BTreeMap<String, File>,
    /// Every directory but the root, so that a parent sorts before what it holds.
    pub directories: BTreeSet<String>,
}

impl Tree {
    /// Equal for two trees exactly when a container could not tell them apart.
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
    /// `Pod`, `Node`, `Secret` or `ConfigMap`.
    pub kind: String,
    /// The object's name.
    pub name: String,
    /// Tells the object from an earlier one of that name.
    pub uid: String,
    /// The version that was rendered.
    pub resource_version: String,
    /// Whether the volume keeps this object even if it is deleted, as one with `from` does an immutable one.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub kept: bool,
}

/// The content of `..meta/snapshot.json`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Meta {
    /// The [`FORMAT`] that the snapshot was written in.
    pub format: u32,
    /// The volume's mode.
    pub refresh: Refresh,
    /// When the files were rendered, to the millisecond.
    pub taken_at: Timestamp,
    /// The Pod and the Node if any bytes come from them, then each object that exists.
    pub sources: Vec<SourceVersion>,
}

/// All the files of one volume, made from one version of each source.
#[derive(Clone, Debug)]
pub struct Snapshot {
    /// The files that the volume asked for.
    pub tree: Tree,
    /// Where they came from.
    pub meta: Meta,
}

impl Snapshot {
    /// The file at [`META_PATH`]. It holds nothing secret, so any user may read it, whatever the volume's mode.
    pub fn meta_file(&self) -> File {
        File { content: json(&self.meta), mode: 0o644, uid: 0, gid: 0 }
    }
}

/// A snapshot, with the part of it that is no file of the volume.
#[derive(Clone, Debug)]
pub(crate) struct Rendered {
    pub snapshot: Snapshot,
    /// The file of variables, if the volume has `env`.
    pub variables: Option<File>,
}

/// Why these sources make no snapshot. The text goes into Events, so it holds no value and no version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// Something that is required does not exist.
    #[error("{0}")]
    Missing(String),
    /// The driver may not read an owner that a reference needs.
    #[error("{0}")]
    Forbidden(String),
    /// The objects differ in the `matchAnnotation`.
    #[error("{0}")]
    Unmatched(String),
    /// A key collides with a path, or a value does not fit its encoding.
    #[error("{0}")]
    Invalid(String),
    /// The snapshot is over a limit per volume.
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

/// One line of JSON, with its newline.
fn json(value: &impl Serialize) -> Content {
    Content::new(json_line(value) + "\n")
}

fn json_line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("strings, and maps with string keys, always serialise")
}
