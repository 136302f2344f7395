//! Works out which values of a volume a container had in its last run, from the time at which that run was created.
//! This module does no I/O.

use downward_csi_model::pod::ContainerUses;
use downward_csi_model::protocol::LastRun;
use downward_csi_model::render::KeyDigests;
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::files::{SWAP, is_same, last_change};
use super::holding::{self, Holding, Part};
use super::observation::{Baseline, Observation};
use crate::holders::judge::Reload;
use crate::store::Records;

impl Observation {
    /// Compares the run that was created at `created_at` with `now`, the key digests of the object's current data.
    pub fn last_run(
        &self,
        container: &ContainerUses,
        created_at: Timestamp,
        name: &ObjectName,
        now: &KeyDigests,
    ) -> LastRun {
        let judged = |is_same: Option<bool>| is_same.map_or(LastRun::Unknown, |is_same| LastRun::old_if(!is_same));
        let of_files = judged(self.had_the_same_files(container, created_at, name, now));
        of_files.max(judged(self.had_the_same_variables(container, created_at, name, now)))
    }

    /// Whether the last run had the object's current values in its files. `None` if the driver cannot tell.
    fn had_the_same_files(
        &self,
        container: &ContainerUses,
        created_at: Timestamp,
        name: &ObjectName,
        now: &KeyDigests,
    ) -> Option<bool> {
        let Self { volume, records, .. } = self;
        let (baseline, mounts) = (Baseline::Object(name, now), holding::newest(volume, records, &container.name));
        if mounts.is_empty() || !container.is_between_runs() {
            return Some(true);
        }
        let noted = self.history.run(&container.name, container.id.as_deref());
        if let Some(had) = noted.and_then(|run| run.key_digests.get(volume.target.volume())) {
            return all(mounts.iter().map(|mount| had.shows_the_same(now, name, &mount.path)));
        }
        let scan = self.scan.as_ref().as_ref().ok()?;
        let Holding::Stopped { prepared } = holding::find(scan, volume, records, &container.name) else {
            return None;
        };
        let had_the_same = |mount: &Part| {
            let follows = records.changes.is_some() && mount.path.is_empty();
            let reloads = follows && self.reload(container) != Reload::Nothing;
            if was_newest_at(records, baseline, container.last_read_at(created_at, reloads)) {
                return is_same(records, mount, baseline);
            }
            if follows {
                return Some(false);
            }
            // Kubelet leaves the bind mount of a `subPath` in place until the container's next start.
            if let Some(bound) = prepared.iter().find(|bound| !mount.path.is_empty() && bound.path == mount.path) {
                return is_same(records, bound, baseline);
            }
            // The run had an earlier snapshot, but no record says which, so compare all of them.
            all(records.snapshots.values().map(|had| had.as_ref()?.shows_the_same(now, name, &mount.path)))
        };
        all(mounts.iter().map(had_the_same))
    }

    /// Whether the last run had the object's current values in its variables. `None` if the driver cannot tell.
    fn had_the_same_variables(
        &self,
        container: &ContainerUses,
        created_at: Timestamp,
        name: &ObjectName,
        now: &KeyDigests,
    ) -> Option<bool> {
        let Some(reader) = self.volume.reader(&container.name) else { return Some(true) };
        let read_at = container.last_read_at(created_at, container.reloads && !reader.is_pinned);
        // The record drops any version of the file that was never read.
        let version = self
            .variables_versions
            .iter()
            .rfind(|version| version.written <= read_at)
            .or(self.variables_versions.first())?;
        version.key_digests.as_ref()?.give_the_same_variables(now, name, &reader.variables)
    }
}

/// The key digests of what a run that was created at `created_at` could read, if the volume has not changed since.
pub fn read_by_run(records: &Records, created_at: Timestamp) -> Option<&KeyDigests> {
    records.snapshots.get(&records.newest)?.as_ref().filter(|_| was_newest_at(records, Baseline::Newest, created_at))
}

/// True when the files that `baseline` covers have not changed since `time`.
fn was_newest_at(records: &Records, baseline: Baseline, time: Timestamp) -> bool {
    match records.changes {
        Some(_) => last_change(records, baseline) <= time,
        None => records.snapshots.len() == 1 || records.meta.as_ref().is_some_and(|meta| meta.taken_at + SWAP <= time),
    }
}

/// Combines answers: false if any is false, otherwise `None` if any is missing, and otherwise true.
fn all(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let answers: Vec<_> = answers.collect();
    if answers.contains(&Some(false)) { Some(false) } else { (!answers.contains(&None)).then_some(true) }
}
