//! Decides whether a workload may begin its trial now, and if not, explains why it must wait.

#![expect(
    clippy::result_large_err,
    reason = "a workload that must wait is the usual result, so a box would save nothing"
)]

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use downward_csi_model::change::Change;
use downward_csi_model::change::settings::{AFTER, IGNORE, MIN_INTERVAL};
use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::clock::after;
use super::ledger::{Ended, Outcome};
use super::method::{self, Earlier, MAX_STREAK, Start};
use super::observed::{MinReady, Pod};
use super::output::{Priority, Reason, State, View};
use super::planner::{Planner, Target, listed};
use super::rollout::{Rollout, Stage};
use super::settings::Actor;

/// A change that comes within this time of the end of a rollout may have been caused by that rollout.
const IN_A_ROW: Duration = Duration::from_secs(60);

const STILL_BEHIND: &str = "it has been rolled for these versions, and its new pods have an old value too. Kubelet keeps \
                            an immutable object for as long as any pod on the node names it: `downward-csi restart` names \
                            the cause";

/// A workload that needs a trial.
pub(super) struct Candidate<'a> {
    pub target: Target<'a>,
    /// The versions that the workload's pods lack.
    pub wanted: Change,
    pub rollout: Option<Rollout>,
}

/// The rollouts and the candidates that are ahead of the next candidate.
#[derive(Default)]
pub(super) struct Traffic {
    /// For each Secret, the workloads that must go first, each with the reason to show on the workloads that wait for
    /// it.
    ahead: BTreeMap<ObjectName, Vec<(String, String)>>,
    /// The workloads whose turn it is in the namespace. They count against
    /// [`Settings::per_namespace`](super::Settings).
    turns: Vec<String>,
}

impl Candidate<'_> {
    /// Returns the open rollout that this trial would retry, if any.
    pub fn open(&self) -> Option<&Rollout> {
        self.rollout.as_ref().filter(|rollout| rollout.stage != Stage::Refused)
    }

    /// True if the API server refused the request that would have begun the workload's first trial.
    fn was_refused(&self) -> bool {
        self.rollout.is_some() && self.open().is_none()
    }
}

impl Traffic {
    fn add<'a>(&mut self, name: &str, objects: impl Iterator<Item = &'a ObjectName>, reason: &str) {
        for object in objects {
            self.ahead.entry(object.clone()).or_default().push((name.to_owned(), reason.to_owned()));
        }
    }
}

impl<'a> Planner<'a> {
    /// Records in `traffic` how an open rollout blocks other workloads.
    pub(super) fn note_traffic(&self, traffic: &mut Traffic, view: &View) {
        let (name, rollout) = (&view.workload, &self.ledger.rollouts[&view.workload]);
        let is_starting = matches!(rollout.stage, Stage::Starting { .. });
        let is_going = view.state.is_active() || is_starting;
        // One run of `restart` rolls one workload at a time, however many Secrets it is for.
        let has_turn = self.settings.actor == Actor::Restart
            || rollout.turn_ends().is_some_and(|end| !self.clock.has_reached(end));
        if is_going && has_turn {
            traffic.turns.push(name.clone());
        }
        // The halt already blocks the users of the halted Secret. The workload's other Secrets need not wait for it.
        if rollout.is_halted_at_no_cost() {
            return;
        }
        if is_going {
            traffic.add(name, rollout.change.objects(), &format!("{name} goes first"));
        } else if self.workloads.get(name).is_some_and(|workload| rollout.is_missing_a_pod(workload)) {
            let reason = format!("{name} is stuck, and still lacks a pod that this change took away");
            traffic.add(name, rollout.change.objects(), &reason);
        } else if rollout.took_pod && self.is_confirmation_overdue(rollout) {
            let reason = format!("{name} is stuck, and its trial pod may have failed");
            traffic.add(name, rollout.change.objects(), &reason);
        }
    }

    /// Returns the request that begins the candidate's trial, or a view that explains why the trial may not begin.
    pub(super) fn check(&mut self, candidate: &Candidate<'a>, traffic: &mut Traffic) -> Result<Start, View> {
        let last_start = self.last_start(candidate);
        let is_quiet = Self::is_at_full_speed(candidate) || self.has_waited_for_quiet(&candidate.wanted, last_start);
        let start = self.check_workload(candidate).and_then(|()| self.check_timing(candidate));
        let start = start.and_then(|()| self.choose_start(candidate));
        // A failed workload may be retried while another workload halts the Secret, if the retry costs no healthy pod.
        let start = start.and_then(|it| if it.takes_pod { self.check_halts(candidate).map(|()| it) } else { Ok(it) });
        // The obstacle may be only the first half of a change, such as a deletion before a creation. So post no Event
        // until the Secrets have stopped changing.
        let start = start.map_err(|view| View { notice: view.notice.filter(|_| is_quiet), ..view })?;

        if !is_quiet {
            // Later workloads must not overtake one that also uses a Secret which is still changing.
            if candidate.rollout.is_none() && !self.was_tried_in_this_series(candidate) {
                let name = candidate.target.name;
                traffic.add(name, candidate.wanted.objects(), &format!("{name} goes first"));
            }
            let reason = format!("its Secrets must first stay unchanged for {} s", self.settings.quiet().as_secs());
            return Err(self.waiting(candidate, &reason));
        }
        // A retry that takes no healthy pod away can only help, so it waits for no other rollout.
        if candidate.open().is_some() && !start.takes_pod {
            return Ok(start);
        }
        // The user may have to act on the workload that is in the way. So show this reason even if the API server has
        // refused an earlier request for the candidate.
        if let Some(reason) = self.check_turn(candidate, &start, traffic) {
            return Err(self.view(candidate, State::Waiting, &reason));
        }
        self.check_parallel(candidate).map(|()| start)
    }

    /// Checks for the obstacles that only a person or another change can remove.
    fn check_workload(&self, candidate: &Candidate<'a>) -> Result<(), View> {
        let Candidate { target, wanted, .. } = candidate;
        let Target { name, workload, spec } = *target;
        let view = |state, reason: &str| Err(self.view(candidate, state, reason));
        match self.ledger.already_rolled(name, &workload.owner.uid, wanted).filter(|_| candidate.open().is_none()) {
            Some(Outcome::Skipped) => return view(State::Skipped, "someone has skipped it for this change"),
            Some(Outcome::Undone) => return view(State::NotRolled, &self.undone(wanted)),
            Some(_) => return view(State::NotRolled, STILL_BEHIND),
            None => {}
        }
        if let Some(reason) = spec.obstacle.or(workload.blocked()) {
            return view(State::NotRolled, reason);
        }
        if candidate.open().is_none_or(|rollout| rollout.halts.is_empty()) {
            self.check_halts(candidate)?;
        }
        let change = self.change_of(candidate);
        let is_suspended = |object: &&ObjectName| self.ledger.secrets.get(*object).is_some_and(|it| it.control.suspend);
        if let Some(object) = change.objects().find(is_suspended).filter(|_| !Self::is_at_full_speed(candidate)) {
            return view(State::Waiting, &format!("{} is suspended", object.short()));
        }
        if candidate.open().is_some() {
            return Ok(());
        }
        if let Some(cycle) = self.cycle(*target, wanted) {
            let reason = format!("the annotations {AFTER} form a cycle: {}. Remove one of them", cycle.join(", "));
            return view(State::NotRolled, &reason);
        }
        match self.pending_before(*target, wanted).next() {
            Some(first) => view(State::Waiting, &format!("{} goes first, as {AFTER} asks", first.name)),
            None => Ok(()),
        }
    }

    fn check_halts(&self, candidate: &Candidate) -> Result<(), View> {
        let Some((object, failed)) = self.halt_by_another(candidate.target, &self.change_of(candidate)) else {
            return Ok(());
        };
        let reason = format!("{} is halted, since it has failed on {failed}", object.short());
        Err(self.view(candidate, State::Waiting, &reason).with_notice(Reason::NotRolled))
    }

    /// Checks for the obstacles that go away by themselves after some time.
    fn check_timing(&self, candidate: &Candidate) -> Result<(), View> {
        let Target { workload, spec, .. } = candidate.target;
        if let Some(refusal) = candidate.rollout.as_ref().and_then(|rollout| rollout.refusal.as_ref())
            && !self.clock.has_reached(refusal.retry_at)
        {
            return Err(self.waiting(candidate, "it will be retried shortly"));
        }
        let last_ended = self.last_ended(candidate).filter(|_| candidate.open().is_none());
        let last_activity = candidate.open().map(|rollout| rollout.started).or(last_ended.map(|ended| ended.ended));
        let streak = self.streak(candidate);
        if let Some(time) = last_activity.filter(|_| streak >= MAX_STREAK && !Self::is_at_full_speed(candidate))
            && !self.clock.has_passed(time, method::pause(streak))
        {
            let objects = listed(candidate.wanted.objects().map(ObjectName::short));
            let reason = format!(
                "it has been rolled {streak} times in a row, so its next rollout waits {} s. If its own pods write \
                 {objects}, list that in their annotation {IGNORE}",
                method::pause(streak).as_secs()
            );
            return Err(self.view(candidate, State::Waiting, &reason).with_notice(Reason::RolloutLooping));
        }
        if candidate.open().is_some() {
            return Ok(());
        }
        // A rollout that was reverted or dropped has not given the workload its change, so it does not count.
        let last_rolled = last_ended.filter(|ended| !matches!(ended.outcome, Outcome::Reverted | Outcome::Dropped));
        if let Some(end) = last_rolled.map(|ended| after(ended.started, spec.min_interval))
            && !self.clock.has_reached(end)
        {
            return Err(self.waiting(candidate, &format!("its {MIN_INTERVAL} ends at {end:.0}")));
        }
        // Another rollout may already be replacing the pods, for example when Helm changes a Secret and the pod
        // template together.
        let is_being_replaced = spec.is_updating
            && spec.min_ready != MinReady::SetByEngine
            && workload.live().filter(|pod| pod.is_behind()).all(Pod::is_ready);
        if is_being_replaced && !self.has_been_behind_for(candidate, self.settings.timeout) {
            return Err(self.waiting(candidate, "another rollout is replacing its pods"));
        }
        Ok(())
    }

    fn choose_start(&self, candidate: &Candidate) -> Result<Start, View> {
        let earlier = candidate.open().map_or_else(Earlier::default, |rollout| {
            let mut pods = rollout.own_pods(candidate.target.workload);
            let has_failed = |pod: &Pod| pod.crash.is_some() || !pod.is_ready();
            pods.retain(|pod| !self.has_newest(pod, &candidate.wanted) || (rollout.is_resumed && has_failed(pod)));
            // A trial that has not failed may take another pod once the first pod that it took has been replaced.
            let has_lost_pod = rollout.failure.is_some() || rollout.is_missing_a_pod(candidate.target.workload);
            Earlier { pods, must_spare_others: has_lost_pod && !rollout.is_resumed }
        });
        let start = method::first(candidate.target, &self.change_of(candidate), &earlier, self.settings, &self.clock);
        start.map_err(|trouble| {
            let is_stuck = self.has_been_behind_for(candidate, self.settings.stuck_after());
            let reason = format!("it cannot spare a pod for a trial, since {trouble}");
            self.view(candidate, if is_stuck { State::Stuck } else { State::Waiting }, &reason)
        })
    }

    /// Returns the reason that the candidate must wait for other workloads or for a copy of its Secret, if there is one.
    fn check_turn(&mut self, candidate: &Candidate, start: &Start, traffic: &Traffic) -> Option<String> {
        let name = candidate.target.name;
        let limit = self.settings.per_namespace;
        for ahead in candidate.wanted.objects().filter_map(|object| traffic.ahead.get(object)) {
            if let Some((_, reason)) = ahead.iter().filter(|(other, _)| other != name).nth(limit - 1) {
                return Some(reason.clone());
            }
        }
        if let Some(other) = traffic.turns.iter().filter(|other| *other != name).nth(limit - 1) {
            return Some(format!("{other} is being rolled"));
        }
        for object in candidate.wanted.objects().filter(|_| start.takes_pod && candidate.open().is_none()) {
            let secret = self.ledger.secrets.get(object).filter(|secret| !secret.trials.has_passed);
            if let Some(end) = secret.and_then(|secret| self.others.hold(object, secret.changed_at))
                && !self.clock.has_reached(end)
            {
                self.plan.waits_for_copies.insert(object.clone());
                let object = object.short();
                return Some(format!(
                    "a {object} in another namespace has changed at the same time, and has not passed its trial. The \
                     trial here starts when that trial has passed, or at {end:.0}"
                ));
            }
        }
        None
    }

    /// Checks that a `rollouts.parallel` slot is free. If none is, the namespace joins the queue for one.
    fn check_parallel(&mut self, candidate: &Candidate) -> Result<(), View> {
        let priority = if candidate.was_refused() { Priority::Retry } else { Priority::Normal };
        if self.plan.waits_for_place < Some(priority) && self.others.have_left_a_place(priority, self.clock.now) {
            return Ok(());
        }
        self.plan.waits_for_place = self.plan.waits_for_place.max(Some(priority));
        let reason = "other namespaces are using all of the chart's rollouts.parallel";
        Err(match priority {
            Priority::Retry => self.waiting(candidate, reason),
            Priority::Normal => self.view(candidate, State::Waiting, reason),
        })
    }

    /// Returns the workloads that the target's `after` annotation lists, and that have not yet received a change of one
    /// of these Secrets.
    pub(super) fn pending_before(&self, target: Target<'a>, change: &Change) -> impl Iterator<Item = Target<'a>> {
        let shares = move |other: &Change| other.objects().any(|object| change.has(object));
        target.spec.after.iter().filter_map(|name| Target::find(self.workloads, name)).filter(move |first| {
            let wanted = first.workload.wanted();
            let outcome = self.ledger.already_rolled(first.name, &first.workload.owner.uid, &wanted);
            let is_open = self.ledger.rollouts.get(first.name).is_some_and(|rollout| shares(&rollout.change));
            is_open || (shares(&wanted) && outcome != Some(Outcome::Skipped))
        })
    }

    /// The members of a cycle of `after` annotations that leads back to this workload.
    fn cycle(&self, start: Target<'a>, change: &Change) -> Option<Vec<&'a str>> {
        let (mut paths, mut seen) = (vec![vec![start]], BTreeSet::new());
        while let Some(path) = paths.pop() {
            for next in self.pending_before(*path.last()?, change) {
                if next.name == start.name {
                    return Some(path.iter().map(|target| target.name).collect());
                }
                paths.extend(seen.insert(next.name).then(|| [&path[..], &[next]].concat()));
            }
        }
        None
    }

    /// Returns how many consecutive rollouts the candidate has had. The count resets if a change comes more than
    /// [`IN_A_ROW`] after the last rollout.
    pub(super) fn streak(&self, candidate: &Candidate) -> u32 {
        match &candidate.rollout {
            _ if self.settings.actor == Actor::Restart => 0,
            // Neither a refused request nor a person's attempt to fix a failure adds to the count.
            Some(rollout) if rollout.refusal.is_some() || rollout.stage == Stage::Failed => {
                rollout.streak.saturating_sub(1)
            }
            Some(rollout) => rollout.streak,
            None => {
                let changed = self.ledger.secrets_of(&candidate.wanted).map(|secret| secret.changing_since).min();
                let ended = self.last_ended(candidate).filter(|ended| changed <= Some(after(ended.ended, IN_A_ROW)));
                ended.map_or(0, |ended| ended.streak)
            }
        }
    }

    /// True if the candidate has had a trial since its Secrets were last quiet. The other workloads then go first.
    pub(super) fn was_tried_in_this_series(&self, candidate: &Candidate) -> bool {
        let last_start = self.last_start(candidate);
        self.ledger.secrets_of(&candidate.wanted).all(|secret| secret.changing_since < last_start)
    }

    fn last_start(&self, candidate: &Candidate) -> Timestamp {
        let of_open = candidate.rollout.as_ref().map(|rollout| rollout.started);
        of_open.or_else(|| self.last_ended(candidate).map(|ended| ended.started)).unwrap_or_default()
    }

    fn last_ended(&self, candidate: &Candidate) -> Option<&Ended> {
        self.ledger.last_ended(candidate.target.name, &candidate.target.workload.owner.uid)
    }

    fn has_been_behind_for(&self, candidate: &Candidate, span: Duration) -> bool {
        let since = self.ledger.secrets_of(&candidate.wanted).map(|secret| secret.changing_since).min();
        self.clock.has_passed(since.unwrap_or_default(), span)
    }

    /// Returns the view of a waiting candidate. A workload whose request was refused shows as `Stuck` instead, with
    /// the refusal as its reason.
    pub(super) fn waiting(&self, candidate: &Candidate, reason: &str) -> View {
        match candidate.rollout.as_ref().and_then(|rollout| rollout.refusal.as_ref()) {
            Some(refusal) => self.view(candidate, State::Stuck, &refusal.message),
            None => self.view(candidate, State::Waiting, reason),
        }
    }

    fn view(&self, candidate: &Candidate, state: State, reason: &str) -> View {
        let earlier = candidate.open().into_iter().flat_map(|rollout| rollout.change.objects());
        let objects = candidate.wanted.objects().chain(earlier).cloned().collect();
        View { objects, ..View::new(candidate.target.name, state, reason) }
    }
}
