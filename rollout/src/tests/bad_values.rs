//! Tests that a bad value costs at most one healthy pod.

use super::*;

fn three_databases() -> Cluster {
    cluster(&[("a", ORDERED, 1), ("b", ORDERED, 1), ("c", ORDERED, 1)])
}

fn halted(mut cluster: Cluster, fault: Fault) -> (Cluster, pods::Value) {
    let good = cluster.write(DB, Some(fault));
    cluster.until_phase(Phase::Halted);
    (cluster, good)
}

#[test]
fn every_shape_loses_one_pod_at_most_to_every_fault_and_gets_it_back_with_a_good_value() {
    for (shape, replicas) in SHAPES.into_iter().flat_map(|shape| [1, 3, 12].map(|replicas| (shape, replicas))) {
        for (fault, is_pinned) in FAULTS.into_iter().flat_map(|fault| [(fault, false), (fault, true)]) {
            let app =
                App { is_pinned, has_liveness_probe: fault == Fault::FailsLiveness, ..App::new("a", shape, replicas) };
            let allowed = app.limits().1.min(1);
            let (mut cluster, _) = halted(Cluster::new(vec![World::new([app, App::new("z", ORDERED, 1)])]), fault);
            cluster.run(LONG);
            let case = format!("{shape:?} of {replicas} with {fault:?}\n{}", cluster.describe());
            assert_eq!(
                (cluster.lost, cluster.phase(DB), cluster.started()),
                (allowed, Some(Phase::Halted), vec!["a"]),
                "{case}"
            );

            cluster.write(DB, None);
            let seconds = cluster.until("the pod is back", |it| it.app("a").healthy() >= replicas);
            assert!(seconds < 20, "it has waited {seconds} s for kubelet's back-off: {case}");
            cluster.until_phase(Phase::Complete);
            assert!(cluster.apps.iter().all(|app| cluster.is_current(app) && app.min_ready_seconds == 0), "{case}");
        }
    }
}

#[test]
fn the_safest_workload_goes_first() {
    let mut cluster = cluster(&[
        ("a-single", ORDERED, 1),
        ("b-small", Shape::Recreate, 2),
        ("c-large", SURGE, 12),
        ("e-surges", SURGE, 1),
        ("d-surges", SURGE, 1),
        ("f-surges", SURGE, 3),
        ("a-sick", SURGE, 3),
    ]);
    cluster.app_mut("a-sick").pods[0].is_ready = false;
    cluster.write(DB, None);
    cluster.until_phase(Phase::Complete);
    assert_eq!(cluster.started(), ["f-surges", "d-surges", "e-surges", "c-large", "b-small", "a-single", "a-sick"]);
}

#[test]
fn further_bad_values_are_tried_only_on_the_workload_that_failed() {
    let (mut cluster, _) = halted(three_databases(), Fault::CrashesAtOnce);
    for fault in FAULTS {
        cluster.write(DB, Some(fault));
        cluster.run(LONG);
    }
    assert!(cluster.started().iter().all(|name| *name == "a"));
    assert_eq!((cluster.lost, cluster.phase(DB)), (1, Some(Phase::Halted)));
}

#[test]
fn a_halt_outlasts_whatever_is_done_to_the_failed_workload() {
    type Command = fn(&mut World);
    let commands: [Command; 5] = [
        |world| world.app_mut("a").scale(0),
        |world| drop(world.apps.remove(0)),
        |world| world.app_mut("a").is_paused = true,
        |world| world.app_mut("a").undo(),
        |world| world.app_mut("a").is_enabled = false,
    ];
    for (command, shape) in commands.into_iter().flat_map(|command| [(command, SURGE), (command, ORDERED)]) {
        let (mut cluster, _) = halted(cluster(&[("a", shape, 1), ("b", ORDERED, 1)]), Fault::CrashesAtOnce);
        command(&mut cluster);
        cluster.run(LONG);
        cluster.write(DB, Some(Fault::CrashesLate));
        cluster.run(LONG);
        assert_eq!((cluster.phase(DB), cluster.app("b").pods_made), (Some(Phase::Halted), 1), "{}", cluster.describe());
    }
}

#[test]
fn undoing_a_rollout_that_never_becomes_ready_halts_it() {
    let mut cluster = cluster(&[("a", SURGE, 1), ("b", ORDERED, 1)]);
    cluster.write(DB, Some(Fault::NeverReady));
    cluster.run(15);
    cluster.app_mut("a").undo();
    cluster.run(LONG);
    assert_eq!((cluster.lost, cluster.phase(DB)), (0, Some(Phase::Halted)));
    assert_eq!(cluster.app("a").min_ready_seconds, 0);
}

#[test]
fn a_revert_ends_the_halt_and_replaces_no_pod_that_is_current() {
    for (shape, replicas) in SHAPES.into_iter().flat_map(|shape| [(shape, 1), (shape, 3)]) {
        for is_pinned in [false, true] {
            let apps = [App { is_pinned, ..App::new("a", shape, replicas) }, App::new("b", ORDERED, 1)];
            let (mut cluster, good) = halted(Cluster::new(vec![World::new(apps)]), Fault::CrashesAtOnce);
            cluster.run(400);
            let healthy =
                |world: &World| Vec::from_iter(world.app("a").live().filter(|it| it.is_healthy()).map(|it| it.uid));
            let before = healthy(&cluster);
            cluster.put(DB, good);
            assert!(cluster.until_phase(Phase::Complete) < 60, "{shape:?}\n{}", cluster.describe());
            cluster.run(LONG);
            assert!(before.iter().all(|uid| healthy(&cluster).contains(uid)), "{shape:?}\n{}", cluster.describe());
            assert_eq!((cluster.app("a").healthy(), cluster.app("b").pods_made), (replicas, 1));
            assert!(!cluster.told(Reason::RolloutFinished)[0].1.contains("@2"), "it names the bad version");
        }
    }
}

#[test]
fn a_revert_ends_the_halt_of_a_workload_that_is_gone() {
    let (mut cluster, good) = halted(three_databases(), Fault::CrashesAtOnce);
    cluster.apps.remove(0);
    cluster.run(60);
    cluster.put(DB, good);
    cluster.until_phase(Phase::Complete);
}

#[test]
fn a_bad_value_that_comes_back_after_a_revert_goes_to_the_same_workload() {
    for (shape, seconds) in SHAPES.into_iter().flat_map(|shape| [1, 4, 7, 15, 60].map(|seconds| (shape, seconds))) {
        let mut cluster = cluster(&[("spared", SURGE, 3), ("b", shape, 2), ("c", ORDERED, 1)]);
        let bad = pods::Value { id: 99, fault: Some(Fault::CrashesAtOnce), spares: vec!["spared".into()] };
        let good = cluster.put(DB, bad.clone());
        cluster.until_phase(Phase::Halted);
        cluster.put(DB, good);
        cluster.run(seconds);
        cluster.put(DB, bad);
        assert!(!cluster.run_until(LONG, |it| it.app("b").healthy() == 0), "{shape:?}\n{}", cluster.describe());
        assert_eq!(
            (cluster.phase(DB), cluster.app("c").pods_made),
            (Some(Phase::Halted), 1),
            "{shape:?} after {seconds} s"
        );
    }
}

#[test]
fn a_crash_loop_after_the_trial_halts_the_remaining_workloads_and_does_not_pass_by_running_as_long_again() {
    let mut cluster =
        cluster(&[("a", ORDERED, 1), ("b", ORDERED, 1), ("c", ORDERED, 1), ("d", ORDERED, 1), ("e", ORDERED, 1)]);
    cluster.write(DB, None);
    // The program of `a` exits 40 s after each start.
    cluster.run_until(LONG, |it| {
        let pod = it.app_mut("a").pods.last_mut().filter(|pod| pod.uid > 1 && pod.starts_at.is_none());
        pod.into_iter().for_each(|pod| pod.exits_at = pod.started.map(|start| start + 40));
        false
    });
    assert_eq!((cluster.phase(DB), cluster.told(Reason::RolloutHalted).len()), (Some(Phase::Halted), 1));
    assert_eq!(cluster.started(), ["a", "b", "c"]);
}

#[test]
fn a_failed_pod_that_recovers_lets_the_rollout_go_on() {
    let mut cluster = three_databases();
    cluster.app_mut("a").sickness = Some(Sickness::Program(Fault::CrashesAtOnce));
    cluster.write(DB, None);
    cluster.until_phase(Phase::Halted);
    cluster.app_mut("a").sickness = None;
    cluster.until_phase(Phase::Complete);
    assert_eq!((cluster.started(), cluster.app("a").pods_made), (vec!["a", "b", "c"], 2));
}

#[test]
fn a_pod_that_is_unready_for_a_moment_is_not_deleted() {
    let mut cluster = cluster(&[("db", ORDERED, 3)]);
    cluster.write(DB, None);
    cluster.until("the trial has passed", |it| it.app("db").is_updating());
    cluster.app_mut("db").pods[0].is_ready = false;
    cluster.run(LONG);
    assert_eq!((cluster.app("db").pods[0].uid, cluster.phase(DB)), (1, Some(Phase::Incomplete)));
    cluster.app_mut("db").pods[0].is_ready = true;
    cluster.until_phase(Phase::Complete);
}

#[test]
fn a_workload_whose_start_changes_the_secret_is_rolled_ever_more_slowly() {
    let mut cluster = cluster(&[("a", SURGE, 1)]);
    let mut last_start = None;
    cluster.run_until(4 * 3600, |it| {
        let start = it.app("a").pods.iter().filter_map(|pod| pod.started).max();
        if std::mem::replace(&mut last_start, start) < start {
            // The pod must have read the Secret before it writes it.
            it.write(DB, None);
        }
        false
    });
    assert!((12..=18).contains(&cluster.started().len()), "{}", cluster.describe());
    assert!(cluster.state("a").unwrap().1.contains("downward.csi/ignore"), "{}", cluster.describe());
}

fn twelve_copies() -> Cluster {
    Cluster::new((0..12).map(|_| World::new([App::new("db", ORDERED, 1)])).collect())
}

#[test]
fn a_bad_value_in_twelve_namespaces_is_tried_in_one_at_a_time() {
    let mut cluster = twelve_copies();
    let lost = |cluster: &Cluster| cluster.worlds.iter().map(|world| world.lost).sum::<u32>();
    for fault in [Fault::CrashesLate, Fault::NeverReady] {
        cluster.worlds.iter_mut().for_each(|world| _ = world.write(DB, Some(fault)));
        cluster.run(1700);
        assert_eq!(lost(&cluster), 1, "{fault:?}");
    }
    let (state, reason) = cluster.worlds[5].state("db").unwrap();
    assert!(state == State::Waiting && reason.contains("another namespace"), "{reason}");
    cluster.run(1000);
    assert_eq!(lost(&cluster), 2, "a failure holds the copies for 30 minutes");

    cluster.worlds.iter_mut().for_each(|world| _ = world.write(DB, None));
    let seconds =
        cluster.until("all are current", |it| it.worlds.iter().all(|world| world.is_current(world.app("db"))));
    assert!(seconds < 150, "{seconds}");
}

#[test]
fn a_secret_of_the_same_name_that_changes_later_is_no_copy() {
    let mut cluster = twelve_copies();
    cluster.write(DB, Some(Fault::CrashesAtOnce));
    cluster.run(70);
    cluster.worlds[1].write(DB, None);
    assert!(cluster.until("it is current", |it| it.worlds[1].is_current(it.worlds[1].app("db"))) < 15);
}

#[test]
fn a_revert_keeps_the_pods_whose_containers_have_restarted_with_their_first_values() {
    let app = App { is_pinned: true, ..App::new("a", SURGE, 2) };
    let (mut cluster, good) = halted(Cluster::new(vec![World::new([app])]), Fault::CrashesAtOnce);
    cluster.app_mut("a").pods[..2].iter_mut().for_each(|pod| pod.exits_at = Some(0));
    cluster.run(10);
    cluster.put(DB, good);
    cluster.until_phase(Phase::Complete);
    assert_eq!(Vec::from_iter(cluster.app("a").live().map(|pod| pod.uid)), [1, 2]);
}

#[test]
fn a_quick_fix_of_one_copy_does_not_release_the_others() {
    let mut cluster = twelve_copies();
    cluster.worlds.iter_mut().for_each(|world| _ = world.write(DB, Some(Fault::CrashesAtOnce)));
    cluster.run(30);
    cluster.write(DB, None);
    cluster.run(LONG);
    assert_eq!(cluster.worlds.iter().map(|world| world.lost).sum::<u32>(), 1);
}

#[test]
fn a_bad_value_that_is_written_between_two_evictions_costs_one_pod() {
    for delay in 0..12 {
        let app = App { is_by_eviction: true, startup: 5, ..App::new("a", SURGE, 12) };
        let mut cluster = Cluster::new(vec![World::new([app])]);
        cluster.write(DB, None);
        cluster.until("the trial is over", |it| it.app("a").pods_made > 13);
        cluster.run(delay);
        cluster.write(DB, Some(Fault::CrashesLate));
        assert!(!cluster.run_until(LONG, |it| it.app("a").healthy() < 11), "{delay}: {}", cluster.describe());
        assert!(cluster.lost <= 1 && cluster.phase(DB) == Some(Phase::Halted), "{delay}: {}", cluster.describe());
    }
}

#[test]
fn a_trial_pod_that_stands_in_for_a_crashed_old_pod_outlasts_further_writes() {
    let mut cluster = Cluster::new(vec![World::new([App { is_pinned: true, ..App::new("a", SURGE, 1) }])]);
    cluster.write(DB, None);
    cluster.until("the trial pod is ready", |it| it.app("a").healthy() == 2);
    cluster.app_mut("a").sickness = Some(Sickness::Program(Fault::CrashesAtOnce));
    cluster.app_mut("a").pods[0].exits_at = Some(0);
    for _ in 0..3 {
        cluster.write(DB, Some(Fault::CrashesAtOnce));
        cluster.run(15);
    }
    assert_eq!((cluster.lost, cluster.app("a").healthy()), (0, 1), "{}", cluster.describe());
}
