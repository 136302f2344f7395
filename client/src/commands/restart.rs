//! `downward-csi restart`: rolls the workloads that hold an old value, and waits until no container has it.

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use downward_csi_rollout::plan::{Actor, Settings};

use super::args::{self, Common, Format, Retry};
use crate::restart::{self, DryRun, Options, Outcomes};
use crate::rotations::{self, Rotations, Summary};
use crate::survey::{Conclusion, Scope, output};

#[derive(clap::Args)]
#[command(
    after_help = "The exit status is 1 if a rollout fails or an object's rotation is halted. Otherwise it is the same as \
                  for `downward-csi holders`."
)]
pub struct Args {
    /// Secrets or ConfigMaps, such as secret/db or cm/settings
    #[arg(value_name = "KIND/NAME", required = true)]
    objects: Vec<String>,
    #[command(flatten)]
    common: Common,
    /// How many workloads to roll at a time. A bad value can take down one pod in each of them
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroUsize,
    /// How long each workload's first new pod must stay ready before its other pods are replaced
    #[arg(long, default_value = args::DEFAULT_TRIAL, value_parser = args::timeout)]
    trial: Duration,
    /// Print what would be rolled, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, ignore_case = true)]
    #[arg(value_name = "HOW", default_value = "none", default_missing_value = "client")]
    dry_run: DryRun,
    /// How long to wait for each rollout, not counting its --trial, and afterwards for containers that still have an
    /// old value
    #[arg(long, default_value = args::DEFAULT_TIMEOUT, value_parser = args::timeout)]
    timeout: Duration,
    /// Has no effect, because `restart` always waits. It is accepted so that the flags of `holders` work here too.
    #[arg(short, long, hide = true)]
    wait: bool,
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let scope = &args.common.scope(&args.objects, false, Retry::No).await?;
        let Args { trial, timeout, dry_run, .. } = *args;
        let halted = halted(scope).await?;
        let level = if dry_run == DryRun::None { "error" } else { "warning" };
        halted.iter().for_each(|summary| eprintln!("{level}: {}", rotations::output::halt(summary)));
        if !halted.is_empty() && dry_run == DryRun::None {
            eprintln!("Nothing was restarted.");
            return Ok(Conclusion::Behind.exit_status());
        }
        let settings = Settings { actor: Actor::Restart, trial, timeout, per_namespace: args.parallel.get() };
        let mut outcomes = Outcomes::new(args.common.output == Format::Json);
        let survey =
            restart::run(scope, &Options { settings, allow: args.common.allow, dry_run }, &mut outcomes).await?;
        let mut json = output::json(scope, &survey);
        json["workloads"] = outcomes.to_json();
        let conclusion = args.common.report(scope, &survey, &json)?;
        Ok(if outcomes.has_failure() { Conclusion::Behind } else { conclusion }.exit_status())
    })
}

/// Returns the halted Rotations of the objects. A restart would spread their bad value to more workloads.
async fn halted(scope: &Scope) -> anyhow::Result<Vec<Summary>> {
    let rotations = Rotations { api: &scope.api, namespace: scope.namespace.as_deref() };
    Ok(rotations.read_if_possible(&scope.objects).await?.into_iter().flatten().filter(Summary::is_halted).collect())
}
