//! The inputs of rendering, and the errors that it can return.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::snapshot::SourceVersion;
use crate::limits::Exceeded;
use crate::source::{self, Facts, Object, ObjectName};

/// One version of everything that a volume reads.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// The pod that has the volume.
    pub pod: &'a source::Pod,
    /// The pod's Node, if the volume needs it.
    pub node: Option<&'a source::Node>,
    /// The pod's controllers, if the volume needs them.
    pub chain: Option<&'a source::Chain>,
    /// The facts that the volume needs about the namespace, the cluster and the top owner.
    pub facts: &'a OtherFacts,
    /// The volume's Secrets and ConfigMaps that exist. The caller handles objects that the pod may not read.
    pub objects: &'a BTreeMap<ObjectName, Arc<Object>>,
    /// The `runAsUser` that the containers mounting the volume have in common.
    pub run_as_user: Option<u32>,
    /// The pod's `fsGroup`.
    pub fs_group: Option<u32>,
}

/// The facts that come neither from the pod nor from its Node.
#[derive(Clone, Debug, Default)]
pub struct OtherFacts {
    /// The facts that are present.
    pub values: Facts,
    /// The API objects that the values were read from.
    pub sources: Vec<SourceVersion>,
}

/// The inputs, in addition to [`Sources`], that `downwardAPI` sources and references to the pod's own fields need.
#[derive(Clone, Copy)]
pub struct Details<'a> {
    pub pod: &'a source::PodDetails,
    /// The allocatable resources of the pod's Node. Empty unless the volume needs the Node.
    pub allocatable: &'a source::Amounts,
}

/// Why a snapshot cannot be rendered from its sources. The message appears in Events, so it contains no value and no
/// version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// Something that is required does not exist.
    #[error("{0}")]
    Missing(String),
    /// The driver may not read an owner that a reference needs.
    #[error("{0}")]
    Forbidden(String),
    /// The objects do not all have the same value for the volume's `matchAnnotation`.
    #[error("{0}")]
    Unmatched(String),
    /// The data is not valid for the volume. For example, a key collides with a path, or a value cannot be encoded.
    #[error("{0}")]
    Invalid(String),
    /// The snapshot exceeds a limit.
    #[error(transparent)]
    Limit(#[from] Exceeded),
}

impl Problem {
    /// Returns the error for a `${top:...}` reference when the driver may not read one of the pod's owners.
    pub fn top_forbidden(broken: &source::ChainBreak) -> Self {
        Self::Forbidden(format!(
            "the driver is forbidden to read the owners up to ${{top:...}} ({}): {}",
            broken.reason,
            broken.fix()
        ))
    }
}
