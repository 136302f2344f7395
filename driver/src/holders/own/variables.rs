//! Works out which versions of a volume's variables file a container may have. This module does no I/O.

use std::time::Duration;

use downward_csi_model::pod::{ContainerUses, Stage};
use downward_csi_model::protocol::Doubt;
use jiff::Timestamp;

use super::files::is_like_newest;
use super::observation::{Baseline, Observation, SECOND};
use crate::cluster::Reader;
use crate::holders::judge::Evidence;
use crate::store::VariablesVersion;

/// The longest possible time from kubelet's read of the variables to the container's first process. Kubelet calls the
/// runtime twice in between, and each call times out after two minutes.
const LONGEST_START: Duration = Duration::from_secs(300);

/// The evidence about the container's variables. `None` if the container takes no variables from the volume.
pub fn evidence(
    observation: &Observation,
    container: &ContainerUses,
    baseline: Baseline,
) -> Option<Result<Evidence, Doubt>> {
    let reader = observation.volume.reader(&container.name)?;
    let is_same = |version: &VariablesVersion| match baseline {
        Baseline::Object(name, now) => {
            version.key_digests.as_ref()?.give_the_same_variables(now, name, &reader.variables)
        }
        Baseline::Newest if version.last_read.is_none() => Some(true),
        Baseline::Newest => {
            let newest = observation.variables_versions.last()?.key_digests.as_ref();
            Some(is_like_newest(&observation.records, version.key_digests.as_ref(), newest, |own, newest, name| {
                own.give_the_same_variables(newest, name, &reader.variables)
            }))
        }
    };
    Some(if reader.is_pinned {
        of_pinned(observation, container, reader, is_same)
    } else {
        of_file(observation, container, baseline, is_same)
    })
}

/// The evidence for a container that mounts the variables file, and so can read it at any time. The record drops
/// versions that kubelet has not read, so only the time of the last version can be used.
fn of_file(
    observation: &Observation,
    container: &ContainerUses,
    baseline: Baseline,
    is_same: impl Fn(&VariablesVersion) -> Option<bool>,
) -> Result<Evidence, Doubt> {
    let last = observation.variables_versions.last().ok_or(Doubt::Unrecorded)?;
    let is_same = is_same(last).ok_or(Doubt::Unrecorded)?;
    let has_earlier = observation.variables_versions.len() > 1;
    let changed = match baseline {
        Baseline::Object(name, _) => last.last_change_of(name),
        Baseline::Newest => last.written,
    };
    let in_place_by = if has_earlier { changed + SECOND } else { changed };
    Ok(match container.stage {
        Stage::Finished { from, .. } => {
            Evidence::Kept { is_same: is_same && (in_place_by <= from || !has_earlier && last.written < from + SECOND) }
        }
        Stage::Waiting { .. }
            if observation.scan.iter().all(|scan| {
                scan.instances(&observation.volume.name_of(&container.name), container.id.as_deref()).next().is_none()
            }) =>
        {
            Evidence::Kept { is_same }
        }
        _ => Evidence::Follows { is_same, has_changed: observation.is_since_start(container, in_place_by) },
    })
}

/// The evidence for a container whose variables are set when it starts. Compares each version that the container may
/// have, or that it will get if it has no process.
fn of_pinned(
    observation: &Observation,
    container: &ContainerUses,
    reader: &Reader,
    is_same: impl Fn(&VariablesVersion) -> Option<bool>,
) -> Result<Evidence, Doubt> {
    let (earliest, latest) = match container.stage {
        Stage::Finished { from, .. } => (from.checked_sub(LONGEST_START).ok(), from + SECOND),
        Stage::Running { .. } | Stage::Waiting { .. } => time_of_reading(observation, reader),
    };
    let is_possible = |version: &&VariablesVersion| {
        version.written <= latest && version.last_read.zip(earliest).is_none_or(|(read, earliest)| earliest <= read)
    };
    let answers: Option<Vec<_>> = observation.variables_versions.iter().filter(is_possible).map(is_same).collect();
    match (answers.as_deref(), &*observation.scan) {
        (None | Some([]), _) => Err(Doubt::Unrecorded),
        (Some([first, rest @ ..]), _) if rest.iter().all(|other| other == first) => {
            Ok(Evidence::Kept { is_same: *first })
        }
        // The init container will not run again, so only a new pod can remove the doubt.
        _ if matches!(container.stage, Stage::Finished { .. }) => Ok(Evidence::Kept { is_same: false }),
        (_, Err(error)) => Err(error.into()),
        (_, Ok(_)) => Err(Doubt::StartedAsVariablesChanged),
    }
}

/// The earliest and latest times at which kubelet can have read the variables for the container's current run.
fn time_of_reading(observation: &Observation, reader: &Reader) -> (Option<Timestamp>, Timestamp) {
    let (name, scan) = (observation.volume.name_of(&reader.container), observation.scan.as_ref().as_ref().ok());
    let instances = scan.into_iter().flat_map(|scan| scan.instances(&name, reader.status.id.as_deref()));
    let starts: Vec<_> = instances.map(|instance| instance.existed_by).collect();
    let latest = starts.iter().map(|start| start.unwrap_or(Timestamp::MAX)).max().unwrap_or(Timestamp::MAX);

    // A container with no process in the scan may still be running out of the driver's sight, and may then be of any
    // age.
    let may_be_hidden = reader.status.is_running || scan.is_none() || observation.volume.pod.has_runtime_class;
    let by_processes = starts.into_iter().min().unwrap_or((!may_be_hidden).then(Timestamp::now));
    // A process's start time is computed backwards from now, so it appears too late if the clock has been set forward.
    // Check the time in the pod's status too.
    let first_start = by_processes.into_iter().chain(reader.status.started_at).min();
    // Kubelet reads the variables for a run only after the previous run has ended.
    (first_start.map(|start| start - LONGEST_START).max(reader.status.finished_at), latest)
}
