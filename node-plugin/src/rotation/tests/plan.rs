use super::*;
use crate::rotation::object::Version;
use crate::rotation::plan::{Plan, Step};
use crate::rotation::routes::Route;
use crate::rotation::rows::{State, Verdict};
use crate::rotation::workload::Workload;

fn version(resource_version: &str) -> Version {
    serde_json::from_value(json!({"uid": "o", "resourceVersion": resource_version})).unwrap()
}

fn api() -> Workload {
    Workload { kind: "deployment".to_owned(), name: "api".to_owned() }
}

/// A pod of `deployment/api` that has the object in a variable.
fn env(pod_uid: &str, state: State) -> Row {
    Row { workload: api(), pod_uid: pod_uid.to_owned(), state, ..rows(&pod_with_env(), &Answers::new()).remove(0) }
}

fn volume(pod_uid: &str, state: State) -> Row {
    Row { route: Route::Driver { volume: "v".to_owned(), refresh: None }, ..env(pod_uid, state) }
}

fn steps(plan: &Plan, rows: &[Row], version: Option<&Version>) -> Vec<Step> {
    plan.steps(rows, version).into_iter().map(|(_, step)| step).collect()
}

fn verdict(plan: &Plan, mut rows: Vec<Row>, version: &Version) -> Verdict {
    plan.mark(&mut rows, Some(version));
    Verdict::of(&rows)
}

const ROLL: [Step; 1] = [Step::Roll("deployments")];

#[test]
fn only_an_old_or_untracked_holder_that_is_staying_has_its_workload_rolled() {
    let first_steps = |rows: &[Row]| steps(&Plan::default(), rows, Some(&version("1")));
    assert_eq!(first_steps(&[volume("a", State::Current), volume("b", State::Old), env("b", State::Old)]), ROLL);
    assert_eq!(first_steps(&[env("a", State::Untracked)]), ROLL);
    assert_eq!(first_steps(&[volume("a", State::Current), volume("b", State::Unknown)]), []);
    assert_eq!(first_steps(&[Row { is_terminating: true, ..volume("a", State::Old) }]), []);
}

#[test]
fn a_workload_is_left_alone_with_the_reason() {
    let blocked = Row { blocked: Some("forbidden".to_owned()), ..volume("b", State::Unknown) };
    let job = Workload { kind: "job".to_owned(), ..api() };
    for (rows, version, reason) in [
        (vec![env("a", State::Old), blocked], Some(version("1")), "blocked (forbidden)"),
        (vec![Row { workload: job, ..env("a", State::Old) }], Some(version("1")), "only a Deployment"),
        (vec![env("a", State::Untracked)], None, "does not exist"),
    ] {
        let steps = steps(&Plan::default(), &rows, version.as_ref());
        assert!(matches!(&steps[..], [Step::LeaveAlone(text)] if text.contains(reason)), "{steps:?}");
    }
}

#[test]
fn a_rolled_workload_is_done_when_its_last_earlier_pod_has_gone() {
    let (mut plan, version) = (Plan::default(), version("1"));
    plan.note_rolled(&api(), &[env("earlier", State::Untracked)], Some(&version));
    let leaving = Row { is_terminating: true, ..env("earlier", State::Untracked) };
    let new = env("new", State::Untracked);
    assert_eq!(verdict(&plan, vec![leaving, new.clone()], &version), Verdict::Behind);
    assert_eq!(verdict(&plan, vec![new.clone()], &version), Verdict::Clear);
    assert_eq!(verdict(&plan, vec![env("new", State::Old)], &version), Verdict::Clear, "the node's clock is slow");
    assert_eq!(steps(&plan, &[new], Some(&version)), []);
    for state in [State::Old, State::Unknown] {
        assert_eq!(verdict(&plan, vec![volume("new", state)], &version), Verdict::Behind, "the driver's word stands");
    }
}

#[test]
fn a_change_during_a_rollout_brings_a_second_one_after_it() {
    let (mut plan, changed) = (Plan::default(), version("2"));
    let [earlier, new] = ["earlier", "new"].map(|uid| env(uid, State::Untracked));
    plan.note_rolled(&api(), std::slice::from_ref(&earlier), Some(&version("1")));
    assert_eq!(steps(&plan, &[earlier, new.clone()], Some(&changed)), []);
    assert_eq!(verdict(&plan, vec![new.clone()], &changed), Verdict::Behind);
    assert_eq!(steps(&plan, &[new], Some(&changed)), ROLL);
}
