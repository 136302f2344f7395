//! Formats Rotations as text and as JSON. No I/O.

use downward_csi_rollout::plan::State;
use downward_csi_rollout::rotation::{Phase, WorkloadStatus};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::summary::Summary;
use crate::terminal::{align, word};

/// The version of the `-o json` format. Adding a field or an enum value does not change it.
const JSON_VERSION: u32 = 1;

/// Options for the text output.
#[derive(Clone, Copy)]
pub struct Style {
    /// True to name each Rotation's namespace.
    pub namespaces: bool,
    /// True to show the history, and the workloads of a complete Rotation.
    pub details: bool,
    /// The current time, used to show how much of a trial is left. With `None`, the text shows when the trial ends
    /// instead.
    pub now: Option<Timestamp>,
}

pub fn json(summaries: &[Summary]) -> Value {
    json!({"version": JSON_VERSION, "rotations": summaries})
}

/// Formats a paragraph for each Rotation. Rotations that need attention come first, and a complete one gets a single
/// line unless `style` asks for details.
pub fn text(summaries: &[Summary], style: Style) -> String {
    let mut sorted = Vec::from_iter(summaries);
    sorted.sort_by_key(|summary| match summary.phase {
        Phase::Halted => 0,
        Phase::Incomplete => 1,
        Phase::Rolling | Phase::Waiting | Phase::Suspended => 2,
        Phase::Complete => 3,
    });
    let mut text = String::new();
    for summary in sorted {
        text += &format!("{}\n", headline(summary, style));
        if style.details || summary.phase != Phase::Complete {
            text += &format!("{}\n", body(summary, style));
        }
    }
    format!("{}\n", text.trim_end())
}

/// Returns the status lines that are new in `after`. Each line names its object, so it can be read alone in a log.
pub fn changes(before: &[Summary], after: &[Summary], style: Style) -> Vec<String> {
    let lines = |summary: &Summary| {
        let workloads = summary.workloads.iter().map(|workload| {
            let cells = cells(workload, style).into_iter().filter(|cell| !cell.is_empty());
            format!("{}  {}", title(summary, style), Vec::from_iter(cells).join("  "))
        });
        Vec::from_iter([headline(summary, style)].into_iter().chain(workloads))
    };
    let is_same = |a: &Summary, b: &Summary| (&a.namespace, &a.name) == (&b.namespace, &b.name);
    let mut changes = Vec::new();
    for summary in after {
        let earlier = before.iter().find(|earlier| is_same(earlier, summary)).map(lines).unwrap_or_default();
        changes.extend(lines(summary).into_iter().filter(|line| !earlier.contains(line)));
    }
    let deleted = before.iter().filter(|earlier| !after.iter().any(|summary| is_same(earlier, summary)));
    changes.extend(deleted.map(|summary| format!("{}: its Rotation has been deleted", title(summary, style))));
    changes
}

/// Formats the error for a halted Rotation: why it is halted, and which commands to run next.
pub fn halt(summary: &Summary) -> String {
    let Summary { namespace, message, .. } = summary;
    let object = summary.object.short();
    format!(
        "{object} is halted: {message}\n  To see each workload: downward-csi status {object} -n {namespace}\n  \
         To try the same value again: downward-csi resume {object} -n {namespace}"
    )
}

fn title(summary: &Summary, style: Style) -> String {
    let object = summary.object.short();
    if style.namespaces { format!("{object} in {}", summary.namespace) } else { object }
}

fn headline(summary: &Summary, style: Style) -> String {
    let mut line = format!("{}: {}", title(summary, style), word(summary.phase));
    if summary.suspend && summary.is_halted() {
        line += " and suspended";
    }
    if !summary.counts.is_empty() {
        line += &format!(", {} workloads done", summary.progress);
    }
    // The message often ends with one workload's reason. Drop that part, since the workload's own line shows it.
    let without_reason = |workload: &WorkloadStatus| summary.message.strip_suffix(&format!(": {}", workload.reason));
    match summary.workloads.iter().find_map(without_reason).unwrap_or(&summary.message) {
        "" => line,
        message => format!("{line}. {message}."),
    }
}

fn body(summary: &Summary, style: Style) -> String {
    let mut text = String::new();
    if !summary.observed {
        text += "  The controller has not acted on the last suspend or resume yet. If this persists, check that \
             the controller is running.\n";
    }
    text +=
        &table(["WORKLOAD", "STATE", "PODS", "TRIAL", "REASON"], summary.workloads.iter().map(|it| cells(it, style)));
    if summary.unlisted() > 0 {
        let counts = Vec::from_iter(summary.counts.iter().map(|(state, count)| format!("{count} {}", word(state))));
        text += &format!("  {} more are not listed. In all: {}.\n", summary.unlisted(), counts.join(", "));
    }
    // Skip the newest history entry while its outcome is still the phase, since it would repeat the lines above.
    let is_present = summary.history.last().is_some_and(|past| past.outcome == word(summary.phase));
    let earlier = &summary.history[..summary.history.len() - usize::from(is_present)];
    if style.details && !earlier.is_empty() {
        let rows = earlier.iter().map(|past| [format!("{:.0}", past.time), past.outcome.clone(), past.message.clone()]);
        text += &format!("\n{}", table(["EARLIER", "OUTCOME", "MESSAGE"], rows));
    }
    text
}

fn cells(workload: &WorkloadStatus, style: Style) -> [String; 5] {
    let trial = match (workload.trial_ends.filter(|_| workload.state == State::Trial), style.now) {
        (None, _) => String::new(),
        (Some(end), None) => format!("ends at {end:.0}"),
        (Some(end), Some(now)) => format!("{}s left", end.duration_since(now).as_secs_f64().ceil().max(0.0) as u64),
    };
    [workload.name.clone(), word(workload.state), workload.progress.clone(), trial, workload.reason.clone()]
}

/// Formats an indented table, without the columns that are empty in every row.
fn table<const N: usize>(header: [&str; N], rows: impl Iterator<Item = [String; N]>) -> String {
    let rows = Vec::from_iter([header.map(str::to_owned)].into_iter().chain(rows));
    let columns = Vec::from_iter((0..N).filter(|column| rows[1..].iter().any(|row| !row[*column].is_empty())));
    let rows = Vec::from_iter(rows.iter().map(|row| Vec::from_iter(columns.iter().map(|column| row[*column].clone()))));
    align(&rows).lines().filter(|line| !line.is_empty()).map(|line| format!("  {line}\n")).collect()
}
