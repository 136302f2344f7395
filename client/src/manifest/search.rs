//! The one walk through a manifest: its objects, and every place in each at which a pod spec could be.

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
    /// Whether it has a `kind`, or is in a list that implies one.
    pub has_kind: bool,
    /// Whether its group is none of those that have Kubernetes' own workloads.
    pub is_custom: bool,
    /// For a built-in workload, its kind as Kubernetes spells it, and where it must have its volumes.
    pub built_in: Option<(&'static str, &'static str)>,
    at: Vec<usize>,
}

/// One node of an object.
#[derive(Clone, Copy)]
pub struct Spot<'a, 'w> {
    pub node: &'a Yaml,
    /// The map that has the node as a value. `None` for the object itself, and for an item of a list.
    pub parent: Option<&'a Yaml>,
    /// The keys that lead to it from the object.
    pub path: &'w [&'a str],
    /// The way from the document to it: the position of the child to take at each level.
    pub at: &'w [usize],
}

/// The objects of one document, also those inside nested lists. `namespace` is for the ones that name none.
pub fn objects<'a>(
    file: &'a str,
    document: &'a Yaml,
    namespace: Option<&'a str>,
    findings: &mut Findings,
) -> Vec<Object<'a>> {
    let mut objects = Vec::new();
    // Each node comes with the kind that its list implies: the items of a `PodList` and its like need none of their own.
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

    /// Visits each node outside the object's `status`. `visit` says whether to go on below that node.
    pub fn walk(&self, visit: &mut dyn FnMut(Spot<'a, '_>) -> bool) {
        walk(self.root, None, &mut Vec::new(), &mut self.at.clone(), visit);
    }
}

fn walk<'a>(
    node: &'a Yaml,
    parent: Option<&'a Yaml>,
    path: &mut Vec<&'a str>,
    at: &mut Vec<usize>,
    visit: &mut dyn FnMut(Spot<'a, '_>) -> bool,
) {
    if path[..] == ["status"] || !visit(Spot { node, parent, path, at }) {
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
