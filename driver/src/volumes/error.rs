//! Why a call from kubelet fails.

use downward_csi_model::syntax::Refusal;

use crate::store;

/// The answer to a call that failed. Each variant has a gRPC code of its own.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, and no retry will help.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The request does not fit the pod, the node or the data as they are.
    #[error("{0}")]
    Precondition(String),
    /// The volume would pass a limit.
    #[error("{0}")]
    Limit(String),
    /// The volume cannot be made yet.
    #[error("{0}")]
    Unavailable(String),
    /// The call names a volume that is not mounted.
    #[error("no volume of this driver is mounted at that path")]
    NotFound,
    /// A system call has failed.
    #[error("{0}")]
    Internal(String),
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Limit(_) => Self::Limit(error.to_string()),
            store::Error::Layout(message) => Self::Precondition(message),
            _ => Self::Internal(error.to_string()),
        }
    }
}

impl Error {
    pub(crate) fn stopping() -> Self {
        Self::Unavailable("the driver is stopping; kubelet will try again".to_owned())
    }
}
