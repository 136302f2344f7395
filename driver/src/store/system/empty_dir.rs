//! Replaces the variables file in a pod's `emptyDir`.
//!
//! The driver writes there as root, but the directory belongs to the pod, and a debug container can put anything in it.
//! So every call goes through one descriptor of the directory and follows no symbolic link, and the driver never opens
//! an existing file for reading or writing.

use std::fs::{self, FileTimes, Permissions};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use downward_csi_model::call::Target;
use downward_csi_model::render::File;
use downward_csi_model::spec::ENV_FILE;
use nix::sys::statfs::{TMPFS_MAGIC, fstatfs};
use rustix::fs::{AtFlags, CWD, Mode, OFlags, fstat, openat, renameat, unlinkat};

use super::files::ignore_missing;

const STAGED: &str = "..env.new";
/// The access time of a file that nobody has read.
const UNREAD: SystemTime = SystemTime::UNIX_EPOCH;
/// How far in the future to set the file's modification time. Under `relatime`, the kernel records a read only while
/// the access time is before the modification time, so a time a century ahead makes it record every read.
const AHEAD: Duration = Duration::from_secs(100 * 365 * 86_400);

pub struct EmptyDir(OwnedFd);

/// A descriptor of a regular file, which keeps the file reachable after its name is gone. The driver never reads
/// through it.
pub struct Held(fs::File);

/// A new variables file that is completely written but not yet in place. Dropping it deletes the file.
pub struct Staged {
    directory: EmptyDir,
    pub file: Held,
}

impl EmptyDir {
    /// Opens the pod's `emptyDir` with this name. Returns `None` until kubelet has mounted its tmpfs, because before
    /// that the path is a directory on disk.
    pub fn open(target: &Target, name: &str) -> io::Result<Option<Self>> {
        let flags = OFlags::PATH | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let opened = openat(CWD, target.empty_dirs(), flags, Mode::empty())
            .and_then(|parent| Ok((openat(&parent, name, flags, Mode::empty())?, parent)));
        let (directory, parent) = match opened {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            other => other?,
        };
        let is_own_tmpfs = fstatfs(&directory)?.filesystem_type() == TMPFS_MAGIC
            && fstat(&directory)?.st_dev != fstat(&parent)?.st_dev;
        Ok(is_own_tmpfs.then_some(Self(directory)))
    }

    /// The variables file that kubelet would read now. Returns `None` if it is missing, or is a non-regular file that a
    /// rename can replace. Fails if it is a directory.
    pub fn current(&self) -> io::Result<Option<Held>> {
        let found = match openat(&self.0, ENV_FILE, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(None),
            other => fs::File::from(other?),
        };
        match found.metadata()? {
            metadata if metadata.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
            metadata => Ok(metadata.is_file().then_some(Held(found))),
        }
    }

    pub fn stage(self, file: &File) -> io::Result<Staged> {
        self.unstage()?;
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let out = fs::File::from(openat(&self.0, STAGED, flags, Mode::RUSR)?);
        let staged = Staged { directory: self, file: Held(out) };
        let mut out = &staged.file.0;
        out.write_all(file.content.bytes())?;
        fchown(out, Some(file.uid), Some(file.gid))?;
        out.set_permissions(Permissions::from_mode(file.mode))?;
        out.set_times(FileTimes::new().set_accessed(UNREAD).set_modified(SystemTime::now() + AHEAD))?;
        Ok(staged)
    }

    fn unstage(&self) -> io::Result<()> {
        ignore_missing(unlinkat(&self.0, STAGED, AtFlags::empty()).map_err(Into::into))
    }
}

impl Staged {
    /// Puts the file in place, in one rename.
    pub fn commit(&self) -> io::Result<()> {
        Ok(renameat(&self.directory.0, STAGED, &self.directory.0, ENV_FILE)?)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        // Ignore a failure. A leftover file is deleted before the next one is staged, or else with the tmpfs.
        drop(self.directory.unstage());
    }
}

impl Held {
    /// A path to the file for the extended attribute calls, which do not accept an `O_PATH` descriptor.
    pub fn path(&self) -> PathBuf {
        format!("/proc/thread-self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// When the file was last read through a writable mount, such as kubelet's. `None` if it never was.
    pub fn last_read(&self) -> io::Result<Option<SystemTime>> {
        Ok(Some(self.0.metadata()?.accessed()?).filter(|time| *time != UNREAD))
    }

    /// A time by which the file had been renamed into place.
    pub fn in_place_by(&self) -> io::Result<SystemTime> {
        let found = self.0.metadata()?;
        Ok(SystemTime::UNIX_EPOCH + Duration::new(found.ctime().cast_unsigned(), found.ctime_nsec() as u32))
    }
}
