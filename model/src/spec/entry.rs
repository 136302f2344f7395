//! The entries into which every attribute is converted, so that one renderer can handle all attributes.

use std::collections::BTreeSet;
use std::fmt;

use super::stored_template::StoredTemplate;
use super::template::Template;
use crate::source::ObjectName;

const DEFAULT_MODE: u32 = 0o644;

/// One thing that a volume asks for: a file, a directory together with the files from one source, or a variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Entry {
    /// The normalised path, relative to the volume's root. Empty for the root itself. For a variable, this is its name.
    pub path: String,
    /// What goes at the path.
    pub source: Source,
    /// True if the entry is omitted, instead of blocking the snapshot, while anything that it refers to is absent.
    pub optional: bool,
    /// The mode and owner of the entry's files.
    pub access: Access,
    /// The attribute or `files` entry that asked for this entry, for use in error messages.
    pub origin: Origin,
}

impl Entry {
    /// Identifies the entry at the start of an error message, such as `files entry 2 ("app.yml")`.
    pub fn place(&self) -> String {
        format!("{} ({})", self.origin, crate::syntax::quote(&self.path))
    }

    /// Joins the entry's path and `inner`, which is relative to the entry's directory.
    pub fn below(&self, inner: &str) -> String {
        let slash = if self.path.is_empty() || inner.is_empty() { "" } else { "/" };
        format!("{}{slash}{inner}", self.path)
    }

    /// Returns the mode and owner of a file that this entry takes from a built-in volume. `mode` is the file's mode in
    /// that volume.
    pub fn access_of_built_in(&self, mode: u32, fs_group: Option<u32>) -> Access {
        if matches!(self.source, Source::Volume { has_mode: true, .. }) {
            return self.access;
        }
        // With an `fsGroup`, kubelet makes every file readable by its owner and its group. The owner is always root.
        let mode = if fs_group.is_some() { mode | 0o440 } else { mode };
        Access { mode, uid: self.access.uid.or(Some(0)), gid: self.access.gid }
    }
}

/// What an entry puts at its path.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// An empty directory.
    Directory,
    /// A directory with one file for each key of a Secret or ConfigMap.
    Object(ObjectName),
    /// A directory with one file for each node label that has no entry of its own.
    OtherLabels,
    /// A file of text and references.
    Content(Template),
    /// A file whose template is stored in a value, such as a key of a ConfigMap.
    Template(Box<StoredTemplate>),
    /// An environment variable with this value. It produces no file in the volume.
    Variable(Template),
    /// One of the files under `owners/`.
    Owners(OwnersFile),
    /// A file with these labels as one JSON object.
    LabelsJson(Labels),
    /// A directory with the files of one of the pod's built-in volumes.
    Volume {
        name: String,
        /// True if the attributes set a mode, which then overrides the built-in volume's modes.
        has_mode: bool,
    },
}

impl Source {
    /// Returns the text and references that are written directly in the attributes, if this source has any.
    pub fn typed_text(&self) -> Option<&Template> {
        match self {
            Self::Content(text) | Self::Variable(text) => Some(text),
            Self::Template(stored) => Some(&stored.text),
            Self::Directory
            | Self::Object(_)
            | Self::OtherLabels
            | Self::Owners(_)
            | Self::LabelsJson(_)
            | Self::Volume { .. } => None,
        }
    }

    /// Whether the entry's path is a directory, and not one file.
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::Object(_) | Self::OtherLabels | Self::Volume { .. })
    }
}

/// The files under `owners/`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OwnersFile {
    /// All of the pod's `ownerReferences`.
    References,
    /// The reference with `controller: true`.
    Controller,
    /// The pod itself, as an owner reference.
    Pod,
    /// The pod's Node, as an owner reference.
    Node,
    /// Every controller above the pod.
    Chain,
    /// The last controller of the chain.
    Top,
}

/// Which of the node's labels a volume has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Labels {
    /// Whether the volume has `topology: all`.
    pub has_all: bool,
    /// The keys that the volume names.
    pub keys: BTreeSet<String>,
}

/// Where the pod's author asked for an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    /// The attribute of this name.
    Attribute(&'static str),
    /// An entry of `files`, counted from 1.
    Files(usize),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Attribute(name) => write!(f, "the {name} attribute"),
            Self::Files(number) => write!(f, "files entry {number}"),
        }
    }
}

/// A file's mode and owner, as far as the attributes set them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Access {
    /// The permission bits, at most `0o777`.
    pub mode: u32,
    /// The user, if one is given.
    pub uid: Option<u32>,
    /// The group, if one is given.
    pub gid: Option<u32>,
}

impl Default for Access {
    fn default() -> Self {
        Self { mode: DEFAULT_MODE, uid: None, gid: None }
    }
}

impl Access {
    /// Returns the file's user and group. An unset group defaults to the pod's `fsGroup`. An unset user defaults to
    /// `runAsUser` if only the owner may read the file. Otherwise both default to root.
    pub fn owner(&self, run_as_user: Option<u32>, fs_group: Option<u32>) -> (u32, u32) {
        let only_owner_reads = self.mode & 0o444 == 0o400;
        (self.uid.or(run_as_user.filter(|_| only_owner_reads)).unwrap_or(0), self.gid.or(fs_group).unwrap_or(0))
    }
}
