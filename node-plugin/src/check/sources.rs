//! Reads a pod's volumes as kubectl would send them, so that the driver's own code can take built-in ones as sources.

use downward_csi_driver::request::PodVolumes;
use downward_csi_driver::request::yaml::{Value, Yaml};
use serde_json::Value as Json;

use super::scalars;

/// The volumes of a pod spec.
pub fn of(spec: &Yaml) -> PodVolumes {
    let items = |list| spec.get(list).map(Yaml::items).unwrap_or_default();
    let volumes: Vec<_> = items("volumes").iter().map(|volume| json(volume)).collect();
    let containers = items("containers").iter().chain(items("initContainers"));
    let names: Vec<_> = containers.filter_map(|container| container.get("name")?.text()).collect();
    PodVolumes::new(&volumes, &names)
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
