//! The parts of kubelet's publish call other than the volume's attributes: the target path, the pod and its token.

mod publish;
mod target;

pub use self::publish::{Call, NO_SECRET_REF, PodIdentity, Publish, Token};
pub use self::target::Target;
