//! The inputs that a volume's files depend on. The same set decides what the driver reads and which changes trigger a
//! refresh.

use std::collections::BTreeSet;

use super::entry::{Entry, Labels, OwnersFile, Source};
use super::template::Template;
use super::uses::{FactScheme, Use};
use crate::policy::{INSTANCE_TYPE, REGION, ZONE};
use crate::reference::{PodValue, Subject, Whose};
use crate::source::{Amounts, Fact, Node, ObjectName, Pod, PodDetails};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Dependency {
    Object(ObjectName),
    PodIdentity,
    /// The pod's `ownerReferences`.
    PodOwners,
    /// The controllers above the pod, which are read again when its references change.
    Chain,
    PodLabel(String),
    EveryPodLabel,
    PodAnnotation(String),
    EveryPodAnnotation,
    /// The requests and limits of the pod's containers, which a resize changes.
    PodResources,
    NodeIdentity,
    NodeLabel(String),
    /// The labels that `topology: all` includes.
    EveryNodeLabel,
    /// The node labels that pods may read by name, but that `topology: all` does not include.
    EveryNamedNodeLabel,
    /// The node's allocatable resources, which are the default for a limit that a container does not set.
    NodeAllocatable,
    NodeFact(Fact),
    /// Every fact of the Node that pods may read, apart from its annotations.
    EveryNodeFact,
    EveryNodeAnnotation,
    NamespaceUid,
    NamespaceLabels,
    ClusterUid,
    TopReplicas,
}

/// The facts that a volume needs from sources other than its pod and its Node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FactNeeds {
    pub namespace_uid: bool,
    pub namespace_labels: bool,
    pub cluster_uid: bool,
    pub top_replicas: bool,
}

/// Everything that one volume depends on.
///
/// No `match` in this file has a catch-all arm. So a new kind of source does not compile until its dependencies are
/// declared, and a new dependency does not compile until the changes that affect it are declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dependencies {
    /// The dependencies, without duplicates. Most volumes have one or two, and a set would use ten times the memory.
    all: Box<[Dependency]>,
    /// The objects among `all` that the attributes name.
    objects: BTreeSet<ObjectName>,
    /// The objects among `all` that only a built-in volume names.
    built_in_objects: BTreeSet<ObjectName>,
}

impl Dependencies {
    /// Collects the dependencies of `entries`. `built_in` holds the entries of the built-in volumes that `entries`
    /// refer to.
    pub fn of<'a>(entries: &[Entry], built_in: impl IntoIterator<Item = &'a Entry>) -> Self {
        let objects_in = |all: &BTreeSet<Dependency>| -> BTreeSet<_> {
            all.iter()
                .filter_map(|one| if let Dependency::Object(name) = one { Some(name.clone()) } else { None })
                .collect()
        };
        let mut all: BTreeSet<_> = entries.iter().flat_map(|entry| of_source(&entry.source)).collect();
        let objects = objects_in(&all);
        all.extend(built_in.into_iter().flat_map(|entry| of_source(&entry.source)));
        Self { built_in_objects: &objects_in(&all) - &objects, objects, all: all.into_iter().collect() }
    }

    pub fn objects(&self) -> &BTreeSet<ObjectName> {
        &self.objects
    }

    pub fn built_in_objects(&self) -> &BTreeSet<ObjectName> {
        &self.built_in_objects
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

    pub fn on_facts(&self) -> FactNeeds {
        FactNeeds {
            namespace_uid: self.all.contains(&Dependency::NamespaceUid),
            namespace_labels: self.all.contains(&Dependency::NamespaceLabels),
            cluster_uid: self.all.contains(&Dependency::ClusterUid),
            top_replicas: self.all.contains(&Dependency::TopReplicas),
        }
    }

    /// Whether this change of the pod can change the volume's files.
    pub fn pod_differs(&self, (old, was): (&Pod, &PodDetails), (new, is): (&Pod, &PodDetails)) -> bool {
        self.all.iter().any(|dependency| match dependency {
            Dependency::PodOwners | Dependency::Chain => old.owner_references != new.owner_references,
            Dependency::PodLabel(key) => was.labels.get(key) != is.labels.get(key),
            Dependency::EveryPodLabel => was.labels != is.labels,
            Dependency::PodAnnotation(key) => was.annotations.get(key) != is.annotations.get(key),
            Dependency::EveryPodAnnotation => was.annotations != is.annotations,
            Dependency::PodResources => was.resources != is.resources,
            // A volume is tied to one UID, and a pod cannot be renamed.
            Dependency::PodIdentity => false,
            Dependency::Object(_)
            | Dependency::NodeIdentity
            | Dependency::NodeLabel(_)
            | Dependency::EveryNodeLabel
            | Dependency::EveryNamedNodeLabel
            | Dependency::NodeAllocatable
            | Dependency::NodeFact(_)
            | Dependency::EveryNodeFact
            | Dependency::EveryNodeAnnotation
            | Dependency::NamespaceUid
            | Dependency::NamespaceLabels
            | Dependency::ClusterUid
            | Dependency::TopReplicas => false,
        })
    }

    /// Whether this change of the Node or of its allocatable resources can change the volume's files.
    pub fn node_differs(&self, (old, had): (&Node, &Amounts), (new, has): (&Node, &Amounts)) -> bool {
        let facts_differ = |annotations: bool| {
            let is_wanted = |(fact, _): &(&Fact, &String)| matches!(fact, Fact::NodeAnnotation(_)) == annotations;
            old.facts.iter().filter(is_wanted).ne(new.facts.iter().filter(is_wanted))
        };
        self.all.iter().any(|dependency| match dependency {
            Dependency::NodeIdentity => old.version.uid != new.version.uid,
            Dependency::NodeLabel(key) => old.label(key) != new.label(key),
            Dependency::EveryNodeLabel => old.labels != new.labels,
            Dependency::NodeAllocatable => had != has,
            Dependency::EveryNamedNodeLabel => old.named_labels != new.named_labels,
            Dependency::NodeFact(fact) => old.facts.get(fact) != new.facts.get(fact),
            Dependency::EveryNodeFact => facts_differ(false),
            Dependency::EveryNodeAnnotation => facts_differ(true),
            Dependency::Object(_)
            | Dependency::PodIdentity
            | Dependency::PodOwners
            | Dependency::Chain
            | Dependency::PodLabel(_)
            | Dependency::EveryPodLabel
            | Dependency::PodAnnotation(_)
            | Dependency::EveryPodAnnotation
            | Dependency::PodResources
            | Dependency::NamespaceUid
            | Dependency::NamespaceLabels
            | Dependency::ClusterUid
            | Dependency::TopReplicas => false,
        })
    }
}

/// The API object that provides a dependency's value.
#[derive(PartialEq)]
enum Provider {
    Object,
    Pod,
    Node,
    /// The namespace, the cluster or the top owner.
    Other,
}

impl Dependency {
    fn provider(&self) -> Provider {
        match self {
            Self::Object(_) => Provider::Object,
            Self::PodIdentity
            | Self::PodOwners
            | Self::Chain
            | Self::PodLabel(_)
            | Self::EveryPodLabel
            | Self::PodAnnotation(_)
            | Self::EveryPodAnnotation
            | Self::PodResources => Provider::Pod,
            Self::NodeIdentity
            | Self::NodeLabel(_)
            | Self::EveryNodeLabel
            | Self::EveryNamedNodeLabel
            | Self::NodeAllocatable
            | Self::NodeFact(_)
            | Self::EveryNodeFact
            | Self::EveryNodeAnnotation => Provider::Node,
            Self::NamespaceUid | Self::NamespaceLabels | Self::ClusterUid | Self::TopReplicas => Provider::Other,
        }
    }
}

fn of_source(source: &Source) -> Vec<Dependency> {
    match source {
        Source::Directory | Source::Volume { .. } => Vec::new(),
        Source::Object(name) => vec![Dependency::Object(name.clone())],
        Source::OtherLabels => vec![Dependency::EveryNodeLabel],
        Source::LabelsJson(Labels { has_all, keys }) => keys
            .iter()
            .cloned()
            .map(Dependency::NodeLabel)
            .chain(has_all.then_some(Dependency::EveryNodeLabel))
            .collect(),
        Source::Owners(OwnersFile::References | OwnersFile::Controller) => vec![Dependency::PodOwners],
        Source::Owners(OwnersFile::Pod) => vec![Dependency::PodIdentity],
        Source::Owners(OwnersFile::Node) => vec![Dependency::NodeIdentity],
        Source::Owners(OwnersFile::Chain | OwnersFile::Top) => vec![Dependency::Chain],
        Source::Content(text) | Source::Variable(text) => of_text(text).collect(),
        // The template's text can change at any time, so the volume depends on everything that the text is allowed to
        // refer to.
        Source::Template(stored) => {
            let labels = [Dependency::EveryNodeLabel, Dependency::EveryNamedNodeLabel];
            of_text(&stored.text).chain(stored.uses.iter().flat_map(of_use)).chain(labels).collect()
        }
    }
}

fn of_text(text: &Template) -> impl Iterator<Item = Dependency> {
    text.references().flat_map(|reference| of_subject(&reference.subject))
}

fn of_use(item: &Use) -> Vec<Dependency> {
    match item {
        Use::Object(name, _) => vec![Dependency::Object(name.clone())],
        // The built-in volume's own entries say what it depends on.
        Use::Volume(..) => Vec::new(),
        Use::Owners => vec![Dependency::PodOwners, Dependency::Chain, Dependency::NodeIdentity],
        Use::Pod => vec![Dependency::PodIdentity, Dependency::EveryPodLabel, Dependency::EveryPodAnnotation],
        Use::Fact(fact) => of_fact(fact),
        Use::Facts(FactScheme::Node) => vec![Dependency::EveryNodeFact],
        Use::Facts(FactScheme::NodeAnnotation) => vec![Dependency::EveryNodeAnnotation],
        Use::Facts(FactScheme::Namespace) => vec![Dependency::NamespaceUid],
        Use::Facts(FactScheme::NamespaceLabel) => vec![Dependency::NamespaceLabels],
        Use::Facts(FactScheme::Cluster) => vec![Dependency::NodeIdentity, Dependency::ClusterUid],
        Use::Otel => of_subject(&Subject::Otel),
    }
}

fn of_fact(fact: &Fact) -> Vec<Dependency> {
    match fact {
        Fact::NodeIp
        | Fact::NodeIps
        | Fact::NodeExternalIp
        | Fact::NodeProviderId
        | Fact::NodeAllocatable(_)
        | Fact::NodeAnnotation(_) => vec![Dependency::NodeFact(fact.clone())],
        Fact::NamespaceUid => vec![Dependency::NamespaceUid],
        Fact::NamespaceLabel(_) => vec![Dependency::NamespaceLabels],
        // The cluster's name is a setting of the node's driver, so the snapshot records the Node as its source.
        Fact::ClusterName => vec![Dependency::NodeIdentity],
        Fact::ClusterUid => vec![Dependency::ClusterUid],
        Fact::TopReplicas => vec![Dependency::Chain, Dependency::TopReplicas],
    }
}

fn of_subject(subject: &Subject) -> Vec<Dependency> {
    vec![match subject {
        Subject::Key(name, _) => Dependency::Object(name.clone()),
        Subject::Label(key) => Dependency::NodeLabel(key.clone()),
        Subject::Owner(Whose::Pod, _) | Subject::Pod(PodValue::ServiceAccount) => Dependency::PodIdentity,
        Subject::Owner(Whose::Controller, _) | Subject::OwnerReferences => Dependency::PodOwners,
        Subject::Owner(Whose::Top, _) => Dependency::Chain,
        Subject::Owner(Whose::Node, _) => Dependency::NodeIdentity,
        Subject::Pod(PodValue::Labels) => Dependency::EveryPodLabel,
        Subject::Pod(PodValue::Label(key)) => Dependency::PodLabel(key.clone()),
        Subject::Pod(PodValue::Annotations) => Dependency::EveryPodAnnotation,
        Subject::Pod(PodValue::Annotation(key)) => Dependency::PodAnnotation(key.clone()),
        Subject::Pod(PodValue::Resource(field)) if field.defaults_to_node() => {
            return vec![Dependency::PodResources, Dependency::NodeAllocatable];
        }
        Subject::Pod(PodValue::Resource(_)) => Dependency::PodResources,
        // The namespace never changes, and is the same for every pod that could share the volume's files.
        Subject::Pod(PodValue::Namespace) => return Vec::new(),
        // The built-in volume's own entries say what it depends on.
        Subject::VolumeFile(..) => return Vec::new(),
        Subject::Fact(fact) => return of_fact(fact),
        Subject::Otel => {
            let labels = [ZONE, REGION, INSTANCE_TYPE].map(|key| Dependency::NodeLabel(key.to_owned()));
            let identities =
                [Dependency::PodIdentity, Dependency::Chain, Dependency::NodeIdentity, Dependency::ClusterUid];
            return labels.into_iter().chain(identities).collect();
        }
    }]
}
