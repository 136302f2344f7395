//! Checks the annotation that keeps a pod's Secrets out of Velero's file system backups.
//!
//! Velero skips built-in volumes, but treats a volume of this driver as data to back up. The chart's
//! `templates/_policies.tpl` adds the same annotation: change both together.

use std::collections::HashSet;

use downward_csi_model::policy::Policy;
use downward_csi_model::source::Kind;
use downward_csi_model::spec::Spec;
use downward_csi_model::syntax::yaml::Yaml;

use crate::manifest::lookup::{list, text};
use crate::manifest::workloads::{attributes, is_own};
use crate::manifest::{Findings, FoundSpec, sources};

pub const EXCLUDES: &str = "backup.velero.io/backup-volumes-excludes";

/// Returns the volume names to exclude from backups: each volume of this driver, followed by its `envVolume`.
pub fn to_exclude(spec: &Yaml) -> Vec<&str> {
    list(spec, "volumes").iter().filter(|volume| is_own(volume)).flat_map(|volume| names_for(volume)).collect()
}

fn names_for(volume: &Yaml) -> impl Iterator<Item = &str> {
    let env_volume = attributes(volume).find(|(key, _)| key.trim().eq_ignore_ascii_case("envVolume"));
    std::iter::once(text(volume, "name")).chain(env_volume.map(|(_, name)| name.trim()))
}

/// Returns the value of the pod's [`EXCLUDES`] annotation, or an empty string if it has none.
pub fn excluded<'a>(pod: &FoundSpec<'a>) -> &'a str {
    pod.metadata.and_then(|metadata| metadata.get("annotations")).map_or("", |annotations| text(annotations, EXCLUDES))
}

/// Warns if a volume holds a Secret and is not listed in the pod's [`EXCLUDES`] annotation.
pub fn check(pod: &FoundSpec, findings: &mut Findings) {
    // Velero does not trim the names, so a name that follows a space does not match.
    let (listed, sources) = (HashSet::<_>::from_iter(excluded(pod).split(',')), sources::of(pod.spec));
    let has_secret = |volume: &Yaml| {
        let spec = Spec::parse(attributes(volume), &Policy::lenient()).and_then(|spec| spec.with_volumes(&sources));
        spec.is_ok_and(|spec| spec.objects().iter().chain(spec.built_in_objects()).any(|it| it.kind == Kind::Secret))
    };
    let exposed = list(pod.spec, "volumes").iter().filter(|volume| is_own(volume) && has_secret(volume));
    let lacking: Vec<_> = exposed.flat_map(|volume| names_for(volume)).filter(|name| !listed.contains(name)).collect();
    if !lacking.is_empty() {
        findings.warning(pod.object.place(pod.spec), advice(&lacking));
    }
}

/// Returns the warning for volumes that are missing from the pod's [`EXCLUDES`] annotation.
pub fn advice(lacking: &[&str]) -> String {
    format!(
        "a Velero backup of all volumes would copy Secrets: list {:?} in the pod's annotation {EXCLUDES}, or install \
         the chart with nodeIdentity, which adds the annotation, and pass --node-identity here",
        lacking.join(",")
    )
}
