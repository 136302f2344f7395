//! The errors that the store returns.

use std::io;

use downward_csi_model::limits::Exceeded;

/// Why the store could not do its work.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The files do not fit in the memory budget.
    #[error(transparent)]
    Limit(#[from] Exceeded),
    /// The node's directories or mounts are not set up as the driver requires.
    #[error("{0}")]
    Layout(String),
    #[error(
        "cannot replace the snapshot: a container has mounted something inside the volume with mountPropagation: \
         Bidirectional, and a new snapshot would remove that mount: give the volume refresh: live or mount it \
         without Bidirectional, and then replace the pod"
    )]
    MountInside,
    /// Kubelet has not yet mounted the pod's `envVolume`, whose name is the field.
    #[error("cannot write the variables: kubelet has not mounted the emptyDir {0:?}: see the pod's other Events")]
    EnvVolumeAwaited(String),
    #[error(
        "cannot write the variables: {1} in the emptyDir {0:?}: remove any other files from the emptyDir, raise its \
         sizeLimit, or replace the pod"
    )]
    EnvVolumeUnwritable(String, io::Error),
    /// A system call has failed.
    #[error("cannot {action}: {cause}")]
    Io {
        /// What the driver was doing, phrased to follow "cannot".
        action: &'static str,
        /// The error that the kernel returned.
        cause: io::Error,
    },
}

pub type Result<T> = std::result::Result<T, Error>;

/// Converts an I/O error into an [`Error::Io`] that names the failed action.
pub trait During<T> {
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<io::Error>> During<T> for std::result::Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| Error::Io { action, cause: cause.into() })
    }
}
