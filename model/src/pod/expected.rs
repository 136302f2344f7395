//! Computes the variables or files that kubelet would build from a [`KubeletSources`] now, and finds the layers that
//! can explain why a container has something different.

use std::collections::{BTreeMap, BTreeSet};

use super::kubelet_sources::{KubeletSources, Layer, Objects};
use super::variables::{as_the_runtime_has_it, expand};
use crate::source::{Content, Digester, ObjectName};

/// The maximum size of the computed result. A short spec can expand to gigabytes by naming a large object under many
/// prefixes.
const MAX_BYTES: usize = 16 << 20;

/// The digest of each file, keyed by path. Keep digests only in memory or on tmpfs.
pub type Digests = BTreeMap<String, u128>;
/// The position of the layer that set each value, keyed by variable name or file path.
pub type Origins = BTreeMap<String, usize>;

/// The result of looking up a value that does not come from a Secret or ConfigMap.
#[derive(Clone, PartialEq)]
pub enum Lookup {
    /// There is no such value.
    Absent,
    /// Kubelet finds this value.
    Value(Content),
    /// The driver cannot tell what kubelet finds.
    Unknown,
}

/// The variables or files that kubelet would build from a [`KubeletSources`] now.
pub struct Expected<'a> {
    pub(super) sources: &'a KubeletSources,
    /// Every value in the order in which kubelet sets it, including those that a later layer replaces.
    pub(super) given: Vec<Assignment>,
    /// For each name, the index in `given` of its final value.
    pub(super) last: BTreeMap<String, usize>,
}

/// The value that one layer gives to one name.
pub(super) struct Assignment {
    pub name: String,
    pub layer: usize,
    /// The value, or `None` if the driver cannot determine it.
    pub value: Option<Content>,
    /// The variables that kubelet may have read to compute this value, each with the index in `given` of the value that
    /// it had at that point. For a `Text` layer, these are its `$(NAME)` references. For an optional `File` layer, this
    /// is the earlier variable that stays in effect if the file has no value.
    pub inputs: BTreeMap<String, Option<usize>>,
}

impl KubeletSources {
    /// Computes what kubelet would build now, to the extent that `objects` determine it. Returns `None` if the result
    /// would be far larger than any container can have.
    pub fn expected(&self, objects: &Objects) -> Option<Expected<'_>> {
        self.expected_with(objects, |_, _| Lookup::Unknown, |_| Lookup::Absent)
    }

    /// Computes the expected values by the rules of kubelet's `makeEnvironmentVariables`.
    ///
    /// `own_value` returns the value of a `File` or `Other` layer, given its position and name. `service_link` returns
    /// the value of a variable that kubelet generates for a Service, given its name.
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
        let mut bytes_left = MAX_BYTES;
        for (position, layer) in self.layers.iter().enumerate() {
            let given =
                |name: &str, value| Assignment { name: name.to_owned(), layer: position, value, inputs: [].into() };
            match layer {
                Layer::Keys { object, prefix, .. } => {
                    for key in objects.get(object).into_iter().flat_map(|object| object.data.keys()) {
                        bytes_left =
                            bytes_left.checked_sub(size_of::<Assignment>() + 2 * (prefix.len() + key.len()))?;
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
                    bytes_left = bytes_left.checked_sub(value.len())?;
                    expected.push(Assignment { inputs, ..given(name, is_known.then(|| Content::new(value))) });
                }
                Layer::File { name, .. } | Layer::Other { name } => {
                    let value = match own_value(position, name) {
                        Lookup::Absent => continue,
                        Lookup::Value(value) => Some(value),
                        Lookup::Unknown => None,
                    };
                    let earlier = layer.is_optional_file().then(|| (name.clone(), expected.last.get(name).copied()));
                    expected.push(Assignment { inputs: earlier.into_iter().collect(), ..given(name, value) });
                }
            }
        }
        Some(expected)
    }
}

impl Expected<'_> {
    fn push(&mut self, given: Assignment) {
        self.last.insert(given.name.clone(), self.given.len());
        self.given.push(given);
    }

    pub(super) fn final_value(&self, name: &str) -> Option<&Assignment> {
        self.last.get(name).map(|index| &self.given[*index])
    }

    /// Returns the final values of the names that `is_seen` accepts, and every earlier value that may be an input to
    /// them.
    pub(super) fn used_values(&self, is_seen: impl Fn(&str) -> bool) -> impl Iterator<Item = &Assignment> {
        let mut used = BTreeSet::from_iter(self.last.iter().filter(|(name, _)| is_seen(name)).map(|(_, index)| *index));
        // An input always comes before the value that it goes into.
        for (index, given) in self.given.iter().enumerate().rev() {
            if used.contains(&index) {
                used.extend(given.inputs.values().flatten());
            }
        }
        used.into_iter().map(|index| &self.given[index])
    }

    /// Adds to `digester` each value of `object` that contributes to a name that `is_seen` accepts.
    pub fn digest_values_of(&self, object: &ObjectName, is_seen: impl Fn(&str) -> bool, digester: &mut Digester) {
        for given in self.used_values(is_seen).filter(|given| self.sources.object_at(given.layer) == Some(object)) {
            if let Some(value) = &given.value {
                digester.field(given.layer.to_le_bytes()).field(&given.name).digest(value.digest());
            }
        }
    }

    /// Returns the layer of each final value that comes from a Secret or ConfigMap.
    pub fn origins(&self) -> Origins {
        let layers = self.last.iter().map(|(name, index)| (name.clone(), self.given[*index].layer));
        layers.filter(|(_, layer)| self.sources.object_at(*layer).is_some()).collect()
    }

    /// Compares a volume's actual files, `had`, with the expected files, and returns the positions of the layers that
    /// differ. Only the paths that `is_seen` accepts are compared.
    ///
    /// `origins` says which layer produced each file in `had`, if that is known. Without it, a difference also counts
    /// against every later layer that can produce the path, because any of those layers may have lost the key.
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
