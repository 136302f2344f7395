//! Walks through a manifest: finds its objects, and visits every node in them that could be a pod spec.

use downward_csi_model::syntax::yaml::{Value, Yaml};

use super::findings::Findings;
use super::lookup::field;
use super::object::{ManifestObject, in_any_case};

/// Where each built-in kind has its volumes. Any other kind may have them anywhere.
const BUILT_IN: [(&str, &str); 9] = [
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
const BUILT_IN_GROUPS: [&str; 3] = ["", "apps", "batch"];

/// One Kubernetes object of a document.
pub struct Object<'a> {
    pub id: ManifestObject<'a>,
    pub root: &'a Yaml,
    /// True if the object has a `kind`, or is in a list that implies one.
    pub has_kind: bool,
    /// True if the object's API group is not one of the groups that have Kubernetes' own workloads.
    pub is_custom: bool,
    /// For a built-in workload, its kind as Kubernetes spells it, and where it must have its volumes.
    pub built_in: Option<(&'static str, &'static str)>,
    at: Vec<usize>,
}

/// A node of an object, with its position, as [`Object::walk`] passes it to the visitor.
#[derive(Clone, Copy)]
pub struct VisitedNode<'a, 'w> {
    pub node: &'a Yaml,
    /// The map that has the node as a value. `None` for the object itself, and for an item of a list.
    pub parent: Option<&'a Yaml>,
    /// The keys that lead from the object to the node.
    pub path: &'w [&'a str],
    /// The path from the document to the node, as the index of the child to take at each level.
    pub at: &'w [usize],
}

/// Returns the objects of one document, including those in nested lists. `namespace` is the default for objects that
/// have none.
pub fn objects<'a>(
    file: &'a str,
    document: &'a Yaml,
    namespace: Option<&'a str>,
    findings: &mut Findings,
) -> Vec<Object<'a>> {
    let mut objects = Vec::new();
    // Each node is queued with the kind that its list implies, since the items of a list such as `PodList` need no
    // `kind`.
    let mut waiting = vec![(document, None, Vec::new())];
    while let Some((node, implied_kind, at)) = waiting.pop() {
        let kind = in_any_case(node, "kind").and_then(Yaml::text).or(implied_kind);
        let mut add_items = |list: &'a Yaml, kind, above: &[usize]| {
            let items = list.items().iter().enumerate().rev();
            waiting.extend(items.map(|(index, item)| (&**item, kind, [&at, above, &[index]].concat())));
        };
        match (&node.value, kind.and_then(|kind| kind.strip_suffix("List")), field(node, "items")) {
            (Value::List(_), ..) => add_items(node, None, &[]),
            (_, Some(kind), Some((position, items))) => {
                add_items(items, Some(kind).filter(|it| !it.is_empty()), &[position])
            }
            (Value::Map(_), ..) => objects.push(Object::new(file, node, kind, namespace, at)),
            _ if node.is_null() => {}
            (Value::Scalar { .. }, ..) => findings.error(
                format!("{file}:{}", node.line),
                "this is text, not a Kubernetes object: remove it, or start it with #",
            ),
        }
    }
    objects
}

impl<'a> Object<'a> {
    fn new(file: &'a str, root: &'a Yaml, kind: Option<&'a str>, namespace: Option<&'a str>, at: Vec<usize>) -> Self {
        let metadata = |name| in_any_case(in_any_case(root, "metadata")?, name)?.text().filter(|text| !text.is_empty());
        let id = ManifestObject {
            file,
            kind: kind.unwrap_or("object"),
            namespace: metadata("namespace").or(namespace),
            name: metadata("name").or(metadata("generateName")).unwrap_or_default(),
        };
        let version = in_any_case(root, "apiVersion").and_then(Yaml::text).unwrap_or_default();
        let is_custom = !BUILT_IN_GROUPS.contains(&version.rsplit_once('/').map_or("", |(group, _)| group));
        let built_in = BUILT_IN.into_iter().find(|(name, _)| name.eq_ignore_ascii_case(id.kind) && !is_custom);
        Self { id, root, has_kind: kind.is_some(), is_custom, built_in, at }
    }

    /// Visits each node outside the object's `status`. `visit` returns true to descend into the node's children.
    pub fn walk(&self, visit: &mut dyn FnMut(VisitedNode<'a, '_>) -> bool) {
        walk(self.root, None, &mut Vec::new(), &mut self.at.clone(), visit);
    }
}

fn walk<'a>(
    node: &'a Yaml,
    parent: Option<&'a Yaml>,
    path: &mut Vec<&'a str>,
    at: &mut Vec<usize>,
    visit: &mut dyn FnMut(VisitedNode<'a, '_>) -> bool,
) {
    if path[..] == ["status"] || !visit(VisitedNode { node, parent, path, at }) {
        return;
    }
    let items = node.items().iter().map(|item| (None, item));
    for (position, (key, child)) in items.chain(node.pairs().iter().map(|(key, it)| (Some(&**key), it))).enumerate() {
        let depth = path.len();
        path.extend(key);
        at.push(position);
        walk(child, key.map(|_| node), path, at, visit);
        at.pop();
        path.truncate(depth);
    }
}
