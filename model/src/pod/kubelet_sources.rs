//! Describes where a container's variables, or a built-in volume's files, come from.
//!
//! Kubelet builds both in the same way, which this module models as a list of layers. Each layer assigns values to some
//! names, and the last layer that assigns a name wins.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Component, Path};
use std::sync::Arc;

use serde_json::Value;

use super::parser::{Container, FileKeyRef, Pod, Sources};
use super::route::Route;
use crate::source::{Content, Kind, Object, ObjectName};
use crate::syntax::{is_subdomain, quote};

/// The Secrets and ConfigMaps that a [`KubeletSources`] names. Objects that do not exist have no entry.
pub type Objects = BTreeMap<ObjectName, Arc<Object>>;

/// The sources of one container's variables, or of one built-in volume's files.
#[derive(Default)]
pub struct KubeletSources {
    pub(super) layers: Box<[Layer]>,
    pub(super) is_variables: bool,
}

pub(super) enum Layer {
    /// Every key of an object: an item of `envFrom`, or a volume with no `items`.
    Keys {
        object: ObjectName,
        prefix: String,
        optional: bool,
    },
    Key {
        object: ObjectName,
        key: String,
        name: String,
        optional: bool,
    },
    /// A variable's `value`, in which `$(NAME)` stands for an earlier variable.
    Text {
        name: String,
        text: String,
    },
    /// A variable's `fileKeyRef`. Kubelet skips an optional one if the file has no value for its key.
    File {
        name: String,
        reference: Box<FileKeyRef>,
    },
    /// A value that does not depend on any Secret or ConfigMap, such as a token.
    Other {
        name: String,
    },
}

impl Layer {
    fn object(&self) -> Option<&ObjectName> {
        match self {
            Self::Keys { object, .. } | Self::Key { object, .. } => Some(object),
            Self::Text { .. } | Self::File { .. } | Self::Other { .. } => None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Key { name, .. } | Self::Text { name, .. } | Self::File { name, .. } | Self::Other { name } => {
                Some(name)
            }
            Self::Keys { .. } => None,
        }
    }

    /// True if this layer would set the name `wanted` for some possible content of its object.
    fn could_give(&self, wanted: &str) -> bool {
        match self {
            Self::Keys { prefix, .. } => wanted.strip_prefix(prefix).is_some_and(|key| !key.contains('/')),
            Self::Key { name, .. } => name == wanted,
            Self::Text { .. } | Self::File { .. } | Self::Other { .. } => false,
        }
    }

    /// True if this layer is certain to have set `name` in any container that has started.
    pub fn always_gives(&self, name: &str) -> bool {
        self.name() == Some(name) && !self.is_optional_file() && !matches!(self, Self::Key { optional: true, .. })
    }

    pub fn is_optional_file(&self) -> bool {
        matches!(self, Self::File { reference, .. } if reference.optional)
    }
}

impl KubeletSources {
    /// Reads the `envFrom` and `env` of one of the pod's containers.
    pub fn of_variables(pod: &Pod, container: &Container) -> Self {
        let named = |sources: &Sources| {
            let references = [(Kind::Secret, &sources.secret_ref), (Kind::ConfigMap, &sources.config_map_ref)];
            let (kind, reference) = references.into_iter().find_map(|(kind, it)| Some((kind, it.as_ref()?)))?;
            Some((ObjectName { kind, name: reference.name.clone() }, reference.key.clone(), reference.optional))
        };
        let mut layers = Vec::new();
        for sources in &container.env_from {
            let prefix = sources.prefix.clone();
            layers.extend(named(sources).map(|(object, _, optional)| Layer::Keys { object, prefix, optional }));
        }
        let mut counts = BTreeMap::<&str, usize>::new();
        container.env.iter().for_each(|variable| *counts.entry(&variable.name).or_default() += 1);
        for variable in &container.env {
            let (name, sources) = (variable.name.clone(), variable.value_from.as_ref());
            // A literal value can be secret too, so keep it only if the runtime's record may not show it.
            let is_repeated = counts[name.as_str()] > 1;
            let field = sources.and_then(|sources| pod.fixed_field(&sources.field_ref.as_ref()?.field_path));
            layers.push(if let Some((object, key, optional)) = sources.and_then(named) {
                Layer::Key { object, key, name, optional }
            } else if let Some(reference) = sources.and_then(|sources| sources.file_key_ref.clone()) {
                Layer::File { name, reference: Box::new(reference) }
            } else if let Some(value) = field.filter(|_| is_repeated) {
                Layer::Text { name, text: value.replace('$', "$$") }
            } else if sources.is_none() && (is_repeated || variable.value.contains("$(")) {
                Layer::Text { name, text: variable.value.clone() }
            } else {
                Layer::Other { name }
            });
        }
        Self::new(layers, true).unwrap_or_default()
    }

    /// Reads one item of a pod's `volumes`. Also returns the name of kubelet's directory for that kind of volume.
    ///
    /// This cannot reuse the parser for the driver's own built-in sources. That parser rejects volumes which the driver
    /// cannot serve but kubelet can, such as a projected volume that includes a token.
    pub fn of_volume(volume: &Value) -> Option<(&'static str, Self)> {
        let (plugin, projections) = match volume["projected"]["sources"].as_array() {
            Some(projections) => ("kubernetes.io~projected", &projections[..]),
            None if volume["secret"].is_object() => ("kubernetes.io~secret", std::slice::from_ref(volume)),
            None => ("kubernetes.io~configmap", std::slice::from_ref(volume)),
        };
        let mut layers = Vec::new();
        for (kind, source) in projections.iter().filter_map(Value::as_object).flatten() {
            let items = source["items"].as_array().map(Vec::as_slice).unwrap_or_default();
            let kind = match kind.as_str() {
                "secret" => Kind::Secret,
                "configMap" => Kind::ConfigMap,
                _ => {
                    let own = source
                        .as_object()
                        .into_iter()
                        .flatten()
                        .filter(|(key, _)| key.to_lowercase().ends_with("path"));
                    let paths = items.iter().map(|item| &item["path"]).chain(own.map(|(_, path)| path));
                    layers.extend(paths.map(|path| Layer::Other { name: clean(path) }));
                    continue;
                }
            };
            // The API server does not validate this name. An invalid name cannot refer to any object, so skip it.
            let name = source["secretName"].as_str().or(source["name"].as_str()).filter(|name| is_subdomain(name));
            let Some(object) = name.map(|name| ObjectName { kind, name: name.to_owned() }) else { continue };
            let optional = source["optional"] == true;
            layers.extend(items.iter().map(|item| {
                let key = item["key"].as_str().unwrap_or_default().to_owned();
                Layer::Key { object: object.clone(), key, name: clean(&item["path"]), optional }
            }));
            layers.extend(items.is_empty().then(|| Layer::Keys { object, prefix: String::new(), optional }));
        }
        Some((plugin, Self::new(layers, false)?))
    }

    fn new(layers: Vec<Layer>, is_variables: bool) -> Option<Self> {
        layers.iter().any(|layer| layer.object().is_some()).then(|| Self { layers: layers.into(), is_variables })
    }

    /// Returns the Secrets and ConfigMaps that the layers name, without duplicates.
    pub fn objects(&self) -> impl Iterator<Item = &ObjectName> {
        self.layers.iter().filter_map(Layer::object).collect::<BTreeSet<_>>().into_iter()
    }

    /// Returns the position, the object and the route of each layer that names an object. Call this only on the sources
    /// of variables.
    pub fn variable_routes(&self) -> impl Iterator<Item = (usize, &ObjectName, Route)> {
        self.layers.iter().enumerate().filter_map(|(index, layer)| {
            Some((
                index,
                layer.object()?,
                if matches!(layer, Layer::Keys { .. }) { Route::EnvFrom } else { Route::Env },
            ))
        })
    }

    /// Returns the object that the layer at this position reads, if any.
    pub fn object_at(&self, layer: usize) -> Option<&ObjectName> {
        self.layers.get(layer)?.object()
    }

    /// True if the layers have more than one source, so the values can change even if a given object has not changed.
    pub fn is_mixed(&self) -> bool {
        self.objects().count() > 1 || self.layers.iter().any(|layer| layer.object().is_none())
    }

    /// True if some layer takes every key of an object, so the spec alone does not determine the set of names.
    pub fn has_open_names(&self) -> bool {
        self.layers.iter().any(|layer| matches!(layer, Layer::Keys { .. }))
    }

    /// True if, for some name, the spec alone does not determine which layer set it.
    pub fn is_ambiguous(&self) -> bool {
        let open = self.layers.iter().filter(|layer| matches!(layer, Layer::Keys { .. })).count();
        if !self.is_variables {
            return open > 1 || (open == 1 && self.objects().count() > 1);
        }
        // Kubelet applies `envFrom` first and then `env`. An optional item of `env` may or may not override an earlier
        // value.
        let is_optional = |layer: &Layer| layer.name().is_some_and(|name| !layer.always_gives(name));
        open > 1 || (!self.has_separate_names() && self.layers.iter().any(is_optional))
    }

    /// True if no two layers can set the same name.
    fn has_separate_names(&self) -> bool {
        let mut names = BTreeSet::new();
        self.layers.iter().all(|layer| layer.name().is_some_and(|name| names.insert(name)))
    }

    /// Returns the `fileKeyRef`s whose files can affect what the container gets from an object, each with the position
    /// of its layer.
    pub fn env_file_keys(&self) -> impl Iterator<Item = (usize, &FileKeyRef)> {
        let layers = if self.has_separate_names() { &[] } else { &self.layers[..] };
        layers.iter().enumerate().filter_map(|(position, layer)| match layer {
            Layer::File { reference, .. } => Some((position, &**reference)),
            _ => None,
        })
    }

    /// Returns the positions in `range` of the layers that would set `name` for some possible content of their object.
    pub(super) fn layers_that_could_give(&self, name: &str, range: Range<usize>) -> impl Iterator<Item = usize> {
        range.filter(move |position| self.layers[*position].could_give(name))
    }

    /// Returns the value of a key, if kubelet would use it. Kubelet makes no variables from a ConfigMap's `binaryData`.
    pub(super) fn value_of<'a>(&self, objects: &'a Objects, object: &ObjectName, key: &str) -> Option<&'a Content> {
        let object = objects.get(object)?;
        object.data.get(key).filter(|_| !(self.is_variables && object.binary_keys.contains(key)))
    }

    /// Returns the names that are set by layers which do not depend on any Secret or ConfigMap.
    pub fn other_names(&self) -> BTreeSet<String> {
        let name = |layer: &Layer| if let Layer::Other { name } = layer { Some(name.clone()) } else { None };
        self.layers.iter().filter_map(name).collect()
    }

    /// Returns the objects that must be read in order to check the objects that `is_asked` accepts.
    pub fn needed_for(&self, is_asked: impl Fn(&ObjectName) -> bool) -> Vec<&ObjectName> {
        let is_wanted = !self.has_separate_names() && self.objects().any(&is_asked);
        self.objects().filter(|object| is_wanted || is_asked(object)).collect()
    }

    /// Returns a message about the first missing object or key that kubelet would wait for.
    ///
    /// `has` reports whether an object exists or, if it is given a key, whether that key exists. Its last argument says
    /// whether a key in a ConfigMap's `binaryData` counts.
    pub fn missing(&self, has: impl Fn(&ObjectName, Option<&str>, bool) -> bool) -> Option<String> {
        self.layers.iter().find_map(|layer| match layer {
            Layer::Keys { object, optional: false, .. } | Layer::Key { object, optional: false, .. }
                if !has(object, None, true) =>
            {
                Some(format!("{object} does not exist"))
            }
            Layer::Key { object, key, optional: false, .. } if !has(object, Some(key), !self.is_variables) => {
                Some(format!("the key {} of {object} does not exist", quote(key)))
            }
            _ => None,
        })
    }
}

/// Normalises an item's path as kubelet does, by removing `./` and repeated slashes.
fn clean(path: &Value) -> String {
    let parts = Path::new(path.as_str().unwrap_or_default()).components().filter(|part| *part != Component::CurDir);
    parts.collect::<std::path::PathBuf>().to_string_lossy().into_owned()
}
