//! Runs random workloads under random writes, reverts, scaling, undoing, unrelated faults, dead nodes, late kubelets
//! and controller crashes.
//!
//! `MODEL_SEEDS` sets how many seeds are run, and `MODEL_FIRST_SEED` the first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;

use super::pods::Value;
use super::*;
use crate::plan::MinReady;

const SECRETS: [&str; 2] = [DB, "other"];

/// Checks the guarantee that a bad value costs at most one healthy pod. It looks only at the pods and at the user's
/// actions, and never at the engine's state.
#[derive(Default)]
struct Referee {
    /// For each Secret, the workload that has lost a healthy pod to it and has not recovered the pod, and the time of
    /// the loss.
    debts: BTreeMap<&'static str, (usize, u64)>,
    /// The workloads to which the guarantee currently does not apply, for a reason that `docs/reference/rollouts.md`
    /// lists.
    excused: BTreeSet<usize>,
    /// The user's actions, which are printed if the test fails.
    log: Vec<String>,
    tally: Tally,
}

#[derive(Debug, Default)]
struct Tally {
    bad_values: u32,
    losses: u32,
    excused_losses: u32,
    halts: u32,
}

impl Referee {
    fn check(&mut self, cluster: &Cluster) -> Result<(), String> {
        for (index, secrets) in &cluster.new_losses {
            let app = &cluster.apps[*index];
            if self.excused.contains(index) {
                self.tally.excused_losses += 1;
                continue;
            }
            self.tally.losses += 1;
            if app.limits().1 == 0 && !app.is_by_eviction && app.min_ready != MinReady::Owned(Duration::ZERO) {
                return Err(format!("{} surges, and has lost a pod at {}", app.name, cluster.now));
            }
            let free = secrets.iter().find(|secret| !self.debts.contains_key(*secret));
            self.debts.insert(
                free.ok_or(format!("{} has lost a second pod at {}", app.name, cluster.now))?,
                (*index, cluster.now),
            );
        }
        self.debts.retain(|secret, (index, since)| {
            let app = &cluster.apps[*index];
            let on_dead_nodes = app.pods.iter().filter(|pod| cluster.down_nodes.contains(&pod.node)).count() as u32;
            let has_replacement = app.live().any(|pod| pod.is_healthy() && pod.created >= *since);
            let is_bad = cluster.secrets[secret].0.fault_in(&app.name).is_some();
            app.healthy() + on_dead_nodes < app.replicas || (is_bad && !has_replacement)
        });
        self.excused.retain(|index| {
            cluster.apps[*index].is_updating() || cluster.apps[*index].healthy() < cluster.apps[*index].replicas
        });
        Ok(())
    }

    /// Records a write. A value that is written after a workload's trial, while Kubernetes replaces its other pods,
    /// gets no trial on that workload.
    fn note_write(&mut self, cluster: &Cluster) {
        let is_past_trial = |app: &App| app.is_updating() && app.min_ready != MinReady::SetByEngine;
        self.excused.extend((0..cluster.apps.len()).filter(|index| is_past_trial(&cluster.apps[*index])));
    }

    /// Records that the user undid or scaled a workload, which makes Kubernetes replace pods without a trial.
    fn note_command(&mut self, cluster: &Cluster, index: usize) {
        self.excused.insert(index);
        self.forgive(cluster, index);
    }

    /// Cancels a workload's lost pod, unless the Secret is halted. Until a new pod has failed, nothing shows that the
    /// value is bad, so a pod that the workload no longer needs by then does not count as lost.
    fn forgive(&mut self, cluster: &Cluster, index: usize) {
        self.debts.retain(|secret, (debtor, _)| *debtor != index || cluster.phase(secret) == Some(Phase::Halted));
    }
}

fn random_app(index: usize, random: &mut Rng) -> App {
    let shape = random.choice(SHAPES).unwrap();
    let mut app = App::new(&format!("app{index}"), shape, random.choice([1, 1, 2, 3, 4, 12]).unwrap());
    app.uses = random.choice([&SECRETS[..1], &SECRETS[..1], &SECRETS[1..], &SECRETS[..]]).unwrap().to_vec();
    (app.is_pinned, app.has_liveness_probe) = (random.bool(), random.u8(..4) == 0);
    (app.startup, app.grace) = (random.choice([1, 2, 5, 90]).unwrap(), random.choice([1, 2, 30, 100]).unwrap());
    app.is_by_eviction = random.u8(..6) == 0;
    if let Some(seconds) = random.choice([None, None, None, None, Some(0), Some(60)]).unwrap() {
        (app.min_ready, app.min_ready_seconds) = (MinReady::Owned(Duration::from_secs(seconds)), seconds);
    }
    app
}

fn step(cluster: &mut Cluster, referee: &mut Referee, written: &mut Vec<(&'static str, Value)>, random: &mut Rng) {
    let (secret, index) = (random.choice([DB, DB, "other"]).unwrap(), random.usize(..cluster.apps.len()));
    let what = match random.u8(..16) {
        0..=7 => {
            let fault = random.choice(FAULTS).filter(|_| random.u8(..3) > 0);
            let spares = cluster.apps.iter().filter(|_| random.u8(..5) == 0).map(|app| app.name.clone()).collect();
            let value = Value { id: 1000 + referee.log.len() as u32, fault, spares };
            referee.tally.bad_values += u32::from(fault.is_some());
            referee.note_write(cluster);
            written.push((secret, cluster.put(secret, value.clone())));
            format!("write {secret} {value:?}")
        }
        8..=9 => {
            let Some((secret, value)) = written.pop() else { return };
            referee.note_write(cluster);
            let replaced = cluster.put(secret, value.clone());
            written.extend(random.bool().then_some((secret, replaced)));
            format!("put back {secret} {value:?}")
        }
        10 => {
            let replicas = random.choice([0, 0, 1, 3, 5]).unwrap();
            cluster.apps[index].scale(replicas);
            referee.note_command(cluster, index);
            format!("scale app{index} to {replicas}")
        }
        11 => {
            cluster.apps[index].undo();
            referee.note_command(cluster, index);
            format!("undo app{index}")
        }
        12 => {
            let program = Sickness::Program(random.choice(FAULTS).unwrap());
            let sickness = random.choice([program, Sickness::Unschedulable, Sickness::Quota, Sickness::Refuses]);
            let app = &mut cluster.apps[index];
            app.sickness = sickness.filter(|_| app.sickness.is_none());
            // Make the oldest container exit, so that the program's fault is visible before any rollout.
            let oldest = app.pods.iter_mut().find(|pod| pod.is_ready && sickness == Some(program));
            oldest.into_iter().for_each(|pod| pod.exits_at = Some(0));
            format!("app{index} is {:?}", app.sickness)
        }
        13 => {
            let node = random.u32(..4);
            cluster.down_nodes = [node].into_iter().filter(|_| cluster.down_nodes.is_empty()).collect();
            let agents =
                (0..cluster.apps.len()).filter(|it| matches!(cluster.apps[*it].shape, Shape::DaemonSet { .. }));
            agents.for_each(|index| referee.forgive(cluster, index));
            format!("the dead nodes are {:?}", cluster.down_nodes)
        }
        _ => {
            cluster.is_controller_down_until = cluster.now + random.u64(1..120);
            format!("the controller is down until {}", cluster.is_controller_down_until)
        }
    };
    referee.log.push(format!("{:6} {what}\n", cluster.now));
}

/// Occasionally stops kubelet's reports for up to 50 s, which is the longest time for which Kubernetes still considers
/// the node to be up.
fn delay_kubelet(cluster: &mut Cluster, referee: &mut Referee, random: &mut Rng) {
    // A `minReadySeconds` that the workload's author set has no margin for such a delay.
    let has_no_margin =
        |app: &App| app.limits().1 == 0 && matches!(app.min_ready, MinReady::Owned(own) if !own.is_zero());
    if cluster.now > cluster.is_kubelet_late_until && random.u8(..12) == 0 && !cluster.apps.iter().any(has_no_margin) {
        cluster.is_kubelet_late_until = cluster.now + random.u64(5..50);
        referee.log.push(format!("{:6} kubelet is late until {}\n", cluster.now, cluster.is_kubelet_late_until));
    }
}

fn is_well(cluster: &Cluster, app: &App) -> bool {
    let has_dead_node = match app.shape {
        Shape::DaemonSet { .. } => cluster.down_nodes.iter().any(|node| *node < app.replicas),
        _ => app.pods.iter().any(|pod| cluster.down_nodes.contains(&pod.node)),
    };
    // A rollout replaces a pod that is running and unready only if that rollout created the pod.
    let hangs = app.live().any(|pod| pod.fault == Some(Fault::NeverReady));
    app.sickness.is_none() && app.replicas > 0 && !has_dead_node && !hangs
}

/// Takes the only action that the manual asks of a user: skips an unhealthy workload that holds up the others.
fn help(cluster: &mut Cluster, referee: &mut Referee) {
    for secret in SECRETS {
        let Some(status) = cluster.status(secret) else { continue };
        let is_blocking = |app: &&App| {
            let own = status.workloads.iter().find(|it| it.name == app.full_name());
            let is_missed =
                status.workloads.iter().any(|it| it.reason.starts_with(&format!("{} is stuck, and", app.full_name())));
            let has_failed = status.phase == Phase::Halted && status.message.contains(&app.full_name());
            let asks_for_resume = own.is_some_and(|it| it.reason.contains("downward-csi resume"));
            ((is_missed || has_failed) && !is_well(cluster, app)) || asks_for_resume
        };
        let (well, sick): (Vec<_>, Vec<_>) =
            cluster.apps.iter().filter(is_blocking).partition(|app| is_well(cluster, app));
        if well.len() + sick.len() > 0 {
            let skip = Vec::from_iter(sick.iter().map(|app| app.full_name()));
            referee.log.push(format!("{:6} resume {secret}, and skip {skip:?}\n", cluster.now));
            cluster.steer(secret, false, Some(&Vec::from_iter(skip.iter().map(String::as_str))));
        }
    }
}

fn run(seed: u64) -> Tally {
    let random = &mut Rng::with_seed(seed);
    let apps = Vec::from_iter((0..random.usize(1..=4)).map(|index| random_app(index, random)));
    let mut cluster = Cluster::new(vec![World::new(apps.clone())]);
    cluster.do_pods_lag = random.choice([None, Some(true), Some(false)]).unwrap();
    cluster.chaos = random.bool().then(|| random.fork());
    let (mut referee, mut written) = (Referee::default(), Vec::new());
    let fail = |cluster: &Cluster, referee: &Referee, why: String| -> ! {
        let apps = apps.iter().map(|app| {
            let App { name, shape, replicas, uses, is_pinned, startup, grace, min_ready, is_by_eviction, .. } = app;
            format!(
                "{name}: {replicas} of {shape:?}, {uses:?}, {min_ready:?}, {:?}\n",
                (is_pinned, is_by_eviction, startup, grace)
            )
        });
        panic!("seed {seed}: {why}\n{}{}{}", String::from_iter(apps), referee.log.concat(), cluster.describe())
    };
    let mut lateness = seed.is_multiple_of(4).then(|| Rng::with_seed(!seed));
    for _ in 0..random.usize(1..10) {
        step(&mut cluster, &mut referee, &mut written, random);
        let seconds = random.choice([1, 3, 8, 20, 45, 120, 400, 900]).unwrap();
        cluster.run_until(seconds, |cluster| {
            lateness.iter_mut().for_each(|random| delay_kubelet(cluster, &mut referee, random));
            referee.check(cluster).map_err(|why| fail(cluster, &referee, why)).is_err()
        });
    }
    referee.tally.halts = cluster.told(Reason::RolloutHalted).len() as u32;

    referee.log.push(format!("{:6} write good values\n", cluster.now));
    SECRETS.into_iter().for_each(|secret| _ = cluster.write(secret, None));
    let lagging = |cluster: &Cluster| {
        cluster.apps.iter().find(|app| is_well(cluster, app) && !cluster.is_current(app)).map(|app| app.name.clone())
    };
    for _ in 0..8 {
        if cluster.run_until(LONG * 2, |cluster| lagging(cluster).is_none()) {
            return referee.tally;
        }
        help(&mut cluster, &mut referee);
    }
    fail(&cluster, &referee, format!("{:?} never gets the good value", lagging(&cluster)))
}

#[test]
fn a_bad_value_costs_at_most_one_healthy_pod_and_every_healthy_workload_gets_a_good_one() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse::<u64>().unwrap());
    let (first, count) = (number("MODEL_FIRST_SEED", 0), number("MODEL_SEEDS", 100));
    let lane = |lane: u64| {
        let seeds = (first + lane..first + count).step_by(2);
        Vec::from_iter(seeds.map(|seed| std::panic::catch_unwind(|| run(seed)).map_err(|_| seed)))
    };
    let results = std::thread::scope(|scope| {
        let lanes = [0, 1].map(|index| scope.spawn(move || lane(index)));
        Vec::from_iter(lanes.into_iter().flat_map(|lane| lane.join().unwrap()))
    });
    let failed = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err()));
    assert!(failed.is_empty(), "these seeds have failed: {failed:?}");
    let tallies = Vec::from_iter(results.into_iter().flatten());
    let sum = |part: fn(&Tally) -> u32| tallies.iter().map(part).sum();
    let total = Tally {
        bad_values: sum(|it| it.bad_values),
        losses: sum(|it| it.losses),
        excused_losses: sum(|it| it.excused_losses),
        halts: sum(|it| it.halts),
    };
    println!("{count} seeds: {total:?}");
    // Check that enough seeds lose a pod and halt a Secret, or the guarantee would hardly be tested.
    assert!(count < 100 || (u64::from(total.losses) > count / 5 && u64::from(total.halts) > count / 5), "{total:?}");
}
