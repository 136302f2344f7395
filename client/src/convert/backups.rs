//! Lists a pod's volumes of the driver in Velero's annotation, as the chart's policies do.

use std::collections::HashSet;

use downward_csi_model::syntax::yaml::Yaml;

use super::edit::{Edit, string};
use crate::adoption::EXCLUDES;
use crate::adoption::backups::{advice, excluded, to_exclude};
use crate::manifest::{Findings, FoundSpec};

/// Adds the pod's volumes of the driver to Velero's annotation in `document`, the converted copy. `added` names the
/// volumes that the conversion has added to `pod`.
pub fn exclude(document: &mut Yaml, pod: &FoundSpec, added: &[&str], findings: &mut Findings) {
    let before = excluded(pod);
    let mut listed: HashSet<_> = before.split(',').collect();
    let lacking: Vec<_> =
        to_exclude(pod.spec).into_iter().chain(added.iter().copied()).filter(|name| listed.insert(name)).collect();
    if lacking.is_empty() {
        return;
    }
    // A custom resource may have its pod spec anywhere, and the pod's metadata somewhere else.
    let template =
        pod.spec_positions.split_last().filter(|_| pod.is_in_template).and_then(|(_, above)| document.at(above));
    let Some(value) = template.and_then(|it| it.entry("metadata")?.entry("annotations")?.entry(EXCLUDES)) else {
        return findings.warning(pod.object.place(pod.spec), advice(&lacking));
    };
    let names = Vec::from_iter(Some(before).filter(|before| !before.is_empty()).into_iter().chain(lacking));
    value.value = string(&names.join(",")).value;
}
