//! A set of objects with their versions, as in `secret/db@1234, configmap/flags@deleted`.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::source::{Kind, ObjectName};

/// The version of a Secret or ConfigMap, or the fact that it was deleted. A revision reveals nothing about the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Revision {
    /// A `resourceVersion`. From Kubernetes 1.35 on, a later write is guaranteed to have a higher version.
    Version(u128),
    Deleted,
}

/// A set of object revisions. For each object it keeps the highest reported version, and whether a deletion was
/// reported.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Change(
    /// Sorted. The controller holds a change for each pod that is behind, and a set would take ten times the memory.
    Vec<(ObjectName, Revision)>,
);

impl Change {
    /// Parses text such as `secret/db@1234, configmap/flags@deleted`, and skips invalid items.
    pub fn parse(text: &str) -> Self {
        let item = |item: &str| {
            let ((kind, name), revision) = item.split_once('@').and_then(|(it, at)| Some((it.split_once('/')?, at)))?;
            let revision =
                if revision == "deleted" { Revision::Deleted } else { Revision::Version(revision.parse().ok()?) };
            Some((ObjectName { kind: Kind::as_typed(kind)?, name: name.to_owned() }, revision))
        };
        text.split(", ").filter_map(item).collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = &(ObjectName, Revision)> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the revisions of one object.
    pub fn of(&self, object: &ObjectName) -> impl Iterator<Item = &(ObjectName, Revision)> {
        self.0[self.0.partition_point(|(own, _)| own < object)..self.0.partition_point(|(own, _)| own <= object)].iter()
    }

    /// True if the set contains the given revision of the object, or a later version.
    pub fn covers(&self, (object, revision): &(ObjectName, Revision)) -> bool {
        self.of(object).any(|(_, own)| match (own, revision) {
            (Revision::Version(own), Revision::Version(other)) => own >= other,
            _ => own == revision,
        })
    }

    /// True if the set [covers](Self::covers) every item of `other`.
    pub fn covers_all(&self, other: &Self) -> bool {
        other.iter().all(|item| self.covers(item))
    }

    /// True if the set contains any revision of the object.
    pub fn has(&self, object: &ObjectName) -> bool {
        self.of(object).next().is_some()
    }

    /// Returns the objects in the set, without duplicates.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectName> + Clone {
        let mut last = None;
        self.0.iter().map(|(object, _)| object).filter(move |object| last.replace(*object) != Some(*object))
    }

    /// Returns a new set with only the revisions of one object.
    pub fn only(&self, object: &ObjectName) -> Self {
        Self(self.of(object).cloned().collect())
    }
}

impl Extend<(ObjectName, Revision)> for Change {
    fn extend<T: IntoIterator<Item = (ObjectName, Revision)>>(&mut self, items: T) {
        for item in items {
            if self.covers(&item) {
                continue;
            }
            // An object has at most one version. If it has one here, that version is lower, and sorts just before the item.
            let index = self.0.partition_point(|own| *own < item);
            match self.0[..index].last_mut() {
                Some(earlier) if earlier.0 == item.0 && item.1 != Revision::Deleted => *earlier = item,
                _ => self.0.insert(index, item),
            }
        }
    }
}

impl FromIterator<(ObjectName, Revision)> for Change {
    fn from_iter<T: IntoIterator<Item = (ObjectName, Revision)>>(items: T) -> Self {
        let mut change = Self::default();
        change.extend(items);
        change.0.shrink_to_fit();
        change
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items = self.iter().map(|(object, revision)| match revision {
            Revision::Version(version) => format!("{}@{version}", object.short()),
            Revision::Deleted => format!("{}@deleted", object.short()),
        });
        f.write_str(&Vec::from_iter(items).join(", "))
    }
}

impl From<Change> for String {
    fn from(change: Change) -> Self {
        change.to_string()
    }
}

impl From<String> for Change {
    fn from(text: String) -> Self {
        Self::parse(&text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_keeps_the_highest_version_and_a_deletion_of_each_object() {
        let change = Change::parse("secret/a@9, secret/a@10, nonsense, secret/a@deleted, configmap/a@3, secret/a@2");
        assert_eq!(change.to_string(), "secret/a@10, secret/a@deleted, configmap/a@3");
        let covers = |text| Change::parse(text).iter().all(|item| change.covers(item));
        assert!(["secret/a@10", "secret/a@9", "secret/a@deleted"].map(covers) == [true; 3]);
        assert!(["secret/a@11", "configmap/a@deleted", "secret/b@1"].map(covers) == [false; 3]);
    }
}
