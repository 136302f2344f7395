//! Finds the pod specs that use the driver, in objects of any kind.

use std::rc::Rc;

use downward_csi_driver::request::yaml::{Value, Yaml};
use downward_csi_driver::request::{is_dns_label, is_subdomain};
use downward_csi_driver::{DRIVER_NAME, DRIVER_NAMES};

use super::annotations;
use super::findings::Findings;
use super::input::Input;
use super::lookup::{fields, text};
use super::sources::Index;

/// Where each built-in kind has its volumes. Any other kind may have them anywhere.
pub const BUILT_IN: [(&str, &str); 9] = [
    ("Pod", "spec.volumes"),
    ("PodTemplate", "template.spec.volumes"),
    ("CronJob", "spec.jobTemplate.spec.template.spec.volumes"),
    ("DaemonSet", IN_TEMPLATE),
    ("Deployment", IN_TEMPLATE),
    ("Job", IN_TEMPLATE),
    ("ReplicaSet", IN_TEMPLATE),
    ("ReplicationController", IN_TEMPLATE),
    ("StatefulSet", IN_TEMPLATE),
];
const IN_TEMPLATE: &str = "spec.template.spec.volumes";
/// Custom resources reuse the names of built-in kinds, such as Job, in groups of their own.
pub const BUILT_IN_GROUPS: [&str; 3] = ["", "apps", "batch"];

/// The fix for an object's name that Kubernetes would refuse.
pub const NAME_RULE: &str = "use lower-case letters, digits, '-' and '.'";

/// A pod spec that uses the driver.
pub struct Workload<'a> {
    /// The object that holds the pod spec.
    pub object: ManifestObject<'a>,
    /// The pod spec: the map that has the list of volumes.
    pub spec: &'a Yaml,
    /// The items of that list that name this driver. Other volumes are left out.
    pub volumes: Vec<&'a Yaml>,
    pub index: Index<'a>,
}

impl<'a> Workload<'a> {
    pub fn new(object: ManifestObject<'a>, spec: &'a Yaml, volumes: Vec<&'a Yaml>) -> Self {
        Self { object, spec, volumes, index: Index::of(spec) }
    }
}

/// What identifies a Kubernetes object in the input, for messages and for the name of its Role.
#[derive(Clone, Copy)]
pub struct ManifestObject<'a> {
    /// The name of the input that holds it.
    pub file: &'a str,
    /// Its `kind`, or "object" if it has none.
    pub kind: &'a str,
    /// Its own namespace, or else the one that `--namespace` gives.
    pub namespace: Option<&'a str>,
    /// Its `name`, or else its `generateName`. Empty if it has neither.
    pub name: &'a str,
}

impl ManifestObject<'_> {
    /// The start of a message about a node of this object.
    pub fn place(&self, node: &Yaml) -> String {
        let namespace = self.namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        let name = format!("{} {namespace}{}", self.kind, self.name);
        format!("{}:{}: {}", self.file, node.line, name.trim_end().escape_debug())
    }

    /// Reads a user or group. Kubernetes takes one only as a number, so anything else is noted as an error.
    pub fn id(&self, node: Option<&Yaml>, findings: &mut Findings) -> Option<u32> {
        let node = node?;
        let id = match &node.value {
            Value::Scalar { text, plain: true } => text.strip_suffix(".0").unwrap_or(text).parse().ok(),
            _ => None,
        };
        if id.is_none() {
            findings.error(self.place(node), "this user or group is not a number: write digits, without quotes");
        }
        id
    }

    /// Looks up a field of a map. The API server knows a field in one letter case only, so any other case is noted as
    /// an error. The value is returned all the same, so that its own faults are found in the same run.
    pub fn field<'y>(&self, map: &'y Yaml, name: &str, findings: &mut Findings) -> Option<&'y Yaml> {
        for (typed, value) in map.pairs().iter().filter(|(typed, _)| typed.eq_ignore_ascii_case(name)) {
            if **typed != *name {
                findings.error(self.place(value), format!("Kubernetes has no field {typed:?}: write {name:?}"));
            }
        }
        map.get(name).or_else(|| in_any_case(map, name))
    }
}

fn in_any_case<'y>(map: &'y Yaml, name: &str) -> Option<&'y Yaml> {
    let mut pairs = map.pairs().iter().rev();
    pairs
        .find(|(typed, _)| typed.eq_ignore_ascii_case(name))
        .map(|(_, value)| &**value)
        .filter(|value| !value.is_null())
}

/// Whether this `csi` map names the driver. A name within two typing errors counts, so that a misspelt driver is
/// reported rather than passed over as someone else's.
fn is_ours(csi: &Yaml) -> bool {
    let driver = in_any_case(csi, "driver").and_then(Yaml::text).unwrap_or_default();
    let is_near = |name: &&str| strsim::damerau_levenshtein(&driver.trim().to_ascii_lowercase(), name) <= 2;
    driver.len() < 32 && DRIVER_NAMES.iter().any(is_near)
}

/// Whether this item of `volumes` names the driver, with no typing error.
pub fn is_own(volume: &Yaml) -> bool {
    volume.get("csi").is_some_and(|csi| DRIVER_NAMES.contains(&text(csi, "driver")))
}

/// The `volumeAttributes` of an item of `volumes`, as far as they are text.
pub fn attributes(volume: &Yaml) -> impl Iterator<Item = (&str, &str)> {
    let attributes = volume.get("csi").and_then(|csi| csi.get("volumeAttributes"));
    attributes.into_iter().flat_map(fields).filter_map(|(key, value)| Some((key, value.text()?)))
}

/// The items of a list that are volumes of this driver.
pub fn our_volumes(list: Option<&Yaml>) -> Vec<&Yaml> {
    let items = list.into_iter().flat_map(Yaml::items).map(|item| &**item);
    items.filter(|item| in_any_case(item, "csi").is_some_and(is_ours)).collect()
}

/// Finds the pod specs that have a volume of the driver. `namespace` is for the objects that name none.
pub fn workloads<'a>(input: &'a Input, namespace: Option<&'a str>, findings: &mut Findings) -> Vec<Workload<'a>> {
    let mut finder = Finder { file: &input.name, namespace, found: Vec::new(), is_annotated: false, findings };
    finder.list(&input.documents, None);
    finder.found
}

/// The state of a walk through one input.
struct Finder<'a, 'r> {
    file: &'a str,
    namespace: Option<&'a str>,
    found: Vec<Workload<'a>>,
    /// Whether a pod of the current object asks for variables by annotation, and so uses the driver too.
    is_annotated: bool,
    findings: &'r mut Findings,
}

impl<'a> Finder<'a, '_> {
    /// Visits each object, also inside nested lists. The items of a `PodList` and its like need no kind of their own,
    /// so `item_kind` is the one that their list implies.
    fn list(&mut self, items: &'a [Rc<Yaml>], item_kind: Option<&'a str>) {
        for node in items.iter().filter(|node| !node.is_null()) {
            let kind = in_any_case(node, "kind").and_then(Yaml::text).or(item_kind);
            match (&node.value, kind.and_then(|kind| kind.strip_suffix("List")), node.get("items")) {
                (Value::List(items), ..) => self.list(items, None),
                (Value::Map(_), Some(kind), Some(items)) => {
                    self.list(items.items(), Some(kind).filter(|k| !k.is_empty()))
                }
                (Value::Map(_), ..) => self.object(node, kind),
                (Value::Scalar { .. }, ..) => {
                    let place = format!("{}:{}", self.file, node.line);
                    self.findings.error(place, "this is text, not a Kubernetes object: remove it, or start it with #");
                }
            }
        }
    }

    /// Searches one object, and checks its kind and name only if it uses the driver.
    fn object(&mut self, root: &'a Yaml, kind: Option<&'a str>) {
        let metadata = |name| in_any_case(root, "metadata").and_then(|map| in_any_case(map, name)?.text());
        let object = ManifestObject {
            file: self.file,
            kind: kind.unwrap_or("object"),
            namespace: metadata("namespace").filter(|namespace| !namespace.is_empty()).or(self.namespace),
            name: metadata("name").or(metadata("generateName")).unwrap_or_default(),
        };
        let version = in_any_case(root, "apiVersion").and_then(Yaml::text).unwrap_or_default();
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let built_in = BUILT_IN.iter().find(|(name, _)| name.eq_ignore_ascii_case(object.kind));
        let is_custom = !BUILT_IN_GROUPS.contains(&group);
        let built_in = built_in.filter(|_| !is_custom);

        let before = self.found.len();
        self.search(object, root, &mut Vec::new(), built_in.map(|(_, path)| *path));
        if !std::mem::take(&mut self.is_annotated) && self.found.len() == before {
            return;
        }
        object.field(root, "apiVersion", self.findings);
        object.field(root, "kind", self.findings);
        if let Some(metadata) = object.field(root, "metadata", self.findings) {
            object.field(metadata, "name", self.findings);
            object.field(metadata, "namespace", self.findings);
        }
        let fault = match built_in {
            _ if kind.is_none() => "there is no kind: give check whole Kubernetes objects".to_owned(),
            Some((name, _)) if *name != object.kind => format!("Kubernetes has no such kind: write {name:?}"),
            _ if object.name.is_empty() => "there is no metadata.name: add one".to_owned(),
            None if !is_custom => "Kubernetes has no such kind of workload: correct kind or apiVersion".to_owned(),
            // A `generateName` is only the start of a name, so it may end in '-' or '.'.
            _ if !is_subdomain(object.name.trim_end_matches(['-', '.'])) => {
                format!("the name is not valid: {NAME_RULE}")
            }
            _ if !object.namespace.is_none_or(is_dns_label) => {
                "the namespace is not valid: use lower-case letters, digits and '-'".to_owned()
            }
            _ => return,
        };
        self.findings.error(object.place(root), fault);
    }

    /// Searches `node`, which is at `path` in its object. `expected` is where a built-in kind must have its volumes.
    ///
    /// It looks everywhere, not only there, so that a volume in the wrong place is an error rather than passed over.
    fn search(&mut self, object: ManifestObject<'a>, node: &'a Yaml, path: &mut Vec<&'a str>, expected: Option<&str>) {
        for item in node.items() {
            self.search(object, item, path, expected);
        }
        let is_pod = node.get("spec").is_some_and(|spec| spec.get("containers").is_some());
        self.is_annotated |= is_pod && annotations::has_any(node.get("metadata"));
        let is_root = path.is_empty();
        for (key, value) in node.pairs().iter().filter(|(key, _)| !is_root || **key != *"status") {
            path.push(key);
            let volumes = our_volumes(Some(value));
            if !volumes.is_empty() {
                if let Some(expected) = expected.filter(|expected| *expected != path.join(".")) {
                    let fault = format!("the volumes are at {:?}: move them to {expected}", path.join("."));
                    self.findings.error(object.place(value), fault);
                }
                self.found.push(Workload::new(object, node, volumes));
            } else if object.kind == "PersistentVolume" && is_ours(value) {
                let fault = "only inline ephemeral volumes are served: put a csi volume in the pod's volumes";
                self.findings.error(object.place(value), fault);
            } else if expected.is_some() && is_ours(value) && !path.contains(&"metadata") {
                let fault = format!("{DRIVER_NAME} is named at {:?}: name it in volumes[].csi.driver", path.join("."));
                self.findings.error(object.place(value), fault);
            } else {
                self.search(object, value, path, expected);
            }
            path.pop();
        }
    }
}
