//! One story for each rule that a random run cannot check by itself.

use std::time::Duration;

use downward_csi_model::change::{Lag, Report, Revision};

use super::world::{BAD, HANGS, REPLICAS, name_of};
use super::{Run, SETTINGS};
use crate::controller::start::{LONGEST_WAIT, QUIET};

/// Workloads of this kind, called `a`, `b` and so on, that all use the objects 0 and 1.
fn with(kind: &str, count: usize) -> Run {
    let mut run = Run::new(0);
    let objects = [(); 2].map(|()| run.world().add_object("shop"));
    ["a", "b", "c"].iter().take(count).for_each(|name| _ = run.world().add_workload(kind, name, &objects));
    run.seconds(3);
    run
}

fn ready_pods(run: &Run) -> Vec<String> {
    let world = run.world();
    world
        .workloads
        .iter()
        .flat_map(|it| &it.pods)
        .filter(|pod| pod.is_ready())
        .map(|pod| pod.member.uid.clone())
        .collect()
}

#[test]
fn changes_that_come_together_share_a_rollout() {
    let mut run = with("Deployment", 2);
    for (object, value) in [(0, 3), (0, 4), (1, 3), (0, 5), (1, 6)] {
        run.world().write(object, value);
        run.seconds(QUIET.as_secs() - 3);
    }
    assert_eq!(run.rollouts(), [0, 0]);
    run.seconds(90);
    assert_eq!((run.rollouts(), run.is_current()), (vec![1, 1], true));
}

#[test]
fn an_object_that_never_rests_gets_one_rollout_a_minute_at_most() {
    let mut run = with("Deployment", 1);
    for value in 3..603 {
        run.world().write(0, value);
        run.seconds(1);
    }
    let world = run.world();
    let times: Vec<_> = world.workloads[0].stamped.iter().map(|(_, time)| *time).collect();
    assert!(times.len() >= 6 && times.windows(2).all(|it| it[1] - it[0] >= LONGEST_WAIT.as_secs()), "{times:?}");
}

#[test]
fn an_object_that_never_rests_is_rolled_although_the_watch_lags_and_one_pod_has_no_report() {
    let mut run = with("Deployment", 1);
    for value in 3..LONGEST_WAIT.as_secs() as u32 + 10 {
        let earlier = run.world().behind();
        {
            let world = &mut *run.world();
            world.write(0, value);
            world.now += 1;
            world.workloads[0].pods[1..].iter_mut().for_each(|pod| pod.report(&world.objects));
        }
        run.pass(&earlier);
    }
    assert_eq!(run.rollouts(), [1]);
}

#[test]
fn a_bad_value_stops_at_one_pod_and_a_revert_replaces_no_healthy_pod() {
    for (kind, bad) in [("Deployment", BAD), ("StatefulSet", BAD), ("Deployment", HANGS), ("StatefulSet", HANGS)] {
        let mut run = with(kind, 3);
        run.world().write(0, bad);
        run.seconds(600);
        let rollouts: usize = run.rollouts().iter().sum();
        assert_eq!((rollouts, run.engine.summary.halted.len()), (1, 1), "{kind} {bad}");
        let survivors = ready_pods(&run);
        assert!(survivors.len() >= 3 * REPLICAS - 1);

        run.world().write(0, 2);
        run.seconds(30);
        assert!(run.is_current() && run.engine.summary.halted.is_empty(), "{kind} {bad}");
        assert!(survivors.iter().all(|pod| ready_pods(&run).contains(pod)), "{kind} {bad}");
    }
}

#[test]
fn a_mended_value_does_not_wait_for_the_timeout_or_the_least_interval() {
    for kind in ["Deployment", "StatefulSet"] {
        let mut run = with(kind, 1);
        run.world().workloads[0].min_interval = Duration::from_secs(3600);
        run.world().write(0, HANGS);
        run.seconds(12);
        run.world().write(0, 3);
        run.seconds(SETTINGS.timeout.as_secs() - 10);
        assert_eq!((run.rollouts(), run.is_current()), (vec![2], true), "{kind}");
    }
}

#[test]
fn after_a_long_halt_a_second_bad_value_is_tried_only_where_the_first_failed() {
    for seed in 0..30 {
        let mut run = with("Deployment", 3);
        run.world().write(0, BAD);
        run.seconds(2 * LONGEST_WAIT.as_secs());
        let twice = Vec::from_iter(run.rollouts().iter().map(|count| 2 * count));
        {
            // The other workloads' nodes report first, and some calls fail.
            let world = &mut *run.world();
            (world.random, world.fault_rate) = (fastrand::Rng::with_seed(seed), 10);
            world.write(0, HANGS);
            let others = world.workloads.iter_mut().filter(|it| it.stamped.is_empty());
            others.flat_map(|it| &mut it.pods).for_each(|pod| pod.report(&world.objects));
        }
        let behind = run.world().behind();
        run.pass(&behind);
        run.seconds(200);
        assert_eq!(run.rollouts(), twice, "seed {seed}");
    }
}

#[test]
fn an_object_that_is_gone_for_a_moment_starts_no_rollout_of_an_overdue_workload() {
    let mut run = with("Deployment", 1);
    run.world().workloads[0].min_interval = Duration::from_secs(300);
    run.world().write(0, 3);
    run.seconds(100);
    run.world().write(0, 4);
    run.seconds(2 * LONGEST_WAIT.as_secs());
    // Its turn comes between the deletion and the creation of `kubectl replace --force`.
    for pod in &mut run.world().workloads[0].pods {
        let change = [(name_of(0), Revision::Deleted)].into_iter().collect();
        pod.member.report = Some(Report { lag: Lag::Old, change, cause: String::new() });
        pod.member.min_interval = Duration::ZERO;
    }
    let behind = run.world().behind();
    run.pass(&behind);
    assert_eq!(run.rollouts(), [1]);

    run.world().now += QUIET.as_secs();
    run.pass(&behind);
    assert_eq!(run.rollouts(), [2], "a deletion that lasts is a change");
}

#[test]
fn a_halted_change_holds_up_no_other() {
    let mut run = with("Deployment", 1);
    let other = run.world().add_object("shop");
    run.world().add_workload("Deployment", "other", &[other]);
    run.world().write(0, BAD);
    run.seconds(30);
    run.world().write(other, 3);
    run.seconds(30);
    assert_eq!((run.rollouts(), run.engine.summary.halted.len()), (vec![1, 1], 1));
}

#[test]
fn undoing_a_failed_rollout_by_hand_does_not_lift_the_halt() {
    let mut run = with("Deployment", 2);
    run.world().write(0, BAD);
    run.seconds(30);
    run.world().workloads[0].stamp = None;
    run.seconds(600);
    assert_eq!((run.rollouts(), run.engine.summary.halted.len()), (vec![1, 0], 1));
    run.world().write(0, 2);
    run.seconds(30);
    assert_eq!((run.rollouts(), run.engine.summary.halted.len()), (vec![1, 0], 0));
}

#[test]
fn the_least_interval_delays_a_rollout_and_loses_none() {
    let mut run = with("Deployment", 1);
    run.world().workloads[0].min_interval = Duration::from_secs(300);
    for value in [3, 4] {
        run.world().write(0, value);
        run.seconds(100);
    }
    assert_eq!(run.rollouts(), [1]);
    run.seconds(150);
    assert_eq!((run.rollouts(), run.is_current()), (vec![2], true));
}

#[test]
fn a_rollout_that_someone_else_has_begun_is_not_repeated() {
    let mut run = with("Deployment", 1);
    run.world().write(0, 3);
    run.world().workloads[0].stamp = Some("by Helm".to_owned());
    run.seconds(90);
    assert_eq!((run.rollouts(), run.is_current()), (vec![0], true));
}

#[test]
fn what_cannot_be_rolled_gets_one_event() {
    let mut run = with("Job", 1);
    run.world().add_workload("Deployment", "guarded", &[0]).is_guarded = true;
    run.world().write(0, 3);
    run.seconds(600);
    assert_eq!(run.rollouts(), [0, 1]);
    let told: Vec<_> = run.world().events.iter().map(|(name, reason)| format!("{name} {reason}")).collect();
    assert_eq!(told, ["a NotRolled", "guarded RolloutStarted", "guarded RolloutUndone", "guarded NotRolled"]);
}

#[test]
fn the_record_of_a_deleted_workload_goes_and_its_halt_with_it() {
    let mut run = with("Deployment", 2);
    run.world().write(0, BAD);
    run.seconds(30);
    run.world().workloads.remove(0);
    run.seconds(60);
    assert_eq!(Vec::from_iter(run.world().records.keys().cloned()), ["b"]);
}
