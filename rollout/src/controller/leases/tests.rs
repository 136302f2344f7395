//! Tests of the import of Leases. `3571b58.json` has the metadata of four Leases that release 0.3.0 wrote on a test
//! cluster.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::change::{Lag, Report};

use super::*;
use crate::plan::{Actor, Board, Crash, Pod, Spec, State, plan};
use crate::rotation::{self, Rotation};

const SETTINGS: Settings = Settings {
    actor: Actor::Controller,
    trial: Duration::from_secs(30),
    timeout: Duration::from_secs(600),
    per_namespace: 1,
};

fn stored(namespace: &str) -> Metadata {
    let all: Vec<Metadata> = serde_json::from_str(include_str!("3571b58.json")).unwrap();
    all.into_iter().find(|it| Lease::of(it).unwrap().namespace() == Some(namespace)).unwrap()
}

fn at(time: &str) -> Timestamp {
    format!("2027-01-02T{time}Z").parse().unwrap()
}

/// The record's workload with an old pod and a new one, and a neighbour that is behind.
fn workloads(record: &Record, has_crashed: bool) -> Workloads {
    let report = Some(Report { lag: Lag::Old, change: record.change.clone(), cause: String::new() });
    let (created, ready_since) = (at("11:00:00"), Some(at("11:00:01")));
    let old = Pod { uid: "old".into(), created, ready_since, has_started: true, report, ..Pod::default() };
    let crash = has_crashed.then(|| Crash { container: "main".into(), exit: None, is_down: true });
    let (annotation, ready_since) = (record.stamp.clone(), ready_since.filter(|_| !has_crashed));
    let new =
        Pod { uid: "new".into(), created: at("11:13:12"), annotation, ready_since, crash, report: None, ..old.clone() };
    let workload = |owner: Owner, annotation, pods: Vec<Pod>| {
        let spec = Some(Arc::new(Spec { replicas: 1, annotation, ..Spec::default() }));
        (
            kinds::name_of(&owner),
            Workload { owner, spec, pods: pods.into_iter().map(Arc::new).collect(), is_enabled: true },
        )
    };
    let neighbour = Owner { name: "neighbour".into(), uid: "n".into(), ..record.workload.owner.clone() };
    [
        workload(record.workload.owner.clone(), record.stamp.clone(), vec![old.clone(), new]),
        workload(neighbour, None, vec![old]),
    ]
    .into()
}

/// Imports the Lease twice, stores the ledger, and returns the workloads' states ten seconds later with any Event.
fn import(lease: &Lease, workloads: &Workloads) -> (Vec<State>, Ledger, Option<Event>) {
    let (mut ledger, board, now) = (Ledger::default(), Board::new(1), at("12:00:00"));
    let event = lease.import(workloads, &mut ledger, &SETTINGS, now);
    let once = ledger.clone();
    assert_eq!((lease.import(workloads, &mut ledger, &SETTINGS, now), &ledger), (None, &once));
    let views = plan(workloads, &mut ledger, board.others(""), &SETTINGS, now).views;
    let rotations =
        Vec::from_iter(rotation::statuses(&ledger, &views, |_| None, now).into_iter().map(|(object, status)| {
            let metadata = rotation::Metadata { name: rotation::name_of(&object), ..Default::default() };
            Rotation { metadata, status: Some(status), ..Rotation::default() }
        }));
    let mut ledger = rotation::load(&rotations).unwrap();
    let views = plan(workloads, &mut ledger, board.others(""), &SETTINGS, at("12:00:10")).views;
    (views.iter().map(|view| view.state).collect(), ledger, event)
}

fn import_from(namespace: &str, has_crashed: bool) -> (Vec<State>, Ledger, Option<Event>) {
    let lease = Lease::of(&stored(namespace)).unwrap();
    import(&lease, &workloads(lease.record.as_ref().unwrap(), has_crashed))
}

#[test]
fn a_halt_stays_with_its_cause() {
    for namespace in ["halted", "halted-set"] {
        let (states, ledger, _) = import_from(namespace, true);
        let failure = ledger.rollouts.values().next().unwrap().failure.clone().unwrap();
        assert_eq!((states, failure.cause), (vec![State::Failed, State::Waiting], Cause::CrashLoop));
        assert!(failure.message.contains("last with status 1"));
    }
}

#[test]
fn a_halt_stays_although_its_workload_is_gone() {
    let lease = Lease::of(&stored("halted")).unwrap();
    let mut workloads = workloads(lease.record.as_ref().unwrap(), true);
    workloads.remove("deployment/api");
    assert_eq!(import(&lease, &workloads).0, [State::Failed, State::Waiting]);
}

#[test]
fn a_rollout_that_is_under_way_has_a_trial_before_the_next_workload_starts() {
    assert_eq!(import_from("under-way", false).0, [State::Trial, State::Waiting]);
    assert_eq!(import_from("under-way", true).0, [State::Failed, State::Waiting]);
}

#[test]
fn a_finished_workload_is_not_rolled_again_for_the_same_version() {
    let (states, ledger, _) = import_from("finished", false);
    assert!(states.contains(&State::NotRolled) && ledger.rollouts.keys().eq(["deployment/neighbour"]), "{states:?}");
}

#[test]
fn a_record_that_cannot_be_read_is_a_halt() {
    let whole = stored("finished");
    let workloads = workloads(Lease::of(&whole).unwrap().record.as_ref().unwrap(), false);
    let json = whole.annotation(RECORD).unwrap();
    for damaged in [&json[..40], "", &json.replace("\"format\":1", "\"format\":2"), &json.replace("over", "paused")] {
        let mut metadata = Metadata { name: whole.name.clone(), ..Metadata::default() };
        metadata.annotations.insert(RECORD.to_owned(), damaged.to_owned());
        let (states, _, event) = import(&Lease::of(&metadata).unwrap(), &workloads);
        assert_eq!(states, [State::Failed, State::Waiting], "{damaged}");
        assert!(event.unwrap().message.contains(&whole.name));
        metadata.annotations.insert(IMPORTED.to_owned(), String::new());
        assert!(Lease::of(&metadata).is_none());
    }
}
