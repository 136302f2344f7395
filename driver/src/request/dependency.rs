//! What a volume's files are made from. The one set decides what the driver reads, and which changes wake the volume.

use std::collections::BTreeSet;

use super::entry::{Entry, Labels, OwnersFile, Source};
use super::template::{Subject, Whose};
use crate::source::{Node, ObjectName, Pod};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Dependency {
    Object(ObjectName),
    PodIdentity,
    /// The pod's `ownerReferences`.
    PodOwners,
    /// The controllers above the pod, which are read again when its references change.
    Chain,
    NodeIdentity,
    NodeLabel(String),
    EveryNodeLabel,
}

/// Everything that one volume depends on. No `match` here has a catch-all arm, so a new kind of source does not
/// compile until it says what it depends on, and a new dependency until it says which changes matter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Dependencies {
    all: BTreeSet<Dependency>,
    /// The objects among `all`, in the form that `Spec::objects` lends out.
    objects: BTreeSet<ObjectName>,
}

impl Dependencies {
    pub fn of(entries: &[Entry]) -> Self {
        let all: BTreeSet<_> = entries.iter().flat_map(|entry| of_source(&entry.source)).collect();
        let objects = all.iter().filter_map(|one| if let Dependency::Object(name) = one { Some(name) } else { None });
        Self { objects: objects.cloned().collect(), all }
    }

    pub fn objects(&self) -> &BTreeSet<ObjectName> {
        &self.objects
    }

    pub fn on_pod(&self) -> bool {
        self.all.iter().any(|dependency| dependency.provider() == Provider::Pod)
    }

    pub fn on_node(&self) -> bool {
        self.all.iter().any(|dependency| dependency.provider() == Provider::Node)
    }

    pub fn on_chain(&self) -> bool {
        self.all.contains(&Dependency::Chain)
    }

    /// Whether this change of the pod can change the volume's files.
    pub fn pod_differs(&self, old: &Pod, new: &Pod) -> bool {
        self.all.iter().any(|dependency| match dependency {
            Dependency::PodOwners | Dependency::Chain => old.owner_references != new.owner_references,
            // A volume is tied to one UID, and a pod cannot be renamed.
            Dependency::PodIdentity => false,
            Dependency::Object(_)
            | Dependency::NodeIdentity
            | Dependency::NodeLabel(_)
            | Dependency::EveryNodeLabel => false,
        })
    }

    /// Whether this change of the Node can change the volume's files.
    pub fn node_differs(&self, old: &Node, new: &Node) -> bool {
        self.all.iter().any(|dependency| match dependency {
            Dependency::NodeIdentity => old.version.uid != new.version.uid,
            Dependency::NodeLabel(key) => old.labels.get(key) != new.labels.get(key),
            Dependency::EveryNodeLabel => old.labels != new.labels,
            Dependency::Object(_) | Dependency::PodIdentity | Dependency::PodOwners | Dependency::Chain => false,
        })
    }
}

/// The API object whose changes a dependency follows.
#[derive(PartialEq)]
enum Provider {
    Object,
    Pod,
    Node,
}

impl Dependency {
    fn provider(&self) -> Provider {
        match self {
            Self::Object(_) => Provider::Object,
            Self::PodIdentity | Self::PodOwners | Self::Chain => Provider::Pod,
            Self::NodeIdentity | Self::NodeLabel(_) | Self::EveryNodeLabel => Provider::Node,
        }
    }
}

fn of_source(source: &Source) -> Vec<Dependency> {
    match source {
        Source::Directory => Vec::new(),
        Source::Object(name) => vec![Dependency::Object(name.clone())],
        Source::OtherLabels | Source::LabelsJson(Labels::All) => vec![Dependency::EveryNodeLabel],
        Source::LabelsJson(Labels::Only(keys)) => keys.iter().cloned().map(Dependency::NodeLabel).collect(),
        Source::Owners(OwnersFile::References | OwnersFile::Controller) => vec![Dependency::PodOwners],
        Source::Owners(OwnersFile::Pod) => vec![Dependency::PodIdentity],
        Source::Owners(OwnersFile::Node) => vec![Dependency::NodeIdentity],
        Source::Owners(OwnersFile::Chain | OwnersFile::Top) => vec![Dependency::Chain],
        Source::Content(template) => template.references().map(|reference| of_subject(&reference.subject)).collect(),
    }
}

fn of_subject(subject: &Subject) -> Dependency {
    match subject {
        Subject::Key(name, _) => Dependency::Object(name.clone()),
        Subject::Label(key) => Dependency::NodeLabel(key.clone()),
        Subject::Owner(Whose::Pod, _) => Dependency::PodIdentity,
        Subject::Owner(Whose::Controller, _) => Dependency::PodOwners,
        Subject::Owner(Whose::Top, _) => Dependency::Chain,
        Subject::Owner(Whose::Node, _) => Dependency::NodeIdentity,
    }
}
