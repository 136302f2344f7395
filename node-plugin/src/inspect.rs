//! `downward-csi inspect`: lists the node's volumes, and the containers that still run on an old snapshot.

use anyhow::Context;
use clap::ValueEnum;
use downward_csi_client::terminal::{align, block_on, print, word};
use downward_csi_driver::volumes::{Freshness, Report, State, VolumeReport};
use downward_csi_model::spec::Refresh;

use crate::local;
use crate::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// The output format
    #[arg(short, long, default_value = "table", ignore_case = true)]
    output: Output,
    /// List only the volumes with a container that is, or may be, on an old snapshot
    #[arg(long)]
    stale: bool,
    /// Send this JSON query to the driver and print its JSON response. `downward-csi holders` uses this flag
    #[arg(long, value_name = "JSON", conflicts_with_all = ["output", "stale"])]
    query: Option<String>,
    #[command(flatten)]
    paths: Paths,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    Table,
    Json,
}

/// Asks the driver on this node for its volumes, and prints them.
pub fn run(args: &Args) -> anyhow::Result<()> {
    if let Some(query) = &args.query {
        let answer = block_on(local::admin(&args.paths, "/holders", Some(query.clone())))?;
        return Ok(print(&format!("{}\n", String::from_utf8_lossy(&answer)))?);
    }
    let body = block_on(local::admin(&args.paths, "/inspect", None))?;
    let mut report: Report =
        serde_json::from_slice(&body).context("the running driver and this binary are different versions")?;
    if args.stale {
        // A volume that cannot refresh may hold an old snapshot while its containers all count as current, so the list
        // below leaves it out. Warn about such volumes, because people run `--stale` before they revoke an old value.
        let halted = |volume: &&VolumeReport| match volume.state {
            State::Mounted => volume.blocked.is_some(),
            State::AwaitingRepublish => volume.refresh != Some(Refresh::Never),
            State::Waiting => false,
        };
        if let count @ 1.. = report.volumes.iter().filter(halted).count() {
            eprintln!(
                "warning: {count} of the volumes cannot refresh now, and may be behind: run inspect without --stale"
            );
        }
        report
            .volumes
            .retain(|volume| volume.containers.iter().any(|container| container.snapshot != Freshness::Current));
    }
    let text = match args.output {
        Output::Json => serde_json::to_string_pretty(&report)? + "\n",
        Output::Table if !report.volumes.is_empty() => table(&report.volumes),
        Output::Table if args.stale => "No container runs on an old snapshot.\n".to_owned(),
        Output::Table => "No volume is on this node.\n".to_owned(),
    };
    Ok(print(&text)?)
}

/// Formats a table with a row for each volume, followed by the cause for each volume that is blocked.
fn table(volumes: &[VolumeReport]) -> String {
    let head =
        ["NAMESPACE", "POD", "VOLUME", "REFRESH", "STATE", "AGE", "ON OLD SNAPSHOT", "SOURCES"].map(str::to_owned);
    let rows: Vec<_> = std::iter::once(head).chain(volumes.iter().map(row)).collect();
    let mut text = align(&rows);
    for volume in volumes {
        if let Some(blocked) = &volume.blocked {
            let [namespace, pod, name, ..] = row(volume);
            let time = age(blocked.seconds.cast_signed());
            text += &format!("\n{namespace}/{pod} {name}, blocked for {time}: {}\n", blocked.message);
        }
    }
    text
}

fn row(volume: &VolumeReport) -> [String; 8] {
    let stale = volume.containers.iter().filter_map(|container| match container.snapshot {
        Freshness::Current => None,
        Freshness::Delivered => Some(format!("{}(delivered)", container.name)),
        Freshness::Unsure => Some(format!("{}(unsure)", container.name)),
        Freshness::Old => Some(container.name.clone()),
    });
    let sources =
        volume.sources.iter().map(|source| format!("{}/{}@{}", source.kind, source.name, source.resource_version));
    let cause = volume.blocked.as_ref().map(|blocked| format!("(blocked:{})", word(blocked.reason)));
    let cells = [
        volume.namespace.clone().unwrap_or_default(),
        volume.pod.clone().unwrap_or_else(|| volume.pod_uid.clone()),
        volume.volume.clone(),
        volume.refresh.map(word).unwrap_or_default(),
        word(volume.state) + &cause.unwrap_or_default(),
        volume.age_seconds.map(age).unwrap_or_default(),
        stale.collect::<Vec<_>>().join(","),
        sources.collect::<Vec<_>>().join(","),
    ];
    cells.map(|cell| if cell.is_empty() { "-".to_owned() } else { cell })
}

/// Formats a duration in the largest unit of which it has at least two, such as `90s` or `5m`.
fn age(seconds: i64) -> String {
    match seconds {
        ..120 => format!("{seconds}s"),
        120..7200 => format!("{}m", seconds / 60),
        7200..172_800 => format!("{}h", seconds / 3600),
        _ => format!("{}d", seconds / 86_400),
    }
}
