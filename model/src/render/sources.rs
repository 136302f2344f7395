//! What a rendering takes, and why it can fail.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::limits::Exceeded;
use crate::source::{self, Object, ObjectName};

/// One version of everything that a volume reads.
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    /// The pod that has the volume.
    pub pod: &'a source::Pod,
    /// The pod's Node, if the volume needs it.
    pub node: Option<&'a source::Node>,
    /// The pod's controllers, if the volume needs them.
    pub chain: Option<&'a source::Chain>,
    /// Those that exist. The caller deals with those that the pod may not read.
    pub objects: &'a BTreeMap<ObjectName, Arc<Object>>,
    /// The `runAsUser` that the containers mounting the volume have in common.
    pub run_as_user: Option<u32>,
    /// The pod's `fsGroup`.
    pub fs_group: Option<u32>,
}

/// What a `downwardAPI` source and the references to the pod's own fields read, beyond [`Sources`].
#[derive(Clone, Copy)]
pub struct Details<'a> {
    pub pod: &'a source::PodDetails,
    /// What the pod's Node can allocate. Empty unless the volume needs the Node.
    pub allocatable: &'a source::Amounts,
}

/// Why these sources make no snapshot. The text goes into Events, so it holds no value and no version.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Problem {
    /// Something that is required does not exist.
    #[error("{0}")]
    Missing(String),
    /// The driver may not read an owner that a reference needs.
    #[error("{0}")]
    Forbidden(String),
    /// The objects differ in the `matchAnnotation`.
    #[error("{0}")]
    Unmatched(String),
    /// A key collides with a path, or a value does not fit its encoding.
    #[error("{0}")]
    Invalid(String),
    /// The snapshot is over a limit per volume.
    #[error(transparent)]
    Limit(#[from] Exceeded),
}
