//! Reads the files that kubelet keeps for a pod's built-in volumes. This module writes nothing, and follows no symbolic
//! link except `..data`.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read};
use std::os::unix::fs::{DirEntryExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use downward_csi_model::pod::Digests;
use downward_csi_model::protocol::Doubt;
use downward_csi_model::source::Digest;
use jiff::Timestamp;

use super::files::DATA;

/// The time allowed between the coarse timestamp of the link `..data` and the moment when kubelet has put every link in
/// place.
const LINKING: Duration = Duration::from_millis(20);
/// The most bytes read from one file. No Secret or ConfigMap has a larger value.
const MAX_FILE_BYTES: u64 = 2 << 20;

/// The directory in which kubelet keeps a subdirectory for each pod.
#[derive(Clone)]
pub struct PodDirectories(PathBuf);

/// One state of a built-in volume: the files that kubelet wrote in one update.
#[derive(Clone)]
pub struct BuiltInFiles {
    /// A time by which kubelet had written this state. It is different for each state.
    pub written: Timestamp,
    pub digests: Digests,
    pub inodes: Inodes,
}

/// The inode numbers of one state of a volume, which show whether the driver missed an earlier state.
///
/// Each projected volume is a separate tmpfs. From Linux 5.9, a tmpfs numbers its inodes sequentially and never reuses
/// a number. So a state that was written and then replaced leaves a gap in the numbers, even if the driver never saw
/// it.
#[derive(Clone)]
pub struct Inodes {
    /// The inode of the state's directory, which is the first thing that kubelet creates for a state.
    first: u64,
    /// The inodes of the volume's top-level entries. The links there are the last things that kubelet creates.
    top: BTreeSet<u64>,
}

impl Inodes {
    fn read(data: &Path) -> io::Result<Self> {
        let top = fs::read_dir(data.parent().unwrap_or(data))?.map(|entry| entry.map(|entry| entry.ino()));
        Ok(Self { top: top.collect::<io::Result<_>>()?, first: fs::metadata(data)?.ino() })
    }

    /// The highest inode number that belongs to this state.
    pub fn last(&self) -> u64 {
        self.top.last().copied().unwrap_or(self.first)
    }

    /// True when this state certainly came directly after the state whose highest inode number was `last`.
    pub fn follows(&self, last: u64) -> bool {
        last < self.first && (last + 1..self.first).all(|number| self.top.contains(&number))
    }
}

impl PodDirectories {
    pub fn new(kubelet_dir: &Path) -> Self {
        Self(kubelet_dir.join("pods"))
    }

    /// True while the pod's directory exists. Kubelet deletes it only after the pod's containers have ended.
    pub fn has(&self, pod_uid: &str) -> bool {
        self.0.join(pod_uid).try_exists().unwrap_or(true)
    }

    /// The directory of one of a pod's `emptyDir` volumes.
    pub fn empty_dir(&self, pod_uid: &str, volume: &str) -> PathBuf {
        self.0.join(format!("{pod_uid}/volumes/kubernetes.io~empty-dir/{volume}"))
    }

    /// When kubelet created the directory of a built-in volume. Kubelet writes a file named `ready` at that time only.
    pub fn made(&self, pod_uid: &str, volume: &str) -> Option<Timestamp> {
        let ready = self.0.join(format!("{pod_uid}/plugins/kubernetes.io~empty-dir/wrapped_{volume}/ready"));
        Timestamp::try_from(fs::symlink_metadata(ready).ok()?.modified().ok()?).ok()
    }

    /// Returns [`BuiltInFiles::written`] without reading the files.
    pub fn written(&self, pod_uid: &str, plugin: &str, volume: &str) -> Result<Timestamp, Doubt> {
        // Use the modification time, because kubelet updates the inode's change time whenever it applies an `fsGroup`.
        let time = fs::symlink_metadata(self.data(pod_uid, plugin, volume)).and_then(|link| link.modified());
        Ok(Timestamp::try_from(time.map_err(doubt)? + LINKING).unwrap_or(Timestamp::MAX))
    }

    /// Reads the current state of a built-in volume, including only the files whose paths `is_wanted` accepts.
    pub fn files(
        &self,
        pod_uid: &str,
        plugin: &str,
        volume: &str,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<BuiltInFiles, Doubt> {
        let written = self.written(pod_uid, plugin, volume)?;
        let (data, mut digests) = (self.data(pod_uid, plugin, volume), Digests::new());
        let read = add_directory(&data, Path::new(""), &is_wanted, &mut digests).and_then(|()| Inodes::read(&data));
        if self.written(pod_uid, plugin, volume)? != written {
            return Err(Doubt::Changing);
        }
        read.map(|inodes| BuiltInFiles { written, digests, inodes }).map_err(doubt)
    }

    /// The digests of the files in kubelet's bind mount for a `subPath`. `index` is the mount's position in the
    /// container's `volumeMounts`, and `path` is its path in the volume. Kubelet makes the bind mount before each start
    /// of the container, and leaves it in place until the next start.
    pub fn bound(
        &self,
        pod_uid: &str,
        volume: &str,
        container: &str,
        index: usize,
        path: &str,
    ) -> Result<Digests, Doubt> {
        let bind = self.0.join(format!("{pod_uid}/volume-subpaths/{volume}/{container}/{index}"));
        let mut digests = Digests::new();
        add(&bind, Path::new(path), &|_| true, &mut digests).map(|()| digests).map_err(doubt)
    }

    fn data(&self, pod_uid: &str, plugin: &str, volume: &str) -> PathBuf {
        self.0.join(format!("{pod_uid}/volumes/{plugin}/{volume}/{DATA}"))
    }
}

fn add(at: &Path, name: &Path, is_wanted: &dyn Fn(&str) -> bool, digests: &mut Digests) -> io::Result<()> {
    let (found, path) = (fs::symlink_metadata(at)?, name.to_string_lossy());
    if found.is_dir() {
        add_directory(at, name, is_wanted, digests)?;
    } else if found.is_file() && is_wanted(&path) {
        let mut bytes = Vec::new();
        fs::File::open(at)?.take(MAX_FILE_BYTES).read_to_end(&mut bytes)?;
        digests.insert(path.into_owned(), Digest::of(&bytes).shortened());
    }
    Ok(())
}

fn add_directory(at: &Path, name: &Path, is_wanted: &dyn Fn(&str) -> bool, digests: &mut Digests) -> io::Result<()> {
    fs::read_dir(at)?.try_for_each(|entry| {
        let entry = entry?;
        add(&entry.path(), &name.join(entry.file_name()), is_wanted, digests)
    })
}

fn doubt(error: io::Error) -> Doubt {
    match error.kind() {
        io::ErrorKind::NotFound => Doubt::NotMounted,
        _ => Doubt::Unreadable { what: "kubelet's directory for the volume".to_owned(), error: error.to_string() },
    }
}
