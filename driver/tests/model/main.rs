//! Drives the real cache, volumes and store through random steps, and checks the guarantees after each.
//!
//! The clock is paused and the API server is in memory; the mounts are real, so this needs root. `MODEL_SEEDS` is the
//! number of seeds, and `MODEL_FIRST_SEED` the first. A seed fixes the steps, but not the order of the driver's tasks.

#[path = "../support/api.rs"]
#[expect(dead_code, reason = "the unit tests use the rest")]
mod api;
mod pod;
#[path = "../support/mod.rs"]
mod support;

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use downward_csi_driver::budget::Holder;
use downward_csi_driver::cluster::{Endpoint, OwnToken};
use downward_csi_driver::limits::Limits;
use downward_csi_driver::request::{Call, Policy, Refresh};
use downward_csi_driver::store::SwapMethod;
use downward_csi_driver::volumes::{Config, Error, Volumes};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use self::api::{Account, DRIVER_TOKEN, Key, NODE, Role, Server, World};
use self::pod::{MARKER, OBJECTS, Pod};
use self::support::{KUBELET_DIR, setting};

const STEPS: usize = 50;
const MAX_PODS: usize = 5;
const ACCOUNTS: [(&str, &str); 3] = [("red", "web"), ("red", "job"), ("blue", "web")];
/// Longer than any poll or back-off.
const SETTLE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, Debug)]
enum Step {
    Publish,
    Republish,
    Unpublish,
    RestartContainer,
    Update,
    /// A write that leaves the data as it is.
    Touch,
    Delete,
    Relabel,
    ChangeRole,
    ExpireToken,
    BreakWatches,
    StallWatches,
    ToggleOutage,
    RestartDriver,
    Settle,
}

const WEIGHTS: [(Step, usize); 15] = [
    (Step::Publish, 8),
    (Step::Republish, 4),
    (Step::Unpublish, 3),
    (Step::RestartContainer, 3),
    (Step::Update, 12),
    (Step::Touch, 2),
    (Step::Delete, 2),
    (Step::Relabel, 2),
    (Step::ChangeRole, 3),
    (Step::ExpireToken, 1),
    (Step::BreakWatches, 2),
    (Step::StallWatches, 1),
    (Step::ToggleOutage, 1),
    (Step::RestartDriver, 1),
    (Step::Settle, 4),
];

struct Model {
    world: Arc<Mutex<World>>,
    pods: Vec<Pod>,
    /// The publishes under way, each with whether its volume was mounted when it began.
    calls: Vec<(JoinHandle<Result<(), Error>>, bool)>,
    /// Apart from the generator that the driver draws on, so that the steps depend on the seed alone.
    random: fastrand::Rng,
    run: usize,
    done: Vec<Step>,
}

impl Model {
    fn new(seed: u64) -> Self {
        let mut world = World::default();
        world.set_zone("first");
        for (namespace, name) in ACCOUNTS {
            world.roles.insert((namespace.to_owned(), name.to_owned()), Role::Full);
            OBJECTS.iter().for_each(|(resource, name)| world.put(&Key::new(resource, namespace, name), "first", "1"));
        }
        let (world, random) = (Arc::new(Mutex::new(world)), fastrand::Rng::with_seed(seed));
        Self { world, pods: Vec::new(), calls: Vec::new(), random, run: 0, done: Vec::new() }
    }

    /// One life of the driver. Says whether the steps are over.
    async fn run_driver(&mut self) -> bool {
        let swap = self.random.bool().then_some(SwapMethod::Tuck);
        let policy = Policy { limits: Limits::DEFAULT, labels: Default::default() };
        let config = Config { node_name: NODE.to_owned(), policy, store: support::config(swap) };
        let endpoint =
            Endpoint { transport: Arc::new(Server(self.world.clone())), token: OwnToken::Fixed(DRIVER_TOKEN.into()) };
        let volumes = Volumes::start(config, endpoint).await.expect("start the driver");
        self.check();
        self.run += 1;
        self.calls.clear();

        let steps: Vec<_> = WEIGHTS.iter().flat_map(|(step, weight)| std::iter::repeat_n(*step, *weight)).collect();
        while self.done.len() < STEPS {
            let step = *self.pick(&steps);
            self.done.push(step);
            match step {
                Step::RestartDriver => return false,
                Step::Settle => self.settle(&volumes).await,
                Step::Unpublish if !self.pods.is_empty() => self.unpublish(&volumes).await,
                _ => self.apply(step, &volumes),
            }
            sleep(Duration::from_millis(*self.pick(&[0, 3, 10, 30, 200, 3000]))).await;
            self.check();
            self.check_calls().await;
        }
        self.settle(&volumes).await;
        self.finish(&volumes).await;
        true
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.random.usize(..items.len())]
    }

    fn apply(&mut self, step: Step, volumes: &Arc<Volumes>) {
        let (namespace, name) = self.pick(&ACCOUNTS);
        let account: Account = (namespace.to_string(), name.to_string());
        let (resource, name) = self.pick(&OBJECTS);
        let key = Key::new(resource, namespace, name);
        let (set, role) =
            (*self.pick(&["1", "1", "1", "2", ""]), *self.pick(&[Role::Full, Role::GetOnly, Role::Revoked]));
        let (rarely, pod) = (self.random.u8(..6) == 0, self.random.usize(..MAX_PODS));
        let pod = pod.checked_rem(self.pods.len());
        let world = self.world.clone();
        let world = &mut *world.lock();
        let value = if rarely { "first".to_owned() } else { format!("{MARKER}-{}", world.version) };
        match (step, pod) {
            (Step::Publish, _) if self.pods.len() < MAX_PODS => {
                self.pods.push(Pod::create(world, account, &mut self.random));
                self.publish(volumes, self.pods.len() - 1);
            }
            (Step::Republish, Some(pod)) => self.publish(volumes, pod),
            (Step::RestartContainer, Some(pod)) => self.pods[pod].restart_container(),
            (Step::ExpireToken, Some(pod)) => {
                world.tokens.remove(&self.pods[pod].token);
                self.pods[pod].renew_token(world);
            }
            (Step::Update, _) => world.put(&key, &value, set),
            (Step::Touch, _) => {
                let value = world.current(&key).and_then(|write| write.value.clone()).unwrap_or(value);
                world.put(&key, &value, set);
            }
            (Step::Delete, _) => world.delete(&key),
            (Step::Relabel, _) => world.set_zone(&format!("zone-{}", world.version)),
            (Step::ChangeRole, _) => drop(world.roles.insert(account, role)),
            (Step::BreakWatches, _) => world.break_watches(set != "1"),
            (Step::StallWatches, _) => world.stall_watches(),
            (Step::ToggleOutage, _) => {
                world.down = !world.down;
                world.break_watches(true);
            }
            _ => {}
        }
    }

    fn publish(&mut self, volumes: &Arc<Volumes>, pod: usize) {
        let pod = &self.pods[pod];
        let (volumes, context, target) = (volumes.clone(), pod.context(), pod.target.path().display().to_string());
        let call = tokio::spawn(async move {
            let call = Call { context: &context, secrets: &Default::default(), read_only: true, mount_group: "" };
            volumes.publish(&target, &call, Instant::now() + Duration::from_secs(110)).await
        });
        self.calls.push((call, pod.view.is_some()));
    }

    async fn unpublish(&mut self, volumes: &Arc<Volumes>) {
        // Kubelet does not unpublish a volume ahead of a publish that it sent earlier.
        sleep(Duration::from_millis(1)).await;
        let mut pod = self.pods.swap_remove(self.random.usize(..self.pods.len()));
        pod.stop_containers();
        volumes.unpublish(&pod.target.path().display().to_string()).await.expect("unpublish");
        assert!(!pod.target.path().exists(), "the target of {} is left", pod.uid);
        let mut world = self.world.lock();
        world.tokens.remove(&pod.token);
        world.delete(&Key::new("pods", "", &pod.uid));
    }

    /// Ends every fault that passes by itself, republishes as kubelet does, and waits.
    async fn settle(&mut self, volumes: &Arc<Volumes>) {
        self.world.lock().down = false;
        self.world.lock().end_stalls();
        (0..self.pods.len()).for_each(|pod| self.publish(volumes, pod));
        sleep(SETTLE).await;
        self.check();
        let world = self.world.lock();
        self.pods.iter_mut().for_each(|pod| pod.check_settled(&world));

        let watched = world.watched();
        assert_eq!(
            watched.iter().collect::<HashSet<_>>().len(),
            watched.len(),
            "shared: two watches among {watched:?}"
        );
        for key in watched {
            assert!(self.pods.iter().any(|pod| pod.objects.contains_key(key)), "no pod needs the watch of {key:?}");
        }
    }

    fn check(&mut self) {
        let world = self.world.lock();
        let mut inodes = BTreeMap::new();
        for pod in &mut self.pods {
            pod.check(&world, self.run);
            let Some(view) = pod.view.as_ref().filter(|_| pod.refresh != Refresh::Live) else { continue };
            let data: Vec<_> = view.values.iter().filter(|(key, _)| pod.objects.contains_key(key)).collect();
            let first = *inodes.entry((pod.view_run, data)).or_insert(&view.inodes);
            assert_eq!(*first, view.inodes, "shared: {} has its own copy", pod.uid);
        }
    }

    async fn check_calls(&mut self) {
        for (call, was_mounted) in self.calls.extract_if(.., |(call, _)| call.is_finished()).collect::<Vec<_>>() {
            match call.await.expect("a publish that does not panic") {
                Ok(()) => {}
                Err(Error::Unavailable(cause)) if !was_mounted => {
                    assert!(!cause.contains(MARKER), "contained: {cause}")
                }
                Err(error) => panic!("a publish failed: {error}"),
            }
        }
    }

    async fn finish(&mut self, volumes: &Arc<Volumes>) {
        while !self.pods.is_empty() {
            self.unpublish(volumes).await;
        }
        // The kernel reports a freed tmpfs in real time.
        let deadline = std::time::Instant::now() + Duration::from_secs(60);
        while [Holder::Cache, Holder::Tmpfs].iter().any(|holder| volumes.budget().held(*holder) > 0) {
            assert!(std::time::Instant::now() < deadline, "memory is still held");
            sleep(Duration::from_millis(1)).await;
        }
        sleep(Duration::from_secs(1)).await;
        self.check_calls().await;
        let world = self.world.lock();
        assert_eq!((world.watched(), volumes.report().volumes.len()), (Vec::new(), 0));
        assert_eq!([KUBELET_DIR, "/run/work"].map(|path| support::mount_points(path).len()), [1, 1]);
        assert!(!world.events.iter().any(|event| event.contains(MARKER)), "contained: {:?}", world.events);
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("after the steps {:?}", self.done);
        }
    }
}

fn run_seed(seed: u64) {
    support::enter_host();
    fastrand::seed(seed);
    let mut model = Model::new(seed);
    // Dropping a runtime ends its tasks wherever they are, as a kill would.
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    while !runtime().expect("a runtime").block_on(model.run_driver()) {}
}

#[test]
fn the_guarantees_hold_after_every_random_step() {
    let first = setting("MODEL_FIRST_SEED", 0);
    let (next, end) = (AtomicU64::new(first), first + setting("MODEL_SEEDS", 100));
    let seeds = || std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)).take_while(|seed| *seed < end);
    let fails = |seed: &u64| {
        let seed = *seed;
        thread::Builder::new().name(format!("seed {seed}")).spawn(move || run_seed(seed)).unwrap().join().is_err()
    };
    // A seed spends much of its time waiting for the kernel to unmount.
    let failed: Vec<u64> = thread::scope(|scope| {
        let workers = [(); 4].map(|()| scope.spawn(|| seeds().find(fails)));
        workers.into_iter().filter_map(|worker| worker.join().unwrap()).collect()
    });
    assert_eq!(failed, [0; 0], "run one again with MODEL_FIRST_SEED=N MODEL_SEEDS=1");
}
