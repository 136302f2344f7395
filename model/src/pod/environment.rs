//! Compares the variables that a container was started with against those that it would get if it started now.

use std::collections::{BTreeMap, BTreeSet};

use super::expected::{Assignment, Expected, Lookup, Origins};
use super::kubelet_sources::{KubeletSources, Layer, Objects};
use super::service_links::ServiceLinks;
use crate::source::Content;

/// The values that runc and crun are known to give `HOME` if it is empty or not set. Which of them a container gets
/// depends on the image's `/etc/passwd`, which the driver does not read.
const USUAL_HOMES: [&str; 3] = ["", "/", "/root"];

/// The evidence that the node has about the environment variables of one run of a container.
pub struct Environment<'a> {
    /// Every variable in the runtime's record, including those of the image and of the runtime.
    pub variables: &'a BTreeMap<String, String>,
    /// The names of the variables that came from kubelet. CRI-O does not record them.
    pub from_kubelet: Option<&'a BTreeSet<String>>,
    /// The variables that the image and the runtime set unless kubelet overrides them. `None` if the image cannot be
    /// read.
    pub defaults: Option<&'a BTreeMap<String, String>>,
    /// The value that the runtime probably gives `HOSTNAME`.
    pub hostname: &'a str,
    /// True if the container requests a device. A device plugin can add variables.
    pub has_devices: bool,
    /// The current value of each of [`KubeletSources::env_file_keys`], keyed by the position of its layer.
    pub env_files: BTreeMap<usize, Lookup>,
}

/// How certain the driver is that a layer gave the container an old value, from least to most certain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Difference {
    /// The container has a variable that nothing explains. It came from a deleted key, a device or the runtime.
    Unexplained,
    /// The driver cannot see a value that the layer may have set, or the value may have come from another source.
    Possible,
    /// A new container would have different variables, and this layer can be the cause.
    Certain,
}

/// A comparison of one container's variables with the variables that kubelet would give it now.
pub struct Comparison<'a> {
    environment: &'a Environment<'a>,
    expected: Expected<'a>,
    links: ServiceLinks<'a>,
    origins: Option<&'a Origins>,
    /// For each name in `env`, the position of the last layer that sets it.
    last_layers: BTreeMap<&'a str, usize>,
}

/// The state of a search for the causes of differences: the layers found so far, and the values already traced to their
/// inputs.
#[derive(Default)]
struct Causes {
    layers: BTreeMap<usize, Difference>,
    followed: BTreeSet<(usize, Difference)>,
}

impl Causes {
    fn add(&mut self, layers: impl IntoIterator<Item = usize>, difference: Difference) {
        for layer in layers {
            self.layers.entry(layer).and_modify(|known| *known = difference.max(*known)).or_insert(difference);
        }
    }
}

impl Environment<'_> {
    /// True if the runtime's record distinguishes the variables that came from the pod's spec from all others.
    fn is_exact(&self) -> bool {
        self.from_kubelet.is_some() && !self.has_devices
    }

    fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    fn is_default(&self, name: &str) -> bool {
        self.defaults.and_then(|defaults| defaults.get(name)).is_some_and(|value| self.get(name) == Some(value))
    }
}

impl<'a> Comparison<'a> {
    /// Prepares the comparison. Returns `None` if the expected variables would be far larger than any container can
    /// have.
    ///
    /// `origins` is an earlier result of [`Comparison::origins`] for the same run of the container.
    pub fn new(
        sources: &'a KubeletSources,
        objects: &Objects,
        environment: &'a Environment<'a>,
        origins: Option<&'a Origins>,
    ) -> Option<Self> {
        let last_layers: BTreeMap<_, _> =
            sources.layers.iter().enumerate().filter_map(|(position, layer)| Some((layer.name()?, position))).collect();
        let own_value = |position, name: &str| match (environment.env_files.get(&position), environment.get(name)) {
            (Some(found), _) => found.clone(),
            (None, Some(value)) if last_layers.get(name) == Some(&position) => {
                Lookup::Value(Content::new(value.to_owned()))
            }
            (None, _) => Lookup::Unknown,
        };
        // The set of names that the spec sets does not depend on service links, so a first pass without links finds it.
        let from_spec = sources.expected_with(objects, own_value, |_| Lookup::Absent)?.last.into_keys();
        let overridden = from_spec.chain(origins.into_iter().flat_map(|origins| origins.keys().cloned()));
        let links = ServiceLinks::new(environment.variables, overridden.collect());
        let expected = sources.expected_with(objects, own_value, |name| links.get(name))?;
        Some(Self { environment, expected, links, origins, last_layers })
    }

    /// Returns the layers that gave, or may have given, the container an old value, keyed by position. Only layers that
    /// read a Secret or ConfigMap are included.
    pub fn differences(&self) -> BTreeMap<usize, Difference> {
        let mut causes = Causes::default();
        for name in BTreeSet::from_iter(self.environment.variables.keys().chain(self.expected.last.keys())) {
            let now = self.expected.last.get(name).copied();
            let difference = match now {
                Some(index) => self.compare(&self.expected.given[index]),
                None => self.compare_with_unset(name),
            };
            if let Some(difference) = difference {
                self.blame(name, now, difference, &mut causes);
            }
        }
        causes.layers.retain(|layer, _| self.expected.sources.object_at(*layer).is_some());
        causes.layers
    }

    /// Returns the layer that sets each value now. The result describes the running container only if
    /// [`Comparison::differences`] is empty.
    pub fn origins(&self) -> Origins {
        let mut origins = self.expected.origins();
        for given in self.expected.used_values(|_| true) {
            let is_final = self.expected.final_value(&given.name).is_some_and(|last| last.layer == given.layer);
            if is_final && self.layer(given).is_optional_file() && self.has_value_of(given) {
                origins.insert(given.name.clone(), given.layer);
            }
            for (name, input) in given.inputs.iter().filter(|(name, _)| self.is_replaced(name, given.layer)) {
                let origin = input.map_or(given.layer, |index| self.expected.given[index].layer);
                origins.insert(input_key(given.layer, name), origin);
            }
        }
        origins
    }

    fn layer(&self, given: &Assignment) -> &Layer {
        &self.expected.sources.layers[given.layer]
    }

    fn has_value_of(&self, given: &Assignment) -> bool {
        let had = self.environment.get(&given.name);
        given.value.as_ref().zip(had).is_some_and(|(value, had)| value.bytes() == had.as_bytes())
    }

    /// True if the layer at `position`, or a later layer, may set `name` again. In that case the runtime's record does
    /// not show the value that the variable had at that position.
    fn is_replaced(&self, name: &str, position: usize) -> bool {
        self.last_layers.get(name).is_some_and(|last| *last >= position)
    }

    /// Compares a variable that the spec sets now.
    fn compare(&self, given: &Assignment) -> Option<Difference> {
        if self.has_value_of(given) {
            return None;
        }
        let Some(value) = &given.value else { return Some(Difference::Possible) };
        let values = [self.environment.get(&given.name).unwrap_or_default().as_bytes(), value.bytes()];
        let is_usual_home = |value: &&[u8]| USUAL_HOMES.iter().any(|home| home.as_bytes() == *value);
        let may_be_the_same = given.name == "HOME" && values.iter().all(is_usual_home);
        Some(if may_be_the_same { Difference::Possible } else { Difference::Certain })
    }

    /// Compares a variable of the container that the spec does not set now.
    fn compare_with_unset(&self, name: &str) -> Option<Difference> {
        let environment = self.environment;
        let had = environment.get(name)?;
        if environment.from_kubelet.is_some_and(|names| !names.contains(name)) {
            return None;
        }
        match self.links.get(name) {
            Lookup::Value(link) => (link.bytes() != had.as_bytes()).then_some(Difference::Certain),
            Lookup::Unknown => Some(Difference::Possible),
            Lookup::Absent if environment.is_default(name) => None,
            Lookup::Absent if !environment.is_exact() && self.origins.is_none() => Some(Difference::Unexplained),
            Lookup::Absent if name == "HOSTNAME" && had == environment.hostname => Some(Difference::Possible),
            Lookup::Absent if name == "HOME" && USUAL_HOMES.contains(&had) => Some(Difference::Possible),
            Lookup::Absent => Some(Difference::Certain),
        }
    }

    /// Adds to `causes` the layers that can explain why a variable differs. `now` is the index of the value that the
    /// variable would have now.
    fn blame(&self, name: &str, now: Option<usize>, difference: Difference, causes: &mut Causes) {
        let sources = self.expected.sources;
        let given = now.map(|index| &self.expected.given[index]);
        // If the container does not have the variable, there is no earlier source to look for.
        if self.environment.variables.contains_key(name) {
            let origin = self.origins.map(|origins| origins.get(name).copied());
            if let Some(file) = given.filter(|given| self.layer(given).is_optional_file()) {
                // The env file has changed or cannot be read. No Secret or ConfigMap is the cause if the container's
                // value came from the file, or if it equals the value that the file now overrides.
                let hidden = file.inputs.values().flatten().map(|index| &self.expected.given[*index]);
                if origin == Some(Some(file.layer)) || hidden.into_iter().any(|it| self.has_value_of(it)) {
                    return;
                }
            }
            match origin {
                Some(origin) => causes.add(origin, difference),
                None => self.blame_any_origin(name, given, sources.layers.len(), difference, causes),
            }
        }
        self.blame_values(now, difference, causes);
    }

    /// Handles a variable whose origin was not recorded. Any layer before `end` that can set the variable may have lost
    /// or changed its key, so all of them are added to `causes`.
    fn blame_any_origin(
        &self,
        name: &str,
        now: Option<&Assignment>,
        end: usize,
        difference: Difference,
        causes: &mut Causes,
    ) {
        let sources = self.expected.sources;
        let first_later = now.map_or(0, |given| given.layer + 1);
        causes.add(sources.layers_that_could_give(name, first_later..end), difference);
        // The layer that sets the variable now may have gained its key after the container started. It would then
        // override the earlier layer that supplied the container's value.
        let first_earlier = sources.layers[..first_later].iter().rposition(|layer| layer.always_gives(name));
        let earlier = sources.layers_that_could_give(name, first_earlier.unwrap_or(0)..first_later);
        causes.add(earlier, difference.min(Difference::Possible));
    }

    /// Adds to `causes` the layer that sets a value, and the layers behind any of its inputs that no other comparison
    /// covers.
    fn blame_values(&self, first: Option<usize>, difference: Difference, causes: &mut Causes) {
        let mut pending = Vec::from_iter(first.map(|index| (index, difference)));
        while let Some((index, difference)) = pending.pop() {
            if !causes.followed.insert((index, difference)) {
                continue;
            }
            let given = &self.expected.given[index];
            causes.add([given.layer], difference);
            // The value that an env file overrides matters only if the file lacked the key when the container started.
            let is_file = self.layer(given).is_optional_file();
            let difference = if is_file { difference.min(Difference::Possible) } else { difference };
            for (name, input) in &given.inputs {
                if !self.is_replaced(name, given.layer) && !self.may_have_come_or_gone(name, input.is_some()) {
                    continue;
                }
                let now = input.map(|index| &self.expected.given[index]);
                let recorded = |origins: &Origins| match self.is_replaced(name, given.layer) {
                    true => origins.get(&input_key(given.layer, name)).copied().map(Some),
                    false => Some(origins.get(name).copied()),
                };
                match self.origins.and_then(recorded) {
                    Some(origin) => causes.add(origin, difference),
                    None => self.blame_any_origin(name, now, given.layer, difference, causes),
                }
                pending.extend(input.map(|index| (index, difference)));
            }
        }
    }

    /// True if the spec may have started or stopped setting a variable since the container started.
    ///
    /// A key with the same value as the image's default can be added or removed without changing its variable. That
    /// still matters, because kubelet expands `$(NAME)` only while the key exists.
    fn may_have_come_or_gone(&self, name: &str, is_set_now: bool) -> bool {
        let environment = self.environment;
        match environment.from_kubelet {
            _ if self.links.get(name) != Lookup::Absent => false,
            Some(names) => names.contains(name) != is_set_now,
            None => environment.is_default(name) || environment.defaults.is_none() && environment.get(name).is_some(),
        }
    }
}

/// Returns the key in [`Origins`] for the value that a variable had when the layer at `position` read it. The key
/// cannot collide with a variable's name, because names never contain `=`.
fn input_key(position: usize, name: &str) -> String {
    format!("{position}={name}")
}
