//! `downward-csi holders`: lists the containers that use Secrets or ConfigMaps, and which have an old value.

use std::process::ExitCode;
use std::time::Duration;

use super::args::{self, Common, Retry};
use crate::rotations::{self, Decision, Gate};
use crate::survey::{Conclusion, Scope, Survey, Wait, output};

const AFTER_HELP: &str = "\
Container states:
  current    has the newest value
  delivered  has the new files, but its program may not have read them
  old        has an earlier value
  unknown    its node's driver cannot be reached, or cannot tell
  untracked  uses the object in a way that no driver can check

Exit status:
  0  every container is current, or is allowed by an --allow flag
  1  a container is old, delivered or unknown, or a driver has not yet seen the deletion of a pod;
     with --wait, the wait has timed out or a rotation is halted
  2  the command could not run, for example because of a bad argument or a missing permission
  3  a container is untracked, and status 1 does not apply";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Secrets or ConfigMaps, such as secret/db or cm/settings [default: all that the pods use]
    #[arg(value_name = "KIND/NAME")]
    objects: Vec<String>,
    /// Look in every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    #[command(flatten)]
    common: Common,
    /// Wait until no container is old, delivered or unknown, and no workload is still trying the new value on its first
    /// pod
    #[arg(short, long)]
    wait: bool,
    /// How long --wait may take
    #[arg(long, requires = "wait", default_value = args::DEFAULT_TIMEOUT, value_parser = args::timeout)]
    timeout: Duration,
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let scope = args.common.scope(&args.objects, args.all_namespaces, Retry::Yes).await?;
        let (survey, decision) =
            if args.wait { wait(args, &scope).await? } else { (scope.first_survey().await?, Decision::Clear) };
        let mut json = output::json(&scope, &survey);
        if let Decision::Halted(halted) = &decision {
            json["halted"] = serde_json::to_value(halted)?;
        }
        let conclusion = args.common.report(&scope, &survey, &json)?;
        match decision {
            Decision::Clear => return Ok(conclusion.exit_status()),
            Decision::Undecided(reason) => eprintln!("{reason}"),
            Decision::Halted(halted) => {
                halted.iter().for_each(|it| eprintln!("error: {}", rotations::output::halt(it)))
            }
        }
        Ok(Conclusion::Behind.exit_status())
    })
}

/// Repeats the survey until no container is behind and no trial is running, a rotation is halted, or the timeout
/// expires.
async fn wait(args: &Args, scope: &Scope) -> anyhow::Result<(Survey, Decision)> {
    let (mut wait, mut gate, allow) = (Wait::start(args.timeout), Gate::default(), args.common.allow);
    let mut survey = scope.first_survey().await?;
    loop {
        let decision = gate.check(scope, &survey, allow).await;
        let next = match &decision {
            Decision::Clear if survey.conclusion(allow) == Conclusion::Behind => wait.next(scope, &survey).await?,
            Decision::Undecided(reason) => {
                let progress = [output::summary(&survey.rows), reason.clone()].join("; ");
                wait.next_showing(scope, progress.trim_start_matches("; ").to_owned()).await?
            }
            Decision::Clear | Decision::Halted(_) => None,
        };
        match next {
            Some(next) => survey = next,
            None => return Ok((survey, decision)),
        }
    }
}
