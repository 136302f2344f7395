//! Gathers the evidence from a container's mounts of one volume. This module does no I/O.

use downward_csi_model::pod::{ContainerUses, Stage};
use downward_csi_model::protocol::Doubt;
use downward_csi_model::render::{KeyDigests, Meta};
use downward_csi_model::source::{Kind, ObjectName};
use downward_csi_model::spec::Refresh;
use jiff::{SignedDuration, Timestamp};

use super::holding::{self, Holding, Part};
use super::observation::{Baseline, Observation, SECOND};
use super::reading::version_in;
use super::volume::{Marks, Volume};
use crate::holders::judge::Evidence;
use crate::store::Records;

/// The time allowed between rendering a pooled snapshot and having it mounted.
pub const SWAP: SignedDuration = SignedDuration::from_secs(2);

/// Returns the evidence for each of the container's mounts of the volume.
pub fn evidence(
    observation: &Observation,
    container: &ContainerUses,
    baseline: Baseline,
) -> Vec<Result<Evidence, Doubt>> {
    let Observation { volume, records, .. } = observation;
    if !volume.is_mounted_by(&container.name) {
        return Vec::new();
    }
    let of_part = |part: &Part| {
        let is_same = is_same(records, part, baseline).ok_or(Doubt::Unrecorded)?;
        let is_kept = matches!(baseline, Baseline::Object(name, _) if volume.status.kept.contains(name));
        Ok(match part.follows && (is_same || !is_kept) {
            true => Evidence::Follows {
                is_same,
                has_changed: observation.is_since_start(container, last_change(records, baseline)),
            },
            false => Evidence::Kept { is_same },
        })
    };
    let next_start = holding::newest(volume, records, &container.name);
    // A `never` volume has only ever had one snapshot, so there is no need to find the container's processes.
    if volume.refresh() == Some(Refresh::Never) {
        return next_start.iter().map(of_part).collect();
    }
    if let Stage::Finished { from, .. } = container.stage {
        let run = observation.history.run(&container.name, container.id.as_deref());
        let is_unchanged = was_in_place(records, &observation.marks, baseline, from);
        let of_copy = |part: &Part| match (run.and_then(|run| run.key_digests.get(volume.target.volume())), baseline) {
            (Some(had), Baseline::Object(name, now)) => {
                Ok(Evidence::Kept { is_same: had.shows_the_same(now, name, &part.path).ok_or(Doubt::Unrecorded)? })
            }
            _ if is_unchanged => of_part(part),
            _ => Ok(Evidence::Kept { is_same: false }),
        };
        return next_start.iter().map(of_copy).collect();
    }
    match observation.scan.as_ref().as_ref().map(|scan| holding::find(scan, volume, records, &container.name)) {
        Err(error) => vec![Err(error.into())],
        Ok(Holding::Unseen) => vec![Err(Doubt::Unseen)],
        Ok(Holding::Running(parts)) => parts.iter().map(of_part).collect(),
        Ok(Holding::Stopped { prepared }) => {
            let is_old = prepared.iter().any(|part| is_same(records, part, baseline) != Some(true));
            next_start.iter().map(of_part).chain(is_old.then_some(Err(Doubt::Prepared))).collect()
        }
    }
}

/// Compares the files of `part` with `baseline`. Returns `None` if the part's snapshot lacks the key digests to
/// compare.
pub fn is_same(records: &Records, part: &Part, baseline: Baseline) -> Option<bool> {
    let key_digests = |place| records.snapshots.get(place)?.as_ref();
    match (baseline, key_digests(&part.place)) {
        (Baseline::Object(name, now), Some(own)) => own.shows_the_same(now, name, &part.path),
        (Baseline::Object(name, now), None) => {
            let meta = records.meta.as_ref().filter(|_| part.place == records.newest)?;
            now.is_of(name, version_in(meta, name).as_ref()).then_some(true)
        }
        (Baseline::Newest, _) if part.is_newest => Some(true),
        (Baseline::Newest, own) => {
            Some(is_like_newest(records, own, key_digests(&records.newest), |own, newest, name| {
                own.shows_the_same(newest, name, &part.path)
            }))
        }
    }
}

/// True when an earlier snapshot, or an earlier version of the variables, is equivalent to the newest. That requires
/// `has_the_same` to be true for every object.
pub fn is_like_newest(
    records: &Records,
    earlier: Option<&KeyDigests>,
    newest: Option<&KeyDigests>,
    has_the_same: impl Fn(&KeyDigests, &KeyDigests, &ObjectName) -> Option<bool>,
) -> bool {
    // Key digests cover only Secrets and ConfigMaps, so they prove nothing about a snapshot that also has other
    // sources.
    let has_only_objects = |meta: &Meta| meta.sources.iter().all(|source| Kind::parse(&source.kind).is_some());
    let both = earlier.zip(newest).filter(|_| records.meta.as_ref().is_some_and(has_only_objects));
    both.is_some_and(|(earlier, newest)| {
        newest.objects().all(|name| has_the_same(earlier, newest, &name) == Some(true))
    })
}

/// A time by which the last change to the files that `baseline` covers was in place, in a `live` volume.
pub fn last_change(records: &Records, baseline: Baseline) -> Timestamp {
    let Some(changes) = &records.changes else { return Timestamp::MAX };
    match (baseline, records.snapshots.get(&records.newest)) {
        (Baseline::Object(name, _), _) => changes.last_of(name),
        (Baseline::Newest, Some(Some(newest))) => {
            newest.objects().map(|name| changes.last_of(&name)).max().unwrap_or(Timestamp::MIN)
        }
        (Baseline::Newest, _) => changes.newest,
    }
}

/// True when a container that started at `start`, according to its status, can have seen only the current files.
fn was_in_place(records: &Records, marks: &Marks, baseline: Baseline, start: Timestamp) -> bool {
    let Some(meta) = &records.meta else { return false };
    let (in_place_by, seems_first) = match records.changes {
        Some(_) => (last_change(records, baseline), marks.is_settled && marks.sent.is_empty()),
        None => (meta.taken_at + SWAP, records.snapshots.len() == 1),
    };
    // A pod's first container often starts in the same second as its first snapshot is taken.
    in_place_by <= start || (seems_first && meta.taken_at < start + SECOND)
}

/// The key digests of everything that an init container can have read, if the volume has not changed since the
/// container started.
pub fn read_by_init_container<'a>(
    volume: &Volume,
    records: &'a Records,
    marks: &Marks,
    container: &ContainerUses,
) -> Option<&'a KeyDigests> {
    let start = match container.stage {
        Stage::Finished { from, .. } => from,
        // Under `onRestart`, a running container keeps the snapshot that it started with.
        Stage::Running { since } if volume.refresh() == Some(Refresh::OnRestart) => since?,
        Stage::Running { .. } | Stage::Waiting { .. } => return None,
    };
    let newest = records.snapshots.get(&records.newest)?.as_ref();
    newest.filter(|_| was_in_place(records, marks, Baseline::Newest, start))
}
