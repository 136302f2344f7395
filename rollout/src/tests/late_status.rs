//! Tests that a trial passes only on a status that kubelet wrote after the trial's end.

use super::*;

/// Writes a value and, once the trial pod of `a` is ready, stops kubelet's reports for `seconds`.
fn late_after_the_start(shape: Shape, replicas: u32, fault: Option<Fault>, seconds: u64) -> Cluster {
    let mut cluster = cluster(&[("a", shape, replicas), ("z", ORDERED, 1)]);
    cluster.write(DB, fault);
    let written = cluster.now;
    cluster.until("the trial pod is ready", |it| it.app("a").live().any(|pod| pod.created > written && pod.is_ready));
    cluster.is_kubelet_late_until = cluster.now + seconds;
    cluster
}

#[test]
fn a_crash_that_kubelet_reports_after_the_trials_end_costs_no_further_pod() {
    for (shape, replicas) in SHAPES.into_iter().flat_map(|shape| [1, 3, 12].map(|replicas| (shape, replicas))) {
        let mut cluster = late_after_the_start(shape, replicas, Some(Fault::CrashesLate), 80);
        cluster.run(LONG);
        assert_eq!(
            (cluster.lost, cluster.phase(DB), cluster.started()),
            (cluster.app("a").limits().1.min(1), Some(Phase::Halted), vec!["a"]),
            "{shape:?} of {replicas}\n{}",
            cluster.describe()
        );
    }
}

#[test]
fn a_kubelet_that_stays_silent_makes_the_workload_stuck_and_the_next_one_waits_for_the_lost_pod() {
    let mut cluster = late_after_the_start(Shape::Recreate, 3, None, 600);
    cluster.run(500);
    let (state, reason) = cluster.state("a").unwrap();
    assert!(state == State::Stuck && reason.contains("kubelet has not reported"), "{}", cluster.describe());
    assert_eq!(cluster.started(), ["a"]);
    cluster.until_phase(Phase::Complete);
    assert!(cluster.apps.iter().all(|app| cluster.is_current(app)));
}

#[test]
fn a_policy_against_changing_pods_holds_up_no_good_value_and_is_reported() {
    let mut cluster = cluster(&[("a", Shape::Recreate, 3)]);
    cluster.app_mut("a").sickness = Some(Sickness::FixedPods);
    cluster.write(DB, None);
    let seconds = cluster.until_current("a");
    assert!(seconds < 70, "it took {seconds} s");
    let told = cluster.told(Reason::TrialUnconfirmed);
    assert!(matches!(told[..], [("a", message)] if message.contains("the pod cannot be changed")), "{told:?}");
}
