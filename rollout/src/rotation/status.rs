//! Sums up the engine's state as each Rotation's phase, message, workloads, history and conditions.

use std::collections::BTreeMap;

use downward_csi_model::source::ObjectName;
use jiff::Timestamp;

use super::{Condition, Past, Phase, Rotation, Status, WorkloadStatus, record};
use crate::plan::{Ledger, Outcome, Secret, State, View};

/// The maximum number of workloads that a status lists.
const MAX_WORKLOADS: usize = 100;
/// The maximum number of finished workloads that a status lists.
const MAX_DONE: usize = 50;
const MAX_HISTORY: usize = 10;

/// Computes the status that each Secret's Rotation should have. `existing` looks up the current Rotation.
pub fn statuses<'a>(
    ledger: &Ledger,
    views: &[View],
    existing: impl Fn(&ObjectName) -> Option<&'a Rotation>,
    now: Timestamp,
) -> BTreeMap<ObjectName, Status> {
    let mut by_object = BTreeMap::<&ObjectName, Vec<&View>>::new();
    for view in views {
        view.objects.iter().for_each(|object| by_object.entry(object).or_default().push(view));
    }
    // Kubernetes' own timestamps have whole seconds.
    let now = Timestamp::from_second(now.as_second()).unwrap_or(now);
    let status = |(object, secret): (&ObjectName, &Secret)| {
        let workloads = workloads(ledger, object, secret, by_object.get(object).map_or(&[], Vec::as_slice));
        let (phase, message) = phase(ledger, object, secret, &workloads);
        let rotation = existing(object);
        let earlier = rotation.and_then(|rotation| rotation.status.as_ref());
        // A Rotation that is about to be created gets the generation 1.
        let observed_generation = rotation.map_or(1, |rotation| rotation.metadata.generation);
        let mut counts = BTreeMap::new();
        workloads.iter().for_each(|workload| *counts.entry(workload.state).or_default() += 1);
        let done = counts.get(&State::Done).copied().unwrap_or(0);
        let mut status = Status {
            observed_generation,
            phase,
            message,
            progress: format!("{done}/{}", workloads.len()),
            counts,
            workloads: workloads.into_iter().skip(done.saturating_sub(MAX_DONE)).take(MAX_WORKLOADS).collect(),
            history: Vec::new(),
            conditions: Vec::new(),
            record: record::store(ledger, object, secret),
        };
        status.history = history(&status, earlier, secret, now);
        status.conditions = conditions(&status, earlier, now);
        (object.clone(), status)
    };
    ledger.secrets.iter().map(status).collect()
}

/// Lists the workloads that are done with the latest change, then the skipped ones, and then the rest in rollout order.
fn workloads(ledger: &Ledger, object: &ObjectName, secret: &Secret, views: &[&View]) -> Vec<WorkloadStatus> {
    let has_view = std::collections::BTreeSet::from_iter(views.iter().map(|view| &view.workload));
    let mut ended = Vec::from_iter(secret.ended.iter().filter(|(name, _)| !has_view.contains(name)));
    ended.retain(|(_, ended)| ended.ended >= secret.changed_at && ended.outcome != Outcome::Dropped);
    ended.sort_by_key(|(_, ended)| (ended.outcome == Outcome::Skipped, ended.ended));
    let ended = ended.into_iter().map(|(name, ended)| {
        let state = if ended.outcome == Outcome::Skipped { State::Skipped } else { State::Done };
        WorkloadStatus { name: name.clone(), state, reason: String::new(), progress: String::new(), trial_ends: None }
    });
    let open = views.iter().map(|View { workload, state, reason, progress, trial_ends, .. }| {
        let halts = ledger.rollouts.get(workload).map(|rollout| &rollout.halts);
        let (state, reason) = match halts.filter(|halts| !halts.contains(object)).and_then(|halts| halts.first()) {
            Some(other) if *state == State::Failed => (State::Waiting, format!("it has failed with {}", other.short())),
            _ => (*state, reason.clone()),
        };
        WorkloadStatus { name: workload.clone(), state, reason, progress: progress.clone(), trial_ends: *trial_ends }
    });
    ended.chain(open).collect()
}

fn phase(ledger: &Ledger, object: &ObjectName, secret: &Secret, workloads: &[WorkloadStatus]) -> (Phase, String) {
    let first = |is_wanted: fn(State) -> bool| workloads.iter().find(|workload| is_wanted(workload.state));
    let failed = ledger.halts(object).find_map(|(name, _)| workloads.iter().find(|workload| workload.name == *name));
    if let Some(WorkloadStatus { name, state, reason, .. }) = failed {
        let message = match state {
            State::Failed => format!("{name} has failed: {reason}"),
            State::Reverting => {
                format!("The value has been reverted. The halt ends when {name} has all of its pods again")
            }
            _ => format!("The halt ends when {name} has passed a trial: {reason}"),
        };
        (Phase::Halted, message)
    } else if secret.control.suspend {
        (
            Phase::Suspended,
            format!("No further workload starts until someone runs `downward-csi resume {}`", object.short()),
        )
    } else if let Some(WorkloadStatus { name, reason, .. }) = first(State::is_active) {
        (Phase::Rolling, format!("{name} is being rolled: {reason}"))
    } else if let Some(WorkloadStatus { name, reason, .. }) = first(|state| state == State::Waiting) {
        (Phase::Waiting, format!("{name} is waiting: {reason}"))
    } else if let Some(WorkloadStatus { name, state, reason, .. }) = first(|state| state != State::Done) {
        let message = match state {
            State::Stuck => format!("{name} is stuck: {reason}"),
            State::Skipped => format!("{name} has been skipped for this change"),
            _ => format!("{name} is not rolled: {reason}"),
        };
        (Phase::Incomplete, message)
    } else {
        (Phase::Complete, "No node reports a pod with an old value".to_owned())
    }
}

fn history(status: &Status, earlier: Option<&Status>, secret: &Secret, now: Timestamp) -> Vec<Past> {
    let mut history = earlier.map(|earlier| earlier.history.clone()).unwrap_or_default();
    let last_ended = secret.ended.values().max_by_key(|ended| ended.ended);
    let was_reverted = last_ended.is_some_and(|it| it.outcome == Outcome::Reverted && it.ended >= secret.changed_at);
    let outcome = match status.phase {
        phase if earlier.is_some_and(|earlier| earlier.phase == phase) => return history,
        Phase::Complete if was_reverted => "Reverted".to_owned(),
        phase @ (Phase::Complete | Phase::Incomplete | Phase::Halted) => format!("{phase:?}"),
        Phase::Waiting | Phase::Rolling | Phase::Suspended => return history,
    };
    history.push(Past { time: now, outcome, message: status.message.clone() });
    history.split_off(history.len().saturating_sub(MAX_HISTORY))
}

fn conditions(status: &Status, earlier: Option<&Status>, now: Timestamp) -> Vec<Condition> {
    let condition = |name: &str, is_true: bool| {
        let value = if is_true { "True" } else { "False" };
        let mut earlier = earlier.into_iter().flat_map(|earlier| &earlier.conditions);
        let unchanged = earlier.find(|earlier| earlier.r#type == name && earlier.status == value);
        Condition {
            r#type: name.to_owned(),
            status: value.to_owned(),
            reason: status.phase,
            message: status.message.clone(),
            observed_generation: status.observed_generation,
            last_transition_time: unchanged.map_or(now, |earlier| earlier.last_transition_time),
        }
    };
    vec![
        condition("Ready", status.phase == Phase::Complete),
        condition("Reconciling", matches!(status.phase, Phase::Waiting | Phase::Rolling)),
        condition("Stalled", matches!(status.phase, Phase::Halted | Phase::Incomplete)),
    ]
}
