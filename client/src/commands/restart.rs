//! `downward-csi restart`: rolls the workloads that hold an old value, and waits until no container has it.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use serde_json::{Value, json};

use super::args::{self, Common, Format};
use crate::rollout::{DryRun, Plan, Progress, Rollout, Start, Step, Target, preflight};
use crate::survey::{Row, Scope, Survey, Verdict, Wait, Workload, output};

/// Between two looks at a rollout.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
#[command(after_help = "The exit status is 1 if a rollout fails, and otherwise that of holders.")]
pub struct Args {
    /// Secrets or ConfigMaps, such as secret/db or cm/settings
    #[arg(value_name = "KIND/NAME", required = true)]
    objects: Vec<String>,
    #[command(flatten)]
    common: Common,
    /// How many workloads to roll at a time
    #[arg(long, value_name = "N", default_value = "1")]
    parallel: NonZeroUsize,
    /// Say what would be rolled, and change nothing
    #[arg(long, num_args = 0..=1, require_equals = true, ignore_case = true)]
    #[arg(value_name = "HOW", default_value = "none", default_missing_value = "client")]
    dry_run: DryRun,
    /// How long to wait for each rollout, and then for the containers that are still behind
    #[arg(long, default_value = args::DEFAULT_TIMEOUT, value_parser = args::timeout)]
    timeout: Duration,
    /// The command always waits. It takes the flag so that a line written for `holders` works here too.
    #[arg(short, long, hide = true)]
    wait: bool,
}

/// What became of a workload. The last three have their reason.
#[derive(Clone, PartialEq)]
enum Outcome {
    Restarted,
    WouldRestart,
    LeftAlone(String),
    StillBehind(String),
    Failed(String),
}

/// One run of the command.
struct Restart<'a> {
    args: &'a Args,
    scope: &'a Scope,
    plan: Plan,
    rolling: BTreeMap<Workload, Rollout<'a>>,
    outcomes: BTreeMap<Workload, Outcome>,
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let scope = &args.common.scope(&args.objects, false).await?;
        let plan = Plan::new(args.common.allow);
        let mut restart = Restart { args, scope, plan, rolling: BTreeMap::new(), outcomes: BTreeMap::new() };
        let survey = restart.run().await?;
        let mut json = output::json(scope, &survey);
        json["workloads"] = restart.outcomes.iter().map(|(workload, outcome)| to_json(workload, outcome)).collect();
        let verdict = args.common.report(scope, &survey, &json)?;
        Ok(if restart.has_failed() { Verdict::Behind } else { verdict }.exit_status())
    })
}

impl<'a> Restart<'a> {
    /// Gives the last survey. Each can bring more to roll: a driver comes back, a key is restored, or an object changes.
    async fn run(&mut self) -> anyhow::Result<Survey> {
        let mut wait = Wait::start(self.args.timeout);
        let mut survey = self.scope.first_survey().await?;
        loop {
            self.start_rollouts(&survey).await?;
            self.plan.mark(&mut survey.rows);
            if !self.rolling.is_empty() && !self.has_failed() {
                self.until_one_ends(&mut wait).await?;
                wait = Wait::start(self.args.timeout);
                survey = wait.fresh(self.scope).await?;
                continue;
            }
            if self.has_failed() || self.args.dry_run != DryRun::None || !self.is_worth_waiting(&survey) {
                return Ok(survey);
            }
            match wait.next(self.scope, &survey).await? {
                Some(next) => survey = next,
                None => return Ok(survey),
            }
        }
    }

    fn has_failed(&self) -> bool {
        self.outcomes.values().any(|outcome| matches!(outcome, Outcome::Failed(_)))
    }

    fn is_worth_waiting(&self, survey: &Survey) -> bool {
        let is_given_up = |row: &Row| matches!(self.outcomes.get(&row.workload), Some(Outcome::StillBehind(_)));
        let is_awaited = |row: &Row| row.verdict(self.args.common.allow) == Verdict::Behind && !is_given_up(row);
        survey.rows.iter().any(is_awaited) || !survey.lagging.is_empty()
    }

    async fn start_rollouts(&mut self, survey: &Survey) -> anyhow::Result<()> {
        for (workload, step) in self.plan.steps(&survey.rows, &survey.versions) {
            let outcome = match step {
                _ if self.rolling.contains_key(&workload) => continue,
                _ if matches!(self.outcomes.get(&workload), Some(Outcome::Failed(_))) => continue,
                Step::LeaveAlone(reason) => Outcome::LeftAlone(reason),
                Step::GiveUp(reason) => Outcome::StillBehind(reason),
                Step::Roll { .. } if self.has_failed() => Outcome::LeftAlone("another rollout has failed".to_owned()),
                Step::Roll { .. } if self.rolling.len() >= self.args.parallel.get() => continue,
                Step::Roll { resource, like } => {
                    let started = self.roll(&workload, resource, &like, survey).await;
                    started.with_context(|| format!("cannot restart {workload}"))?
                }
            };
            self.note(workload, outcome)?;
        }
        Ok(())
    }

    async fn roll(
        &mut self,
        workload: &Workload,
        resource: &'static str,
        like: &str,
        survey: &Survey,
    ) -> anyhow::Result<Outcome> {
        let pod = survey.pods.iter().find(|pod| pod.metadata.uid == like).context("its pod is not listed")?;
        if let Some(obstacle) = preflight::obstacle(self.scope, pod).await? {
            return Ok(Outcome::LeftAlone(obstacle));
        }
        let namespace = self.scope.namespace.as_deref().context("it has no namespace")?;
        let target = Target { api: &self.scope.api, namespace, resource, name: workload.name.clone() };
        Ok(match target.roll(self.args.dry_run).await? {
            Start::Refused(reason) => Outcome::LeftAlone(reason.to_owned()),
            Start::DryRun => Outcome::WouldRestart,
            Start::Rolling(rollout) => {
                self.plan.note_rolled(workload, &survey.rows, &survey.versions);
                self.rolling.insert(workload.clone(), rollout);
                Outcome::Restarted
            }
        })
    }

    async fn until_one_ends(&mut self, wait: &mut Wait) -> anyhow::Result<()> {
        let count = self.rolling.len();
        while self.rolling.len() == count {
            tokio::time::sleep(PAUSE).await;
            let mut going = Vec::new();
            for (workload, mut rollout) in std::mem::take(&mut self.rolling) {
                match rollout.look(self.args.timeout).await? {
                    Progress::Done => {}
                    Progress::Failed(cause) => self.note(workload, Outcome::Failed(cause))?,
                    Progress::Going(cause) => {
                        going.push(format!("{workload}: {cause}"));
                        self.rolling.insert(workload, rollout);
                    }
                }
            }
            going.into_iter().take(1).for_each(|progress| wait.show(progress));
        }
        Ok(())
    }

    /// Under `-o json`, standard output is kept for the one document.
    fn note(&mut self, workload: Workload, outcome: Outcome) -> std::io::Result<()> {
        let line = match &outcome {
            Outcome::Restarted => format!("{workload} restarted\n"),
            Outcome::WouldRestart => format!("{workload} restarted (dry run)\n"),
            Outcome::LeftAlone(reason) => format!("{workload} left alone: {reason}\n"),
            Outcome::StillBehind(reason) => format!("{workload} is not rolled again: {reason}\n"),
            Outcome::Failed(reason) => format!("{workload} failed: {reason}\n"),
        };
        let is_news = outcome == Outcome::Restarted || self.outcomes.get(&workload) != Some(&outcome);
        self.outcomes.insert(workload, outcome);
        match self.args.common.output {
            Format::Table if is_news => crate::terminal::print(&line)?,
            Format::Json if is_news => eprint!("{line}"),
            Format::Table | Format::Json => {}
        }
        Ok(())
    }
}

fn to_json(workload: &Workload, outcome: &Outcome) -> Value {
    let workload = workload.to_string();
    match outcome {
        Outcome::Restarted => json!({"workload": workload, "action": "restarted"}),
        Outcome::WouldRestart => json!({"workload": workload, "action": "wouldRestart"}),
        Outcome::LeftAlone(reason) => json!({"workload": workload, "action": "leftAlone", "reason": reason}),
        Outcome::StillBehind(reason) => json!({"workload": workload, "action": "restarted", "reason": reason}),
        Outcome::Failed(reason) => json!({"workload": workload, "action": "failed", "reason": reason}),
    }
}
