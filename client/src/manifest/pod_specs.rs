//! Finds pod specs together with their metadata, in built-in workloads and anywhere in a custom resource.

use downward_csi_model::syntax::yaml::Yaml;

use super::findings::Findings;
use super::object::ManifestObject;
use super::search::{self, Object, VisitedNode};

/// A filter for [`find`]. It gets a candidate pod spec and the `metadata` beside it, and returns true to select the
/// spec.
pub type IsWanted = fn(&Yaml, Option<&Yaml>) -> bool;

/// A pod spec that [`find`] has found, with its surroundings.
pub struct FoundSpec<'a> {
    /// The object that holds the pod spec, for messages.
    pub object: ManifestObject<'a>,
    /// The root node of the object that holds the pod spec.
    pub root: &'a Yaml,
    /// Whether the object is a Pod, rather than something that makes pods.
    pub is_pod: bool,
    /// Whether the spec is that of a Pod or of a pod template, so that the pod's `metadata` belongs beside it.
    pub is_in_template: bool,
    /// The `metadata` beside the spec, which has the pod's own labels and annotations.
    pub metadata: Option<&'a Yaml>,
    /// The pod spec: the map that has the list of volumes.
    pub spec: &'a Yaml,
    /// The path from the document to the pod spec, as the index of the child to take at each level.
    pub spec_positions: Vec<usize>,
}

/// Returns the pod specs in one document that `is_wanted` selects. `namespace` is the default for objects that have
/// none.
pub fn find<'a>(
    file: &'a str,
    document: &'a Yaml,
    namespace: Option<&'a str>,
    is_wanted: IsWanted,
    findings: &mut Findings,
) -> Vec<FoundSpec<'a>> {
    let mut found = Vec::new();
    for object in search::objects(file, document, namespace, findings) {
        let Object { id, root, .. } = object;
        let expected = object.built_in.filter(|(kind, _)| *kind == id.kind).map(|(_, path)| path);
        let before = found.len();
        object.walk(&mut |VisitedNode { node, parent, path, at }| {
            let metadata = parent.filter(|_| path.ends_with(&["spec"])).and_then(|parent| parent.get("metadata"));
            if path.ends_with(&["volumes"]) || !is_wanted(node, metadata) {
                return !path.ends_with(&["volumes"]);
            }
            let place = [path, &["volumes"]].concat().join(".");
            if let Some((expected, volumes)) = expected.filter(|expected| *expected != place).zip(node.get("volumes")) {
                findings.error(id.place(volumes), format!("the volumes are at {place:?}: move them to {expected}"));
            }
            let is_pod = expected.is_some() && id.kind == "Pod";
            let is_in_template = is_pod || matches!(path, [_, .., "spec"]);
            found.push(FoundSpec {
                object: id,
                root,
                is_pod,
                is_in_template,
                metadata,
                spec: node,
                spec_positions: at.into(),
            });
            true
        });
        if !object.has_kind && found.len() > before {
            findings.error(id.place(root), "there is no kind: pass complete Kubernetes objects to convert");
        }
    }
    found
}
