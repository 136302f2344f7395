//! Looks up the values that a volume refers to, and checks that everything a snapshot requires is present.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::sources::{Details, Problem, Sources};
use super::{downward, otel};
use crate::reference::{Field, Filter, FilterBudget, FilterFault, PodValue, Reference, Subject, Whose};
use crate::source::{self, Chain, Content, Fact, Node, ObjectName, Owner};
use crate::spec::{Entry, Source, Spec, StoredTemplate};
use crate::syntax::quote;

/// The maximum number of items that one message lists, to keep Events readable. It equals the default limit on objects
/// per volume.
const MAX_LISTED: usize = 64;

/// Looks up values in the sources of one volume. `node` and `chain` hold real data only if the volume needs them.
pub struct Resolver<'a> {
    pub sources: Sources<'a>,
    pub node: &'a Node,
    pub chain: &'a Chain,
    spec: &'a Spec,
    details: Details<'a>,
    pod_owner: Owner,
    node_owner: Owner,
    /// The pod's labels and annotations in kubelet's format. Each is formatted once, however many files use it.
    labels: OnceCell<Content>,
    annotations: OnceCell<Content>,
    /// The values of `${ownerReferences}` and `${otel}`. Each is formatted once, however many files use it.
    references: OnceCell<Content>,
    otel: OnceCell<Content>,
    filter_budget: FilterBudget,
    /// For each built-in volume, the required objects and keys that are missing, up to [`MAX_LISTED`]. If anything is
    /// missing, kubelet writes none of the volume's files.
    lacking: BTreeMap<&'a str, Vec<Absent<'a>>>,
}

pub enum Value<'a> {
    /// Bytes that a file can share, such as a key of an object.
    Shared(Content),
    Text(&'a str),
    Filtered(Vec<u8>),
}

impl Value<'_> {
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Shared(content) => content.bytes(),
            Self::Text(text) => text.as_bytes(),
            Self::Filtered(bytes) => bytes,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Absent<'a> {
    Object(&'a ObjectName),
    Key(&'a ObjectName, &'a str),
    Label(&'a str),
    Controller,
    Top(Option<&'a str>),
    VolumeFile(&'a str, &'a str),
    PodLabel(&'a str),
    PodAnnotation(&'a str),
    Fact(&'a Fact),
    /// The JSON in a value has nothing at this pointer.
    Field(ValueName<'a>, &'a str),
}

impl fmt::Display for Absent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(name) => write!(f, "{name} does not exist"),
            Self::Key(name, key) => write!(f, "the key {} of {name} does not exist", quote(key)),
            Self::VolumeFile(name, path) => write!(f, "the file {} of the volume {name:?} does not exist", quote(path)),
            Self::PodLabel(key) => write!(f, "the label {} does not exist on the pod", quote(key)),
            Self::PodAnnotation(key) => write!(f, "the annotation {} does not exist on the pod", quote(key)),
            Self::Label(key) => write!(f, "the label {key:?} does not exist on the node"),
            Self::Fact(Fact::ClusterName) => write!(f, "the cluster's name (the chart's clusterName) does not exist"),
            Self::Fact(Fact::TopReplicas) => write!(f, "the spec.replicas of the pod's top controller does not exist"),
            Self::Fact(fact) if fact.is_of_node() => write!(f, "${{{fact}}} does not exist on the node"),
            Self::Fact(fact) => write!(f, "${{{fact}}} does not exist"),
            Self::Field(value, pointer) => write!(f, "the field {} of {value} does not exist", quote(pointer)),
            Self::Controller => write!(f, "the pod's controller does not exist"),
            Self::Top(None) => write!(f, "the pod's top controller does not exist"),
            Self::Top(Some(reason)) => write!(f, "the pod's top controller does not exist ({reason})"),
        }
    }
}

/// The name by which an error message refers to a reference's value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum ValueName<'a> {
    Key(&'a ObjectName, &'a str),
    VolumeFile(&'a str, &'a str),
    Other,
}

impl<'a> ValueName<'a> {
    pub fn of(subject: &'a Subject) -> Self {
        match subject {
            Subject::Key(name, key) => Self::Key(name, key),
            Subject::VolumeFile(name, path) => Self::VolumeFile(name, path),
            _ => Self::Other,
        }
    }
}

impl fmt::Display for ValueName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Key(name, key) => write!(f, "the key {key:?} of {name}"),
            Self::VolumeFile(name, path) => write!(f, "the file {} of the volume {name:?}", quote(path)),
            Self::Other => f.write_str("a label, an annotation or an owner"),
        }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(spec: &'a Spec, sources: Sources<'a>, details: Details<'a>, node: &'a Node, chain: &'a Chain) -> Self {
        let owner = |kind: &str, name: &str, uid: &str| Owner {
            api_version: "v1".to_owned(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
        };
        let pod_owner = owner("Pod", &sources.pod.name, &sources.pod.version.uid);
        let node_owner = owner("Node", &node.name, &node.version.uid);
        let mut lacking = BTreeMap::new();
        for name in spec.source_volumes() {
            let required = built_in_entries(spec, name).iter().filter(|entry| !entry.optional);
            lacking.entry(name).or_insert_with(|| {
                required.filter_map(|entry| absent_data(&sources, entry)).take(MAX_LISTED).collect()
            });
        }
        let (labels, annotations, references, otel, filter_budget) = Default::default();
        Self {
            sources,
            node,
            chain,
            spec,
            details,
            pod_owner,
            node_owner,
            labels,
            annotations,
            references,
            otel,
            filter_budget,
            lacking,
        }
    }

    pub fn owner(&self, whose: Whose) -> Option<&Owner> {
        match whose {
            Whose::Pod => Some(&self.pod_owner),
            Whose::Node => Some(&self.node_owner),
            Whose::Controller => source::controller(&self.sources.pod.owner_references).map(|found| &found.owner),
            Whose::Top => self.chain.items.last().filter(|_| self.chain.broken.is_none()),
        }
    }

    pub fn value<'s>(&'s self, subject: &'s Subject) -> Result<Value<'s>, Absent<'s>> {
        match subject {
            Subject::Label(key) => self.node.label(key).map(Value::Text).ok_or(Absent::Label(key)),
            Subject::Fact(fact) => {
                let facts = if fact.is_of_node() { &self.node.facts } else { &self.sources.facts.values };
                facts.get(fact).map(|value| Value::Text(value)).ok_or(Absent::Fact(fact))
            }
            Subject::Otel => {
                let Self { sources, details, node, chain, .. } = self;
                let write = || {
                    otel::resource_attributes(sources.pod, &details.pod.namespace, node, chain, &sources.facts.values)
                };
                Ok(Value::Shared(self.otel.get_or_init(|| Content::new(write())).clone()))
            }
            Subject::Key(name, key) => key_of(&self.sources, name, key).cloned().map(Value::Shared),
            Subject::Pod(value) => self.pod_value(value),
            Subject::OwnerReferences => {
                let write = || Content::new(crate::render::snapshot::json_line(&self.sources.pod.owner_references));
                Ok(Value::Shared(self.references.get_or_init(write).clone()))
            }
            Subject::VolumeFile(name, path) => {
                if let Some(absent) = self.lacking(name).first() {
                    return Err(*absent);
                }
                let found = built_in_entries(self.spec, name).iter().rev().find_map(|entry| match &entry.source {
                    Source::Object(object) => key_of(&self.sources, object, path).ok().cloned(),
                    _ if entry.path == *path => self.item(entry),
                    _ => None,
                });
                found.map(Value::Shared).ok_or(Absent::VolumeFile(name, path))
            }
            Subject::Owner(whose, field) => {
                let owner = self.owner(*whose).ok_or(match whose {
                    Whose::Top => Absent::Top(self.chain.broken.as_ref().map(|broken| broken.reason.as_str())),
                    _ => Absent::Controller,
                })?;
                Ok(Value::Text(match field {
                    Field::Name => &owner.name,
                    Field::Kind => &owner.kind,
                    Field::Uid => &owner.uid,
                    Field::ApiVersion => &owner.api_version,
                }))
            }
        }
    }

    /// Returns the value of a reference after its filters. The inner error means that the value is absent, and the
    /// outer error means that a filter failed.
    ///
    /// Set `is_secret` if the reference's own text may come from a Secret. The outer error then does not name the
    /// value.
    pub fn filtered<'s>(
        &'s self,
        entry: &Entry,
        reference: &'s Reference,
        is_secret: bool,
    ) -> Result<Result<Value<'s>, Absent<'s>>, Problem> {
        let value = match self.value(&reference.subject) {
            Ok(value) if !reference.filters.is_empty() => value,
            unfiltered => return Ok(unfiltered),
        };
        let name = ValueName::of(&reference.subject);
        match Filter::apply(&reference.filters, value.bytes(), &self.filter_budget) {
            Ok(bytes) => Ok(Ok(Value::Filtered(bytes.into_owned()))),
            Err(FilterFault::NoField(pointer)) => Ok(Err(Absent::Field(name, pointer))),
            Err(FilterFault::Unfit(fault)) => {
                let name = if is_secret { "a value that the entry refers to".to_owned() } else { name.to_string() };
                Err(Problem::Invalid(format!("{}: {name} {fault}", entry.place())))
            }
        }
    }

    fn pod_value<'s>(&'s self, value: &'s PodValue) -> Result<Value<'s>, Absent<'s>> {
        let Details { pod, allocatable } = self.details;
        Ok(Value::Shared(match value {
            PodValue::Namespace => return Ok(Value::Text(&pod.namespace)),
            PodValue::ServiceAccount => return Ok(Value::Text(&pod.service_account)),
            PodValue::Labels => self.labels.get_or_init(|| downward::pairs(&pod.labels)).clone(),
            PodValue::Label(key) => pod.labels.get(key).ok_or(Absent::PodLabel(key))?.clone(),
            PodValue::Annotations => self.annotations.get_or_init(|| downward::pairs(&pod.annotations)).clone(),
            PodValue::Annotation(key) => pod.annotations.get(key).ok_or(Absent::PodAnnotation(key))?.clone(),
            PodValue::Resource(field) => downward::resource(field, pod, allocatable),
        }))
    }

    fn lacking(&self, volume: &str) -> &[Absent<'a>] {
        self.lacking.get(volume).map_or(&[], Vec::as_slice)
    }

    /// Returns the content of one item of a built-in volume, or `None` if the item produces no file.
    fn item(&self, entry: &Entry) -> Option<Content> {
        let Reference { subject, default, .. } = reference_of(entry)?;
        match self.value(subject) {
            Ok(Value::Shared(content)) => Some(content),
            Ok(other) => Some(Content::new(other.bytes().to_vec())),
            Err(_) => default.clone().map(Content::new),
        }
    }

    /// Returns the content and the mode of each file of a built-in volume, keyed by its path in that volume.
    pub fn built_in_files(&self, name: &str) -> BTreeMap<&'a str, (Content, u32)> {
        let mut files = BTreeMap::new();
        let mut objects_done = BTreeSet::new();
        // The last entry for a path wins. Iterating backwards means that an object which is projected many times needs
        // to be processed only once.
        for entry in built_in_entries(self.spec, name).iter().rev() {
            let mut add = |path, content| _ = files.entry(path).or_insert((content, entry.access.mode));
            match &entry.source {
                Source::Object(object) if objects_done.insert(object) => {
                    let data = self.sources.objects.get(object).into_iter().flat_map(|object| &object.data);
                    data.for_each(|(key, content)| add(key.as_str(), content.clone()));
                }
                _ => self.item(entry).into_iter().for_each(|content| add(entry.path.as_str(), content)),
            }
        }
        files
    }

    /// Returns the entries that go into the snapshot, which excludes optional entries whose sources are missing.
    /// `as_content` converts a `template` entry into the equivalent `content` entry.
    pub fn present(
        &self,
        mut as_content: impl FnMut(&Entry, &StoredTemplate) -> Result<Option<Entry>, Problem>,
    ) -> Result<Vec<Cow<'a, Entry>>, Problem> {
        let spec = self.spec;
        let mut present = Vec::with_capacity(spec.entries().len());
        let mut missing = BTreeSet::new();
        for entry in spec.entries() {
            let absent = self.absent(entry)?;
            match &entry.source {
                _ if !absent.is_empty() => missing.extend(absent.into_iter().filter(|_| !entry.optional)),
                Source::Template(stored) => present.extend(as_content(entry, stored)?.map(Cow::Owned)),
                _ => present.push(Cow::Borrowed(entry)),
            }
        }
        if !missing.is_empty() {
            let them = if missing.len() == 1 { "it" } else { "them" };
            let is_built_in = |absent| self.lacking.values().any(|lacking| lacking.contains(absent));
            let how = match missing.iter().take(MAX_LISTED).all(is_built_in) {
                true => "optional: true in the built-in volume",
                false => "a trailing ? in a list, optional: true or a :-default in files or env",
            };
            let missing = listed(missing.iter(), "; ");
            return Err(Problem::Missing(format!("{missing}: create {them}, or make {them} optional ({how})")));
        }
        self.matched(spec)?;
        Ok(present)
    }

    fn absent<'s>(&'s self, entry: &'s Entry) -> Result<Vec<Absent<'s>>, Problem> {
        let mut absent = Vec::new();
        match &entry.source {
            Source::Object(name) if !self.sources.objects.contains_key(name) => absent.push(Absent::Object(name)),
            Source::Volume { name, .. } => absent.extend(self.lacking(name)),
            other => {
                for reference in other.typed_text().iter().flat_map(|text| text.references()) {
                    absent.extend(self.lacks(entry, reference, false)?);
                }
            }
        }
        Ok(absent)
    }

    /// Returns what is missing, if the reference's value is absent and the reference has no default. See
    /// [`Resolver::filtered`] for `is_secret`.
    pub fn lacks<'s>(
        &'s self,
        entry: &Entry,
        reference: &'s Reference,
        is_secret: bool,
    ) -> Result<Option<Absent<'s>>, Problem> {
        if let Some(broken) = self.chain.broken.as_ref().filter(|it| it.forbidden && reference.subject.is_of_top()) {
            return Err(Problem::top_forbidden(broken));
        }
        Ok(self.filtered(entry, reference, is_secret)?.err().filter(|_| reference.default.is_none()))
    }

    fn matched(&self, spec: &Spec) -> Result<(), Problem> {
        let Some(key) = &spec.match_annotation else { return Ok(()) };
        let existing = spec.all_objects().filter_map(|name| Some((name, self.sources.objects.get(name)?)));
        let values: Vec<_> = existing.map(|(name, object)| (name, object.annotations.get(key))).collect();
        let lacking: Vec<_> = values.iter().filter(|(_, value)| value.is_none()).map(|(name, _)| name).collect();
        let fault = if !lacking.is_empty() {
            format!("is absent or empty on {}", listed(lacking.iter(), ", "))
        } else if values.windows(2).any(|pair| pair[0].1 != pair[1].1) {
            format!("differs between {}", listed(values.iter().map(|(name, _)| name), ", "))
        } else {
            return Ok(());
        };
        Err(Problem::Unmatched(format!(
            "the objects do not match: the matchAnnotation {} {fault}: give each the same value, in the same write as \
             its data",
            quote(key)
        )))
    }
}

fn built_in_entries<'a>(spec: &'a Spec, name: &str) -> &'a [Entry] {
    spec.built_in(name).map_or(&[], |volume| &volume.entries)
}

/// Returns the single reference in an item of a built-in volume, or `None` if the entry is a whole object.
fn reference_of(entry: &Entry) -> Option<&Reference> {
    if let Source::Content(template) = &entry.source { template.references().next() } else { None }
}

fn key_of<'a>(sources: &Sources<'a>, name: &'a ObjectName, key: &'a str) -> Result<&'a Content, Absent<'a>> {
    sources.objects.get(name).ok_or(Absent::Object(name))?.data.get(key).ok_or(Absent::Key(name, key))
}

/// Returns the missing object or key of an entry of a built-in volume. Values that come from the pod are never missing.
fn absent_data<'a>(sources: &Sources<'a>, entry: &'a Entry) -> Option<Absent<'a>> {
    match (&entry.source, reference_of(entry).map(|reference| &reference.subject)) {
        (Source::Object(name), _) if !sources.objects.contains_key(name) => Some(Absent::Object(name)),
        (_, Some(Subject::Key(name, key))) => key_of(sources, name, key).err(),
        _ => None,
    }
}

fn listed(items: impl ExactSizeIterator<Item = impl fmt::Display>, separator: &str) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let mut texts: Vec<_> = items.take(MAX_LISTED).map(|item| item.to_string()).collect();
    if more > 0 {
        texts.push(format!("and {more} more"));
    }
    texts.join(separator)
}
