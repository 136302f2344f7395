//! The `downward-csi` binary: its arguments, and the commands that run in the chart's own pods.

#[cfg(target_os = "linux")]
mod controller;
#[cfg(target_os = "linux")]
mod inspect;
mod kubectl_plugin;
#[cfg(target_os = "linux")]
mod listen;
#[cfg(target_os = "linux")]
mod local;
#[cfg(target_os = "linux")]
mod logging;
#[cfg(target_os = "linux")]
mod paths;
#[cfg(target_os = "linux")]
mod probe;
#[cfg(target_os = "linux")]
mod serve;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;
use downward_csi_client::commands::{holders, restart, status, suspend_resume, unused, volumes};
use downward_csi_client::terminal::print;
use downward_csi_client::{check, convert};

/// Gives a pod its owners, its node's topology, its Secrets and its ConfigMaps as files.
#[derive(Parser)]
#[command(name = "downward-csi", version)]
enum Command {
    /// Run the driver
    #[cfg(target_os = "linux")]
    Serve(serve::Args),
    /// Run the controller, which rolls out changed Secrets and ConfigMaps where the label downward.csi/on-change=roll
    /// is set
    #[cfg(target_os = "linux")]
    Controller(controller::Args),
    /// Validate the volumes in manifests, or print the Roles that they need
    Check(check::Args),
    /// Move the built-in volumes in manifests onto the driver, as the label downward.csi/adopt does
    Convert(convert::Args),
    /// List the containers that use Secrets or ConfigMaps, and which of them still have an old value
    Holders(holders::Args),
    /// Roll the workloads that have an old value, one at a time, and wait until no container has the old value
    Restart(restart::Args),
    /// Show the progress of automatic rollouts, and why each workload is waiting
    Status(status::Args),
    /// Stop starting automatic rollouts for a Secret or ConfigMap, until you resume it
    Suspend(suspend_resume::Args),
    /// Continue a suspended rotation, or retry the failed workload of a halted rotation
    Resume(suspend_resume::ResumeArgs),
    /// List the pods' volumes that the driver serves, and why it does not serve the other built-in volumes
    Volumes(volumes::Args),
    /// Exit with 0 if no pod in the cluster needs the driver, and otherwise list the pods that do
    Unused(unused::Args),
    /// List this node's volumes, and the containers that run on an old snapshot
    #[cfg(target_os = "linux")]
    Inspect(inspect::Args),
    /// Exit with 0 if the driver answers on its socket
    #[cfg(target_os = "linux")]
    Probe(probe::Args),
    /// Print a shell completion script
    Completions {
        /// The shell to print the script for
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let result = match Command::parse_from(kubectl_plugin::arguments()) {
        #[cfg(target_os = "linux")]
        Command::Serve(args) => serve::run(&args),
        #[cfg(target_os = "linux")]
        Command::Controller(args) => controller::run(&args),
        Command::Check(args) => return check::run(args),
        Command::Convert(args) => return convert::run(&args),
        Command::Holders(args) => return holders::run(&args),
        Command::Restart(args) => return restart::run(&args),
        Command::Status(args) => return status::run(&args),
        Command::Suspend(args) => return suspend_resume::suspend(&args),
        Command::Resume(args) => return suspend_resume::resume(&args),
        Command::Unused(args) => return unused::run(&args),
        Command::Volumes(args) => return volumes::run(&args),
        #[cfg(target_os = "linux")]
        Command::Inspect(args) => inspect::run(&args),
        #[cfg(target_os = "linux")]
        Command::Probe(args) => probe::run(&args),
        Command::Completions { shell } => print_completions(shell),
    };
    if let Err(error) = &result {
        eprintln!("downward-csi: {error:#}");
    }
    ExitCode::from(u8::from(result.is_err()))
}

fn print_completions(shell: Shell) -> anyhow::Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "downward-csi", &mut script);
    Ok(print(str::from_utf8(&script)?)?)
}
