//! What kubelet sends with a publish, besides the attributes: the target, the pod and its token.

mod publish;
mod target;

pub use self::publish::{Call, NO_SECRET_REF, PodIdentity, Publish, Token};
pub use self::target::Target;
