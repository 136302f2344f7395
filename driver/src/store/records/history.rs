//! Pod histories: facts that the driver observed about a pod and could not find out later, such as what its init
//! containers read.
//!
//! A history only makes answers more exact. Without one, a container that may be behind counts as behind. A history
//! contains digests of values, so it is never written to disk. It is kept in memory, and in a file on tmpfs for the
//! next run of the driver.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use downward_csi_model::pod::{Digests, Origins};
use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;
use nix::sys::statfs::{TMPFS_MAGIC, statfs};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::store::system::{BuiltInFiles, files};

const FORMAT: u32 = 1;
/// The size limit of one pod's history. It must be small, because this memory counts against no namespace's limit.
const MAX_BYTES: usize = 64 << 10;
/// The name of the temporary file for a write. It cannot clash with a pod's UID.
const STAGED: &str = ".new";

/// The histories of the node's pods, by pod UID.
pub struct Histories {
    directory: Option<PathBuf>,
    pods: Mutex<HashMap<String, Arc<History>>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// The file changes of each built-in volume that kubelet may rewrite for reasons other than a change of one object,
    /// by volume name.
    pub volumes: BTreeMap<String, FileChanges>,
    /// The latest recorded run of each container, by container name.
    pub runs: BTreeMap<String, Run>,
    /// The object versions that the pod's condition reports, each with the data that it stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reported: Vec<(ObjectName, UsedData)>,
}

/// A digest of the data that a pod uses from one object, for each route. The key is the name of one of the driver's
/// volumes, or empty for the routes that kubelet serves.
pub type RouteDigests = BTreeMap<String, u128>;

/// The data that a pod uses from one object.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct UsedData {
    pub digests: RouteDigests,
    /// The object's first `resourceVersion` that had this data.
    pub since: u128,
}

/// When each file of a built-in volume last changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChanges {
    /// The time from which changes are known. Any file may have changed before it.
    pub known_since: Timestamp,
    /// When kubelet wrote the last state that the driver saw. `digests` and `last_inode` describe the same state.
    pub written: Timestamp,
    digests: Digests,
    last_inode: u64,
    /// When each file was last added, changed or removed, by path. Only changes after `known_since` are listed.
    pub changed: BTreeMap<String, Timestamp>,
}

/// What one run of a container started with.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The container's ID in the container runtime.
    pub id: String,
    /// Which object each variable came from, when the pod's spec alone does not determine that.
    pub variables: Option<Origins>,
    /// Which object each file came from, for each built-in volume whose spec alone does not determine that.
    pub files: BTreeMap<String, Origins>,
    /// The digests of the files that an init container or a crashed run could read, for each built-in volume.
    pub copies: BTreeMap<String, Digests>,
    /// The key digests of what an init container or a crashed run could read, for each of the driver's volumes.
    #[serde(rename = "imprints")]
    pub key_digests: BTreeMap<String, KeyDigests>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    history: T,
}

impl Histories {
    /// Loads the histories that an earlier run left in `directory`. If the directory is `None` or is not on tmpfs,
    /// histories are kept only in memory.
    pub fn open(directory: Option<&Path>) -> Self {
        let is_on_tmpfs = |path: &&Path| statfs(*path).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC);
        let usable = directory.filter(is_on_tmpfs);
        if let (Some(directory), None) = (directory, usable) {
            tracing::warn!(
                ?directory,
                "--history-dir is not a directory on tmpfs, so more containers may count as behind after the driver \
                 restarts"
            );
        }
        let mut pods = HashMap::new();
        for (directory, uid) in
            usable.iter().flat_map(|it| files::names(it).into_iter().flatten().map(move |n| (it, n)))
        {
            let stored = fs::read(directory.join(&uid)).ok().and_then(|json| serde_json::from_slice(&json).ok());
            let history = stored.filter(|it: &Stored<History>| it.format == FORMAT).map(|it| it.history);
            pods.insert(uid, Arc::new(history.unwrap_or_default()));
        }
        Self { directory: usable.map(Path::to_owned), pods: Mutex::new(pods) }
    }

    pub fn get(&self, pod_uid: &str) -> Arc<History> {
        self.pods.lock().get(pod_uid).cloned().unwrap_or_default()
    }

    pub fn pods(&self) -> Vec<String> {
        self.pods.lock().keys().cloned().collect()
    }

    /// Changes a pod's history. A history that becomes too large is dropped. This blocks.
    pub fn update(&self, pod_uid: &str, change: impl FnOnce(&mut History)) {
        let mut pods = self.pods.lock();
        let mut history = pods.get(pod_uid).map(|known| History::clone(known)).unwrap_or_default();
        change(&mut history);
        let json = serde_json::to_vec(&Stored { format: FORMAT, history: &history }).unwrap_or_default();
        if json.len() > MAX_BYTES {
            drop(pods);
            return self.remove(pod_uid);
        }
        pods.insert(pod_uid.to_owned(), Arc::new(history));
        let write = |directory: &Path| -> io::Result<()> {
            let staged = directory.join(STAGED);
            fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&staged)?.write_all(&json)?;
            fs::rename(staged, directory.join(pod_uid))
        };
        if let Some(Err(error)) = self.directory.as_deref().map(write) {
            tracing::warn!(%error, "cannot store a pod's history, so it may count as behind after the driver restarts");
        }
    }

    /// Deletes a pod's history. This blocks.
    pub fn remove(&self, pod_uid: &str) {
        self.pods.lock().remove(pod_uid);
        self.directory.iter().for_each(|directory| drop(fs::remove_file(directory.join(pod_uid))));
    }
}

impl History {
    /// The record of the container's run with this ID, if there is one.
    pub fn run(&self, container: &str, id: Option<&str>) -> Option<&Run> {
        self.runs.get(container).filter(|run| Some(run.id.as_str()) == id)
    }
}

impl FileChanges {
    /// Returns `earlier` updated with `files`, the volume's latest state.
    pub fn after(earlier: Option<&Self>, files: &BuiltInFiles) -> Self {
        let BuiltInFiles { written, digests, inodes } = files.clone();
        let last_inode = inodes.last();
        // If the driver missed a state in between, any file may have had another value in it.
        let Some(earlier) = earlier.filter(|earlier| earlier.written == written || inodes.follows(earlier.last_inode))
        else {
            return Self { known_since: written, written, digests, last_inode, changed: [].into() };
        };
        let mut changed = earlier.changed.clone();
        let differing =
            earlier.digests.keys().chain(digests.keys()).filter(|it| earlier.digests.get(*it) != digests.get(*it));
        changed.extend(differing.map(|path| (path.clone(), written)));
        Self { known_since: earlier.known_since, written, digests, last_inode, changed }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_history_that_release_3571b58_wrote_still_opens() {
        let stored: Stored<History> = serde_json::from_str(include_str!("fixtures/3571b58-history.json")).unwrap();
        assert_eq!(stored.format, FORMAT);
        assert!(stored.history.runs["init"].copies["db"].contains_key("key") && stored.history.reported.is_empty());
    }
}
