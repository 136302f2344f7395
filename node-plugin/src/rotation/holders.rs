//! `downward-csi holders`: lists the containers that use a Secret or ConfigMap, and which have its old value.

use std::process::ExitCode;
use std::time::Duration;

use super::args::{self, Common};
use super::output;
use super::rows::Verdict;
use super::wait::Wait;

#[derive(clap::Args)]
#[command(after_help = "Exit status: 1 if a container is old or unknown, else 3 if one is untracked, else 0. \
    It is 2 if the question could not be asked.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Ask again until no container is old or unknown
    #[arg(short, long)]
    wait: bool,
    /// How long to wait
    #[arg(long, requires = "wait", default_value = args::DEFAULT_TIMEOUT, value_parser = args::timeout)]
    timeout: Duration,
}

pub fn run(args: &Args) -> ExitCode {
    args.common.run(async |question| {
        let mut wait = Wait::start(args.timeout);
        let mut survey = question.first_survey().await?;
        while args.wait && Verdict::of(&survey.rows) == Verdict::Behind {
            let Some(next) = wait.next(question, &survey).await? else { break };
            survey = next;
        }
        args.common.report(question, &survey, &output::json(question, &survey))
    })
}
