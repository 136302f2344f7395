//! Judges a container's environment, by comparing the runtime's record of it with the variables that kubelet would set
//! now.

use std::collections::BTreeMap;

use downward_csi_model::pod::{Comparison, ContainerUses, Difference, Environment, Objects, Origins, Stage};
use downward_csi_model::protocol::{Doubt, LastRun, Verdict};

use super::case::{Case, Judged, Run, too_large};
use super::env_files;
use crate::cluster::PodFacts;
use crate::containers::Record;
use crate::holders::judge::{self, Evidence, Reload};
use crate::store::PodDirectories;

/// Collects what is known about the container's environment. This blocks, because it reads the files that `fileKeyRef`s
/// name.
fn environment<'a>(
    directories: &PodDirectories,
    pod: &'a PodFacts,
    container: &ContainerUses,
    record: &'a Record,
) -> Environment<'a> {
    Environment {
        variables: &record.variables,
        from_kubelet: record.from_kubelet.as_ref(),
        defaults: record.defaults.as_ref(),
        hostname: &pod.uses.hostname,
        has_devices: container.has_devices,
        env_files: env_files::read(directories, &pod.source.version.uid, &container.variables),
    }
}

/// True when recording which object each variable came from would let the driver answer later questions more exactly.
pub fn needs_origins(container: &ContainerUses, record: &Record) -> bool {
    let is_exact = record.from_kubelet.is_some() && !container.has_devices;
    container.variables.is_ambiguous() || (container.variables.has_open_names() && !is_exact)
}

/// Works out which object each variable came from. Returns `None` unless the container's values match the current
/// objects. `is_new` is true if the container has only just started, and a variable that no object explains is then
/// assumed to come from the runtime or a device. This blocks.
pub fn origins(
    directories: &PodDirectories,
    pod: &PodFacts,
    container: &ContainerUses,
    record: &Record,
    objects: &Objects,
    is_new: bool,
) -> Option<Origins> {
    let environment = environment(directories, pod, container, record);
    let comparison = Comparison::new(&container.variables, objects, &environment, None)?;
    let is_harmless = |difference| is_new && difference == Difference::Unexplained;
    comparison.differences().into_values().all(is_harmless).then(|| comparison.origins())
}

/// Judges each layer of the container's environment that names an object, and returns the verdicts by the layer's
/// position. This blocks.
pub fn verdicts(case: &Case, objects: &Objects) -> Result<BTreeMap<usize, Judged>, Doubt> {
    let Case { pod, container, run, history, directories } = *case;
    let layers = container.variables.variable_routes().map(|(layer, ..)| layer);
    let record = match run {
        Run::Running(record) | Run::Finished(record) | Run::Waiting(Some(record)) => record,
        // The container has no values, and will not start until someone intervenes.
        Run::Waiting(None) if container.stage == (Stage::Waiting { is_stuck: true }) => {
            return Ok(layers.map(|layer| (layer, (Verdict::Current, LastRun::NotBehind))).collect());
        }
        Run::Waiting(None) => return Err(Doubt::Starting),
    };
    let origins = history.run(&container.name, container.id.as_deref()).and_then(|run| run.variables.as_ref());
    let environment = environment(directories, pod, container, record);
    let comparison = Comparison::new(&container.variables, objects, &environment, origins).ok_or_else(too_large)?;
    let differences = comparison.differences();
    let judged = |layer| {
        let (evidence, last_run) = match (differences.get(&layer), run) {
            // If the last run had the newest values, kubelet's cache has them for the next run too.
            (None, _) => (Ok(Evidence::Kept { is_same: true }), LastRun::NotBehind),
            (Some(Difference::Certain), Run::Waiting(_)) => (Err(Doubt::Starting), LastRun::Old),
            (Some(_), Run::Waiting(_)) => (Err(Doubt::Starting), LastRun::Unknown),
            (Some(Difference::Certain), _) => (Ok(Evidence::Kept { is_same: false }), LastRun::NotBehind),
            (Some(Difference::Possible), _) => (Err(Doubt::AmbiguousVariable), LastRun::NotBehind),
            (Some(Difference::Unexplained), _) => (Err(Doubt::UnexplainedVariable), LastRun::NotBehind),
        };
        (layer, (judge::verdict(evidence, Reload::Nothing), last_run))
    };
    Ok(layers.map(judged).collect())
}
