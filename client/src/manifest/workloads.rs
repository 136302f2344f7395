//! Finds the pod specs that use the driver, in objects of any kind.

use downward_csi_model::syntax::yaml::Yaml;
use downward_csi_model::syntax::{is_dns_label, is_subdomain};
use downward_csi_model::{DRIVER_NAME, DRIVER_NAMES};

use super::findings::Findings;
use super::input::Input;
use super::lookup::{fields, has_env_annotations, text};
use super::object::{ManifestObject, NAME_RULE, in_any_case};
use super::search::{self, Object, VisitedNode};
use super::sources::Index;

/// A pod spec that uses the driver.
pub struct Workload<'a> {
    /// The object that holds the pod spec.
    pub object: ManifestObject<'a>,
    /// The pod spec: the map that has the list of volumes.
    pub spec: &'a Yaml,
    /// The items of `volumes` that name this driver. Other volumes are left out.
    pub volumes: Vec<&'a Yaml>,
    pub index: Index<'a>,
}

impl<'a> Workload<'a> {
    pub fn new(object: ManifestObject<'a>, spec: &'a Yaml, volumes: Vec<&'a Yaml>) -> Self {
        Self { object, spec, volumes, index: Index::of(spec) }
    }
}

/// True if this `csi` map names the driver. A name with up to two typos counts, so that a misspelt name is reported
/// rather than skipped as another driver's.
fn is_ours(csi: &Yaml) -> bool {
    let driver = in_any_case(csi, "driver").and_then(Yaml::text).unwrap_or_default();
    let is_near = |name: &&str| strsim::damerau_levenshtein(&driver.trim().to_ascii_lowercase(), name) <= 2;
    driver.len() < 32 && DRIVER_NAMES.iter().any(is_near)
}

/// True if this item of `volumes` names the driver exactly.
pub fn is_own(volume: &Yaml) -> bool {
    volume.get("csi").is_some_and(|csi| DRIVER_NAMES.contains(&text(csi, "driver")))
}

/// Returns the `volumeAttributes` of an item of `volumes`, without those whose value is not a scalar.
pub fn attributes(volume: &Yaml) -> impl Iterator<Item = (&str, &str)> {
    let attributes = volume.get("csi").and_then(|csi| csi.get("volumeAttributes"));
    attributes.into_iter().flat_map(fields).filter_map(|(key, value)| Some((key, value.text()?)))
}

/// The items of a list that are volumes of this driver.
pub fn our_volumes(list: Option<&Yaml>) -> Vec<&Yaml> {
    let items = list.into_iter().flat_map(Yaml::items).map(|item| &**item);
    items.filter(|item| in_any_case(item, "csi").is_some_and(is_ours)).collect()
}

/// Finds the pod specs that have a volume of the driver. `namespace` is the default for objects that have none.
pub fn workloads<'a>(input: &'a Input, namespace: Option<&'a str>, findings: &mut Findings) -> Vec<Workload<'a>> {
    let mut found = Vec::new();
    for document in &input.documents {
        for object in search::objects(&input.name, document, namespace, findings) {
            let before = found.len();
            let is_annotated = add_workloads(&object, &mut found, findings);
            if is_annotated || found.len() > before {
                check_identity(&object, findings);
            }
        }
    }
    found
}

/// Adds the object's pod specs that have a volume of the driver to `found`. It searches the whole object, so that a
/// volume in the wrong place is reported rather than skipped.
///
/// Returns true if a pod in the object asks for variables by annotation, and so uses the driver too.
fn add_workloads<'a>(object: &Object<'a>, found: &mut Vec<Workload<'a>>, findings: &mut Findings) -> bool {
    let (id, expected) = (object.id, object.built_in.map(|(_, path)| path));
    let mut is_annotated = false;
    object.walk(&mut |VisitedNode { node, parent, path, .. }| {
        let volumes = our_volumes(Some(node));
        let fault = match parent {
            Some(spec) if !volumes.is_empty() => {
                found.push(Workload::new(id, spec, volumes));
                let misplaced = expected.filter(|expected| *expected != path.join("."));
                misplaced.map(|expected| format!("the volumes are at {:?}: move them to {expected}", path.join(".")))
            }
            Some(_) if id.kind == "PersistentVolume" && is_ours(node) => {
                Some("only inline ephemeral volumes are served: put a csi volume in the pod's volumes".to_owned())
            }
            Some(_) if expected.is_some() && is_ours(node) && !path.contains(&"metadata") => {
                Some(format!("{DRIVER_NAME} is named at {:?}: name it in volumes[].csi.driver", path.join(".")))
            }
            _ => {
                let is_pod = node.get("spec").is_some_and(|spec| spec.get("containers").is_some());
                is_annotated |= is_pod && has_env_annotations(node.get("metadata"));
                return true;
            }
        };
        fault.into_iter().for_each(|fault| findings.error(id.place(node), fault));
        false
    });
    is_annotated
}

/// Checks the kind and the name of an object that uses the driver.
fn check_identity(object: &Object, findings: &mut Findings) {
    let Object { id, root, .. } = *object;
    id.field(root, "apiVersion", findings);
    id.field(root, "kind", findings);
    if let Some(metadata) = id.field(root, "metadata", findings) {
        id.field(metadata, "name", findings);
        id.field(metadata, "namespace", findings);
    }
    let fault = match object.built_in {
        _ if !object.has_kind => "there is no kind: pass complete Kubernetes objects to check".to_owned(),
        Some((name, _)) if name != id.kind => format!("Kubernetes has no such kind: write {name:?}"),
        _ if id.name.is_empty() => "there is no metadata.name: add one".to_owned(),
        None if !object.is_custom => "Kubernetes has no such kind of workload: correct kind or apiVersion".to_owned(),
        // A `generateName` is only the start of a name, so it may end in '-' or '.'.
        _ if !is_subdomain(id.name.trim_end_matches(['-', '.'])) => format!("the name is not valid: {NAME_RULE}"),
        _ if !id.namespace.is_none_or(is_dns_label) => {
            "the namespace is not valid: use lower-case letters, digits and '-'".to_owned()
        }
        _ => return,
    };
    findings.error(id.place(root), fault);
}
