//! Decides which volumes of a pod are adopted, and how they refresh.
//!
//! The chart's `templates/adoption.yaml` has the same rules, with the reason for each. Change both together: the
//! end-to-end tests compare them.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;
use std::str::FromStr;

use downward_csi_model::spec::{ADOPTED_PREFIX, Refresh, adopted_digits};
use downward_csi_model::syntax::yaml::Yaml;

use super::built_in::{has_object, is_built_in, item_paths, unknown_field};
use crate::manifest::lookup::{containers, fields, list, text};
use crate::manifest::volume::is_true;
use crate::manifest::workloads::{attributes, is_own};
use crate::manifest::{Findings, FoundSpec};

pub const LABEL: &str = "downward.csi/adopt";
pub const ANNOTATION_PREFIX: &str = "adopt.downward.csi/";
/// The namespace in which the manual and `deploy/install.yaml` install the driver. Only the chart can know if another
/// namespace is used.
const DRIVER_NAMESPACE: &str = "downward-csi";
/// The most volumes and mounts that a pod may have. For a larger pod, the admission policy would cost the API server
/// too much.
const MAX_VOLUMES: usize = 400;
const MAX_MOUNTS: usize = 1200;
/// The longest item path that is adopted. The driver accepts every path of up to this many characters.
const MAX_PATH: usize = 500;
/// The controllers whose pods are safe to change, because they do not compare a pod with the spec that they asked for.
const CONTROLLERS: [(&str, &str); 5] = [
    ("apps/v1", "ReplicaSet"),
    ("apps/v1", "StatefulSet"),
    ("apps/v1", "DaemonSet"),
    ("batch/v1", "Job"),
    ("v1", "ReplicationController"),
];

/// A refresh mode from the adoption label, an adoption annotation or `--refresh`. It holds `None` for the value `none`.
#[derive(Clone, Copy, Debug)]
pub struct Choice(Option<Refresh>);

impl Choice {
    pub fn refresh(self) -> Option<Refresh> {
        self.0
    }
}

impl FromStr for Choice {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match &*text.to_ascii_lowercase() {
            "live" => Ok(Self(Some(Refresh::Live))),
            "onrestart" => Ok(Self(Some(Refresh::OnRestart))),
            "never" => Ok(Self(Some(Refresh::Never))),
            "none" => Ok(Self(None)),
            _ => Err("use live, onRestart, never or none"),
        }
    }
}

/// One volume that moves onto the driver.
pub struct Adoption {
    /// The name of the built-in volume.
    pub source: String,
    /// The name of the driver's volume.
    pub name: String,
    /// The refresh mode of the driver's volume.
    pub refresh: Refresh,
}

/// Returns the volumes to adopt, in order. Reports a warning for each built-in volume that is left alone, and an error
/// for a bad label or annotation. `default` takes the place of the namespace's label.
pub fn adoptions(pod: &FoundSpec, default: Choice, findings: &mut Findings) -> Vec<Adoption> {
    let mut last_number = highest_number(list(pod.spec, "volumes"));
    let mut adoptions = Vec::new();
    for (_, volume, decision) in decisions(pod, default.refresh().ok_or("--refresh is none"), findings) {
        let adoption = decision.and_then(|refresh| {
            last_number = last_number.and_then(|last| last.checked_add(1));
            let number =
                last_number.ok_or(format!("a volume named {ADOPTED_PREFIX}N has too high a number: rename it"))?;
            Ok(Adoption { source: text(volume, "name").to_owned(), name: format!("{ADOPTED_PREFIX}{number}"), refresh })
        });
        match adoption {
            Ok(adoption) => adoptions.push(adoption),
            Err(reason) => {
                let place = format!("{}, volume {:?}", pod.object.place(volume), text(volume, "name"));
                findings.warning(place, format!("left alone: {reason}"));
            }
        }
    }
    adoptions
}

/// Decides whether each built-in volume is adopted. Returns the volume's index, the volume, and either its refresh mode
/// or the reason why kubelet keeps serving it. `default` is the namespace's mode, or the reason why the namespace has
/// none.
pub fn decisions<'a>(
    pod: &FoundSpec<'a>,
    default: Result<Refresh, &str>,
    findings: &mut Findings,
) -> Vec<(usize, &'a Yaml, Result<Refresh, String>)> {
    let choices = Choices::read(pod, findings);
    let pod_exclusion = pod_exclusion(pod, choices.label.is_some());
    let mounts = mounts(pod.spec);
    let own = list(pod.spec, "volumes").iter().filter(|volume| is_own(volume)).flat_map(|volume| attributes(volume));
    let sources: HashSet<_> =
        own.filter(|(key, _)| key.trim().eq_ignore_ascii_case("from")).map(|(_, it)| it.trim()).collect();
    let decide = |(index, volume): (usize, &'a Rc<Yaml>)| {
        let name = text(volume, "name");
        let mounts = mounts.get(name).map(Vec::as_slice).unwrap_or_default();
        let is_adopted_already = mounts.is_empty() && sources.contains(name);
        let exclusion = pod_exclusion.clone().or_else(|| volume_exclusion(pod, volume, mounts));
        (!is_adopted_already)
            .then(|| (index, &**volume, exclusion.map_or_else(|| choices.refresh(volume, default), Err)))
    };
    list(pod.spec, "volumes").iter().enumerate().filter(|(_, volume)| is_built_in(volume)).filter_map(decide).collect()
}

/// Returns the reason if the pod has too many volumes or mounts for the admission policy. `convert` has no such limit.
pub fn too_large_for_policy(spec: &Yaml) -> Option<String> {
    let (volumes, mounts) = (list(spec, "volumes").len(), mounts(spec).values().map(Vec::len).sum::<usize>());
    (volumes > MAX_VOLUMES || mounts > MAX_MOUNTS).then(|| {
        format!(
            "the pod has {volumes} volumes and {mounts} mounts, but the adoption policy accepts at most \
             {MAX_VOLUMES} and {MAX_MOUNTS}: use downward-csi convert"
        )
    })
}

/// Returns the refresh mode of the volume that is added for the pod's `env.downward.csi/` annotations.
pub fn refresh_of_variables(pod: &FoundSpec, default: Choice) -> Refresh {
    // The findings are dropped, because `adoptions` already reports a bad label.
    match Choices::read(pod, &mut Findings::default()).label.unwrap_or(default) {
        Choice(Some(Refresh::Never)) => Refresh::Never,
        _ => Refresh::OnRestart,
    }
}

/// The refresh modes that the pod's own label and annotations ask for.
struct Choices<'a> {
    label: Option<Choice>,
    by_volume: HashMap<&'a str, Choice>,
}

impl<'a> Choices<'a> {
    fn read(pod: &FoundSpec<'a>, findings: &mut Findings) -> Self {
        let mut parse = |key: &str, node: &Yaml| {
            let value = node.text().unwrap_or_default();
            let report = |fix| findings.error(pod.object.place(node), format!("{key}={value:?} is not valid: {fix}"));
            value.parse().map_err(report).ok()
        };
        let label = pod.metadata.and_then(|metadata| metadata.get("labels")?.get(LABEL));
        let label = label.and_then(|value| parse(LABEL, value));
        let annotations = pod.metadata.and_then(|metadata| metadata.get("annotations"));
        let by_volume = annotations.into_iter().flat_map(fields);
        let by_volume =
            by_volume.filter_map(|(key, value)| Some((key.strip_prefix(ANNOTATION_PREFIX)?, parse(key, value)?)));
        Self { label, by_volume: by_volume.collect() }
    }

    /// Returns the refresh mode of one volume. The error names the setting that turns adoption off for it.
    fn refresh(&self, volume: &Yaml, default: Result<Refresh, &str>) -> Result<Refresh, String> {
        let name = text(volume, "name");
        let by_label = match (self.by_volume.get(name), self.label) {
            (Some(choice), _) => return choice.0.ok_or(format!("the annotation {ANNOTATION_PREFIX}{name} is none")),
            (None, Some(choice)) => choice.0.ok_or(format!("the label {LABEL} is none")),
            (None, None) => default.map_err(str::to_owned),
        };
        // A volume with only downward API items is always live, because programs watch it for changes of the pod's
        // labels and annotations.
        by_label.map(|refresh| if has_object(volume) { refresh } else { Refresh::Live })
    }
}

/// Returns the reason if the admission policies never change this pod, whatever its labels and annotations ask for.
pub fn never_adopted(pod: &FoundSpec) -> Option<&'static str> {
    let annotations = pod.metadata.and_then(|metadata| metadata.get("annotations"));
    let says_windows = |map, key| pod.spec.get(map).is_some_and(|map| text(map, key) == "windows");
    if annotations.is_some_and(|annotations| annotations.get("kubernetes.io/config.mirror").is_some()) {
        Some("this is the mirror of a static pod")
    } else if says_windows("os", "name") || says_windows("nodeSelector", "kubernetes.io/os") {
        Some("the driver does not run on Windows")
    } else if pod.object.namespace == Some(DRIVER_NAMESPACE) {
        Some("the pod is in the driver's own namespace")
    } else {
        None
    }
}

/// Returns the reason if none of the pod's volumes can be adopted.
fn pod_exclusion(pod: &FoundSpec, has_own_label: bool) -> Option<String> {
    let FoundSpec { spec, metadata, .. } = *pod;
    let owners = metadata.map(|metadata| list(metadata, "ownerReferences")).unwrap_or_default();
    let controller = owners.iter().find(|owner| owner.get("controller").is_some_and(is_true));
    let controller = controller.map(|owner| (text(owner, "apiVersion"), text(owner, "kind")));
    let ask = |cause: &str| Some(format!("{cause}: to adopt its volumes anyway, give the pod the label {LABEL}"));

    if let Some(reason) = never_adopted(pod) {
        Some(reason.to_owned())
    } else if has_own_label {
        None
    } else if spec.get("hostNetwork").is_some_and(is_true) {
        ask("a hostNetwork pod may have to start before the driver")
    } else if !text(spec, "runtimeClassName").is_empty() {
        ask("the pod has a runtimeClassName")
    } else if pod.is_pod && controller.is_none() {
        ask("the pod has no controller")
    } else if let Some((_, kind)) = controller.filter(|controller| pod.is_pod && !CONTROLLERS.contains(controller)) {
        ask(&format!("the operator of the pod's {kind} may compare it with the spec that the operator asked for"))
    } else {
        None
    }
}

/// Returns the reason if this built-in volume cannot be adopted. `mounts` are its `volumeMounts`.
fn volume_exclusion(pod: &FoundSpec, volume: &Yaml, mounts: &[&Yaml]) -> Option<String> {
    let claims = pod.root.get("spec").map(|spec| list(spec, "volumeClaimTemplates")).unwrap_or_default();
    let has_its_name = |claim: &Yaml| claim.get("metadata").is_some_and(|it| text(it, "name") == text(volume, "name"));

    if let Some(field) = unknown_field(volume) {
        Some(format!("the driver cannot serve {field:?}"))
    } else if item_paths(volume).any(|path| path.chars().count() > MAX_PATH || is_kubelet_internal(path)) {
        Some(format!("the path of an item has over {MAX_PATH} characters, or starts with .."))
    } else if mounts.is_empty() {
        Some("no container of this pod spec mounts it".to_owned())
    } else if mounts.iter().any(|mount| !text(mount, "subPathExpr").is_empty()) {
        Some("it is mounted with subPathExpr".to_owned())
    } else if mounts.iter().any(|mount| is_kubelet_internal(text(mount, "subPath"))) {
        Some("it is mounted with a subPath that starts with ..".to_owned())
    } else if mounts.iter().any(|mount| text(mount, "mountPropagation") == "Bidirectional") {
        Some("it is mounted Bidirectional".to_owned())
    } else if claims.iter().any(|claim| has_its_name(claim)) {
        // The policy never sees such a volume, since the StatefulSet's controller has dropped it from the pod.
        Some("the volumeClaimTemplate of the same name replaces it".to_owned())
    } else {
        None
    }
}

/// True if a path starts with `..data`, or with another of the `..` names that kubelet uses internally.
fn is_kubelet_internal(sub_path: &str) -> bool {
    sub_path.split('/').find(|part| !["", "."].contains(part)).is_some_and(|first| first.starts_with(".."))
}

/// The `volumeMounts` of all containers, by the name of their volume.
fn mounts(spec: &Yaml) -> HashMap<&str, Vec<&Yaml>> {
    let mut mounts: HashMap<_, Vec<_>> = HashMap::new();
    for container in containers(spec) {
        for mount in list(container, "volumeMounts") {
            mounts.entry(text(mount, "name")).or_default().push(&**mount);
        }
    }
    mounts
}

/// Returns the highest N among the volumes named `downward-N`, or -1 if there is no such volume. Returns `None` if an N
/// is too large for the admission policy's integers.
fn highest_number(volumes: &[Rc<Yaml>]) -> Option<i64> {
    let mut numbers = volumes.iter().filter_map(|volume| adopted_digits(text(volume, "name")));
    numbers.try_fold(-1, |highest: i64, digits| Some(highest.max(digits.parse().ok()?)))
}
