//! Prints the files that a volume will have.

use downward_csi_driver::request::{Entry, Source};
use downward_csi_driver::snapshot::META_PATH;

use super::pod::PodSpec;
use super::volume::{ValidVolume, path_pattern};

/// A heading that names the volume, and then a line for each entry with its mode, owner and path.
pub fn of(volume: &ValidVolume, pod: &PodSpec) -> String {
    let row = |entry: &Entry| {
        let (mode, (uid, gid)) = match entry.source {
            Source::Directory => (0o755, (0, 0)),
            _ => (entry.access.mode, pod.owner(volume.name, entry.access)),
        };
        let what = match &entry.source {
            Source::Object(name) => Some(format!("each key of {name}")),
            Source::OtherLabels => Some("each label that is allowed".to_owned()),
            _ => None,
        };
        let notes: Vec<_> = what.into_iter().chain(entry.optional.then(|| "optional".to_owned())).collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        (path_pattern(entry), mode, format!("{uid}:{gid}"), notes)
    };
    let mut rows: Vec<_> = volume.spec.entries().iter().map(row).collect();
    rows.sort();
    rows.push((META_PATH.to_owned(), 0o644, "0:0".to_owned(), String::new()));
    let width = rows.iter().map(|(_, _, owner, _)| owner.len()).max().unwrap_or(0);
    let rows = rows.iter().map(|(path, mode, owner, notes)| format!("  {mode:04o}  {owner:width$}  {path}{notes}\n"));
    format!("{}, refresh: {}\n{}", volume.place, volume.spec.refresh, String::from_iter(rows))
}
