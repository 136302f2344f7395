//! Measures the same pods, adopted and not, on a cluster that it boots. docs/design/performance.md has the method.

mod admission;
mod chart;
mod churn;
mod crowd;
mod deployment;
mod holders;
mod idle;
mod keys;
mod large;
mod manifests;
mod neighbour;
mod observe;
mod requests;
mod rollouts;
mod rotation;
mod saturated;
mod scale;
mod site;
mod starts;
mod systemd;
mod table;

use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::{Parser, ValueEnum};
use sanity_tests::node;

use self::table::Tables;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// What the policies add to the creation of a pod
    Admission,
    /// Pod starts, pods that wait, and pods that do not use the driver
    Pods,
    /// 100 pods: rotations, memory, CPU, API requests and `holders`
    Crowd,
    /// `holders` for 100 pods with variables, and the renewals of their watches
    Variables,
    /// What the controller adds to the rollouts of one workload and of ten
    Rollouts,
    /// A rotation on a node whose CPU is saturated
    Saturated,
    /// 1 and 100 volumes of an object with 2,000 keys, over the socket
    Keys,
    /// One namespace's rotations while another keeps the driver busy, over the socket
    Neighbour,
    /// 250 and 2,500 volumes, over the socket
    Scale,
    /// `check` and `convert` on the manifests of 100 and 1,000 applications
    Manifests,
    /// The controller and the commands among 2,000 and 20,000 pods on simulated nodes; it must be the last part
    Large,
    /// Half an hour of pod churn and rotation; it runs only when named
    Churn,
    /// What swaps cost systemd; `make qemu` runs it
    Systemd,
}

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["admission", "crowd", "variables", "rollouts", "pods", "saturated", "keys", "neighbour", "scale", "manifests", "large"])]
    parts: Vec<Part>,
}

fn main() -> ExitCode {
    let Args { parts } = Args::parse();
    if std::env::var_os("STATE").is_none() {
        return on_new_cluster();
    }
    let (mut tables, start) = (Tables::new(), Instant::now());
    site::install();
    observe::idle_driver(&mut tables.driver);
    for part in parts {
        eprintln!("==> {part:?}, after {:.0?}", start.elapsed());
        measure(part, &mut tables);
        // Write the tables after each part, so that they survive the failure of a later part.
        std::fs::write(observe::target_dir().join("bench.md"), tables.to_string()).expect("write the tables");
    }
    println!("{}\n\n{tables}", observe::hardware());
    if tables.adopted.rows.iter().any(|row| row.charted) {
        let path = observe::target_dir().join("bench.svg");
        std::fs::write(&path, chart::draw(&tables.adopted)).expect("write the chart");
        println!("The chart is in {}.", path.display());
    }
    ExitCode::SUCCESS
}

fn measure(part: Part, tables: &mut Tables) {
    match part {
        Part::Admission => admission::run(&mut tables.admission),
        Part::Pods => starts::run(tables),
        Part::Crowd => crowd::run(tables),
        Part::Variables => holders::with_variables(tables),
        Part::Rollouts => rollouts::run(tables),
        Part::Manifests => manifests::run(&mut tables.manifests),
        Part::Large => large::run(tables),
        Part::Saturated => saturated::run(&mut tables.saturated),
        Part::Keys => keys::run(&mut tables.keys),
        Part::Neighbour => neighbour::run(&mut tables.neighbour),
        Part::Scale => scale::run(&mut tables.scale),
        Part::Churn => churn::run(),
        Part::Systemd => systemd::run(&mut tables.systemd),
    }
}

/// Runs this program again on the node of a new cluster.
fn on_new_cluster() -> ExitCode {
    let script = r#"trap '"$0" down' EXIT; trap 'exit 130' INT TERM; "$0" up >&2 && "$0" run "$@""#;
    let status = Command::new("bash")
        .args(["-c", script])
        .arg(node::repository().join("sanity-tests/cluster"))
        .arg(std::env::current_exe().expect("this program's path"))
        .args(std::env::args_os().skip(1))
        .env("CLUSTER", format!("bench-{}", std::process::id()))
        .env("DRIVER_IMAGE", std::env::var_os("DRIVER_IMAGE").map_or_else(observe::release_image, Into::into))
        .env("DRIVER_BINARY", observe::target_dir().join("release/downward-csi"))
        .env("PATIENCE", "400")
        .status();
    ExitCode::from(u8::from(!status.expect("run bash").success()))
}
