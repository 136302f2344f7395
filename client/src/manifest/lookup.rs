//! Ways to look into a parsed map that take an absent key in their stride.

use std::rc::Rc;

use downward_csi_model::syntax::yaml::Yaml;

/// The pairs of a map, less those whose value is null, which Kubernetes takes as absent.
pub fn fields(map: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    map.pairs().iter().filter(|(_, value)| !value.is_null()).map(|(key, value)| (&**key, &**value))
}

/// The items under a key. There are none if it is absent.
pub fn list<'a>(map: &'a Yaml, key: &str) -> &'a [Rc<Yaml>] {
    map.get(key).map(Yaml::items).unwrap_or_default()
}

/// The text under a key. It is empty if the key is absent.
pub fn text<'a>(map: &'a Yaml, key: &str) -> &'a str {
    map.get(key).and_then(Yaml::text).unwrap_or_default()
}

/// The position and the value of a key of a map. Of a repeated key, the last one counts.
pub fn field<'a>(map: &'a Yaml, key: &str) -> Option<(usize, &'a Yaml)> {
    let (position, (_, value)) = map.pairs().iter().enumerate().rfind(|(_, (name, _))| **name == *key)?;
    Some((position, value))
}

/// The init containers of a pod spec, and then its ordinary ones.
pub fn containers(spec: &Yaml) -> impl Iterator<Item = &Yaml> {
    list(spec, "initContainers").iter().chain(list(spec, "containers")).map(|container| &**container)
}
