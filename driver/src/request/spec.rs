//! What a volume asks for. Every attribute comes down to a list of entries, so one renderer serves them all.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Subject, Template, Whose};
use crate::source::ObjectName;

const DEFAULT_MODE: u32 = 0o644;

/// When a container sees a new snapshot.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Refresh {
    #[default]
    OnRestart,
    Live,
    Never,
}

impl fmt::Display for Refresh {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OnRestart => "onRestart",
            Self::Live => "live",
            Self::Never => "never",
        })
    }
}

/// A volume's attributes, validated.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Spec {
    pub refresh: Refresh,
    pub match_annotation: Option<String>,
    entries: Vec<Entry>,
    objects: BTreeSet<ObjectName>,
    needs_pod: bool,
    needs_node: bool,
    needs_chain: bool,
}

impl Spec {
    pub(super) fn new(refresh: Refresh, match_annotation: Option<String>, entries: Vec<Entry>) -> Self {
        let mut objects = BTreeSet::new();
        let (mut needs_pod, mut needs_node, mut needs_chain) = (false, false, false);
        for entry in &entries {
            match &entry.source {
                Source::Directory => {}
                Source::Object(name) => drop(objects.insert(name.clone())),
                Source::Owners(OwnersFile::Node) | Source::LabelsJson(_) | Source::OtherLabels => needs_node = true,
                Source::Owners(OwnersFile::Chain | OwnersFile::Top) => needs_chain = true,
                Source::Owners(_) => needs_pod = true,
                Source::Content(template) => {
                    for reference in template.references() {
                        match &reference.subject {
                            Subject::Key(name, _) => drop(objects.insert(name.clone())),
                            Subject::Label(_) | Subject::Owner(Whose::Node, _) => needs_node = true,
                            Subject::Owner(Whose::Top, _) => needs_chain = true,
                            Subject::Owner(Whose::Pod | Whose::Controller, _) => needs_pod = true,
                        }
                    }
                }
            }
        }
        needs_pod |= needs_chain;
        Self { refresh, match_annotation, entries, objects, needs_pod, needs_node, needs_chain }
    }

    pub fn entries(&self) -> &[Entry] {
        &self.entries
    }

    /// About how much memory this holds. With YAML aliases, that can be hundreds of times the attributes' size.
    pub fn held_bytes(&self) -> u64 {
        let source = |source: &Source| match source {
            Source::Content(template) => template.held_bytes(),
            Source::Object(object) => object.name.len(),
            Source::LabelsJson(Labels::Only(keys)) => keys.iter().map(|key| size_of::<String>() + key.len()).sum(),
            _ => 0,
        };
        let entries = self.entries.iter().map(|entry| entry.path.len() + source(&entry.source));
        (self.entries.capacity() * size_of::<Entry>() + entries.sum::<usize>()) as u64
    }

    /// Every Secret and ConfigMap that is named anywhere, optional or not.
    pub fn objects(&self) -> &BTreeSet<ObjectName> {
        &self.objects
    }

    /// Whether any bytes come from the pod's own metadata.
    pub fn needs_pod(&self) -> bool {
        self.needs_pod
    }

    pub fn needs_node(&self) -> bool {
        self.needs_node
    }

    pub fn needs_chain(&self) -> bool {
        self.needs_chain
    }
}

/// A file, or a directory and the files that a source puts in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Relative and clean. It is empty for the volume's root.
    pub path: String,
    pub source: Source,
    /// Left out while anything that it names is absent.
    pub optional: bool,
    pub access: Access,
    pub origin: Origin,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Source {
    Directory,
    /// A directory with a file for each key.
    Object(ObjectName),
    /// A directory with a file for each label that has no entry of its own.
    OtherLabels,
    Content(Template),
    Owners(OwnersFile),
    LabelsJson(Labels),
}

impl Source {
    pub fn is_directory(&self) -> bool {
        matches!(self, Self::Directory | Self::Object(_) | Self::OtherLabels)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OwnersFile {
    References,
    Controller,
    Pod,
    Node,
    Chain,
    Top,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Labels {
    All,
    Only(BTreeSet<String>),
}

/// Where the pod's author asked for an entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
}

impl Default for Access {
    fn default() -> Self {
        Self { mode: DEFAULT_MODE, uid: None, gid: None }
    }
}

impl Access {
    /// The file's user and group, with the pod's standing in for those that are not set.
    pub fn owner(&self, run_as_user: Option<u32>, fs_group: Option<u32>) -> (u32, u32) {
        let only_owner_reads = self.mode & 0o444 == 0o400;
        (self.uid.or(run_as_user.filter(|_| only_owner_reads)).unwrap_or(0), self.gid.or(fs_group).unwrap_or(0))
    }
}
