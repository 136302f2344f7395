//! The errors with which the driver answers kubelet's calls.

use downward_csi_model::syntax::Refusal;

use crate::store;

/// Why a call from kubelet failed. Each variant maps to a different gRPC code.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is invalid, and retrying will not help.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The request conflicts with the current state of the pod, the node or the data.
    #[error("{0}")]
    Precondition(String),
    /// The volume would exceed a limit.
    #[error("{0}")]
    Limit(String),
    /// The volume cannot be created yet.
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
