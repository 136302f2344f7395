//! Checks the annotations by which a pod says how its programs learn of new files.

use downward_csi_model::pod::reload::{RELOADS, SIGNAL_PREFIX, fault};
use downward_csi_model::spec::Refresh;
use downward_csi_model::syntax::yaml::Yaml;

use crate::adoption::{LABEL, rules};
use crate::manifest::lookup::{containers, fields, list, text};
use crate::manifest::{Findings, FoundSpec, sources};

/// Returns the key and value of each annotation that is about reloading or reload signals.
pub fn annotations(metadata: Option<&Yaml>) -> impl Iterator<Item = (&str, &Yaml)> {
    let all = metadata.and_then(|metadata| metadata.get("annotations")).into_iter().flat_map(fields);
    all.filter(|(key, _)| *key == RELOADS || key.starts_with(SIGNAL_PREFIX))
}

pub fn check(pod: &FoundSpec, findings: &mut Findings) {
    let names: Vec<_> = containers(pod.spec).map(|container| text(container, "name")).collect();
    for (key, value) in annotations(pod.metadata) {
        let place = pod.object.place(value);
        match (fault(key, value.text().unwrap_or_default(), &names), key.strip_prefix(SIGNAL_PREFIX)) {
            _ if names.is_empty() => findings.warning(
                place,
                format!(
                    "the annotation {key:?} is not on a pod, and so does nothing: move it to the pod \
                     template's metadata"
                ),
            ),
            _ if value.text().is_none() => {
                findings.error(place, format!("the annotation {key:?} is not a string: put it in quotes"));
            }
            (Some(fault), Some(_)) => findings.error(place, fault),
            // This is only a warning, because a webhook may still add the container.
            (Some(fault), None) => findings.warning(place, fault),
            (None, Some(container)) if !mounts_live_volume(pod, container) => findings.warning(
                place,
                format!(
                    "the annotation {key:?} has no effect unless the container mounts a live volume with no subPath: \
                     add such a volume, or make sure that the namespace has the label {LABEL}=live"
                ),
            ),
            (None, _) => {}
        }
    }
}

/// True if the container mounts a live volume without a `subPath`, regardless of the namespace's adoption label.
fn mounts_live_volume(pod: &FoundSpec, container: &str) -> bool {
    let own = sources::of(pod.spec);
    let decisions = rules::decisions(pod, Err(""), &mut Findings::default());
    let is_adopted =
        |name| decisions.iter().any(|(_, volume, mode)| text(volume, "name") == name && *mode == Ok(Refresh::Live));
    let mounts =
        containers(pod.spec).filter(|it| text(it, "name") == container).flat_map(|it| list(it, "volumeMounts"));
    let mut whole = mounts.filter(|mount| text(mount, "subPath").is_empty() && text(mount, "subPathExpr").is_empty());
    whole.any(|mount| own.is_live(text(mount, "name")) || is_adopted(text(mount, "name")))
}
