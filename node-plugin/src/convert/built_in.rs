//! Which built-in volumes the driver can serve. The chart's `templates/adoption.yaml` has the same lists.

use downward_csi_driver::request::yaml::Yaml;

use crate::check::lookup::{fields, list, text};

/// The kinds of volume and of projection that the driver can serve, and the fields of theirs that it knows.
const KINDS: [&str; 3] = ["secret", "configMap", "downwardAPI"];
const SOURCE_FIELDS: [&str; 5] = ["secretName", "name", "items", "defaultMode", "optional"];
const ITEM_FIELDS: [&str; 5] = ["key", "path", "mode", "fieldRef", "resourceFieldRef"];

/// Whether this item of `volumes` is a Secret, ConfigMap, downward API or projected volume.
pub fn is_built_in(volume: &Yaml) -> bool {
    KINDS.iter().chain(&["projected"]).any(|kind| volume.get(kind).is_some())
}

/// Whether a built-in volume takes files from a Secret or a ConfigMap.
pub fn has_object(volume: &Yaml) -> bool {
    sources(volume).any(|source| source.get("secret").or(source.get("configMap")).is_some())
}

/// The `path` of each of a built-in volume's items.
pub fn item_paths(volume: &Yaml) -> impl Iterator<Item = &str> {
    let settings = sources(volume).flat_map(|source| KINDS.iter().filter_map(|kind| source.get(kind)));
    settings.flat_map(|settings| list(settings, "items")).map(|item| text(item, "path"))
}

/// The volume's projections, and the volume itself.
fn sources(volume: &Yaml) -> impl Iterator<Item = &Yaml> {
    let projections = volume.get("projected").map(|projected| list(projected, "sources")).unwrap_or_default();
    projections.iter().map(|source| &**source).chain([volume])
}

/// The first field of a built-in volume that the driver would refuse, such as `serviceAccountToken`.
pub fn unknown_field(volume: &Yaml) -> Option<&str> {
    let Some(projected) = volume.get("projected") else { return unknown_in_source(volume) };
    other_than(volume, &["name", "projected"])
        .or_else(|| other_than(projected, &["sources", "defaultMode"]))
        .or_else(|| list(projected, "sources").iter().find_map(|source| unknown_in_source(source)))
}

/// The same for one projection, or for a volume that is not projected.
fn unknown_in_source(source: &Yaml) -> Option<&str> {
    fields(source).filter(|(kind, _)| *kind != "name").find_map(|(kind, settings)| {
        if !KINDS.contains(&kind) {
            return Some(kind);
        }
        other_than(settings, &SOURCE_FIELDS)
            .or_else(|| list(settings, "items").iter().find_map(|item| other_than(item, &ITEM_FIELDS)))
    })
}

fn other_than<'a>(map: &'a Yaml, known: &[&str]) -> Option<&'a str> {
    fields(map).map(|(key, _)| key).find(|key| !known.contains(key))
}
