//! Tests that a good value is never held up by a problem that it did not cause.

use std::time::Duration;

use super::*;
use crate::plan::MinReady;

#[test]
fn a_sick_workload_is_stuck_and_halts_nothing() {
    type Spoil = fn(&mut World);
    let spoils: [Spoil; 6] = [
        |world| world.app_mut("a").sickness = Some(Sickness::Unschedulable),
        |world| world.app_mut("a").sickness = Some(Sickness::Quota),
        |world| world.app_mut("a").sickness = Some(Sickness::Refuses),
        |world| world.app_mut("a").is_paused = true,
        |world| {
            world.app_mut("a").sickness = Some(Sickness::Program(Fault::CrashesAtOnce));
            world.app_mut("a").pods[0].exits_at = Some(0);
        },
        |world| {
            world.app_mut("a").sickness = Some(Sickness::Program(Fault::NeverReady));
            world.app_mut("a").pods[0].is_ready = false;
        },
    ];
    for (case, spoil) in spoils.into_iter().enumerate() {
        let mut cluster = cluster(&[("a", SURGE, 2), ("b", ORDERED, 1)]);
        spoil(&mut cluster);
        cluster.run(60);
        cluster.write(DB, None);
        assert!(cluster.until_current("b") < 80, "{case}\n{}", cluster.describe());
        cluster.run(LONG);
        assert_eq!(cluster.phase(DB), Some(Phase::Incomplete), "{case}\n{}", cluster.describe());
        assert_eq!(cluster.told(Reason::RolloutHalted), []);

        (cluster.app_mut("a").sickness, cluster.app_mut("a").is_paused) = (None, false);
        cluster.write(DB, None);
        cluster.until_current("a");
    }
}

#[test]
fn a_workload_that_was_once_refused_names_the_stuck_workload_that_now_holds_it_up() {
    let mut cluster = cluster(&[("a", ORDERED, 3), ("b", ORDERED, 1)]);
    cluster.app_mut("a").sickness = Some(Sickness::Refuses);
    cluster.app_mut("b").sickness = Some(Sickness::Unschedulable);
    cluster.write(DB, None);
    cluster.run(LONG);
    cluster.app_mut("a").sickness = None;
    cluster.run(LONG);
    let reason = cluster.state("a").unwrap().1;
    assert!(reason.starts_with("statefulset/b is stuck"), "{}", cluster.describe());
}

#[test]
fn a_daemon_set_with_a_pod_on_a_dead_node_holds_up_no_neighbour() {
    let mut cluster = cluster(&[("agent", Shape::DaemonSet { surges: false }, 4), ("db", ORDERED, 1)]);
    cluster.down_nodes.insert(3);
    for _ in 0..2 {
        cluster.write(DB, None);
        assert!(cluster.until_current("db") < 15);
        cluster.run(LONG);
        let (state, reason) = cluster.state("agent").unwrap();
        assert!(state == State::Stuck && reason.contains("which is down"), "{}", cluster.describe());
    }
    cluster.down_nodes.clear();
    cluster.until_current("agent");
    assert_eq!(cluster.told(Reason::RolloutHalted), []);
}

#[test]
fn the_next_workload_waits_while_a_pod_that_the_change_took_away_is_missing() {
    let mut cluster = cluster(&[("a", NO_SURGE, 3), ("b", ORDERED, 1)]);
    cluster.app_mut("a").sickness = Some(Sickness::Unschedulable);
    cluster.write(DB, None);
    cluster.run(LONG);
    assert_eq!((cluster.state("a").unwrap().0, cluster.state("b").unwrap().0), (State::Stuck, State::Waiting));
    cluster.app_mut("a").sickness = None;
    cluster.until_phase(Phase::Complete);
}

#[test]
fn namespaces_that_make_no_progress_delay_another_for_a_minute_at_most() {
    let stuck = || World::new([App { uses: vec!["other"], ..App::new("a", SURGE, 1) }]);
    let mut cluster =
        Cluster::new([World::new([App::new("a", SURGE, 1)])].into_iter().chain((0..5).map(|_| stuck())).collect());
    for world in &mut cluster.worlds[1..] {
        world.write("other", Some(Fault::NeverReady));
    }
    cluster.run(10);
    cluster.write(DB, None);
    cluster.run(10);
    assert!(cluster.state("a").unwrap().1.contains("rollouts.parallel"));
    assert!(cluster.until("it has started", |it| !it.started().is_empty()) <= 60);
}

#[test]
fn another_secret_reaches_every_workload_that_does_not_use_the_halted_one() {
    let app = |name, uses: &[&'static str]| App { uses: uses.to_vec(), is_pinned: true, ..App::new(name, ORDERED, 1) };
    let mut cluster =
        Cluster::new(vec![World::new([app("a", &[DB, "other"]), app("b", &["other"]), app("c", &[DB, "other"])])]);
    cluster.write(DB, Some(Fault::CrashesAtOnce));
    cluster.until_phase(Phase::Halted);
    cluster.write("other", None);
    assert!(cluster.until_current("b") < 15);
    cluster.run(LONG);
    assert_eq!((cluster.lost, cluster.phase("other")), (1, Some(Phase::Waiting)), "{}", cluster.describe());
}

#[test]
fn a_rollout_with_no_progress_gives_its_turn_to_another_secret() {
    let other = App { uses: vec!["other"], ..App::new("b", SURGE, 1) };
    let mut cluster = Cluster::new(vec![World::new([App::new("a", SURGE, 1), other])]);
    cluster.write(DB, Some(Fault::NeverReady));
    cluster.run(10);
    cluster.write("other", None);
    assert!((55..=70).contains(&cluster.until("b has started", |it| it.started().len() == 2)));
}

#[test]
fn a_server_goes_before_a_client_that_asks_for_it_and_a_halt_suggests_that() {
    let mut cluster = cluster(&[("client", SURGE, 2), ("db", ORDERED, 1)]);
    cluster.app_mut("client").sickness = Some(Sickness::Program(Fault::CrashesAtOnce));
    cluster.write(DB, None);
    cluster.until_phase(Phase::Halted);
    let message = cluster.told(Reason::RolloutHalted)[0].1;
    assert!(message.contains("downward.csi/after: statefulset/db") && message.contains("Recreate"), "{message}");

    cluster.app_mut("client").after = vec!["statefulset/db".into()];
    cluster.steer(DB, false, Some(&[]));
    cluster.until_current("db");
    cluster.app_mut("client").sickness = None;
    cluster.until_current("client");
    cluster.until_phase(Phase::Complete);

    cluster.events.clear();
    cluster.write(DB, None);
    cluster.until_current("client");
    assert_eq!(cluster.started(), ["db", "client"]);
}

#[test]
fn a_cycle_is_refused_with_its_members_names() {
    let mut cluster = cluster(&[("a", SURGE, 1), ("b", ORDERED, 1), ("c", ORDERED, 1)]);
    cluster.app_mut("a").after = vec!["statefulset/b".into()];
    cluster.app_mut("b").after = vec!["deployment/a".into()];
    cluster.write(DB, None);
    cluster.until_phase(Phase::Incomplete);
    assert_eq!(cluster.started(), ["c"]);
    assert!(cluster.state("a").unwrap().1.contains("cycle: deployment/a, statefulset/b"));
}

#[test]
fn a_pod_that_takes_eleven_minutes_to_stop_is_no_failure() {
    for shape in [ORDERED, Shape::Recreate] {
        let mut cluster = Cluster::new(vec![World::new([App { grace: 660, ..App::new("a", shape, 2) }])]);
        cluster.write(DB, None);
        let is_troubled =
            |it: &mut Cluster| it.state("a").is_some_and(|(state, _)| matches!(state, State::Stuck | State::Failed));
        assert!(!cluster.run_until(3000, is_troubled), "{}", cluster.describe());
        assert_eq!(cluster.phase(DB), Some(Phase::Complete));
    }
}

#[test]
fn a_good_value_after_two_that_never_become_ready_is_tried_at_once() {
    for (shape, replicas) in SHAPES.into_iter().flat_map(|shape| [(shape, 1), (shape, 3)]) {
        let mut cluster = cluster(&[("a", shape, replicas)]);
        for _ in 0..2 {
            cluster.write(DB, Some(Fault::NeverReady));
            cluster.run(20);
        }
        cluster.write(DB, None);
        assert!(cluster.until("it is whole", |it| it.app("a").healthy() >= replicas) < 15, "{shape:?}");
        cluster.until_phase(Phase::Complete);
        assert!(cluster.lost <= 1 && cluster.is_current(cluster.app("a")));
    }
}

#[test]
fn a_pod_that_has_crashed_on_an_old_value_is_replaced_without_kubelets_back_off() {
    let mut cluster = cluster(&[("a", ORDERED, 3)]);
    cluster.is_controller_down_until = cluster.now + 400;
    let good = cluster.write(DB, Some(Fault::CrashesAtOnce));
    cluster.app_mut("a").pods[1].exits_at = Some(0);
    cluster.run(400);
    cluster.put(DB, good);
    assert!(cluster.until_current("a") < 15);
    cluster.until_phase(Phase::Complete);
    assert_eq!(cluster.app("a").pods_made, 4);
}

#[test]
fn a_min_ready_seconds_that_has_an_owner_is_left_alone_and_can_lengthen_the_trial() {
    for (seconds, lost) in [(0, 1), (120, 0)] {
        let min_ready = MinReady::Owned(Duration::from_secs(seconds));
        let mut cluster =
            Cluster::new(vec![World::new([App { min_ready, min_ready_seconds: seconds, ..App::new("a", SURGE, 3) }])]);
        cluster.write(DB, Some(Fault::CrashesLate));
        cluster.run(LONG);
        assert_eq!((cluster.lost, cluster.phase(DB)), (lost, Some(Phase::Halted)));
        assert!(cluster.told(Reason::RolloutStarted)[0].1.contains(&format!("for {} s", seconds.max(30))));
    }
}

#[test]
fn a_secret_that_never_rests_still_reaches_every_workload() {
    let mut cluster = cluster(&[("a", SURGE, 1), ("b", SURGE, 1), ("c", ORDERED, 1)]);
    for _ in 0..300 {
        cluster.write(DB, None);
        cluster.run(1);
    }
    let count = |name| cluster.started().iter().filter(|it| **it == name).count();
    assert!(["a", "b", "c"].map(count).iter().all(|count| (1..=5).contains(count)), "{}", cluster.describe());
}

#[test]
fn a_workload_that_is_rolled_by_eviction_lacks_one_pod_at_most_and_keeps_its_template() {
    for replicas in [1, 5] {
        let mut cluster =
            Cluster::new(vec![World::new([App { is_by_eviction: true, ..App::new("a", SURGE, replicas) }])]);
        cluster.write(DB, None);
        assert!(!cluster.run_until(LONG, |it| it.app("a").healthy() + 1 < replicas));
        let app = cluster.app("a");
        assert!(cluster.is_current(app) && cluster.phase(DB) == Some(Phase::Complete), "{}", cluster.describe());
        assert_eq!((app.generation, app.pods_made), (1, 2 * replicas));
        cluster.write(DB, Some(Fault::CrashesLate));
        cluster.run(LONG);
        assert_eq!((cluster.lost, cluster.phase(DB)), (1, Some(Phase::Halted)));
    }
}

#[test]
fn a_trial_pod_whose_status_comes_late_is_replaced_if_it_has_missed_a_write() {
    let mut cluster = cluster(&[("a", SURGE, 1)]);
    cluster.app_mut("a").sickness = Some(Sickness::Unschedulable);
    cluster.write(DB, None);
    cluster.run(10);
    let missed = cluster.write(DB, None);
    cluster.run(10);
    // Only now does the status show that the pod has been running since before that write.
    let now = cluster.now;
    cluster.app_mut("a").sickness = None;
    let pod = cluster.app_mut("a").pods.last_mut().unwrap();
    pod.values.insert(DB, missed);
    pod.start(None, 0, now - 12);
    cluster.until_current("a");
}

#[test]
fn a_crashing_image_that_is_deployed_before_or_during_a_trial_halts_nothing() {
    for is_before in [true, false] {
        let mut cluster = cluster(&[("a", SURGE, 2), ("b", ORDERED, 1)]);
        if !is_before {
            cluster.app_mut("a").sickness = Some(Sickness::Quota);
            cluster.write(DB, None);
            cluster.run(20);
        }
        let app = cluster.app_mut("a");
        (app.image, app.sickness) = (2, Some(Sickness::Program(Fault::CrashesAtOnce)));
        if is_before {
            app.annotate(Some("deployed".into()));
            cluster.run(100);
            cluster.write(DB, None);
        }
        cluster.run(LONG);
        assert!(cluster.is_current(cluster.app("b")), "{}", cluster.describe());
        assert_eq!(cluster.phase(DB), Some(Phase::Incomplete));
    }
}

#[test]
fn an_operator_that_undoes_the_annotation_while_the_new_pod_starts_halts_nothing() {
    let managed = App { is_managed: true, startup: 15, ..App::new("a", SURGE, 1) };
    let mut cluster = Cluster::new(vec![World::new([managed, App::new("b", ORDERED, 1)])]);
    cluster.write(DB, None);
    cluster.run(15);
    cluster.app_mut("a").undo();
    cluster.until_current("b");
    assert_eq!((cluster.told(Reason::RolloutUndone).len(), cluster.told(Reason::RolloutHalted).len()), (1, 0));
}

#[test]
fn a_fix_is_not_shown_as_failed_when_the_only_pod_restarts_with_it_by_itself() {
    for (is_status_late, second) in [(false, None), (true, None), (true, Some(Fault::CrashesAtOnce))] {
        let mut cluster = Cluster::new(vec![World::new([App { startup: 40, ..App::new("a", ORDERED, 1) }])]);
        cluster.write(DB, Some(Fault::CrashesAtOnce));
        cluster.until_phase(Phase::Halted);
        let restart = cluster.app("a").pods[0].starts_at.unwrap();
        cluster.run(restart - 2 - cluster.now);
        cluster.write(DB, second);
        cluster.run(1);
        if is_status_late {
            // The driver reports the restart while kubelet's status still shows the crash loop.
            let secrets = cluster.secrets.clone();
            let pod = &mut cluster.app_mut("a").pods[0];
            (pod.starts_at, pod.values) = (Some(restart + 3), [(DB, secrets[DB].0.clone())].into());
        }
        let has_failed = |it: &Cluster| it.state("a").is_some_and(|(state, _)| state == State::Failed);
        cluster.until("the trial ends", |it| has_failed(it) || it.phase(DB) == Some(Phase::Complete));
        assert_eq!(has_failed(&cluster), second.is_some(), "{}", cluster.describe());
        cluster.run(LONG);
        let halts = 1 + usize::from(second.is_some());
        assert_eq!((cluster.lost, cluster.told(Reason::RolloutHalted).len()), (1, halts), "{}", cluster.describe());
    }
}
