//! Finds which editions of a volume's variables one container may have. No I/O.

use std::time::Duration;

use jiff::Timestamp;

use super::volume::Volume;
use crate::cluster::Reader;
use crate::containers::{Census, Name};
use crate::store::Edition;

/// The longest time from kubelet's read of the variables to the container's first process. Two calls of the runtime lie
/// between them, and kubelet gives up on each after two minutes.
const LONGEST_START: Duration = Duration::from_secs(300);

/// What the editions that a container may have say, when each is asked the same question.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    All(bool),
    /// They differ: the container started just as the variables changed, or is starting now.
    Mixed,
    /// The record has none that fits, or none that can answer.
    Unrecorded,
}

/// Asks `question` of each edition that the container may have, or will get if it has no process.
pub fn ask(
    census: Option<&Census>,
    volume: &Volume,
    reader: &Reader,
    editions: &[Edition],
    question: impl Fn(&Edition) -> Option<bool>,
) -> Verdict {
    if !reader.is_pinned {
        return editions.last().and_then(question).map_or(Verdict::Unrecorded, Verdict::All);
    }
    let name = Name { pod_uid: volume.target.pod_uid().to_owned(), container: reader.container.clone() };
    let instances = census.into_iter().flat_map(|census| census.instances(&name, reader.status.id.as_deref()));
    let starts: Vec<_> = instances.map(|instance| instance.existed_by).collect();
    let latest = starts.iter().map(|start| start.unwrap_or(Timestamp::MAX)).max().unwrap_or(Timestamp::MAX);

    // A container with no process may yet be one that the census cannot see, and so may be of any age.
    let is_hidden = starts.is_empty() && (reader.status.is_running || census.is_none() || volume.pod.has_runtime_class);
    let by_processes = starts.into_iter().min().unwrap_or((!is_hidden).then(Timestamp::now));
    // A process's start is reckoned back from now, so it seems later than it was once the clock has been set forward.
    let first_start = by_processes.into_iter().chain(reader.status.started_at).min();
    // Kubelet reads the variables for a run only after the run before it has ended.
    let earliest = first_start.map(|start| start - LONGEST_START).max(reader.status.finished_at);

    let is_possible = |edition: &&Edition| {
        edition.written <= latest && edition.last_read.zip(earliest).is_none_or(|(read, earliest)| earliest <= read)
    };
    let answers: Option<Vec<_>> = editions.iter().filter(is_possible).map(question).collect();
    match answers.as_deref() {
        None | Some([]) => Verdict::Unrecorded,
        Some([first, rest @ ..]) if rest.iter().all(|other| other == first) => Verdict::All(*first),
        Some(_) => Verdict::Mixed,
    }
}
