//! Decides which built-in volumes the driver can serve.

use downward_csi_model::spec::KNOWN_FIELDS;
use downward_csi_model::syntax::yaml::Yaml;

use crate::manifest::lookup::{fields, list, text};

/// Whether this item of `volumes` is a Secret, ConfigMap, downward API or projected volume.
pub fn is_built_in(volume: &Yaml) -> bool {
    KNOWN_FIELDS.kinds.iter().chain(&["projected"]).any(|kind| volume.get(kind).is_some())
}

/// Whether a built-in volume takes files from a Secret or a ConfigMap.
pub fn has_object(volume: &Yaml) -> bool {
    sources(volume).any(|source| source.get("secret").or(source.get("configMap")).is_some())
}

/// Returns the `path` of each item of a built-in volume.
pub fn item_paths(volume: &Yaml) -> impl Iterator<Item = &str> {
    let settings = sources(volume).flat_map(|source| KNOWN_FIELDS.kinds.iter().filter_map(|kind| source.get(kind)));
    settings.flat_map(|settings| list(settings, "items")).map(|item| text(item, "path"))
}

/// Returns the sources of a projected volume, followed by the volume itself.
fn sources(volume: &Yaml) -> impl Iterator<Item = &Yaml> {
    let projections = volume.get("projected").map(|projected| list(projected, "sources")).unwrap_or_default();
    projections.iter().map(|source| &**source).chain([volume])
}

/// Returns the first field of a built-in volume that the driver would refuse, such as `serviceAccountToken`.
pub fn unknown_field(volume: &Yaml) -> Option<&str> {
    let Some(projected) = volume.get("projected") else { return unknown_in_source(volume) };
    other_than(volume, &["name", "projected"])
        .or_else(|| other_than(projected, &["sources", "defaultMode"]))
        .or_else(|| list(projected, "sources").iter().find_map(|source| unknown_in_source(source)))
}

/// Returns the first field that the driver would refuse in one source of a projected volume, or in a volume that is not
/// projected.
fn unknown_in_source(source: &Yaml) -> Option<&str> {
    fields(source).filter(|(kind, _)| *kind != "name").find_map(|(kind, settings)| {
        if !KNOWN_FIELDS.kinds.contains(&kind) {
            return Some(kind);
        }
        other_than(settings, &KNOWN_FIELDS.source_fields)
            .or_else(|| list(settings, "items").iter().find_map(|item| other_than(item, &KNOWN_FIELDS.item_fields)))
    })
}

fn other_than<'a>(map: &'a Yaml, known: &[&str]) -> Option<&'a str> {
    fields(map).map(|(key, _)| key).find(|key| !known.contains(key))
}
