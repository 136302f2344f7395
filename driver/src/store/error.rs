//! Why the store fails.

use std::io;

use downward_csi_model::limits::Exceeded;

/// Why the store could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The files do not fit in the budget.
    #[error(transparent)]
    Limit(#[from] Exceeded),
    /// The node is not laid out as the driver needs.
    #[error("{0}")]
    Layout(String),
    #[error(
        "cannot replace the snapshot: a container has mounted something inside the volume with mountPropagation: \
         Bidirectional, and would lose it: replace the pod, and give the volume refresh: live or mount it without \
         Bidirectional"
    )]
    MountInside,
    /// With the name of the pod's `envVolume`.
    #[error(
        "cannot write the variables: kubelet has not mounted the emptyDir {0:?}: see the pod's other Events for why"
    )]
    EnvVolumeAwaited(String),
    #[error(
        "cannot write the variables: {1} in the emptyDir {0:?}: remove what else has been put there, raise its sizeLimit, \
         or replace the pod"
    )]
    EnvVolumeUnwritable(String, io::Error),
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
