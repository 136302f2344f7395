//! The parsed request of a publish: which volume to mount, for which pod, and where.

use std::sync::Arc;

use downward_csi_model::call::{PodIdentity, Publish, Target};
use downward_csi_model::spec::Spec;

use crate::cluster::Identity;

pub struct Plan {
    pub target: Target,
    pub pod: PodIdentity,
    pub spec: Arc<Spec>,
    pub fs_group: Option<u32>,
    /// The pod's identity. Even a `never` volume keeps it, to read the objects when someone asks who holds them.
    pub identity: Identity,
}

impl Plan {
    pub fn new(target: Target, Publish { pod, token, fs_group, spec }: Publish) -> Self {
        Self { target, identity: Identity::of_pod(&pod, token), pod, spec: Arc::new(spec), fs_group }
    }
}
