//! The Unix sockets, and the lock that lets one driver at a time own them.

use std::fs::{self, File, Permissions, TryLockError};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use futures::Stream;
use tokio::net::{UnixListener, UnixStream};

use crate::paths::Paths;

const RETRY: Duration = Duration::from_millis(100);

/// A lock on the driver's directory under kubelet's `plugins`. Dropping it removes the directory, if that is empty.
pub struct PluginDirectory {
    path: PathBuf,
    _lock: File,
}

impl PluginDirectory {
    /// Takes the lock, or returns `None` while another driver holds it. Only one driver can serve at a time, because
    /// kubelet keeps one endpoint for each driver name.
    pub fn take(paths: &Paths) -> anyhow::Result<Option<Self>> {
        let (kubelet_dir, path) = (&paths.kubelet_dir, paths.plugin_dir());
        anyhow::ensure!(
            kubelet_dir.is_dir(),
            "{} is not a directory: set the chart's kubeletDir to kubelet's --root-dir",
            kubelet_dir.display()
        );
        let lock = try_lock(&path).with_context(|| format!("cannot lock {}", path.display()))?;
        Ok(lock.map(|lock| Self { path, _lock: lock }))
    }

    /// Waits until no other driver holds the lock, and takes it.
    pub async fn wait(paths: &Paths) -> anyhow::Result<Self> {
        until_free(&paths.plugin_dir(), || Self::take(paths)).await
    }
}

/// Waits until no other driver uses the work directory, and locks it until the returned file is dropped.
pub async fn lock_work_dir(paths: &Paths) -> anyhow::Result<File> {
    let path = &paths.work_dir;
    let unusable = || format!("cannot lock {} (--work-dir must be writable)", path.display());
    until_free(path, || try_lock(path).with_context(unusable)).await
}

async fn until_free<T>(path: &Path, take: impl Fn() -> anyhow::Result<Option<T>>) -> anyhow::Result<T> {
    let mut has_logged = false;
    loop {
        if let Some(taken) = take()? {
            return Ok(taken);
        }
        if !std::mem::replace(&mut has_logged, true) {
            tracing::info!(path = %path.display(), "another driver holds the lock; waiting for it to end");
        }
        tokio::time::sleep(RETRY).await;
    }
}

fn try_lock(path: &Path) -> io::Result<Option<File>> {
    fs::create_dir_all(path)?;
    let directory = match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        opened => opened?,
    };
    match directory.try_lock() {
        // The previous holder removes the directory when it exits, so check that the locked directory is still the one
        // at `path`.
        Ok(()) => Ok((identity(path) == Some(identity_of(&directory.metadata()?))).then_some(directory)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

impl Drop for PluginDirectory {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.path) {
            tracing::debug!(%error, "cannot remove the plugin directory");
        }
    }
}

/// A socket file. Dropping this unlinks the file, unless another file has replaced it.
pub struct Socket {
    path: PathBuf,
    identity: Option<(u64, u64)>,
}

impl Socket {
    /// Listens at `path`, replacing any socket that a killed driver left there. Only root may connect.
    pub fn bind(path: PathBuf) -> anyhow::Result<(Self, UnixListener)> {
        let bind = || {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::remove_file(&path)
                .or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
            let listener = UnixListener::bind(&path)?;
            fs::set_permissions(&path, Permissions::from_mode(0o600)).map(|()| listener)
        };
        let listener = bind().with_context(|| format!("cannot listen on {}", path.display()))?;
        Ok((Self { identity: identity(&path), path }, listener))
    }

    /// True if the file at the socket's path is still this socket.
    pub fn is_in_place(&self) -> bool {
        identity(&self.path).is_some_and(|found| Some(found) == self.identity)
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if self.is_in_place()
            && let Err(error) = fs::remove_file(&self.path)
        {
            tracing::warn!(%error, path = %self.path.display(), "cannot remove the socket");
        }
    }
}

/// Returns the stream of connections to `listener`. A failure to accept, such as a lack of file descriptors, is logged
/// and retried.
pub fn incoming(listener: UnixListener) -> impl Stream<Item = io::Result<UnixStream>> {
    futures::stream::unfold(listener, |listener| async {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => return Some((Ok(stream), listener)),
                Err(error) => tracing::warn!(%error, "cannot accept a connection"),
            }
            tokio::time::sleep(RETRY).await;
        }
    })
}

/// Returns the device and inode numbers of the file at `path`.
fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::symlink_metadata(path).ok().as_ref().map(identity_of)
}

fn identity_of(found: &fs::Metadata) -> (u64, u64) {
    (found.dev(), found.ino())
}
