//! The evidence from the editions of a volume's variables that one container may have. No I/O.

use std::time::Duration;

use downward_csi_model::pod::{ContainerUses, Stage};
use downward_csi_model::protocol::Doubt;
use jiff::Timestamp;

use super::files::is_like_newest;
use super::scene::{SECOND, Scene, Standard};
use crate::cluster::Reader;
use crate::holders::judge::Evidence;
use crate::store::Edition;

/// The longest time from kubelet's read of the variables to the container's first process. Two calls of the runtime lie
/// between them, and kubelet gives up on each after two minutes.
const LONGEST_START: Duration = Duration::from_secs(300);

/// `None` if the container takes no variables from the volume.
pub fn evidence(scene: &Scene, container: &ContainerUses, standard: Standard) -> Option<Result<Evidence, Doubt>> {
    let reader = scene.volume.reader(&container.name)?;
    let is_same = |edition: &Edition| match standard {
        Standard::Object(name, now) => edition.imprints.as_ref()?.give_the_same_variables(now, name, &reader.variables),
        Standard::Newest if edition.last_read.is_none() => Some(true),
        Standard::Newest => {
            let newest = scene.editions.last()?.imprints.as_ref();
            Some(is_like_newest(&scene.records, edition.imprints.as_ref(), newest, |own, newest, name| {
                own.give_the_same_variables(newest, name, &reader.variables)
            }))
        }
    };
    Some(if reader.is_pinned {
        of_pinned(scene, container, reader, is_same)
    } else {
        of_file(scene, container, standard, is_same)
    })
}

/// For a container that mounts the file, and reads it when it likes. The record forgets an edition that kubelet has not
/// read, so only the time of the last one counts.
fn of_file(
    scene: &Scene,
    container: &ContainerUses,
    standard: Standard,
    is_same: impl Fn(&Edition) -> Option<bool>,
) -> Result<Evidence, Doubt> {
    let last = scene.editions.last().ok_or(Doubt::Unrecorded)?;
    let is_same = is_same(last).ok_or(Doubt::Unrecorded)?;
    let has_earlier = scene.editions.len() > 1;
    let changed = match standard {
        Standard::Object(name, _) => last.last_change_of(name),
        Standard::Newest => last.written,
    };
    let in_place_by = if has_earlier { changed + SECOND } else { changed };
    Ok(match container.stage {
        Stage::Finished { from, .. } => {
            Evidence::Kept { is_same: is_same && (in_place_by <= from || !has_earlier && last.written < from + SECOND) }
        }
        Stage::Waiting { .. }
            if scene.look.iter().all(|census| {
                census.instances(&scene.volume.name_of(&container.name), container.id.as_deref()).next().is_none()
            }) =>
        {
            Evidence::Kept { is_same }
        }
        _ => Evidence::Follows { is_same, has_changed: scene.is_since_start(container, in_place_by) },
    })
}

/// Compares each edition that the container may have, or will get if it has no process.
fn of_pinned(
    scene: &Scene,
    container: &ContainerUses,
    reader: &Reader,
    is_same: impl Fn(&Edition) -> Option<bool>,
) -> Result<Evidence, Doubt> {
    let (earliest, latest) = match container.stage {
        Stage::Finished { from, .. } => (from.checked_sub(LONGEST_START).ok(), from + SECOND),
        Stage::Running { .. } | Stage::Waiting { .. } => time_of_reading(scene, reader),
    };
    let is_possible = |edition: &&Edition| {
        edition.written <= latest && edition.last_read.zip(earliest).is_none_or(|(read, earliest)| earliest <= read)
    };
    let answers: Option<Vec<_>> = scene.editions.iter().filter(is_possible).map(is_same).collect();
    match (answers.as_deref(), &*scene.look) {
        (None | Some([]), _) => Err(Doubt::Unrecorded),
        (Some([first, rest @ ..]), _) if rest.iter().all(|other| other == first) => {
            Ok(Evidence::Kept { is_same: *first })
        }
        // It will not run again, so only a new pod can end the doubt.
        _ if matches!(container.stage, Stage::Finished { .. }) => Ok(Evidence::Kept { is_same: false }),
        (_, Err(blind)) => Err(blind.into()),
        (_, Ok(_)) => Err(Doubt::StartedAsVariablesChanged),
    }
}

/// The earliest and the latest time at which kubelet can have read the variables for the container's present run.
fn time_of_reading(scene: &Scene, reader: &Reader) -> (Option<Timestamp>, Timestamp) {
    let (name, census) = (scene.volume.name_of(&reader.container), scene.look.as_ref().as_ref().ok());
    let instances = census.into_iter().flat_map(|census| census.instances(&name, reader.status.id.as_deref()));
    let starts: Vec<_> = instances.map(|instance| instance.existed_by).collect();
    let latest = starts.iter().map(|start| start.unwrap_or(Timestamp::MAX)).max().unwrap_or(Timestamp::MAX);

    // A container with no process may yet be one that the census cannot see, and so may be of any age.
    let may_be_hidden = reader.status.is_running || census.is_none() || scene.volume.pod.has_runtime_class;
    let by_processes = starts.into_iter().min().unwrap_or((!may_be_hidden).then(Timestamp::now));
    // A process's start is reckoned back from now, so it seems later than it was once the clock has been set forward.
    let first_start = by_processes.into_iter().chain(reader.status.started_at).min();
    // Kubelet reads the variables for a run only after the run before it has ended.
    (first_start.map(|start| start - LONGEST_START).max(reader.status.finished_at), latest)
}
