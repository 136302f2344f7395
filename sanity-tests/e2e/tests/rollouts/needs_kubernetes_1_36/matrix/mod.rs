//! Tests each shape of workload (its kind, strategy and size) with each way to fail. One such pair is a *cell*. A bad
//! value may take down at most one healthy pod, and none of a workload that surges.

mod shape;

use std::time::Duration;

use parking_lot::Mutex;
use sanity_tests::*;

use self::shape::{Shape, Strategy};
use super::app::{App, BAD};

/// The chart's `rollouts.trial`, in seconds. The soak has the default.
fn trial() -> u64 {
    count(10, 30) as u64
}

/// The chart's `rollouts.timeout`. The soak has the default.
fn timeout() -> Duration {
    Duration::from_secs(count(60, 600) as u64)
}

fn late_crash() -> Failure {
    Failure::LateCrash(trial() * 2 / 5)
}

/// The probe begins after `rollouts.trial`, so only a trial that allows for the probe sees it fail.
fn liveness() -> Failure {
    Failure::Liveness(trial() + 2)
}

/// Gives a workload a bad value, counts the pods that it loses, and reverts the value.
fn try_cell(shape: Shape, failure: Failure) {
    let ns = Tenant::new("matrix");
    let mut manifest = shape.manifest(&ns.worker("app", failure));
    if failure == Failure::NeverReady && shape.kind() == "Deployment" {
        // The deadline must be longer than the minReadySeconds that a trial sets.
        manifest["spec"]["progressDeadlineSeconds"] = (trial() + 10).into();
    }
    let app = App::of(&ns, &ns.create(&manifest));
    within(patience() * 2, "the workload is ready", || app.serves("v1"));
    let (history, may_lose) = (PodHistory::start(&ns), shape.may_lose());

    ns.write(BAD);
    let halt = history.losing_at_most_within(may_lose, timeout() + patience(), "the rollout is halted", || ns.halt());
    if failure == Failure::NeverReady {
        assert!(halt.contains("not ready"), "{halt}");
    } else {
        assert!(halt.contains("crash loop"), "{halt}");
        // A failed pod can be ready for a while at each start, which must not let Kubernetes go on with the rollout.
        let most_restarts = || app.pods().iter().map(restarts).max();
        let at_the_halt = most_restarts();
        history.losing_at_most(may_lose, "the failed pod starts again", || most_restarts() > at_the_halt);
    }
    let started = history.created().len();
    assert!((1..=shape.may_start()).contains(&started), "{started} pods have started with the bad value");
    assert_eq!(ns.events("RolloutFinished"), [""; 0]);
    println!("{shape:?} with {failure:?} lost {} healthy pods", history.lost().len());

    ns.write("v1");
    app.wait_for("v1");
}

/// Tries the cells in order, and then names every cell that failed.
fn try_cells(at_a_time: usize, cells: Vec<(Shape, Failure)>) {
    let (queue, failed) = (Mutex::new(cells.into_iter()), Mutex::new(Vec::new()));
    in_parallel(0..at_a_time, |_| {
        for (shape, failure) in std::iter::from_fn(|| queue.lock().next()) {
            if let Err(panic) = std::panic::catch_unwind(|| try_cell(shape, failure)) {
                let message = panic.downcast_ref::<String>().map_or("it panicked", String::as_str);
                failed.lock().push(format!("{shape:?} with {failure:?}: {message}"));
            }
        }
    });
    let failed = failed.into_inner();
    assert!(failed.is_empty(), "{} cells failed:\n{}", failed.len(), failed.join("\n"));
}

fn every_cell() -> Vec<(Shape, Failure)> {
    let failures = [Failure::Crash, late_crash(), Failure::NeverReady, liveness(), Failure::Init, Failure::NoProbe];
    let mut cells = Vec::from_iter(Shape::all().into_iter().flat_map(|shape| failures.map(|failure| (shape, failure))));
    // Only a Deployment has a deadline of its own. The cells that wait for the whole of `rollouts.timeout` go first.
    cells.sort_by_key(|(shape, failure)| *failure != Failure::NeverReady || shape.kind() == "Deployment");
    cells
}

/// The cells of the quick run. Together with the other tests of this module, they cover every strategy and every
/// failure.
fn some_cells() -> Vec<(Shape, Failure)> {
    vec![
        (Shape(Strategy::Default, 1), liveness()),
        (Shape(Strategy::Default, 3), Failure::NoProbe),
        (Shape(Strategy::NoSurge, 3), Failure::NeverReady),
        (Shape(Strategy::OnlySurge, 2), Failure::Init),
        (Shape(Strategy::OrderedSet, 3), late_crash()),
        (Shape(Strategy::ParallelSet, 1), Failure::NeverReady),
        (Shape(Strategy::Daemon, 2), liveness()),
        (Shape(Strategy::SurgingDaemon, 2), late_crash()),
    ]
}

#[test]
fn soak_no_shape_loses_more_than_one_pod_to_any_failure() {
    let _cluster = shared_cluster();
    // The soak overloads a small machine on purpose, so that kubelet's reports are late.
    try_cells(count(3, 20), if is_soak() { every_cell() } else { some_cells() });
}

#[test]
fn twelve_replicas_with_the_default_strategy_lose_one_pod() {
    let _cluster = shared_cluster();
    try_cell(Shape(Strategy::Default, 12), Failure::Crash);
}

#[test]
fn a_strategy_that_stops_every_pod_at_once_loses_one_pod() {
    let _cluster = shared_cluster();
    try_cells(2, [Strategy::Recreate, Strategy::AllAtOnce].map(|strategy| (Shape(strategy, 3), Failure::Crash)).into());
}

#[test]
fn five_replicas_with_no_readiness_probe_lose_one_pod() {
    let _cluster = shared_cluster();
    try_cell(Shape(Strategy::Default, 5), Failure::NoProbe);
}
