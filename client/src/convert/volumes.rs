//! Moves the adopted volumes of a pod spec onto the driver.

use std::collections::HashMap;
use std::rc::Rc;

use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::edit::{Edit, map, plain, string};
use crate::adoption::Adoption;

/// Adds a volume of `driver` for each adopted volume, and points the containers' mounts to the new volumes.
pub fn adopt(spec: &mut Yaml, adoptions: &[Adoption], driver: &str) {
    let new_names: HashMap<_, _> = adoptions.iter().map(|it| (it.source.as_str(), it.name.as_str())).collect();
    for key in ["initContainers", "containers"] {
        let mounts = spec.items_at(key).flat_map(|container| container.items_at("volumeMounts"));
        for name in mounts.filter_map(|mount| mount.field("name")) {
            if let Some(new) = name.text().and_then(|old| new_names.get(old)) {
                name.value = plain(new).value;
            }
        }
    }
    let added = adoptions.iter().map(|Adoption { source, name, refresh }| {
        driver_volume(name, driver, map([("from", string(source)), ("refresh", plain(&refresh.to_string()))]))
    });
    if let Some(Value::List(volumes)) = spec.field("volumes").map(|list| &mut list.value) {
        volumes.extend(added);
    }
}

/// Builds an item of `volumes` for this driver.
pub fn driver_volume(name: &str, driver: &str, attributes: Yaml) -> Rc<Yaml> {
    let csi = [("driver", plain(driver)), ("readOnly", plain("true")), ("volumeAttributes", attributes)];
    map([("name", plain(name)), ("csi", map(csi))]).into()
}
