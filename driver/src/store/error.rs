//! Why the store fails.

use std::io;

use crate::limits::Exceeded;

/// Why the store could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The files do not fit in the budget.
    #[error(transparent)]
    Limit(#[from] Exceeded),
    /// The node is not laid out as the driver needs.
    #[error("{0}")]
    Layout(String),
    /// A system call has failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What the driver was doing, as words that follow "cannot".
        action: &'static str,
        /// The kernel's answer.
        cause: io::Error,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Names what an I/O error interrupted.
pub trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Io { action, cause: cause.into() })
    }
}

/// The cause of an [`Error::Io`] that is the pod's doing, and no fault of the node.
#[derive(Debug, thiserror::Error)]
#[error(
    "a container has mounted something inside the volume with mountPropagation: Bidirectional, and would lose it: \
     replace the pod, and give the volume refresh: live or mount it without Bidirectional"
)]
pub struct MountInside;

/// The cause of an [`Error::Io`] that lies in the pod's `envVolume`, whose name it has.
#[derive(Debug, thiserror::Error)]
pub enum EnvVolumeFault {
    #[error("kubelet has not mounted the emptyDir {0:?}: see the pod's other Events for why")]
    Awaited(String),
    #[error("{1} in the emptyDir {0:?}: remove what else has been put there, raise its sizeLimit, or replace the pod")]
    Unwritable(String, io::Error),
}

impl From<EnvVolumeFault> for Error {
    fn from(fault: EnvVolumeFault) -> Self {
        Self::Io { action: "write the variables", cause: io::Error::other(fault) }
    }
}

impl Error {
    pub(crate) fn is_mount_inside(&self) -> bool {
        self.cause::<MountInside>().is_some()
    }

    pub(crate) fn env_volume_fault(&self) -> Option<&EnvVolumeFault> {
        self.cause()
    }

    fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        let Self::Io { cause, .. } = self else { return None };
        cause.get_ref()?.downcast_ref()
    }
}
