//! What the driver has seen of a pod, and could not find out later: what its init containers read, for one.
//!
//! A history only ever makes an answer more exact. Without it, a container that may be behind counts as behind.
//! It has digests of values, so it is kept in memory, and for the next run of the driver in a file on tmpfs.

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
/// For one pod. No limit of a namespace counts this memory, so it must be small.
const MAX_BYTES: usize = 64 << 10;
/// No pod has this UID.
const STAGED: &str = ".new";

/// The histories of the node's pods, by their UIDs.
pub struct Histories {
    directory: Option<PathBuf>,
    pods: Mutex<HashMap<String, Arc<History>>>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct History {
    /// By name, the built-in volumes that kubelet also writes for other causes than a change of one object.
    pub volumes: BTreeMap<String, FileChanges>,
    /// By the container's name.
    pub runs: BTreeMap<String, Run>,
    /// The versions that the pod's condition names, each with the data that it stands for.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reported: Vec<(ObjectName, UsedData)>,
}

/// A digest of what a pod uses of one object, by route: the name of a volume of the driver, or empty for kubelet's routes.
pub type RouteDigests = BTreeMap<String, u128>;

/// The data that a pod uses of one object.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct UsedData {
    pub digests: RouteDigests,
    /// The object's first `resourceVersion` that had this data.
    pub since: u128,
}

/// When each file of a built-in volume last changed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FileChanges {
    /// Any file may have changed until then.
    pub known_since: Timestamp,
    /// With `digests` and `last_inode`, the last state that was seen.
    pub written: Timestamp,
    digests: Digests,
    last_inode: u64,
    /// By path, the files that have come, changed or gone since `known_since`.
    pub changed: BTreeMap<String, Timestamp>,
}

/// What one run of a container started with.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Run {
    /// The runtime's.
    pub id: String,
    /// Which object each variable came from, where the spec leaves that open.
    pub variables: Option<Origins>,
    /// The same for the files of each built-in volume.
    pub files: BTreeMap<String, Origins>,
    /// For an init container or a run that has crashed, what it could read in each built-in volume.
    pub copies: BTreeMap<String, Digests>,
    /// The same for each volume of the driver.
    #[serde(rename = "imprints")]
    pub key_digests: BTreeMap<String, KeyDigests>,
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    history: T,
}

impl Histories {
    /// Reads what an earlier run left in `directory`. With none, or one that is not on tmpfs, nothing outlasts this run.
    pub fn open(directory: Option<&Path>) -> Self {
        let is_on_tmpfs = |path: &&Path| statfs(*path).is_ok_and(|found| found.filesystem_type() == TMPFS_MAGIC);
        let usable = directory.filter(is_on_tmpfs);
        if let (Some(directory), None) = (directory, usable) {
            tracing::warn!(
                ?directory,
                "not a directory on tmpfs, so after a restart more containers may count as behind"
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
            tracing::warn!(%error, "cannot store a pod's history, so after a restart it may count as behind");
        }
    }

    /// This blocks.
    pub fn remove(&self, pod_uid: &str) {
        self.pods.lock().remove(pod_uid);
        self.directory.iter().for_each(|directory| drop(fs::remove_file(directory.join(pod_uid))));
    }
}

impl History {
    /// The record of this run of the container, if there is one.
    pub fn run(&self, container: &str, id: Option<&str>) -> Option<&Run> {
        self.runs.get(container).filter(|run| Some(run.id.as_str()) == id)
    }
}

impl FileChanges {
    /// What is known once the volume has `files`.
    pub fn after(earlier: Option<&Self>, files: &BuiltInFiles) -> Self {
        let BuiltInFiles { written, digests, inodes } = files.clone();
        let last_inode = inodes.last();
        // In a state that was missed, any file may have had another value.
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
