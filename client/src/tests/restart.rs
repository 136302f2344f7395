use std::collections::BTreeMap;

use downward_csi_model::protocol::Reason;
use downward_csi_model::source::Version;

use super::*;
use crate::restart::{Holders, why_still_behind};
use crate::survey::{Allow, Conclusion, Key, State};

const API: &str = "deployment/api";

fn at(resource_version: &str) -> BTreeMap<Key, Option<Version>> {
    let version = Version { uid: "o".to_owned(), resource_version: resource_version.to_owned() };
    [((String::new(), named("secret/db")), Some(version).filter(|_| resource_version != "absent"))].into()
}

/// The row of a pod of `deployment/api` that has the object in a variable, which no driver checks.
fn env(pod_uid: &str, state: State) -> Row {
    Row {
        workload: API.to_owned(),
        pod_uid: pod_uid.to_owned(),
        state,
        ..rows(&pod_with_env(), &answered([])).remove(0)
    }
}

fn volume(pod_uid: &str, state: State) -> Row {
    Row { route: Some(Route::Driver { volume: "v".to_owned() }), gap: None, ..env(pod_uid, state) }
}

/// The pods that are reported as behind, each with its versions and any reason why it is blocked.
fn reports(holders: &Holders, rows: &[Row], version: &str) -> String {
    let reports = BTreeMap::from_iter(holders.reports(rows, &at(version)));
    let lines =
        reports.iter().map(|(uid, report)| format!("{uid} {} {}", report.change, report.cause).trim().to_owned());
    Vec::from_iter(lines).join("; ")
}

fn rolled(times: usize) -> Holders {
    let mut holders = Holders::new(Allow::default());
    (0..times).for_each(|_| holders.note_trial(API, &[env("earlier", State::Untracked)], &at("1")));
    holders
}

#[test]
fn only_a_holder_that_is_behind_and_will_stay_so_is_reported() {
    for state in [State::Old, State::Delivered, State::Untracked] {
        assert_eq!(reports(&rolled(0), &[volume("a", State::Current), volume("b", state)], "1"), "b secret/db@1");
        assert_eq!(reports(&rolled(0), &[Row { is_terminating: true, ..volume("a", state) }], "1"), "");
        assert_eq!(reports(&rolled(0), &[Row { is_catching_up: true, ..volume("a", state) }], "1"), "");
    }
    assert_eq!(reports(&rolled(0), &[volume("a", State::Current), volume("b", State::Unknown)], "1"), "");
    let allowing = Holders::new(Allow { delivered: true, untracked: false });
    assert_eq!(reports(&allowing, &[volume("a", State::Delivered)], "1"), "");
}

#[test]
fn a_crashed_container_whose_last_run_had_another_value_is_reported() {
    let crashed = Row { last_run_is_old: true, ..volume("a", State::Current) };
    assert_eq!(reports(&rolled(0), &[crashed], "1"), "a secret/db@1");
}

#[test]
fn a_pod_whose_successor_would_not_start_is_reported_with_the_reason() {
    for (row, version, reason) in [
        (Row { blocked: Some(Reason::Forbidden), ..volume("b", State::Old) }, "1", "blocked (forbidden)"),
        (Row { route: Some(Route::ImagePullSecrets), ..env("a", State::Untracked) }, "absent", "does not exist"),
    ] {
        let reports = reports(&rolled(0), &[row], version);
        assert!(reports.contains(reason), "{reports}");
    }
}

#[test]
fn a_replaced_pod_does_not_count_as_current() {
    let conclusion = |mut row: Row| {
        rolled(1).mark(std::slice::from_mut(&mut row));
        row.conclusion(Allow::default())
    };
    assert_eq!(conclusion(Row { is_terminating: true, ..env("earlier", State::Untracked) }), Conclusion::Behind);
    assert_eq!(conclusion(env("new", State::Untracked)), Conclusion::Untracked);
    assert_eq!(conclusion(env("new", State::Old)), Conclusion::Behind);
    assert_eq!(reports(&rolled(1), &[env("new", State::Untracked)], "1"), "");
    let rows = [env("earlier", State::Old), env("new", State::Old)];
    assert!(
        why_still_behind(rolled(1).still_behind(API, &rows).unwrap()).starts_with("its new pod web got an old value")
    );
    assert!(rolled(1).still_behind(API, &rows[..1]).is_none());
}

#[test]
fn a_write_during_a_trial_counts_only_if_it_leaves_the_new_pod_behind() {
    let with_new_pod = |state| reports(&rolled(1), &[volume("earlier", State::Old), volume("new", state)], "2");
    assert_eq!(with_new_pod(State::Current), "earlier secret/db@1");
    assert_eq!(with_new_pod(State::Old), "earlier secret/db@2; new secret/db@2");
    assert_eq!(with_new_pod(State::Untracked), "earlier secret/db@2; new secret/db@2");
}

#[test]
fn a_workload_has_three_trials_at_most() {
    assert_eq!([2, 3].map(|trials| rolled(trials).has_given_up(API).is_some()), [false, true]);
}
