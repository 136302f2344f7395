//! Keeps a volume's variables in its pod's `emptyDir`, with a record of the versions that containers may still have.
//!
//! No mount shows which version a container has, because kubelet copies the values before the container exists. Times
//! do: a version can have reached a container only between its writing and its last read. The record is a `trusted.`
//! attribute of the file, so the one rename replaces both, and any run of the driver can read it.

use std::io;
use std::time::{Duration, SystemTime};

use downward_csi_model::call::Target;
use downward_csi_model::render::{File, KeyDigests};
use downward_csi_model::source::ObjectName;
use downward_csi_model::spec::MAX_FILE_BYTES;
use jiff::Timestamp;
use rustix::fs::{XattrFlags, getxattr, setxattr};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::store::error::{During, Error, Result};
use crate::store::system::{EmptyDir, Held, Staged};

pub(super) const RECORD: &str = "trusted.downward.csi.variables";
const MAX_RECORD_BYTES: usize = 32 << 10;
/// The most that a volume's variables take of the node's memory.
pub const VARIABLES_COST: u64 = (MAX_FILE_BYTES + MAX_RECORD_BYTES) as u64;
/// The times of a file come from a clock that can be this far behind.
const TICK: Duration = Duration::from_millis(20);
/// Kubelet may have opened the old file just before the rename, and gets this long to read it.
const LAST_READS: Duration = Duration::from_secs(1);

/// A snapshot's variables, and where they go.
pub struct Variables {
    /// The name of the `emptyDir`.
    pub volume: String,
    pub file: File,
}

/// One state of the file.
#[derive(Clone, Serialize, Deserialize)]
pub struct VariablesVersion {
    /// `None` if this stands for versions that the record had no room for.
    #[serde(rename = "imprints")]
    pub key_digests: Option<KeyDigests>,
    /// Nothing has read it before this.
    pub written: Timestamp,
    /// Nothing has read it after this. `None` for the version that is in place.
    pub last_read: Option<Timestamp>,
    /// The objects whose variables it left as they were, each with the time at which those were written.
    #[serde(rename = "steady", default, skip_serializing_if = "Vec::is_empty")]
    pub unchanged: Vec<(ObjectName, Timestamp)>,
}

impl VariablesVersion {
    /// The version that follows `previous`.
    fn after(previous: Option<&Self>, key_digests: KeyDigests) -> Self {
        let unchanged_since = |object: ObjectName| match previous {
            None => Some((object, Timestamp::UNIX_EPOCH)),
            Some(previous) => {
                let is_same = previous.key_digests.as_ref()?.give_the_same_variables(&key_digests, &object, &[])?;
                is_same.then(|| (object.clone(), previous.last_change_of(&object)))
            }
        };
        let unchanged = key_digests.objects().filter_map(unchanged_since).collect();
        Self { key_digests: Some(key_digests), written: Timestamp::now(), last_read: None, unchanged }
    }

    /// When the variables of this object were written as they are in this version.
    pub fn last_change_of(&self, object: &ObjectName) -> Timestamp {
        self.unchanged.iter().find(|(own, _)| own == object).map_or(self.written, |(_, time)| *time)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// Of the file's bytes. Reading the file to compare it would count as a read.
    digest: u128,
    /// The oldest first. The last is the file's own.
    #[serde(rename = "editions")]
    pub versions: Vec<VariablesVersion>,
}

/// Variables that differ from those in place, and are ready to replace them.
pub struct Change {
    staged: Staged,
    old: Option<Held>,
}

/// A change after which the last read of the old file has yet to be recorded.
pub struct PendingLastRead {
    change: Change,
    pub due: Instant,
}

/// `None` if the variables are in place already. `is_first` is whether no container can have started yet.
pub fn prepare(
    target: &Target,
    wanted: &Variables,
    key_digests: &KeyDigests,
    is_first: bool,
) -> Result<Option<Change>> {
    let directory = EmptyDir::open(target, &wanted.volume).during("open the envVolume")?;
    let directory = directory.ok_or(Error::EnvVolumeAwaited(wanted.volume.clone()))?;
    let prepare = || {
        let old = directory.current()?.filter(|_| !is_first);
        let mut record = old.as_ref().and_then(Record::read);
        let digest = wanted.file.content.digest().shortened();
        let key_digests = key_digests.of_variables();
        if let Some((old, record)) = old.as_ref().zip(record.as_mut()).filter(|(_, record)| record.digest == digest) {
            // Another version of an object has given the very same values.
            record.versions.last_mut().into_iter().for_each(|own| own.key_digests = Some(key_digests.clone()));
            return record.write(old).map(|()| None);
        }
        let old = old.filter(|_| record.is_some());
        let mut versions = record.map(|record| record.versions).unwrap_or_default();
        let mut version = VariablesVersion::after(versions.last(), key_digests);
        // A file whose record is lost may have had any values.
        version.unchanged.retain(|_| is_first || !versions.is_empty());
        versions.iter_mut().for_each(|earlier| earlier.unchanged.clear());
        versions.push(version);
        let staged = directory.stage(&wanted.file)?;
        Record { digest, versions }.write(&staged.file)?;
        Ok(Some(Change { staged, old }))
    };
    prepare().map_err(|cause| Error::EnvVolumeUnwritable(wanted.volume.clone(), cause))
}

/// The versions that a container of the pod may have, the oldest first.
pub fn variables_versions(target: &Target, volume: &str) -> Option<Vec<VariablesVersion>> {
    let file = EmptyDir::open(target, volume).ok()??.current().ok()??;
    Some(Record::read(&file)?.versions)
}

impl Change {
    pub fn commit(self, volume: &str) -> Result<Option<PendingLastRead>> {
        self.staged.commit().map_err(|cause| Error::EnvVolumeUnwritable(volume.to_owned(), cause))?;
        Ok(self.old.is_some().then(|| PendingLastRead { change: self, due: Instant::now() + LAST_READS }))
    }
}

impl PendingLastRead {
    /// Without this, the old version counts as read until it was replaced. That errs on the side of doubt.
    pub fn record(self) -> io::Result<()> {
        let Change { staged, old } = &self.change;
        let Some((old, mut record)) = old.as_ref().zip(Record::read(&staged.file)) else { return Ok(()) };
        let Some(replaced) = record.versions.len().checked_sub(2) else { return Ok(()) };
        match old.last_read()? {
            Some(time) => record.versions[replaced].last_read = Some(no_later_than(time)),
            None if record.versions[replaced].key_digests.is_some() => drop(record.versions.remove(replaced)),
            None => {}
        }
        record.write(&staged.file)
    }
}

impl Record {
    fn read(file: &Held) -> Option<Self> {
        let mut json = vec![0; MAX_RECORD_BYTES];
        let length = getxattr(file.path(), RECORD, &mut json[..]).ok()?;
        let mut record: Self = serde_json::from_slice(&json[..length]).ok()?;
        let replaced_by = no_later_than(file.in_place_by().ok()?);
        let (_, earlier) = record.versions.split_last_mut()?;
        earlier.iter_mut().for_each(|version| _ = version.last_read.get_or_insert(replaced_by));
        Some(record)
    }

    fn write(&mut self, file: &Held) -> io::Result<()> {
        let mut json = serde_json::to_vec(self)?;
        while json.len() > MAX_RECORD_BYTES {
            self.forget_oldest();
            json = serde_json::to_vec(self)?;
        }
        Ok(setxattr(file.path(), RECORD, &json, XattrFlags::empty())?)
    }

    /// Drops the key digests of the oldest version that has some. Its time then counts among those of the forgotten
    /// ones.
    fn forget_oldest(&mut self) {
        if let [VariablesVersion { key_digests: None, written, .. }, _, ..] = self.versions[..] {
            self.versions.remove(0);
            self.versions[0].written = written;
        }
        self.versions[0].key_digests = None;
        self.versions[0].unchanged.clear();
    }
}

fn no_later_than(time: SystemTime) -> Timestamp {
    Timestamp::try_from(time + TICK).unwrap_or(Timestamp::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forgotten_versions_become_one_that_covers_all_their_time() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let version = |n| VariablesVersion {
            key_digests: Some(KeyDigests::default()),
            written: at(n),
            last_read: Some(at(n + 1)),
            unchanged: Vec::new(),
        };
        let mut record = Record { digest: 0, versions: [10, 20, 30].map(version).into() };
        record.forget_oldest();
        record.forget_oldest();
        let left = record.versions.iter().map(|it| (it.key_digests.is_some(), it.written, it.last_read));
        assert_eq!(Vec::from_iter(left), [(false, at(10), Some(at(21))), (true, at(30), Some(at(31)))]);
    }
}
