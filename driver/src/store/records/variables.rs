//! Writes a volume's variables file to its pod's `emptyDir`, with a record of the versions that containers may still
//! have.
//!
//! No mount shows which version a container has, because kubelet copies the values before the container exists. The
//! driver uses times instead: kubelet can have given a version to a container only between that version's write and its
//! last read. The record is a `trusted.` extended attribute of the file, so one rename replaces both, and any run of
//! the driver can read it.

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
/// The maximum memory that a volume's variables file and its record use on the node.
pub const VARIABLES_COST: u64 = (MAX_FILE_BYTES + MAX_RECORD_BYTES) as u64;
/// How far the coarse clock that stamps files can lag behind the real time.
const TICK: Duration = Duration::from_millis(20);
/// How long to wait for kubelet to read the old file, which it may have opened just before the rename.
const LAST_READS: Duration = Duration::from_secs(1);

/// A snapshot's variables file, and the `emptyDir` to write it to.
pub struct Variables {
    /// The name of the `emptyDir`.
    pub volume: String,
    pub file: File,
}

/// One version of the variables file.
#[derive(Clone, Serialize, Deserialize)]
pub struct VariablesVersion {
    /// The digests of the keys that this version uses. `None` if this entry stands for older versions that no longer
    /// fit in the record.
    #[serde(rename = "imprints")]
    pub key_digests: Option<KeyDigests>,
    /// When this version was written. Nothing can have read it earlier.
    pub written: Timestamp,
    /// The latest time at which this version can have been read. `None` for the current version.
    pub last_read: Option<Timestamp>,
    /// The objects whose variables this version did not change, each with the time at which those variables last
    /// changed.
    #[serde(rename = "steady", default, skip_serializing_if = "Vec::is_empty")]
    pub unchanged: Vec<(ObjectName, Timestamp)>,
}

impl VariablesVersion {
    /// Creates the version that follows `previous`.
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

    /// When the variables from `object` last changed, as of this version.
    pub fn last_change_of(&self, object: &ObjectName) -> Timestamp {
        self.unchanged.iter().find(|(own, _)| own == object).map_or(self.written, |(_, time)| *time)
    }
}

#[derive(Serialize, Deserialize)]
pub(super) struct Record {
    /// The digest of the file's content. The driver compares digests because reading the file would update its access
    /// time.
    digest: u128,
    /// The versions, oldest first. The last is the version in the file.
    #[serde(rename = "editions")]
    pub versions: Vec<VariablesVersion>,
}

/// A staged variables file that differs from the current file and is ready to replace it.
pub struct Change {
    staged: Staged,
    old: Option<Held>,
}

/// A committed change for which the old file's last read has not been recorded yet.
pub struct PendingLastRead {
    change: Change,
    pub due: Instant,
}

/// Stages the new variables file. Returns `None` if the current file already has these variables. `is_first` is true
/// for the volume's first snapshot, when no container can have started yet.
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
            // The values are unchanged, but may come from another version of an object, so update only the record.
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

/// The versions of the variables file that a container of the pod may have, oldest first.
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
    /// Records when the old file was last read. Until then, the old version is conservatively assumed to have been read
    /// right up to its replacement.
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

    /// Drops the key digests of the oldest version that still has them, and merges that version's time span into the
    /// one entry that stands for all forgotten versions.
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
