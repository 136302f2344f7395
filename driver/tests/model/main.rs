//! Drives the real cache, volumes and store through random steps, and checks the guarantees after each step.
//!
//! The clock is paused and the API server is in memory. The mounts are real, so this test needs root. `MODEL_SEEDS` is
//! the number of seeds to run, and `MODEL_FIRST_SEED` is the first seed. A seed determines the steps, but not the order
//! in which the driver's tasks run.

#[path = "../support/api.rs"]
#[expect(dead_code, reason = "the unit tests use the rest")]
mod api;
mod pod;
#[path = "../support/mod.rs"]
mod support;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use downward_csi_driver::budget::Holder;
use downward_csi_driver::kube::{Endpoint, NodeIdentity, OwnToken};
use downward_csi_driver::node::{Config, Volumes};
use downward_csi_driver::store::SwapMethod;
use downward_csi_driver::volumes::Error;
use downward_csi_model::call::{Call, Target};
use downward_csi_model::limits::Limits;
use downward_csi_model::policy::Policy;
use downward_csi_model::protocol::Reason;
use downward_csi_model::spec::{KUBELET_PREFIX, Refresh};
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use self::api::{Account, DRIVER_TOKEN, Key, NODE, OwnerFault, Role, Server, World};
use self::pod::{MARKER, OBJECTS, Pod};
use self::support::{KUBELET_DIR, setting};

const STEPS: usize = 50;
const MAX_PODS: usize = 5;
const ACCOUNTS: [(&str, &str); 3] = [("red", "web"), ("red", "job"), ("blue", "web")];
/// How long the driver gets to settle. This is longer than any poll interval or back-off.
const SETTLE: Duration = Duration::from_secs(90);
/// The namespace memory limit that one seed in four uses. It has room for two or three of the model's volumes.
const TIGHT: u64 = 200 << 10;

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
    /// Restores etcd to an earlier version.
    Restore,
    ChangeOwnerFault,
    /// One namespace floods the read queue, and the API server answers its requests slowly.
    SlowNamespace,
    RestartDriver,
    Settle,
}

const WEIGHTS: [(Step, usize); 18] = [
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
    (Step::Restore, 1),
    (Step::ChangeOwnerFault, 2),
    (Step::SlowNamespace, 1),
    (Step::RestartDriver, 2),
    (Step::Settle, 4),
];

type Publishing = JoinHandle<Result<(), Error>>;

struct Model {
    world: Arc<Mutex<World>>,
    pods: Vec<Pod>,
    /// The publishes in progress, each with whether its volume was already mounted when it began.
    calls: Vec<(Publishing, bool)>,
    /// The generator of the steps. It is separate from the driver's generator, so that the steps depend only on the
    /// seed.
    random: fastrand::Rng,
    is_tight: bool,
    /// The shape of the last pod created. One new pod in three has the same shape.
    shape: u64,
    identity: NodeIdentity,
    /// The first version at which every object exists, and so the earliest version that can be restored.
    first_version: u64,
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
        let first_version = world.version;
        let (world, random) = (Arc::new(Mutex::new(world)), fastrand::Rng::with_seed(seed));
        Self {
            world,
            pods: Vec::new(),
            calls: Vec::new(),
            random,
            shape: seed,
            is_tight: seed % 4 == 3,
            identity: [NodeIdentity::Off, NodeIdentity::On, NodeIdentity::Transition][seed as usize % 3],
            first_version,
            run: 0,
            done: Vec::new(),
        }
    }

    /// Runs the driver from one start until it is killed or the steps run out. Returns true if no steps are left.
    async fn run_driver(&mut self) -> bool {
        // The time of the restore was on the previous run's clock.
        self.world.lock().restored_at = None;
        let swap = self.random.bool().then_some(SwapMethod::Tuck);
        let limits = if self.is_tight { Limits { namespace_bytes: TIGHT, ..Limits::DEFAULT } } else { Limits::DEFAULT };
        let policy = Policy { limits, ..Policy::default() };
        let config = Config {
            node_name: NODE.to_owned(),
            policy,
            store: support::config(swap),
            history_dir: None,
            runtime_socket: None,
            conditions: false,
        };
        let endpoint =
            Endpoint { transport: Arc::new(Server(self.world.clone())), token: OwnToken::Fixed(DRIVER_TOKEN.into()) };
        let volumes = Volumes::start(config, endpoint, self.identity).await.expect("start the driver");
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
                Step::SlowNamespace if !self.is_tight => self.crowd_out(&volumes).await,
                Step::Unpublish if !self.pods.is_empty() => self.unpublish(&volumes).await,
                _ => self.apply(step, &volumes),
            }
            sleep(Duration::from_millis(*self.pick(&[0, 3, 10, 30, 200, 3000]))).await;
            self.check();
            self.check_memory(&volumes);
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
        let value = if rarely { "first".to_owned() } else { format!("{MARKER}-{}", world.serial()) };
        match (step, pod) {
            (Step::Publish, _) if self.pods.len() < MAX_PODS => {
                if self.random.u8(..3) > 0 {
                    self.shape = self.random.u64(..);
                }
                self.pods.push(Pod::create(world, account, self.identity, self.shape));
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
            (Step::Relabel, _) => world.set_zone(&format!("zone-{}", world.serial())),
            (Step::ChangeRole, _) => drop(world.roles.insert(account, role)),
            (Step::BreakWatches, _) => world.break_watches(set != "1"),
            (Step::StallWatches, _) => world.stall_watches(),
            (Step::Restore, _) => world.restore(self.random.u64(self.first_version..=world.version)),
            (Step::ChangeOwnerFault, _) => {
                world.owner_fault = *self.pick(&[None, Some(OwnerFault::Forbidden), Some(OwnerFault::Unserved)]);
            }
            (Step::ToggleOutage, _) => {
                world.down = !world.down;
                world.break_watches(true);
            }
            _ => {}
        }
    }

    fn publish(&mut self, volumes: &Arc<Volumes>, pod: usize) {
        let pod = &self.pods[pod];
        self.calls
            .push((tokio::spawn(publish(volumes.clone(), pod.target.clone(), pod.context())), pod.view.is_some()));
    }

    /// Checks guarantee 9: a pod in the namespace `blue` starts promptly while `red` has far more reads queued than can
    /// run at once.
    async fn crowd_out(&mut self, volumes: &Arc<Volumes>) {
        self.settle(volumes).await;
        let (_, flood) = self.start_stranger(volumes, "red", (0..64).map(|n| format!("s{n}? ")).collect());
        self.world.lock().slow = Some("red");
        sleep(Duration::from_secs(5)).await;
        let (call, neighbour) = self.start_stranger(volumes, "blue", "one?".to_owned());
        let answer = timeout(Duration::from_secs(5), call).await.expect("isolated: blue waits for red");
        answer.expect("a publish that does not panic").expect("publish");
        self.world.lock().slow = None;
        self.remove(volumes, flood).await;
        self.remove(volumes, neighbour).await;
    }

    /// Starts a publish for a pod whose files the model does not check.
    fn start_stranger(&mut self, volumes: &Arc<Volumes>, namespace: &str, secrets: String) -> (Publishing, Pod) {
        let mut world = self.world.lock();
        let account = (namespace.to_owned(), "stranger".to_owned());
        world.roles.insert(account.clone(), Role::GetOnly);
        let pod = Pod::create(&mut world, account, self.identity, self.shape);
        let mut context = pod.context();
        context.retain(|key, _| key.starts_with(KUBELET_PREFIX));
        context.insert("secrets".to_owned(), secrets);
        (tokio::spawn(publish(volumes.clone(), pod.target.clone(), context)), pod)
    }

    async fn unpublish(&mut self, volumes: &Arc<Volumes>) {
        // Kubelet's unpublish never overtakes a publish that it sent earlier.
        sleep(Duration::from_millis(1)).await;
        let pod = self.pods.swap_remove(self.random.usize(..self.pods.len()));
        self.remove(volumes, pod).await;
    }

    async fn remove(&mut self, volumes: &Arc<Volumes>, mut pod: Pod) {
        pod.stop_containers();
        volumes.unpublish(&pod.target.path().display().to_string()).await.expect("unpublish");
        assert!(!pod.target.path().exists(), "the target of {} is left", pod.uid);
        let mut world = self.world.lock();
        world.tokens.remove(&pod.token);
        world.delete(&Key::new("pods", "", &pod.uid));
    }

    /// Ends every transient fault, republishes the volumes as kubelet does, and waits for the driver to settle.
    async fn settle(&mut self, volumes: &Arc<Volumes>) {
        self.world.lock().down = false;
        self.world.lock().owner_fault = None;
        self.world.lock().end_stalls();
        if self.is_tight {
            self.pods.iter_mut().for_each(Pod::stop_containers);
        }
        (0..self.pods.len()).for_each(|pod| self.publish(volumes, pod));
        sleep(SETTLE).await;
        self.check();
        let world = self.world.lock();
        let reports = volumes.report().volumes;
        let namespaces: Vec<_> = self.pods.iter().map(|pod| pod.account.0.clone()).collect();
        for pod in &mut self.pods {
            // A volume that is blocked by the memory limit must report that, or must have been refused. Once no
            // container is left, a volume that is alone in its namespace must not be blocked by the limit at all.
            let report = reports.iter().find(|report| report.pod_uid == pod.uid);
            let says_so =
                report.is_none_or(|report| report.blocked.as_ref().is_some_and(|it| it.reason == Reason::Limit));
            let is_crowded = namespaces.iter().filter(|namespace| **namespace == pod.account.0).count() > 1;
            pod.check_settled(&world, self.is_tight && is_crowded && says_so);
        }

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
        let had = Vec::from_iter(self.pods.iter().map(Pod::present_objects));
        for pod in &mut self.pods {
            pod.check(&world, self.run);
            // At the limit a volume may move to a second pool for the same data.
            let Some(view) = pod.view.as_ref().filter(|_| pod.refresh != Refresh::Live && !self.is_tight) else {
                continue;
            };
            let data: Vec<_> = view.values.iter().filter(|(key, _)| pod.objects.contains_key(key)).collect();
            let first = *inodes.entry((pod.view_run, data)).or_insert(&view.inodes);
            assert_eq!(*first, view.inodes, "shared: {} has its own copy", pod.uid);
        }
        self.check_new_live_volumes(&had);
    }

    /// Checks that each new `live` volume shares the tmpfs of an equivalent volume, unless that volume still had an
    /// optional object that has been deleted. `had` lists the objects that each pod had at the last check.
    fn check_new_live_volumes(&self, had: &[Option<Vec<Key>>]) {
        let pods = || self.pods.iter().zip(had);
        for (new, _) in pods().filter(|(_, had)| had.is_none()) {
            let Some((group, device)) = new.live_group(self.identity) else { continue };
            let has = new.present_objects();
            let alike = pods().filter(|(other, had)| {
                other.uid != new.uid && other.present_objects() == has && (had.is_none() || **had == has)
            });
            let groups = alike.filter_map(|(other, _)| other.live_group(self.identity));
            let devices = Vec::from_iter(groups.filter(|(other, _)| *other == group).map(|(_, device)| device));
            assert!(devices.is_empty() || devices.contains(&device), "shared: {} has its own tmpfs", new.uid);
        }
    }

    /// Checks the memory in use. Each of the two namespaces may exceed its limit by one pool, and so holds at most
    /// twice its limit.
    fn check_memory(&self, volumes: &Volumes) {
        let held = volumes.budget().held(Holder::Cache) + volumes.budget().held(Holder::Tmpfs);
        assert!(!self.is_tight || held <= 4 * TIGHT, "isolated: {held} bytes are held");
    }

    async fn check_calls(&mut self) {
        for (call, was_mounted) in self.calls.extract_if(.., |(call, _)| call.is_finished()).collect::<Vec<_>>() {
            match call.await.expect("a publish that does not panic") {
                Ok(()) => {}
                Err(Error::Unavailable(cause)) if !was_mounted => {
                    assert!(!cause.contains(MARKER), "contained: {cause}")
                }
                Err(Error::Limit(_)) if self.is_tight && !was_mounted => {}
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

async fn publish(volumes: Arc<Volumes>, target: Target, context: HashMap<String, String>) -> Result<(), Error> {
    let call = Call { context: &context, secrets: &HashMap::new(), read_only: true, mount_group: "" };
    volumes.publish(&target.path().to_string_lossy(), &call, Instant::now() + Duration::from_secs(110)).await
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
