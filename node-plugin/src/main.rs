//! The `downward-csi` binary.

mod check;
#[cfg(target_os = "linux")]
mod client;
mod convert;
#[cfg(target_os = "linux")]
mod inspect;
#[cfg(target_os = "linux")]
mod paths;
mod plugin;
mod policy;
#[cfg(target_os = "linux")]
mod probe;
mod rotation;
#[cfg(target_os = "linux")]
mod serve;
mod table;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

/// Gives a pod its owners, its node's topology, its Secrets and its ConfigMaps as files.
#[derive(Parser)]
#[command(name = "downward-csi", version)]
enum Command {
    /// Run the driver
    #[cfg(target_os = "linux")]
    Serve(serve::Args),
    /// Validate the volumes in manifests, or print the Roles that they need
    Check(check::Args),
    /// Move the built-in volumes in manifests onto the driver, as the label downward.csi/adopt does
    Convert(convert::Args),
    /// List the containers that use Secrets or ConfigMaps, and which of them still have an old value
    Holders(rotation::holders::Args),
    /// Roll the workloads that have an old value, one at a time, and wait until no container has it
    Restart(rotation::restart::Args),
    /// List the pods' volumes that are on the driver, and why each built-in one is not
    Volumes(rotation::volumes::Args),
    /// Exit with 0 if no pod in the cluster needs the driver, and otherwise list those that do
    Unused(rotation::unused::Args),
    /// List this node's volumes, and the containers that run on an old snapshot
    #[cfg(target_os = "linux")]
    Inspect(inspect::Args),
    /// Exit with 0 if the driver answers on its socket
    #[cfg(target_os = "linux")]
    Probe(probe::Args),
    /// Print the script that completes this command in a shell
    Completions {
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let result = match Command::parse_from(plugin::arguments()) {
        #[cfg(target_os = "linux")]
        Command::Serve(args) => serve::run(&args),
        Command::Check(args) => return check::run(args),
        Command::Convert(args) => return convert::run(&args),
        Command::Holders(args) => return rotation::holders::run(&args),
        Command::Restart(args) => return rotation::restart::run(&args),
        Command::Unused(args) => return rotation::unused::run(&args),
        Command::Volumes(args) => return rotation::volumes::run(&args),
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

/// Runs the requests of a short command.
fn block_on<T>(requests: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(requests)
}

/// Writes a command's result to standard output. A reader that stops early, as `head` does, is not an error.
fn print(text: &str) -> io::Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

/// The name of an enum's variant, as JSON output spells it.
fn word(variant: impl serde::Serialize) -> String {
    serde_json::to_value(variant).ok().and_then(|value| value.as_str().map(str::to_owned)).unwrap_or_default()
}
