//! The controller's decisions, against a cluster in memory. Every run checks the rules of `Run::check` at each second.

mod cases;
mod seeded;
mod world;

use std::cell::{RefCell, RefMut};
use std::time::{Duration, Instant};

use downward_csi_model::change::Change;
use futures::FutureExt;
use jiff::Timestamp;

use self::world::{BAD, HANGS, Workload, World};
use super::cluster::{Behind, wanted_by};
use super::record::{Purpose, Record};
use super::state::{Engine, Now, Settings};

const SETTINGS: Settings = Settings { parallel: 2, timeout: Duration::from_secs(40) };

struct Run {
    world: RefCell<World>,
    engine: Engine,
    start: Instant,
    /// Whether the controller dies at each call that fails, and loses its memory.
    crashes: bool,
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut world = World::default();
        world.random = fastrand::Rng::with_seed(seed);
        Self { world: world.into(), engine: Engine::new(SETTINGS), start: Instant::now(), crashes: false }
    }

    fn world(&self) -> RefMut<'_, World> {
        self.world.borrow_mut()
    }

    fn seconds(&mut self, count: u64) {
        for _ in 0..count {
            self.world().tick();
            let behind = self.world().behind();
            self.pass(&behind);
        }
    }

    /// One pass of the controller, whose watch shows `behind`.
    fn pass(&mut self, behind: &[Behind]) {
        let faults = self.world().faults;
        let elapsed = Duration::from_secs(self.world().now);
        let now = Now { instant: self.start + elapsed, time: Timestamp::UNIX_EPOCH + elapsed };
        drop(self.engine.pass(&self.world, behind, now).now_or_never().unwrap());
        if self.crashes && self.world().faults > faults {
            self.engine = Engine::new(SETTINGS);
        }
        self.check();
    }

    /// How often the controller has changed each workload's template.
    fn rollouts(&self) -> Vec<usize> {
        self.world().workloads.iter().map(|workload| workload.stamped.len()).collect()
    }

    /// Whether every pod that can be rolled is ready, and has what the objects have.
    fn is_current(&self) -> bool {
        let world = self.world();
        let mut rollable = world.workloads.iter().filter(|it| !it.is_guarded && it.subject.resource().is_some());
        rollable.all(|it| it.is_rolled_out() && it.pods.iter().all(|pod| pod.lacks(&world.objects).next().is_none()))
    }

    fn check(&self) {
        let world = self.world();
        assert!(!world.has_lost_a_good_pod, "only a StatefulSet's pod that is unready and behind may be deleted");
        let going = || world.records.values().filter(|it| it.is_going() && it.purpose != Purpose::Revert);
        assert!(going().count() <= SETTINGS.parallel, "too many rollouts at a time");
        for workload in world.workloads.iter().filter(|it| it.stamped.last().is_some_and(|(_, at)| *at == world.now)) {
            let record = &world.records[&workload.subject.owner.uid];
            assert!(workload.subject.resource().is_some(), "a Job was touched");
            if record.purpose != Purpose::Revert {
                check_start(&world, workload, record);
            }
        }
    }
}

/// The rules for a rollout that has just begun.
fn check_start(world: &World, workload: &Workload, record: &Record) {
    let name = &workload.subject;
    // After a fault the controller finishes what it had decided, however things have moved on.
    if record.started.as_second() as u64 == world.now {
        assert!(workload.pods.iter().any(|pod| pod.member.behind().is_some()), "{name} was rolled for nothing");
    }
    let repeats = workload.stamped.iter().filter(|(stamp, _)| *stamp == workload.stamp).count() - 1;
    // Only if the controller cannot know whether its change was stored, and then undone.
    assert!(repeats <= if workload.is_guarded { world.faults } else { 0 }, "{name} was rolled twice for the same");

    let change = Change::parse(workload.stamp.as_ref().unwrap());
    for other in world.workloads.iter().filter(|it| it.subject.namespace == name.namespace && it.subject != *name) {
        let Some(own) = world.records.get(&other.subject.owner.uid).filter(|it| it.purpose != Purpose::Revert) else {
            continue;
        };
        assert!(!own.is_going(), "{name} and {} are rolled at the same time", other.subject);
        let new = || other.pods.iter().filter(|pod| pod.member.stamp == other.stamp && other.stamp.is_some());
        let has_failed = new().any(|pod| pod.has(BAD) || pod.has(HANGS)) && own.is_halted();
        let wanted = wanted_by(workload.pods.iter().map(|pod| &pod.member));
        let shares = wanted.iter().any(|item| own.change.covers(item) && change.covers(item));
        assert!(
            !(has_failed && shares) || record.started.as_second() as u64 != world.now,
            "{name} got a halted change: {record:?}, after {own:?}"
        );
    }
}
