//! Looks up what a volume names, and decides whether its sources can make a snapshot at all.

use std::collections::BTreeSet;
use std::fmt;

use super::{Problem, Sources};
use crate::request::{Entry, Field, Source, Spec, Subject, Whose, quote};
use crate::source::{self, Chain, Content, Node, ObjectName, Owner};

/// Keeps an Event readable. It is as many objects as a volume has by default.
const MAX_LISTED: usize = 64;

/// The sources of one volume, with the node and the chain present if it needs them.
pub struct Resolver<'a> {
    pub sources: Sources<'a>,
    pub node: &'a Node,
    pub chain: &'a Chain,
    pod_owner: Owner,
    node_owner: Owner,
}

pub enum Value<'a> {
    /// A key of an object, which a file can share.
    Shared(&'a Content),
    Text(&'a str),
}

impl<'a> Value<'a> {
    pub fn bytes(&self) -> &'a [u8] {
        match self {
            Self::Shared(content) => content.bytes(),
            Self::Text(text) => text.as_bytes(),
        }
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub enum Absent<'a> {
    Object(&'a ObjectName),
    Key(&'a ObjectName, &'a str),
    Label(&'a str),
    Controller,
    Top(Option<&'a str>),
}

impl fmt::Display for Absent<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(name) => write!(f, "{name} does not exist"),
            Self::Key(name, key) => write!(f, "the key {key:?} of {name} does not exist"),
            Self::Label(key) => write!(f, "the label {key:?} does not exist on the node"),
            Self::Controller => write!(f, "the pod's controller does not exist"),
            Self::Top(None) => write!(f, "the pod's top controller does not exist"),
            Self::Top(Some(reason)) => write!(f, "the pod's top controller does not exist ({reason})"),
        }
    }
}

impl<'a> Resolver<'a> {
    pub fn new(sources: Sources<'a>, node: &'a Node, chain: &'a Chain) -> Self {
        let owner = |kind: &str, name: &str, uid: &str| Owner {
            api_version: "v1".to_owned(),
            kind: kind.to_owned(),
            name: name.to_owned(),
            uid: uid.to_owned(),
        };
        let pod_owner = owner("Pod", &sources.pod.name, &sources.pod.version.uid);
        Self { sources, node, chain, pod_owner, node_owner: owner("Node", &node.name, &node.version.uid) }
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
            Subject::Label(key) => self.node.labels.get(key).map(|value| Value::Text(value)).ok_or(Absent::Label(key)),
            Subject::Key(name, key) => {
                let object = self.sources.objects.get(name).ok_or(Absent::Object(name))?;
                object.data.get(key).map(Value::Shared).ok_or(Absent::Key(name, key))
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

    /// The entries that go into the snapshot: all but the optional ones that lack something.
    pub fn present<'s>(&self, spec: &'s Spec) -> Result<Vec<&'s Entry>, Problem> {
        let mut present = Vec::with_capacity(spec.entries().len());
        let mut missing = BTreeSet::new();
        for entry in spec.entries() {
            let absent = self.absent(entry)?;
            if absent.is_empty() {
                present.push(entry);
            } else if !entry.optional {
                missing.extend(absent);
            }
        }
        if !missing.is_empty() {
            let them = if missing.len() == 1 { "it" } else { "them" };
            return Err(Problem::Missing(format!(
                "{}: create {them}, or make {them} optional (a trailing ? in a list, optional: true or a :-default in \
                 files)",
                listed(missing.iter(), "; ")
            )));
        }
        self.matched(spec)?;
        Ok(present)
    }

    fn absent<'s>(&'s self, entry: &'s Entry) -> Result<Vec<Absent<'s>>, Problem> {
        let mut absent = Vec::new();
        match &entry.source {
            Source::Object(name) if !self.sources.objects.contains_key(name) => absent.push(Absent::Object(name)),
            Source::Content(template) => {
                for reference in template.references() {
                    if let (Subject::Owner(Whose::Top, _), Some(broken)) = (&reference.subject, &self.chain.broken)
                        && broken.forbidden
                    {
                        return Err(Problem::Forbidden(format!(
                            "the driver is forbidden to read the owners up to ${{top:...}} ({}): ask the \
                             administrator to add that kind to the chart's owners.extraRules",
                            broken.reason
                        )));
                    }
                    absent.extend(self.value(&reference.subject).err().filter(|_| reference.default.is_none()));
                }
            }
            _ => {}
        }
        Ok(absent)
    }

    fn matched(&self, spec: &Spec) -> Result<(), Problem> {
        let Some(key) = &spec.match_annotation else { return Ok(()) };
        let existing = spec.objects().iter().filter_map(|name| Some((name, self.sources.objects.get(name)?)));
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

fn listed(items: impl ExactSizeIterator<Item = impl fmt::Display>, separator: &str) -> String {
    let more = items.len().saturating_sub(MAX_LISTED);
    let mut texts: Vec<_> = items.take(MAX_LISTED).map(|item| item.to_string()).collect();
    if more > 0 {
        texts.push(format!("and {more} more"));
    }
    texts.join(separator)
}
