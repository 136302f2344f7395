//! Random writes, bad values, reverts and faults. `MODEL_SEEDS` and `MODEL_FIRST_SEED` choose the runs.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use super::Run;
use super::world::{BAD, HANGS};

fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[test]
fn the_rules_hold_at_every_step_and_a_good_value_always_arrives() {
    let first = setting("MODEL_FIRST_SEED", 0);
    let seeds = first..first + setting("MODEL_SEEDS", 100);
    let failed: Vec<_> = seeds.filter(|seed| catch_unwind(AssertUnwindSafe(|| run(*seed))).is_err()).take(5).collect();
    assert_eq!(failed, [0; 0], "run one again with MODEL_FIRST_SEED=N MODEL_SEEDS=1");
}

fn run(seed: u64) {
    let (mut run, mut random) = (Run::new(seed), fastrand::Rng::with_seed(!seed));
    for namespace in ["a", "b", "c"] {
        let objects = [(); 2].map(|()| run.world().add_object(namespace));
        for number in 0..random.usize(1..=3) {
            let kind = random.choice(["Deployment", "Deployment", "StatefulSet", "StatefulSet", "Job"]).unwrap();
            let uses = random.choice([&objects[..1], &objects[1..], &objects[..]]).unwrap();
            let mut world = run.world();
            let workload = world.add_workload(kind, &format!("{namespace}{number}"), uses);
            workload.is_guarded = random.u8(..10) == 0;
            workload.min_interval = Duration::from_secs(if random.u8(..6) == 0 { 30 } else { 0 });
        }
    }
    run.seconds(3);
    (run.crashes, run.world.get_mut().fault_rate) = (random.bool(), random.choice([0, 8, 40]).unwrap());
    for _ in 0..12 {
        // With so few good values, many a write is a revert.
        let value = random.choice([BAD, BAD, HANGS, 2, 2, 2, 3, 4]).unwrap();
        let object = random.usize(..6);
        if run.world().objects[object].value != value {
            run.world().write(object, value);
        }
        run.seconds(random.choice([0, 1, 3, 8, 15, 30]).unwrap());
    }

    run.world().fault_rate = 0;
    for object in 0..6 {
        if run.world().objects[object].value <= HANGS {
            run.world().write(object, random.u32(2..5));
        }
    }
    let is_done = |run: &Run| run.is_current() && run.world().records.values().all(|it| !it.is_going());
    let done = (0..200).any(|_| {
        run.seconds(5);
        is_done(&run)
    });
    assert!(done, "a change was missed:\n{}", run.world().describe());
    let current: Vec<_> = run.world().workloads.iter().map(|it| !it.is_guarded).collect();
    let rollouts = |run: &Run| Vec::from_iter(run.rollouts().into_iter().zip(&current).filter(|(_, it)| **it));
    let before = rollouts(&run);
    run.seconds(20);
    assert_eq!(rollouts(&run), before, "a rollout with no change");
}
