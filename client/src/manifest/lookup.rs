//! Helpers that read fields of a parsed map, and treat an absent key as empty.

use std::rc::Rc;

use downward_csi_model::spec::ENV_ANNOTATION_PREFIX;
use downward_csi_model::syntax::yaml::Yaml;

/// Returns the pairs of a map, except those with a null value, which Kubernetes treats as absent.
pub fn fields(map: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    map.pairs().iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (&**key, &**value))
}

/// Returns the items of the list under a key, or an empty slice if the key is absent.
pub fn list<'a>(map: &'a Yaml, key: &str) -> &'a [Rc<Yaml>] {
    map.get(key).map(Yaml::items).unwrap_or_default()
}

/// Returns the text under a key, or an empty string if the key is absent.
pub fn text<'a>(map: &'a Yaml, key: &str) -> &'a str {
    map.get(key).and_then(Yaml::text).unwrap_or_default()
}

/// Returns the position and the value of a key in a map. If the key is repeated, the last one counts.
pub fn field<'a>(map: &'a Yaml, key: &str) -> Option<(usize, &'a Yaml)> {
    let (position, (_, value)) = map.pairs().iter().enumerate().rfind(|(_, (name, _))| **name == *key)?;
    Some((position, value))
}

/// Returns the init containers of a pod spec, followed by its ordinary containers.
pub fn containers(spec: &Yaml) -> impl Iterator<Item = &Yaml> {
    list(spec, "initContainers").iter().chain(list(spec, "containers")).map(|container| &**container)
}

/// Returns the key and value of each `env.downward.csi/` annotation in a `metadata` block.
pub fn env_annotations(metadata: Option<&Yaml>) -> impl Iterator<Item = (&str, &Yaml)> {
    let pairs = metadata.and_then(|metadata| metadata.get("annotations")).map(Yaml::pairs).unwrap_or_default();
    pairs.iter().map(|(key, value)| (&**key, &**value)).filter(|(key, _)| key.starts_with(ENV_ANNOTATION_PREFIX))
}

/// True if a `metadata` block has an `env.downward.csi/` annotation.
pub fn has_env_annotations(metadata: Option<&Yaml>) -> bool {
    env_annotations(metadata).next().is_some()
}
