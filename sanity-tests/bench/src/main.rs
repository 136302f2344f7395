//! Measures the driver beside kubelet's own Secret volumes, on a cluster that it boots. docs/performance.md has the
//! method.

mod chart;
mod churn;
mod crowd;
mod holders;
mod neighbour;
mod observe;
mod rotation;
mod scale;
mod starts;
mod table;

use std::process::{Command, ExitCode};

use clap::{Parser, ValueEnum};
use sanity_tests::node;

use self::table::Table;

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Part {
    /// One pod's rotations, pod starts, pods that wait, and pods that do not use the driver
    Pods,
    /// 100 pods: rotations, memory and API requests
    Crowd,
    /// 250 and 2,500 volumes, over the socket
    Scale,
    /// One namespace's rotations while another keeps the driver busy, over the socket
    Neighbour,
    /// 100 pods: the time of `downward-csi holders`, and the idle driver's CPU
    Holders,
    /// Half an hour of pod churn and rotation; it runs only when named
    Churn,
}

#[derive(Parser)]
struct Args {
    #[arg(default_values = ["crowd", "pods", "scale", "neighbour", "holders"])]
    parts: Vec<Part>,
}

fn main() -> ExitCode {
    let Args { parts } = Args::parse();
    if std::env::var_os("STATE").is_none() {
        return on_new_cluster();
    }
    let (mut beside, mut scaled, mut loaded) = (Table::beside_kubelet(), Table::by_scale(), Table::by_load());
    observe::idle_driver(&mut beside);
    for part in parts {
        eprintln!("==> {part:?}");
        match part {
            Part::Pods => starts::with_waiting_pods(&mut beside, |table| {
                rotation::one_pod(table);
                starts::own_pods(table);
                starts::other_pods(table);
            }),
            Part::Crowd => crowd::run(&mut beside),
            Part::Scale => scale::run(&mut scaled),
            Part::Neighbour => neighbour::run(&mut loaded),
            Part::Holders => holders::run(&mut beside),
            Part::Churn => churn::run(),
        }
    }
    println!("{}\n\n{beside}\n{scaled}\n{loaded}", observe::hardware());
    let path = observe::target_dir().join("bench.svg");
    std::fs::write(&path, chart::draw(&beside)).expect("write the chart");
    println!("The chart is in {}.", path.display());
    ExitCode::SUCCESS
}

/// Runs this program again on the node of a new cluster.
fn on_new_cluster() -> ExitCode {
    let script = r#"trap '"$0" down' EXIT; trap 'exit 130' INT TERM; "$0" up >&2 && "$0" install >&2 && "$0" run "$@""#;
    let status = Command::new("bash")
        .args(["-c", script])
        .arg(node::repository().join("sanity-tests/cluster"))
        .arg(std::env::current_exe().expect("this program's path"))
        .args(std::env::args_os().skip(1))
        .env("CLUSTER", format!("bench-{}", std::process::id()))
        // The figures in docs/performance.md were measured on this release.
        .env("KUBERNETES", std::env::var("KUBERNETES").unwrap_or_else(|_| "1.34".into()))
        .env("DRIVER_IMAGE", std::env::var_os("DRIVER_IMAGE").map_or_else(observe::release_image, Into::into))
        .env("DRIVER_BINARY", observe::target_dir().join("release/downward-csi"))
        .env("PATIENCE", "400")
        .status();
    ExitCode::from(u8::from(!status.expect("run bash").success()))
}
