//! Reads the files that a container's `fileKeyRef`s name.
//!
//! The pod writes these files itself, so they are untrusted. No symbolic link may lead out of the volume, and only
//! regular files are opened.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::path::Path;

use downward_csi_model::pod::{KubeletSources, Lookup, value_in_env_file};
use rustix::fs::{Mode, OFlags, ResolveFlags, open, openat2};

use crate::store::PodDirectories;

/// The limit on the total size of one container's files.
const MAX_BYTES: u64 = 4 << 20;

/// The value that kubelet would find now for each of [`KubeletSources::env_file_keys`], by the position of its layer.
/// This blocks.
pub fn read(directories: &PodDirectories, pod_uid: &str, sources: &KubeletSources) -> BTreeMap<usize, Lookup> {
    let (mut files, mut room) = (BTreeMap::new(), MAX_BYTES);
    let lookups = sources.env_file_keys().map(|(position, reference)| {
        let file = files.entry((&reference.volume_name, &reference.path)).or_insert_with(|| {
            read_within(&directories.empty_dir(pod_uid, &reference.volume_name), &reference.path, &mut room)
        });
        (position, file.as_ref().map_or(Lookup::Unknown, |bytes| value_in_env_file(bytes, &reference.key)))
    });
    lookups.collect()
}

/// Reads the file at `path`, resolving it as if `volume` were the root directory, as kubelet does. Subtracts the file's
/// size from `room`, and fails if the file is larger than `room`.
fn read_within(volume: &Path, path: &str, room: &mut u64) -> io::Result<Vec<u8>> {
    let flags = OFlags::PATH | OFlags::CLOEXEC;
    let root = open(volume, flags | OFlags::DIRECTORY | OFlags::NOFOLLOW, Mode::empty())?;
    let found = File::from(openat2(root, path, flags, Mode::empty(), ResolveFlags::IN_ROOT | ResolveFlags::NO_XDEV)?);
    let metadata = found.metadata()?;
    *room = room.checked_sub(metadata.len()).filter(|_| metadata.is_file()).ok_or(io::ErrorKind::InvalidData)?;
    // The pod can hold a lease on its file, which would make a blocking open wait.
    let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
    let file = File::from(open(format!("/proc/self/fd/{}", found.as_raw_fd()), flags, Mode::empty())?);
    let mut bytes = Vec::new();
    file.take(metadata.len()).read_to_end(&mut bytes)?;
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn only_a_small_regular_file_inside_the_volume_is_read() {
        let top = tempfile::tempdir().unwrap();
        let volume = top.path().join("volume");
        std::fs::create_dir(&volume).unwrap();
        std::fs::write(top.path().join("outside"), "no").unwrap();
        std::fs::write(volume.join("env"), "yes").unwrap();
        symlink("/env", volume.join("inward")).unwrap();
        symlink("../outside", volume.join("relative")).unwrap();
        symlink(top.path().join("outside"), volume.join("absolute")).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, volume.join("pipe"), Mode::RWXU).unwrap();
        for path in ["env", "inward"] {
            assert_eq!(read_within(&volume, path, &mut 3).unwrap(), b"yes");
        }
        for (path, mut room) in [("relative", 9), ("absolute", 9), ("pipe", 9), ("absent", 9), (".", 9999), ("env", 2)]
        {
            assert!(read_within(&volume, path, &mut room).is_err(), "{path}");
        }
    }
}
