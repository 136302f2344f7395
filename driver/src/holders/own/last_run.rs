//! Works out what a container had of one volume in its last run, from the time at which that run was created. No I/O.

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
    /// Compares the run that was created at `created_at` with `now`, which has the object's present data.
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

    /// `None` if the driver cannot tell.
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
            // Kubelet leaves the bind of a `subPath` in place until the next start.
            if let Some(bound) = prepared.iter().find(|bound| !mount.path.is_empty() && bound.path == mount.path) {
                return is_same(records, bound, baseline);
            }
            // The run had an earlier snapshot, and no record says which.
            all(records.snapshots.values().map(|had| had.as_ref()?.shows_the_same(now, name, &mount.path)))
        };
        all(mounts.iter().map(had_the_same))
    }

    /// `None` if the driver cannot tell.
    fn had_the_same_variables(
        &self,
        container: &ContainerUses,
        created_at: Timestamp,
        name: &ObjectName,
        now: &KeyDigests,
    ) -> Option<bool> {
        let Some(reader) = self.volume.reader(&container.name) else { return Some(true) };
        let read_at = container.last_read_at(created_at, container.reloads && !reader.is_pinned);
        // The record forgets a version of the file that nothing has read.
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

/// True when the files that the baseline covers were already as they are now at this time.
fn was_newest_at(records: &Records, baseline: Baseline, time: Timestamp) -> bool {
    match records.changes {
        Some(_) => last_change(records, baseline) <= time,
        None => records.snapshots.len() == 1 || records.meta.as_ref().is_some_and(|meta| meta.taken_at + SWAP <= time),
    }
}

/// False if any answer is false. Otherwise `None` if any answer is missing.
fn all(answers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let answers: Vec<_> = answers.collect();
    if answers.contains(&Some(false)) { Some(false) } else { (!answers.contains(&None)).then_some(true) }
}
