use std::collections::BTreeMap;

use downward_csi_model::protocol::Reason;
use downward_csi_model::source::Version;

use super::*;
use crate::rollout::{Plan, Step};
use crate::survey::{Allow, Key, State, Verdict, Workload};

fn at(resource_version: &str) -> BTreeMap<Key, Option<Version>> {
    let version = Version { uid: "o".to_owned(), resource_version: resource_version.to_owned() };
    [((String::new(), named("secret/db")), Some(version).filter(|_| resource_version != "absent"))].into()
}

fn api() -> Workload {
    Workload { kind: "deployment".to_owned(), name: "api".to_owned() }
}

/// A pod of `deployment/api` that has the object in a variable, which no driver judges.
fn env(pod_uid: &str, state: State) -> Row {
    Row { workload: api(), pod_uid: pod_uid.to_owned(), state, ..rows(&pod_with_env(), &answered([])).remove(0) }
}

fn volume(pod_uid: &str, state: State) -> Row {
    Row { route: Some(Route::Driver { volume: "v".to_owned() }), gap: None, ..env(pod_uid, state) }
}

/// The one step, in words.
fn step(plan: &Plan, rows: &[Row], version: &str) -> String {
    match plan.steps(rows, &at(version)).pop() {
        None => "nothing".to_owned(),
        Some((_, Step::Roll { like, .. })) => format!("roll like {like}"),
        Some((_, Step::LeaveAlone(reason))) => format!("leave: {reason}"),
        Some((_, Step::GiveUp(reason))) => format!("give up: {reason}"),
    }
}

fn rolled(times: usize) -> Plan {
    let mut plan = Plan::new(Allow::default());
    (0..times).for_each(|_| plan.note_rolled(&api(), &[env("earlier", State::Untracked)], &at("1")));
    plan
}

#[test]
fn only_a_holder_that_is_behind_and_will_stay_so_has_its_workload_rolled() {
    for state in [State::Old, State::Delivered, State::Untracked] {
        assert_eq!(step(&rolled(0), &[volume("a", State::Current), volume("b", state)], "1"), "roll like b");
        assert_eq!(step(&rolled(0), &[Row { is_terminating: true, ..volume("a", state) }], "1"), "nothing");
        assert_eq!(step(&rolled(0), &[Row { is_catching_up: true, ..volume("a", state) }], "1"), "nothing");
    }
    assert_eq!(step(&rolled(0), &[volume("a", State::Current), volume("b", State::Unknown)], "1"), "nothing");
    let allowing = Plan::new(Allow { delivered: true, untracked: false });
    assert_eq!(step(&allowing, &[volume("a", State::Delivered)], "1"), "nothing");
}

#[test]
fn a_workload_is_left_alone_with_the_reason() {
    let job = Workload { kind: "job".to_owned(), ..api() };
    for (row, version, reason) in [
        (Row { blocked: Some(Reason::Forbidden), ..volume("b", State::Old) }, "1", "blocked (forbidden)"),
        (Row { workload: job, ..env("a", State::Old) }, "1", "only a Deployment"),
        (Row { route: Some(Route::ImagePullSecrets), ..env("a", State::Untracked) }, "absent", "does not exist"),
    ] {
        let step = step(&rolled(0), &[row], version);
        assert!(step.starts_with("leave") && step.contains(reason), "{step}");
    }
}

#[test]
fn having_been_replaced_proves_nothing() {
    let verdict = |mut row: Row| {
        rolled(1).mark(std::slice::from_mut(&mut row));
        row.verdict(Allow::default())
    };
    assert_eq!(verdict(Row { is_terminating: true, ..env("earlier", State::Untracked) }), Verdict::Behind);
    assert_eq!(verdict(env("new", State::Untracked)), Verdict::Untracked);
    assert_eq!(verdict(env("new", State::Old)), Verdict::Behind);
    assert_eq!(step(&rolled(1), &[env("new", State::Untracked)], "1"), "nothing");
    assert_eq!(step(&rolled(1), &[env("earlier", State::Old)], "1"), "nothing");
    assert!(step(&rolled(1), &[env("new", State::Old)], "1").starts_with("give up: its new pod web got an old value"));
}

#[test]
fn a_change_during_a_rollout_brings_another_but_not_for_ever() {
    assert_eq!(step(&rolled(2), &[env("new", State::Old)], "2"), "roll like new");
    assert!(step(&rolled(3), &[env("new", State::Old)], "2").starts_with("give up"));
}
