//! `downward-csi restart`: rolls the workloads that hold an old value, and waits until no container has it.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::args::{self, Common, Format};
use super::output;
use super::plan::{Plan, Step};
use super::rollout::{self, DryRun, Outcome};
use super::rows::Verdict;
use super::survey::Question;
use super::wait::Wait;
use super::workload::Workload;

#[derive(clap::Args)]
#[command(after_help = "The exit status is that of holders, with each pod that was replaced counted as done.")]
pub struct Args {
    #[command(flatten)]
    common: Common,
    /// Say what would be rolled, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, ignore_case = true)]
    #[arg(value_name = "HOW", default_value = "none", default_missing_value = "client")]
    dry_run: DryRun,
    /// How long to wait
    #[arg(long, default_value = args::DEFAULT_TIMEOUT, value_parser = args::timeout)]
    timeout: Duration,
    /// The command always waits. It takes the flag so that a line written for `holders` works here too.
    #[arg(short, long, hide = true)]
    wait: bool,
}

pub fn run(args: &Args) -> ExitCode {
    args.common.run(async |question| restart(args, question).await)
}

/// Every survey can bring more to roll: a driver comes back, a volume is no longer blocked, or the object changes.
async fn restart(args: &Args, question: &Question) -> anyhow::Result<Verdict> {
    let mut wait = Wait::start(args.timeout);
    let mut plan = Plan::default();
    let mut outcomes = BTreeMap::new();
    let mut survey = question.first_survey().await?;
    loop {
        let version = survey.version.as_ref();
        for (workload, step) in plan.steps(&survey.rows, version) {
            let outcome = match step {
                Step::LeaveAlone(reason) => Outcome::LeftAlone(reason),
                Step::Roll(resource) => rollout::roll(question, resource, &workload.name, args.dry_run)
                    .await
                    .with_context(|| format!("cannot restart {workload}"))?,
            };
            if outcome == Outcome::Restarted {
                plan.note_rolled(&workload, &survey.rows, version);
            }
            if outcome == Outcome::Restarted || outcomes.get(&workload) != Some(&outcome) {
                announce(&workload, &outcome, args.common.output)?;
            }
            outcomes.insert(workload, outcome);
        }
        plan.mark(&mut survey.rows, version);
        if args.dry_run != DryRun::None || Verdict::of(&survey.rows) != Verdict::Behind {
            break;
        }
        let Some(next) = wait.next(question, &survey).await? else { break };
        survey = next;
    }
    let mut json = output::json(question, &survey);
    json["workloads"] = outcomes.iter().map(|(workload, outcome)| to_json(workload, outcome)).collect();
    args.common.report(question, &survey, &json)
}

/// Under `-o json`, standard output is kept for the one document.
fn announce(workload: &Workload, outcome: &Outcome, format: Format) -> std::io::Result<()> {
    let line = match outcome {
        Outcome::Restarted => format!("{workload} restarted\n"),
        Outcome::WouldRestart => format!("{workload} restarted (dry run)\n"),
        Outcome::LeftAlone(reason) => format!("{workload} left alone: {reason}\n"),
    };
    match format {
        Format::Table => crate::print(&line)?,
        Format::Json => eprint!("{line}"),
    }
    Ok(())
}

fn to_json(workload: &Workload, outcome: &Outcome) -> Value {
    let workload = workload.to_string();
    match outcome {
        Outcome::Restarted => json!({"workload": workload, "action": "restarted"}),
        Outcome::WouldRestart => json!({"workload": workload, "action": "wouldRestart"}),
        Outcome::LeftAlone(reason) => json!({"workload": workload, "action": "leftAlone", "reason": reason}),
    }
}
