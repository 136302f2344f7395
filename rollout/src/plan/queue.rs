//! Orders the workloads that need a trial, and begins the trial of the first one that may start.

use std::cmp::Reverse;
use std::time::Duration;

use downward_csi_model::change::Change;
use jiff::Timestamp;

use super::clock::{Clock, after};
use super::gates::{Candidate, Traffic};
use super::method::{self, Earlier, Method, Start};
use super::observed::{MinReady, Workloads};
use super::output::{Action, Request, State, View};
use super::planner::{Planner, Target};
use super::rollout::{Before, Cutoff, Progress, Rollout, Stage};
use super::settings::Settings;

/// The longest time that the request which begins a trial may take to have its effect.
const TIME_TO_START: Duration = Duration::from_secs(30);

const OTHER_KIND: &str = "only a Deployment, StatefulSet, DaemonSet or Argo Rollout can be rolled. Replace the pods yourself. \
                          If they have a controller other than a Job, the pod annotation downward.csi/replace-by: eviction \
                          has them evicted one at a time";

impl<'a> Planner<'a> {
    /// Begins the next trial, if one may start. Also builds the plan's views, because the same checks find the reason
    /// that each workload waits.
    pub(super) fn start_next(&mut self) {
        let open = self.ledger.rollouts.iter().filter(|(_, rollout)| rollout.stage != Stage::Refused);
        let mut views = Vec::from_iter(open.map(|(name, rollout)| (rollout.before.time, self.describe(name, rollout))));
        views.sort_by_key(|(time, _)| *time);
        let mut views = Vec::from_iter(views.into_iter().map(|(_, view)| view));
        let mut traffic = Traffic::default();
        views.iter().for_each(|view| self.note_traffic(&mut traffic, view));

        for candidate in self.candidates() {
            let name = candidate.target.name;
            let view = match self.check(&candidate, &mut traffic) {
                Ok(start) if self.plan.action.is_none() => {
                    self.begin(&candidate, start);
                    let view = self.describe(name, &self.ledger.rollouts[name]);
                    self.note_traffic(&mut traffic, &view);
                    view
                }
                Ok(_) => self.waiting(&candidate, "it is next"),
                Err(view) => view,
            };
            match views.iter_mut().find(|open| open.workload == name) {
                None => views.push(view),
                // Keep the open rollout's view, which is more informative than the wait for its retry, unless the retry
                // has begun or the user must act.
                Some(open) if view.state.is_active() || (view.notice.is_some() && open.state != State::Failed) => {
                    *open = view;
                }
                // The newest value has not failed, so a pipeline that waits for it must not give up.
                Some(open) if open.state == State::Failed && view.state == State::Waiting && view.notice.is_none() => {
                    let has_failed_pod =
                        candidate.open().is_some_and(|it| !it.own_pods(candidate.target.workload).is_empty());
                    if has_failed_pod || !self.is_quiet(&candidate.wanted) {
                        *open = view;
                    }
                }
                Some(_) => {}
            }
        }
        for (name, workload) in self.workloads.iter().filter(|(_, workload)| workload.spec.is_none()) {
            let objects = std::collections::BTreeSet::from_iter(workload.wanted().objects().cloned());
            views.extend(
                (!objects.is_empty()).then(|| View { objects, ..View::new(name, State::NotRolled, OTHER_KIND) }),
            );
        }
        self.plan.views = views;
    }

    /// The workloads that need a first trial or a retry, in the order in which they are rolled.
    fn candidates(&self) -> Vec<Candidate<'a>> {
        let candidate = |name: &String| {
            let target = Target::find(self.workloads, name)?;
            let rollout = self.ledger.rollouts.get(name);
            let is_due = match rollout.map(|rollout| (rollout, &rollout.stage)) {
                None | Some((_, Stage::Refused)) => !target.workload.wanted().is_empty(),
                Some((rollout, Stage::Trial | Stage::Failed)) => {
                    target.workload.is_enabled && (rollout.is_resumed || rollout.is_superseded(target.workload))
                }
                // Only a workload that surges can start a new trial at this stage. Any other workload would lose
                // another healthy pod, so Kubernetes finishes its rollout first.
                Some((rollout, Stage::Replacing)) => {
                    rollout.is_superseded(target.workload)
                        && method::min_ready_for_surge(target, self.settings).is_some()
                }
                Some(_) => false,
            };
            is_due.then(|| Candidate { target, wanted: target.workload.wanted(), rollout: rollout.cloned() })
        };
        let mut candidates = Vec::from_iter(self.workloads.keys().filter_map(candidate));
        candidates.sort_by_cached_key(|candidate| {
            let name = candidate.target.name;
            let has_failed =
                self.ledger.secrets_of(&candidate.wanted).any(|it| it.last_failed.as_deref() == Some(name));
            let order = order(candidate.target, self.settings);
            (candidate.open().is_none(), self.was_tried_in_this_series(candidate), !has_failed, order)
        });
        candidates
    }

    fn begin(&mut self, candidate: &Candidate, Start { request, takes_pod }: Start) {
        let (Target { name, workload, spec }, now) = (candidate.target, self.clock.now);
        let change = self.change_of(candidate);
        let pods = || workload.pods.iter().map(|pod| &**pod);
        let earlier = candidate.open().cloned().unwrap_or_else(|| Rollout {
            before: Before {
                pod_spec: spec.pod_spec,
                was_updating: spec.is_updating,
                ..Before::new(pods(), &change, now)
            },
            blames_value: workload.is_healthy(),
            ..Rollout::default()
        });
        let rollout = Rollout {
            stage: Stage::Starting { request: request.clone(), expires: after(now, TIME_TO_START), takes_pod },
            since: now,
            started: now,
            cutoff: Cutoff::after(pods()),
            change,
            trial_seconds: self.settings.trial_length(spec).as_secs(),
            streak: self.streak(candidate) + 1,
            refusal: candidate.rollout.as_ref().and_then(|rollout| rollout.refusal.clone()),
            progress: Progress { at: now, ..Progress::default() },
            annotated: earlier.annotated.filter(|_| !matches!(request, Request::Patch { .. })),
            owner: workload.owner.clone(),
            is_size_unknown: spec.is_size_unknown,
            before: earlier.before,
            took_pod: earlier.took_pod,
            blames_value: earlier.blames_value,
            failure: earlier.failure,
            halts: earlier.halts,
            ..Rollout::default()
        };
        self.ledger.rollouts.insert(name.to_owned(), rollout);
        self.plan.action = Some(Action::start(name, request, spec));
    }

    /// The versions that the candidate's trial would be for.
    pub(super) fn change_of(&self, candidate: &Candidate) -> Change {
        self.newest(&candidate.wanted, &candidate.open().map(|rollout| rollout.change.clone()).unwrap_or_default())
    }

    /// True if Kubernetes is replacing the pods with no `minReadySeconds` to slow it. A new value must then be put on
    /// trial without any wait.
    pub(super) fn is_at_full_speed(candidate: &Candidate) -> bool {
        candidate.open().is_some_and(|rollout| rollout.stage == Stage::Replacing)
            && candidate.target.spec.min_ready == MinReady::Unset
    }
}

/// The sort key for workloads: first the safest method, then the most replicas, and then the name.
fn order<'a>(target: Target<'a>, settings: &Settings) -> (Method, Reverse<u32>, &'a str, &'a str) {
    (Method::of(target, settings), Reverse(target.spec.replicas), &target.workload.owner.name, target.name)
}

/// Each workload that is behind, in rolling order, with the request that would begin its trial or the reason why it
/// cannot have one.
pub fn preview(workloads: &Workloads, settings: &Settings, now: Timestamp) -> Vec<(String, Result<Action, String>)> {
    let behind = || workloads.iter().filter(|(_, workload)| !workload.wanted().is_empty());
    let mut targets = Vec::from_iter(behind().filter_map(|(name, _)| Target::find(workloads, name)));
    targets.sort_by_key(|target| order(*target, settings));
    let first = |target: Target| {
        if let Some(reason) = target.spec.obstacle.or(target.workload.blocked()) {
            return Err(reason.to_owned());
        }
        let start = method::first(target, &target.workload.wanted(), &Earlier::default(), settings, &Clock::new(now));
        start.map(|start| Action::start(target.name, start.request, target.spec))
    };
    let others = behind().filter(|(_, workload)| workload.spec.is_none());
    let others = others.map(|(name, _)| (name.clone(), Err(OTHER_KIND.to_owned())));
    targets.into_iter().map(|target| (target.name.to_owned(), first(target))).chain(others).collect()
}
