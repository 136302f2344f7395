//! Finds each `metadata` in an object, and says what it belongs to.

use downward_csi_model::syntax::yaml::{Value, Yaml};
use downward_csi_rollout::kinds::KINDS;

use crate::manifest::lookup::{fields, list, text};
use crate::manifest::object::ManifestObject;
use crate::manifest::scalars;
use crate::manifest::search::{Object, VisitedNode};

pub const LABELS: &str = "labels";
pub const ANNOTATIONS: &str = "annotations";

/// The kind of thing that a `metadata` block belongs to, which decides the settings that work in the block.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Subject {
    Namespace,
    /// A pod or a pod template.
    Pod,
    /// A Deployment, a StatefulSet or a DaemonSet.
    Workload,
    SecretOrConfigMap,
    /// Any other part of a custom resource. Its operator may pass the metadata on to a pod or a Secret.
    Custom,
    /// Something whose metadata neither the driver nor the controller reads.
    Other,
}

/// One `metadata` block in a manifest.
pub struct MetadataBlock<'a> {
    /// The object that contains this block, at its top level or nested.
    pub object: ManifestObject<'a>,
    pub subject: Subject,
    node: &'a Yaml,
}

impl<'a> MetadataBlock<'a> {
    /// Returns the keys and values in `map`, which is [`LABELS`] or [`ANNOTATIONS`].
    pub fn entries(&self, map: &str) -> impl Iterator<Item = (&'a str, &'a Yaml)> + use<'a> {
        self.node.get(map).into_iter().flat_map(fields)
    }

    pub fn get(&self, map: &str, key: &str) -> Option<&'a Yaml> {
        self.node.get(map)?.get(key)
    }
}

/// Returns every `metadata` block in the object. A ReplicaSet that has an owner is skipped, since it only has copies of
/// the owner's labels and annotations.
pub fn all<'a>(object: &Object<'a>) -> Vec<MetadataBlock<'a>> {
    let mut found = Vec::new();
    let has_owner = object.root.get("metadata").is_some_and(|own| !list(own, "ownerReferences").is_empty());
    if object.id.kind == "ReplicaSet" && has_owner {
        return found;
    }
    object.walk(&mut |VisitedNode { node, parent, path, .. }| {
        let Some(parent) = parent.filter(|_| path.ends_with(&["metadata"])) else { return true };
        found.push(MetadataBlock { object: object.id, subject: subject(object, parent, path), node });
        false
    });
    found
}

/// Works out what a `metadata` block belongs to. `parent` is the map that contains the block, and `path` has the keys
/// that lead to the block from the object.
fn subject(object: &Object, parent: &Yaml, path: &[&str]) -> Subject {
    let is_own = path.len() == 1;
    let is_argo = text(object.root, "apiVersion").starts_with("argoproj.io/");
    match object.id.kind {
        _ if parent.get("spec").is_some_and(|spec| spec.get("containers").is_some()) => Subject::Pod,
        // The controller evicts an Argo Rollout's pods, and never reads the Rollout.
        "Rollout" if is_argo && is_own => Subject::Other,
        _ if object.is_custom => Subject::Custom,
        "Namespace" if is_own => Subject::Namespace,
        "Secret" | "ConfigMap" if is_own => Subject::SecretOrConfigMap,
        kind if KINDS.iter().any(|it| it.name == kind) && is_own => Subject::Workload,
        // A patch for kustomize has a pod template with no containers.
        _ if object.built_in.is_some() && path.ends_with(&["template", "metadata"]) => Subject::Pod,
        _ => Subject::Other,
    }
}

/// Returns the value of a label or an annotation. Fails if it is not a string, which Kubernetes would refuse.
pub fn string(value: &Yaml) -> Result<&str, &'static str> {
    match &value.value {
        Value::Scalar { text, plain } if !(*plain && scalars::is_typed(text)) => Ok(text),
        _ => Err("this is not a string: put it in quotes"),
    }
}
