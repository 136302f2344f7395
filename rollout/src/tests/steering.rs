//! Tests the controls that a user has in a Rotation's spec.

use super::*;

#[test]
fn a_suspended_secret_starts_no_further_workload_through_later_changes() {
    let mut cluster = cluster(&[("a", SURGE, 1), ("b", SURGE, 1)]);
    cluster.write(DB, None);
    cluster.until_phase(Phase::Rolling);
    cluster.steer(DB, true, None);
    cluster.until_current("a");
    cluster.run(60);
    cluster.write(DB, None);
    cluster.run(LONG);
    assert_eq!((cluster.started(), cluster.phase(DB)), (vec!["a"], Some(Phase::Suspended)));
    cluster.steer(DB, false, Some(&[]));
    cluster.until_phase(Phase::Complete);
    assert_eq!(cluster.started(), ["a", "a", "b"]);
}

fn halted_by_a_sick_program(shape: Shape) -> Cluster {
    let mut cluster = cluster(&[("a", shape, 2), ("b", ORDERED, 1)]);
    cluster.app_mut("a").sickness = Some(Sickness::Program(Fault::NeverReady));
    cluster.write(DB, None);
    cluster.until_phase(Phase::Halted);
    cluster
}

#[test]
fn resume_tries_the_failed_workload_again_and_takes_no_further_pod() {
    for shape in SHAPES {
        let mut cluster = halted_by_a_sick_program(shape);
        let healthy = cluster.app("a").healthy();
        cluster.steer(DB, false, Some(&[]));
        cluster.run(LONG);
        assert_eq!((cluster.started(), cluster.app("a").healthy()), (vec!["a", "a"], healthy), "{shape:?}");
        assert_eq!(cluster.phase(DB), Some(Phase::Halted));
        cluster.app_mut("a").sickness = None;
        cluster.steer(DB, false, Some(&[]));
        cluster.until_phase(Phase::Complete);
    }
}

#[test]
fn resume_goes_on_to_the_next_workload_if_the_failed_one_is_gone() {
    let mut cluster = halted_by_a_sick_program(SURGE);
    cluster.apps.remove(0);
    cluster.run(60);
    assert!(cluster.status(DB).unwrap().message.contains("downward-csi resume secret/db"));
    cluster.steer(DB, false, Some(&[]));
    cluster.until_current("b");
}

#[test]
fn a_skipped_workload_is_left_out_of_this_change_only() {
    let mut cluster = halted_by_a_sick_program(ORDERED);
    cluster.steer(DB, false, Some(&["sts/a"]));
    cluster.until_current("b");
    cluster.run(LONG);
    assert_eq!((cluster.phase(DB), cluster.state("a").unwrap().0), (Some(Phase::Incomplete), State::Skipped));
    cluster.write(DB, None);
    cluster.until_current("b");
    assert_ne!(cluster.state("a").unwrap().0, State::Skipped);
}
