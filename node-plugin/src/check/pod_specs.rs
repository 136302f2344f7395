//! Finds pod specs together with their metadata: where each built-in kind has one, and anywhere in a custom resource.

use downward_csi_driver::request::yaml::{Value, Yaml};

use super::findings::Findings;
use super::lookup::{field, text};
use super::manifest::{BUILT_IN, BUILT_IN_GROUPS, ManifestObject};

/// Where the manual and `deploy/install.yaml` put the driver. Only the chart can know of another place.
const DRIVER_NAMESPACE: &str = "downward-csi";

/// Says whether to find a map, given the `metadata` that stands beside it.
pub type IsWanted = fn(&Yaml, Option<&Yaml>) -> bool;

pub struct FoundSpec<'a> {
    /// The object that holds the pod spec, for messages.
    pub object: ManifestObject<'a>,
    /// The whole of that object.
    pub root: &'a Yaml,
    /// Whether the object is a Pod, rather than something that makes pods.
    pub is_pod: bool,
    /// Whether the spec is that of a Pod or of a pod template, so that the pod's `metadata` belongs beside it.
    pub is_in_template: bool,
    /// The `metadata` beside the spec, which has the pod's own labels and annotations.
    pub metadata: Option<&'a Yaml>,
    /// The pod spec: the map that has the list of volumes.
    pub spec: &'a Yaml,
    /// The way from the document to the pod spec: the position of the child to take at each level.
    pub spec_at: Vec<usize>,
}

impl FoundSpec<'_> {
    /// Why the admission policies leave this pod alone, whatever it asks for.
    pub fn never_adopted(&self) -> Option<&'static str> {
        let annotations = self.metadata.and_then(|metadata| metadata.get("annotations"));
        let says_windows = |map, key| self.spec.get(map).is_some_and(|map| text(map, key) == "windows");
        if annotations.is_some_and(|annotations| annotations.get("kubernetes.io/config.mirror").is_some()) {
            Some("this is the mirror of a static pod")
        } else if says_windows("os", "name") || says_windows("nodeSelector", "kubernetes.io/os") {
            Some("the driver does not run on Windows")
        } else if self.object.namespace == Some(DRIVER_NAMESPACE) {
            Some("the pod is in the driver's own namespace")
        } else {
            None
        }
    }
}

/// Searches one document. `namespace` is for the objects that name none.
pub fn find<'a>(
    file: &'a str,
    document: &'a Yaml,
    namespace: Option<&'a str>,
    is_wanted: IsWanted,
    findings: &mut Findings,
) -> Vec<FoundSpec<'a>> {
    let mut finder = Finder { file, namespace, is_wanted, positions: Vec::new(), found: Vec::new(), findings };
    finder.object(document, None);
    finder.found
}

/// The state of a walk through one document.
struct Finder<'a, 'r> {
    file: &'a str,
    namespace: Option<&'a str>,
    is_wanted: IsWanted,
    /// The way from the document to the node that is being visited.
    positions: Vec<usize>,
    found: Vec<FoundSpec<'a>>,
    findings: &'r mut Findings,
}

/// The object that is being searched.
#[derive(Clone, Copy)]
struct Within<'a> {
    object: ManifestObject<'a>,
    root: &'a Yaml,
    /// Where it must have its volumes, if it is of a built-in kind.
    expected: Option<&'static str>,
}

impl<'a> Finder<'a, '_> {
    /// Visits an object, or each item of a `List`. The items of a `PodList` and its like need no kind of their own, so
    /// `implied_kind` is the one that their list gives them.
    fn object(&mut self, root: &'a Yaml, implied_kind: Option<&'a str>) {
        let kind = root.get("kind").and_then(Yaml::text).or(implied_kind);
        if matches!(root.value, Value::Scalar { .. }) && !root.is_null() {
            let place = format!("{}:{}", self.file, root.line);
            return self.findings.error(place, "this is text, not a Kubernetes object: remove it, or start it with #");
        }
        if let Some(item_kind) = kind.and_then(|kind| kind.strip_suffix("List"))
            && let Some((position, items)) = field(root, "items")
        {
            for (index, item) in items.items().iter().enumerate() {
                let item_kind = Some(item_kind).filter(|kind| !kind.is_empty());
                self.below(&[position, index], |finder| finder.object(item, item_kind));
            }
            return;
        }

        let metadata = |name| root.get("metadata")?.get(name)?.text().filter(|text| !text.is_empty());
        let object = ManifestObject {
            file: self.file,
            kind: kind.unwrap_or("object"),
            namespace: metadata("namespace").or(self.namespace),
            name: metadata("name").or(metadata("generateName")).unwrap_or_default(),
        };
        let version = root.get("apiVersion").and_then(Yaml::text).unwrap_or_default();
        let group = version.rsplit_once('/').map_or("", |(group, _)| group);
        let built_in = BUILT_IN.iter().find(|(name, _)| *name == object.kind && BUILT_IN_GROUPS.contains(&group));

        let before = self.found.len();
        self.search(Within { object, root, expected: built_in.map(|(_, path)| *path) }, root, None, "");
        if kind.is_none() && self.found.len() > before {
            self.findings.error(object.place(root), "there is no kind: give convert whole Kubernetes objects");
        }
    }

    /// Searches `node`. `path` has the keys that lead to it, each with a dot after it, and `metadata` stands beside it.
    fn search(&mut self, within: Within<'a>, node: &'a Yaml, metadata: Option<&'a Yaml>, path: &str) {
        let Within { object, root, expected } = within;
        if (self.is_wanted)(node, metadata) {
            let misplaced = expected.filter(|expected| *expected != format!("{path}volumes"));
            if let Some((expected, volumes)) = misplaced.zip(node.get("volumes")) {
                let fault = format!("the volumes are at \"{path}volumes\": move them to {expected}");
                self.findings.error(object.place(volumes), fault);
            }
            let is_pod = expected.is_some() && object.kind == "Pod";
            let is_in_template = is_pod || path.ends_with(".spec.");
            self.found.push(FoundSpec {
                object,
                root,
                is_pod,
                is_in_template,
                metadata,
                spec: node,
                spec_at: self.positions.clone(),
            });
        }
        for (position, item) in node.items().iter().enumerate() {
            self.below(&[position], |finder| finder.search(within, item, None, path));
        }
        for (position, (key, value)) in node.pairs().iter().enumerate() {
            let metadata = if **key == *"spec" { node.get("metadata") } else { None };
            let is_status = path.is_empty() && **key == *"status";
            if !is_status && **key != *"volumes" {
                self.below(&[position], |finder| finder.search(within, value, metadata, &format!("{path}{key}.")));
            }
        }
    }

    fn below(&mut self, positions: &[usize], visit: impl FnOnce(&mut Self)) {
        self.positions.extend(positions);
        visit(self);
        self.positions.truncate(self.positions.len() - positions.len());
    }
}
