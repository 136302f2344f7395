//! Prints the files that a volume will have.

use downward_csi_model::render::META_PATH;
use downward_csi_model::spec::{Listed, Shape};

use crate::manifest::volume::path_pattern;
use crate::manifest::{PodSpec, Roles, ValidVolume};

/// Formats a volume's listing: a heading, a line with the mode, owner and path of each entry, and a line for each
/// variable.
pub fn of(volume: &ValidVolume, pod: &PodSpec, roles: &Roles) -> String {
    let row = |listed: &Listed| {
        let (mode, (uid, gid)) = match listed.shape {
            Shape::Directory => (0o755, (0, 0)),
            _ => (listed.access.mode, pod.owner(volume.name, listed.access)),
        };
        let what = match &listed.shape {
            Shape::Keys(name) => Some(format!("each key of {name}")),
            Shape::NodeLabels => Some("each label that is allowed".to_owned()),
            _ => None,
        };
        let notes: Vec<_> = what.into_iter().chain(listed.optional.then(|| "optional".to_owned())).collect();
        let notes = if notes.is_empty() { String::new() } else { format!("  ({})", notes.join(", ")) };
        // The path of a built-in volume's item may hold a newline.
        let escape = |c: char| if c.is_control() { c.escape_debug().to_string() } else { c.to_string() };
        (String::from_iter(path_pattern(listed).chars().map(escape)), mode, format!("{uid}:{gid}"), notes)
    };
    let mut rows: Vec<_> = pod.listing(volume).iter().map(row).collect();
    // The sort is stable, so rows with the same path keep their order. The last of them is the one that takes effect.
    rows.sort_by(|(a, ..), (b, ..)| a.cmp(b));
    rows.extend(volume.spec.has_meta().then(|| (META_PATH.to_owned(), 0o644, "0:0".to_owned(), String::new())));
    let width = rows.iter().map(|(_, _, owner, _)| owner.len()).max().unwrap_or(0);
    let rows = rows.iter().map(|(path, mode, owner, notes)| format!("  {mode:04o}  {owner:width$}  {path}{notes}\n"));
    let role = roles.advice(&volume.spec).map(|advice| format!("  {advice}\n")).unwrap_or_default();
    let variables = volume.spec.variables().map(|name| format!("  variable {name}\n"));
    format!("{}, refresh: {}\n{}{role}", volume.place, volume.spec.refresh, String::from_iter(rows.chain(variables)))
}
