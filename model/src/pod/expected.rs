//! Works out what kubelet would build from some `KubeletSources` now, and which layers can have caused a difference
//! from that.

use std::collections::{BTreeMap, BTreeSet};

use super::kubelet_sources::{KubeletSources, Layer, Objects};
use super::variables::{as_the_runtime_has_it, expand};
use crate::source::{Content, Digester, ObjectName};

/// A short spec can stand for gigabytes, by naming a large object under many prefixes.
const MAX_BYTES: usize = 16 << 20;

/// A digest of each file, by its path. Keep these in memory or on tmpfs.
pub type Digests = BTreeMap<String, u128>;
/// The position of the layer that gave each value, by the name of its variable or the path of its file.
pub type Origins = BTreeMap<String, usize>;

/// What kubelet finds when it looks for a value outside the Secrets and ConfigMaps.
#[derive(Clone, PartialEq)]
pub enum Lookup {
    /// There is no such value.
    Absent,
    /// Kubelet finds this value.
    Value(Content),
    /// The driver cannot tell what kubelet finds.
    Unknown,
}

/// The variables or files that kubelet would build from some `KubeletSources` now.
pub struct Expected<'a> {
    pub(super) sources: &'a KubeletSources,
    /// Every value in the order in which kubelet sets it, including those that a later layer replaces.
    pub(super) given: Vec<Given>,
    /// For each name, the index in `given` of its final value.
    pub(super) last: BTreeMap<String, usize>,
}

/// The value that one layer gives to one name.
pub(super) struct Given {
    pub name: String,
    pub layer: usize,
    /// `None` if the driver cannot tell.
    pub value: Option<Content>,
    /// The names that kubelet may have read for this value, each with the index in `given` of the value that it had
    /// then. These are the references of a `Text`, or the variable that an optional `File` leaves in place if it is empty.
    pub inputs: BTreeMap<String, Option<usize>>,
}

impl KubeletSources {
    /// What kubelet would give now, as far as the objects decide it. `None` if the result would be far larger than any
    /// container can have.
    pub fn expected(&self, objects: &Objects) -> Option<Expected<'_>> {
        self.expected_with(objects, |_, _| Lookup::Unknown, |_| Lookup::Absent)
    }

    /// Follows kubelet's `makeEnvironmentVariables`. `own_value` gives the value of a `File` or `Other` layer, from its
    /// position and name. `service_link` gives the variable of that name which kubelet makes for a Service.
    pub(super) fn expected_with(
        &self,
        objects: &Objects,
        own_value: impl Fn(usize, &str) -> Lookup,
        service_link: impl Fn(&str) -> Lookup,
    ) -> Option<Expected<'_>> {
        let value_of = |object: &ObjectName, key: &str| {
            let value = self.value_of(objects, object, key)?;
            Some(if self.is_variables { as_the_runtime_has_it(value) } else { value.clone() })
        };
        let mut expected = Expected { sources: self, given: Vec::new(), last: BTreeMap::new() };
        let mut room = MAX_BYTES;
        for (position, layer) in self.layers.iter().enumerate() {
            let given = |name: &str, value| Given { name: name.to_owned(), layer: position, value, inputs: [].into() };
            match layer {
                Layer::Keys { object, prefix, .. } => {
                    for key in objects.get(object).into_iter().flat_map(|object| object.data.keys()) {
                        room = room.checked_sub(size_of::<Given>() + 2 * (prefix.len() + key.len()))?;
                        if let Some(value) = value_of(object, key) {
                            expected.push(given(&format!("{prefix}{key}"), Some(value)));
                        }
                    }
                }
                Layer::Key { object, key, name, .. } => {
                    if let Some(value) = value_of(object, key) {
                        expected.push(given(name, Some(value)));
                    }
                }
                Layer::Text { name, text } => {
                    let (mut inputs, mut is_known) = (BTreeMap::new(), true);
                    let value = expand(text, |reference| {
                        let earlier = expected.last.get(reference).copied();
                        inputs.insert(reference.to_owned(), earlier);
                        let found = match earlier {
                            Some(index) => expected.given[index].value.clone().map_or(Lookup::Unknown, Lookup::Value),
                            None => service_link(reference),
                        };
                        is_known &= found != Lookup::Unknown;
                        let Lookup::Value(value) = found else { return None };
                        Some(String::from_utf8_lossy(value.bytes()).into_owned())
                    })?;
                    room = room.checked_sub(value.len())?;
                    expected.push(Given { inputs, ..given(name, is_known.then(|| Content::new(value))) });
                }
                Layer::File { name, .. } | Layer::Other { name } => {
                    let value = match own_value(position, name) {
                        Lookup::Absent => continue,
                        Lookup::Value(value) => Some(value),
                        Lookup::Unknown => None,
                    };
                    let earlier = layer.is_optional_file().then(|| (name.clone(), expected.last.get(name).copied()));
                    expected.push(Given { inputs: earlier.into_iter().collect(), ..given(name, value) });
                }
            }
        }
        Some(expected)
    }
}

impl Expected<'_> {
    fn push(&mut self, given: Given) {
        self.last.insert(given.name.clone(), self.given.len());
        self.given.push(given);
    }

    pub(super) fn final_value(&self, name: &str) -> Option<&Given> {
        self.last.get(name).map(|index| &self.given[*index])
    }

    /// The final values of the names that `is_seen` picks, and every earlier value that may have gone into them.
    pub(super) fn used_values(&self, is_seen: impl Fn(&str) -> bool) -> impl Iterator<Item = &Given> {
        let mut used = BTreeSet::from_iter(self.last.iter().filter(|(name, _)| is_seen(name)).map(|(_, index)| *index));
        // An input always comes before the value that it goes into.
        for (index, given) in self.given.iter().enumerate().rev() {
            if used.contains(&index) {
                used.extend(given.inputs.values().flatten());
            }
        }
        used.into_iter().map(|index| &self.given[index])
    }

    /// Adds to `digester` each value of the object that reaches one of the names that `is_seen` picks.
    pub fn digest_values_of(&self, object: &ObjectName, is_seen: impl Fn(&str) -> bool, digester: &mut Digester) {
        for given in self.used_values(is_seen).filter(|given| self.sources.object_at(given.layer) == Some(object)) {
            if let Some(value) = &given.value {
                digester.field(given.layer.to_le_bytes()).field(&given.name).digest(value.digest());
            }
        }
    }

    /// The layer of each final value that comes from an object.
    pub fn origins(&self) -> Origins {
        let layers = self.last.iter().map(|(name, index)| (name.clone(), self.given[*index].layer));
        layers.filter(|(_, layer)| self.sources.object_at(*layer).is_some()).collect()
    }

    /// For a volume, the positions of the layers that would give other files now than `had`, among the paths that
    /// `is_seen` picks.
    ///
    /// `origins` says where `had` came from, if that is known. If not, a difference also counts against every later
    /// layer that can give the path, since any of them may have lost the key.
    pub fn stale_files(
        &self,
        had: &Digests,
        origins: Option<&Origins>,
        is_seen: impl Fn(&str) -> bool,
    ) -> BTreeSet<usize> {
        let mut stale = BTreeSet::new();
        for path in had.keys().chain(self.last.keys()).filter(|path| is_seen(path)) {
            let (old, new) = (had.get(path), self.final_value(path));
            let new_digest = new.map(|given| given.value.as_ref().map(|value| value.digest().shortened()));
            if new_digest == Some(None) || new_digest.flatten().as_ref() == old {
                continue;
            }
            stale.extend(new.map(|given| given.layer));
            match origins {
                Some(origins) => stale.extend(origins.get(path)),
                None if old.is_some() => {
                    let later = new.map_or(0, |given| given.layer + 1)..self.sources.layers.len();
                    stale.extend(self.sources.layers_that_could_give(path, later));
                }
                None => {}
            }
        }
        stale.retain(|layer| self.sources.object_at(*layer).is_some());
        stale
    }
}
