//! The loop of `restart`: read the cluster, plan, send the planned request, and report.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result};
use downward_csi_api::Permission;
use downward_csi_model::pod::Pod;
use downward_csi_model::source::Owner;
use downward_csi_rollout::apply::{self, Applier};
use downward_csi_rollout::plan::{
    self, Action, Actor, Board, Edit, Ledger, Plan, Reason, Reply, Request, Settings, State, View, Workloads,
};
use jiff::Timestamp;

use super::cluster::{Specs, owners};
use super::holders::{Holders, why_still_behind};
use super::outcomes::{Outcome, Outcomes};
use super::preflight;
use crate::survey::{Allow, Conclusion, Row, Scope, Survey, Wait};

/// How often the workloads and pods are read during a rollout.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// kubectl's values for `--dry-run`.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum DryRun {
    /// Roll the workloads
    #[value(alias = "false")]
    None,
    /// Send no change to the API server
    #[value(alias = "true")]
    Client,
    /// Have the API server validate each change without storing it
    Server,
}

pub struct Options {
    pub settings: Settings,
    pub allow: Allow,
    pub dry_run: DryRun,
}

struct Run<'a> {
    scope: &'a Scope,
    namespace: &'a str,
    options: &'a Options,
    outcomes: &'a mut Outcomes,
    survey: Survey,
    /// False if the survey's pods have been listed again since the drivers were asked.
    is_survey_fresh: bool,
    specs: Specs,
    holders: Holders,
    ledger: Ledger,
    /// The pairs of workload and permission that have been checked already.
    allowed: HashSet<(String, String)>,
    /// The workloads whose leftover `minReadySeconds` has been removed.
    cleaned: BTreeSet<String>,
}

/// Rolls the workloads, and returns the last survey.
pub async fn run(scope: &Scope, options: &Options, outcomes: &mut Outcomes) -> Result<Survey> {
    let mut run = Run {
        scope,
        namespace: scope.namespace.as_deref().context("restart needs a namespace")?,
        options,
        outcomes,
        survey: scope.first_survey().await?,
        is_survey_fresh: true,
        specs: Specs::default(),
        holders: Holders::new(options.allow),
        ledger: Ledger::default(),
        allowed: HashSet::new(),
        cleaned: BTreeSet::new(),
    };
    run.read_specs().await?;
    match options.dry_run {
        DryRun::None => run.roll().await?,
        DryRun::Client | DryRun::Server => run.preview().await?,
    }
    Ok(run.survey)
}

impl Run<'_> {
    /// Rolls workloads until none is left, one fails or the timeout expires. Each survey can find more to roll, for
    /// example when a driver comes back, a key is restored, or an object changes.
    async fn roll(&mut self) -> Result<()> {
        let timeout = self.options.settings.timeout;
        let mut wait = Wait::start(timeout);
        loop {
            let (workloads, plan) = self.plan(&mut wait).await?;
            self.report(&plan)?;
            if self.outcomes.has_failure() {
                return self.stop(&plan, "another rollout has failed", &mut wait).await;
            }
            let leftover = plan.leftovers.iter().find(|name| !self.cleaned.contains(*name));
            if let Some(action) = plan.action.clone().or(leftover.map(|name| Action::clean_up(name))) {
                self.cleaned.extend(leftover.filter(|_| plan.action.is_none()).cloned());
                let reply = self.send(&action, &workloads).await?;
                self.ledger.note_reply(&action, &reply, Timestamp::now());
            } else if let Some(View { workload, reason, .. }) = plan.views.iter().find(|view| view.state.is_active()) {
                wait.show(format!("{workload}: {reason}"));
                wait.restart();
                tokio::time::sleep(POLL_INTERVAL).await;
                self.refresh_rollouts(&mut wait).await?;
            } else if !self.is_survey_fresh {
                self.take_survey(wait.fresh(self.scope).await?, &mut wait).await?;
            } else {
                let next = if self.is_worth_waiting(&plan) { wait.next(self.scope, &self.survey).await? } else { None };
                let Some(survey) = next else { return self.stop(&plan, "", &mut wait).await };
                self.take_survey(survey, &mut wait).await?;
            }
        }
    }

    /// Plans the next step. Querying the drivers is expensive, so the survey is repeated only if the plan would send a
    /// request or move a rollout to another stage.
    async fn plan(&mut self, wait: &mut Wait) -> Result<(Workloads, Plan)> {
        loop {
            let (workloads, mut ledger, board) = (self.observe(), self.ledger.clone(), Board::new(1));
            let plan = plan::plan(&workloads, &mut ledger, board.others(""), &self.options.settings, Timestamp::now());
            let stages = |ledger: &Ledger| Vec::from_iter(ledger.rollouts.values().map(|it| (it.started, it.since)));
            if self.is_survey_fresh || (plan.action.is_none() && stages(&ledger) == stages(&self.ledger)) {
                self.ledger = ledger;
                return Ok((workloads, plan));
            }
            self.take_survey(wait.fresh(self.scope).await?, wait).await?;
        }
    }

    fn observe(&self) -> Workloads {
        self.specs.observe(&self.survey, &self.holders.reports(&self.survey.rows, &self.survey.versions), &self.ledger)
    }

    async fn take_survey(&mut self, survey: Survey, wait: &mut Wait) -> Result<()> {
        (self.survey, self.is_survey_fresh) = (survey, true);
        self.holders.mark(&mut self.survey.rows);
        let read = self.read_specs().await;
        show_transient_error(read, wait)
    }

    /// Reads the workloads that are behind or are being rolled, and those on which an earlier run may have left an
    /// unfinished trial.
    async fn read_specs(&mut self) -> Result<()> {
        let reports = self.holders.reports(&self.survey.rows, &self.survey.versions);
        let holders = HashSet::<_>::from_iter(self.survey.rows.iter().map(|row| &row.pod_uid));
        let was_restarted = |pod: &Pod| {
            holders.contains(&pod.metadata.uid) && pod.metadata.annotation(Actor::Restart.annotation()).is_some()
        };
        let mut behind = owners(&self.survey, |pod| reports.contains_key(&pod.metadata.uid));
        behind.extend(self.rolling().into_iter().filter(|owner| !behind.contains(owner)).collect::<Vec<_>>());
        let mut others = owners(&self.survey, was_restarted);
        others.retain(|owner| !behind.contains(owner));
        self.specs.read(&self.scope.api, self.namespace, behind).await?;
        // Errors are ignored, because the user needs no permission for a workload that is current.
        drop(self.specs.read(&self.scope.api, self.namespace, others).await);
        Ok(())
    }

    fn rolling(&self) -> Vec<Owner> {
        self.ledger.rollouts.values().map(|rollout| rollout.owner.clone()).collect()
    }

    /// Reads the workloads that are being rolled, and then lists the pods.
    async fn refresh_rollouts(&mut self, wait: &mut Wait) -> Result<()> {
        self.is_survey_fresh = false;
        let rolling = self.rolling();
        let read = async {
            self.specs.read(&self.scope.api, self.namespace, rolling).await?;
            self.scope.list_pods_again(&mut self.survey).await
        };
        show_transient_error(read.await, wait)
    }

    async fn send(&mut self, action: &Action, workloads: &Workloads) -> Result<Reply> {
        let name = &action.workload;
        if action.starts_trial {
            self.require_permissions(workloads).await?;
            let refusal = match self.holders.has_given_up(name) {
                None => self.obstacle(name, workloads).await.with_context(|| format!("cannot restart {name}"))?,
                given_up => given_up,
            };
            if let Some(reason) = refusal {
                return Ok(Reply::Refused(reason));
            }
        }
        let reply = self.applier(name, workloads).apply(action).await;
        if action.starts_trial && !matches!(reply, Reply::Refused(_)) {
            self.holders.note_trial(name, &self.survey.rows, &self.survey.versions);
            self.holders.mark(&mut self.survey.rows);
        }
        Ok(reply)
    }

    fn applier<'a>(&'a self, name: &str, workloads: &'a Workloads) -> Applier<'a> {
        Applier {
            api: &self.scope.api,
            actor: Actor::Restart,
            namespace: self.namespace,
            workload: &workloads[name].owner,
        }
    }

    /// Checks up front that the user has the permissions for every workload that is behind, so that a run does not stop
    /// halfway.
    async fn require_permissions(&mut self, workloads: &Workloads) -> Result<()> {
        let patch = Request::Patch { annotation: Edit::Keep, min_ready_seconds: Edit::Keep };
        for (name, action) in plan::preview(workloads, &self.options.settings, Timestamp::now()) {
            let Ok(Action { request, needs_patch_later, .. }) = &action else { continue };
            // The trial pod does not exist yet, so an old pod stands in for it.
            let confirm = workloads[&name].live().find(|pod| pod.reported_generation.is_some()).map(Request::confirm);
            for request in needs_patch_later.then_some(&patch).into_iter().chain([request]).chain(&confirm) {
                let needs = self.applier(&name, workloads).needs(request);
                let object = match request {
                    Request::Patch { .. } => &workloads[&name].owner.name,
                    Request::Evict { pod, .. } | Request::Delete { pod, .. } | Request::Confirm { pod, .. } => pod,
                };
                if self.allowed.insert((name.clone(), needs.to_string())) {
                    self.scope.api.require(&needs, object).await.with_context(|| format!("cannot restart {name}"))?;
                }
            }
        }
        Ok(())
    }

    /// Returns the reason if the workload's new pods would not start.
    async fn obstacle(&self, name: &str, workloads: &Workloads) -> Result<Option<String>> {
        let like = workloads[name].live().max_by_key(|pod| (pod.is_behind(), pod.node.is_some()));
        let pod = self.survey.pods.iter().find(|pod| like.is_some_and(|like| like.uid == pod.metadata.uid));
        preflight::obstacle(self.scope, pod.context("its pod is not listed")?).await
    }

    /// Reports what a run would do, for `--dry-run`.
    async fn preview(&mut self) -> Result<()> {
        let workloads = self.observe();
        for (name, action) in plan::preview(&workloads, &self.options.settings, Timestamp::now()) {
            let request = action.map(|action| action.request);
            let mut refusal = match &request {
                Ok(_) => self.obstacle(&name, &workloads).await?,
                Err(reason) => Some(reason.clone()),
            };
            if let (Ok(request), None, DryRun::Server) = (&request, &refusal, self.options.dry_run) {
                self.require_permissions(&workloads).await?;
                let checked = self.applier(&name, &workloads).send(request, true).await;
                refusal = checked.err().map(|error| apply::describe(request, &error));
            }
            self.outcomes.note(&name, refusal.map_or(Outcome::WouldRestart, Outcome::LeftAlone))?;
        }
        Ok(())
    }

    fn report(&mut self, plan: &Plan) -> std::io::Result<()> {
        for event in &plan.events {
            match event.reason {
                Reason::RolloutStarted => self.outcomes.note(&event.workload, Outcome::Restarted)?,
                Reason::RolloutUndone => self.outcomes.note(&event.workload, Outcome::Failed(event.message.clone()))?,
                Reason::TrialUnconfirmed => eprintln!("warning: {}: {}", event.workload, event.message),
                _ => {}
            }
        }
        for View { workload, state, reason, .. } in &plan.views {
            let still_behind = self.holders.still_behind(workload, &self.survey.rows);
            let given_up = self.holders.has_given_up(workload).filter(|given_up| given_up == reason);
            let outcome = match (state, still_behind) {
                (State::Failed, _) => Outcome::Failed(reason.clone()),
                _ if state.is_active() && self.is_overdue(workload) => Outcome::Failed(self.overdue(workload, reason)),
                (State::Stuck, _) if given_up.is_some() => Outcome::StillBehind(reason.clone()),
                (State::NotRolled, Some(row)) => Outcome::StillBehind(why_still_behind(row)),
                (State::NotRolled | State::Stuck, _) if !self.is_under_way(workload) => {
                    Outcome::LeftAlone(reason.clone())
                }
                _ => continue,
            };
            self.outcomes.note(workload, outcome)?;
        }
        Ok(())
    }

    /// True if this run has changed the workload, and its rollout has not ended.
    fn is_under_way(&self, workload: &str) -> bool {
        self.ledger.rollouts.contains_key(workload) && self.outcomes.get(workload) == Some(&Outcome::Restarted)
    }

    fn is_overdue(&self, workload: &str) -> bool {
        self.ledger.rollouts.get(workload).is_some_and(|rollout| {
            plan::between(rollout.started, Timestamp::now()) > self.options.settings.timeout + rollout.trial_length()
        })
    }

    fn overdue(&self, workload: &str, reason: &str) -> String {
        let workloads = self.observe();
        let unhealthy = workloads.get(workload).filter(|workload| !workload.is_healthy());
        let cause = unhealthy.map_or_else(|| reason.to_owned(), |workload| workload.trouble());
        format!("it is not done after {:?}, which --timeout sets: {cause}", self.options.settings.timeout)
    }

    fn is_worth_waiting(&self, plan: &Plan) -> bool {
        let is_given_up = |name: &str| matches!(self.outcomes.get(name), Some(Outcome::StillBehind(_)));
        let is_awaited =
            |row: &Row| row.conclusion(self.options.allow) == Conclusion::Behind && !is_given_up(&row.workload);
        self.survey.rows.iter().any(is_awaited)
            || !self.survey.lagging.is_empty()
            || plan.views.iter().any(|view| self.is_under_way(&view.workload))
    }

    /// Ends the run, and records an outcome for each workload that has none or is stuck in its rollout. `reason` says
    /// why the waiting workloads are left alone. If it is empty, each workload's own reason is used.
    async fn stop(&mut self, plan: &Plan, reason: &str, wait: &mut Wait) -> Result<()> {
        for view in &plan.views {
            let outcome = match view.state {
                State::Stuck if self.is_under_way(&view.workload) && !reason.is_empty() => {
                    Outcome::Failed(format!("it is stuck: {}", view.reason))
                }
                State::Stuck if self.is_under_way(&view.workload) => {
                    Outcome::Failed(self.overdue(&view.workload, &view.reason))
                }
                _ if self.outcomes.get(&view.workload).is_some() => continue,
                _ => Outcome::LeftAlone(if reason.is_empty() { &view.reason } else { reason }.to_owned()),
            };
            self.outcomes.note(&view.workload, outcome)?;
        }
        if !self.is_survey_fresh {
            self.take_survey(wait.fresh(self.scope).await?, wait).await?;
        }
        Ok(())
    }
}

/// Shows a read error as a line of progress and goes on, so that a rollout survives a restart of the API server. A
/// missing permission is still an error.
fn show_transient_error(read: Result<()>, wait: &mut Wait) -> Result<()> {
    match read {
        Err(error) if !error.is::<Permission>() => wait.show(format!("{error:#}")),
        read => read?,
    }
    Ok(())
}
