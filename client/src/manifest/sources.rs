//! Converts a pod's volumes to the JSON that kubectl would send, so that the driver's own code can resolve the built-in
//! volumes that are used as sources.

use std::collections::{HashMap, HashSet};

use downward_csi_model::spec::{EmptyDirs, PodVolumes};
use downward_csi_model::syntax::yaml::{Value, Yaml};
use serde_json::Value as Json;

use super::lookup::{containers, list, text};
use super::scalars;

/// Facts about a pod spec that the check of each volume needs. They are computed once, since a pod can have thousands
/// of volumes.
pub struct Index<'a> {
    pub sources: PodVolumes,
    pub empty_dirs: EmptyDirs,
    pub mounted: HashSet<&'a str>,
    /// How many volumes have each name.
    pub names: HashMap<&'a str, usize>,
}

impl<'a> Index<'a> {
    pub fn of(spec: &'a Yaml) -> Self {
        let mut names = HashMap::new();
        list(spec, "volumes").iter().for_each(|volume| *names.entry(text(volume, "name")).or_default() += 1);
        let empty_dirs = EmptyDirs::new(&volumes(spec), mounts(spec));
        Self { sources: of(spec), empty_dirs, mounted: mounts(spec).map(|(name, _)| name).collect(), names }
    }
}

/// Returns the volumes of a pod spec, in the form that the driver uses.
pub fn of(spec: &Yaml) -> PodVolumes {
    let names: Vec<_> = containers(spec).filter_map(|container| container.get("name")?.text()).collect();
    PodVolumes::new(&volumes(spec), &names)
}

/// Returns the volume name and `readOnly` of each of the pod spec's `volumeMounts`.
pub fn mounts(spec: &Yaml) -> impl Iterator<Item = (&str, bool)> {
    let mounts = containers(spec).flat_map(|container| list(container, "volumeMounts"));
    mounts.map(|mount| (text(mount, "name"), mount.get("readOnly").is_some_and(|flag| json(flag) == true)))
}

fn volumes(spec: &Yaml) -> Vec<Json> {
    list(spec, "volumes").iter().map(|volume| json(volume)).collect()
}

fn json(node: &Yaml) -> Json {
    match &node.value {
        Value::List(items) => items.iter().map(|item| json(item)).collect(),
        // The API server takes a null field for an absent one.
        Value::Map(pairs) => {
            pairs.iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (&**key, json(value))).collect()
        }
        Value::Scalar { .. } if node.is_null() => Json::Null,
        Value::Scalar { text, plain: false } => Json::from(&**text),
        Value::Scalar { text, plain: true } => {
            let typed = scalars::boolean(text).map(Json::from).or_else(|| scalars::number(text));
            typed.unwrap_or_else(|| Json::from(&**text))
        }
    }
}
