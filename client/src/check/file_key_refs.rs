//! Warns about a `fileKeyRef` that expects a variable from this driver and would not get it.

use std::collections::{HashMap, HashSet};

use downward_csi_model::spec::{ENV_FILE, Spec};
use downward_csi_model::syntax::yaml::Yaml;

use crate::manifest::lookup::{containers, list, text};
use crate::manifest::{Findings, Workload, sources};

/// Checks each `fileKeyRef` of the workload. `specs` are the parsed attributes of its volumes of this driver.
pub fn warn_about(workload: &Workload, specs: &[Spec], findings: &mut Findings) {
    let by_empty_dir: HashMap<_, _> = specs.iter().filter_map(|spec| Some((spec.env_volume()?, spec))).collect();
    let empty_dirs = &workload.index.empty_dirs;
    let mounts: HashSet<_> = sources::mounts(workload.spec).collect();
    let is_writable = |name| mounts.contains(&(name, false));
    for (variable, reference) in references(workload.spec) {
        let [volume, path, key] = ["volumeName", "path", "key"].map(|field| text(reference, field));
        let fault = match by_empty_dir.get(volume) {
            // A container may write the file itself. If the emptyDir belongs to an invalid volume, that error has been
            // reported already.
            None if is_writable(volume) || !empty_dirs.writers(volume).is_empty() => continue,
            None => format!(
                "reads from {volume:?}, which nothing writes to: name it in the attribute envVolume of a volume of the driver"
            ),
            Some(_) if path.trim_start_matches("./") != ENV_FILE => {
                format!("reads the file {path:?}, which the driver does not write: set path to {ENV_FILE}")
            }
            Some(spec) if spec.variables().any(|name| name == key) => continue,
            Some(_) => format!("has the key {key:?}, which no volume provides: add it to env, or correct it"),
        };
        let name = text(variable, "name");
        findings.warning(workload.object.place(reference), format!("the fileKeyRef of the variable {name:?} {fault}"));
    }
}

/// Returns each variable of the pod spec that has a `fileKeyRef`, together with that `fileKeyRef`.
pub fn references(spec: &Yaml) -> impl Iterator<Item = (&Yaml, &Yaml)> {
    let variables = containers(spec).flat_map(|container| list(container, "env"));
    variables.filter_map(|variable| Some((&**variable, variable.get("valueFrom")?.get("fileKeyRef")?)))
}
