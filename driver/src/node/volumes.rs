//! The entry point for kubelet's calls and for queries about the node's volumes.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use downward_csi_model::call::{Call, Target};
use downward_csi_model::protocol::{Answer, Question};
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot, watch};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::config::Config;
use super::{abandoned, resume};
use crate::budget::Budget;
use crate::cluster::Cluster;
use crate::containers::{Processes, Runtime, Scanner};
use crate::context::{Context, FILE_WORK};
use crate::holders::{inspect, observer, query};
use crate::kube::{Endpoint, NodeIdentity};
use crate::metrics::Metrics;
use crate::notify::{annotations, behind, conditions, unready};
use crate::reservations::Reservations;
use crate::store::{self, Histories, Inherited, PodDirectories, Store, Usage};
use crate::turns::Threads;
use crate::volumes::{Error, Message, Registry, Reply, Report, Request, State, Worker};

/// All the volumes of one node.
pub struct Volumes {
    kubelet_dir: PathBuf,
    pub(super) context: Arc<Context>,
    registry: Arc<Mutex<Registry>>,
    _tasks: Vec<AbortOnDropHandle<()>>,
}

impl Volumes {
    /// The maximum number of the runtime's blocking threads that the volumes use.
    pub const THREADS: usize = FILE_WORK.total;

    /// Finishes any interrupted swap, and starts to watch the node. It needs no answer from the API server.
    pub async fn start(config: Config, endpoint: Endpoint, identity: NodeIdentity) -> Result<Arc<Self>, store::Error> {
        let Config { node_name, policy, store: store_config, history_dir, runtime_socket, conditions } = config;
        let budget = Budget::new(policy.limits);
        let metrics = Metrics::default();
        let kubelet_dir = store_config.kubelet_dir.clone();
        let cluster = Cluster::start(endpoint, &node_name, identity, &policy, budget.clone(), &metrics);
        let counts = (budget.clone(), metrics.clone());
        let threads = Threads::new(FILE_WORK);
        let (store, inherited) = threads.run("", move || Store::open(&store_config, counts.0, &counts.1)).await?;
        tracing::info!(volumes = inherited.len(), swap = ?store.swap_method(), "opened the store");
        let histories = threads.run("", move || Histories::open(history_dir.as_deref())).await;

        let context = Context {
            policy,
            cluster,
            storage: store.clone(),
            threads,
            budget,
            metrics,
            gathers: Mutex::new(0),
            reservations: Reservations::default(),
            scanner: Scanner::new(Processes::new("/proc".into(), kubelet_dir.clone())),
            runtime: Runtime::new("/proc".into(), runtime_socket.as_deref()),
            pod_directories: PodDirectories::new(&kubelet_dir),
            histories: Arc::new(histories),
            snapshot_replaced: Notify::new(),
            containers_behind: AtomicUsize::new(0),
            containers_unsure: AtomicUsize::new(0),
        };
        let count_freed = async move {
            let Err(error) = store.count_freed().await;
            tracing::error!(%error, "freed memory now returns to the budget only when a tmpfs is made");
        };
        Ok(Self::new(kubelet_dir, context, inherited, conditions, count_freed))
    }

    pub(super) fn new(
        kubelet_dir: PathBuf,
        context: Context,
        inherited: Vec<Inherited>,
        conditions: bool,
        count_freed: impl Future<Output = ()> + Send + 'static,
    ) -> Arc<Self> {
        context.reservations.set_inherited(inherited.iter().map(|volume| volume.target.pod_uid().to_owned()).collect());
        let has_inherited = !inherited.is_empty();
        let inherited = inherited.into_iter().map(|volume| (volume.target, volume.meta.map(Arc::new))).collect();
        let context = Arc::new(context);
        let registry = Arc::new(Mutex::new(Registry::new(inherited)));
        let tasks = [
            tokio::spawn(count_freed),
            tokio::spawn(resume::run(context.clone(), registry.clone())),
            tokio::spawn(behind::run(context.clone(), registry.clone())),
            tokio::spawn(observer::run(context.clone(), registry.clone())),
            tokio::spawn(unready::run(context.clone(), registry.clone())),
            tokio::spawn(annotations::run(context.clone())),
        ];
        let tasks = tasks.into_iter().chain(has_inherited.then(|| tokio::spawn(abandoned::count(context.clone()))));
        let tasks = tasks.chain(conditions.then(|| tokio::spawn(conditions::run(context.clone(), registry.clone()))));
        Arc::new(Self { kubelet_dir, context, registry, _tasks: tasks.map(AbortOnDropHandle::new).collect() })
    }

    /// Mounts a volume, waiting for its sources until `deadline`. Returns immediately if it is already mounted.
    pub async fn publish(self: &Arc<Self>, target: &str, call: &Call<'_>, deadline: Instant) -> Result<(), Error> {
        let target = Target::parse(&self.kubelet_dir, target)?;
        let request = Request::new(call, &target);
        // After kubelet restarts, none of the pod's containers start until this call is answered, so do not wait even
        // for a blocking thread. The check is safe on an async thread, because a mount pins its parent directories in
        // memory.
        if self.is_known_mounted(&target)
            && !matches!(self.context.storage.is_mounted(&target), Ok(false) | Err(store::Error::Layout(_)))
        {
            return self.send(target, |_| Message::Republished(request)).map(drop);
        }
        self.ask(target, |reply| Message::Publish(request, reply, deadline)).await
    }

    fn is_known_mounted(&self, target: &Target) -> bool {
        let registry = self.registry.lock();
        let worker = registry.workers.get(target);
        registry.inherited.contains_key(target)
            || worker.is_some_and(|worker| worker.status.lock().state == State::Mounted)
    }

    /// Unmounts a volume. If the driver cannot have mounted the target, this does nothing and succeeds.
    pub async fn unpublish(self: &Arc<Self>, target: &str) -> Result<(), Error> {
        match Target::parse(&self.kubelet_dir, target) {
            Ok(target) => self.ask(target, Message::Unpublish).await,
            Err(_) => Ok(()),
        }
    }

    /// Returns the usage statistics of the volume at `target`.
    pub async fn usage(&self, target: &str) -> Result<Usage, Error> {
        let target = Target::parse(&self.kubelet_dir, target).map_err(|_| Error::NotFound)?;
        let storage = self.context.storage.clone();
        let namespace = self.context.namespace_of(&target);
        self.context.threads.run(&namespace, move || storage.usage(&target)).await?.ok_or(Error::NotFound)
    }

    /// Ends the waiting publishes and finishes the swaps in progress. Every volume stays mounted.
    pub async fn stop(&self) {
        let stopped: Vec<_> = {
            let mut registry = self.registry.lock();
            registry.stopping = true;
            registry.workers.values().map(|handle| handle.send(Message::Stop)).collect()
        };
        for answer in stopped {
            drop(answer.await);
        }
    }

    /// Returns the state of each volume, sorted by namespace, pod and volume. This is cheap, because it examines no
    /// container.
    pub fn report(&self) -> Report {
        let statuses = self.registry.lock().statuses();
        let pods = &self.context.cluster.pods;
        Report::of(statuses.into_iter().map(|(target, status)| status.describe(&target, pods.get(target.pod_uid()))))
    }

    /// Like [`Self::report`], but also finds what each container has mounted, and compares each `never` volume with the
    /// API server. This scans every process on the node.
    pub async fn inspect(&self) -> Report {
        inspect::report(&self.context, &self.registry).await
    }

    /// Reports, within 5 s, which values of the question's objects the containers of its pods have.
    pub async fn holders(&self, question: &Question) -> Answer {
        query::answer(&self.context, &self.registry, question).await
    }

    /// How many running containers had an older snapshot than their volume, at most half a minute ago.
    pub fn containers_on_old_snapshot(&self) -> usize {
        self.context.containers_behind.load(Ordering::Relaxed)
    }

    /// The number of running containers whose snapshot the driver could not identify.
    pub fn containers_unsure(&self) -> usize {
        self.context.containers_unsure.load(Ordering::Relaxed)
    }

    /// True if the API server answers requests from the driver's own account. No tenant can make this false.
    pub fn is_api_up(&self) -> bool {
        self.context.cluster.pods.is_up()
    }

    /// Returns the reason why the running driver cannot serve pods, or `None` if it is ready.
    pub fn unreadiness(&self) -> Option<&'static str> {
        self.context.cluster.pods.unreadiness()
    }

    /// Removes every taint with this key from the driver's Node, whenever one is present and `registered` is true.
    pub async fn keep_untainted(&self, key: &str, registered: watch::Receiver<bool>) -> Infallible {
        self.context.cluster.keep_untainted(key, registered).await
    }

    /// The metrics of the volumes and their sources.
    pub fn metrics(&self) -> &Metrics {
        &self.context.metrics
    }

    /// The budget that tracks the volumes' memory.
    pub fn budget(&self) -> &Budget {
        &self.context.budget
    }

    async fn ask(&self, target: Target, message: impl FnOnce(Reply) -> Message) -> Result<(), Error> {
        self.send(target, message)?.await.unwrap_or_else(|_| Err(Error::stopping()))
    }

    /// Sends a message to the target's worker, and starts the worker if there is none.
    fn send(
        &self,
        target: Target,
        message: impl FnOnce(Reply) -> Message,
    ) -> Result<oneshot::Receiver<Result<(), Error>>, Error> {
        let locked = &mut *self.registry.lock();
        if locked.stopping {
            return Err(Error::stopping());
        }
        Ok(Worker::of(&self.context, &self.registry, locked, target).send(message))
    }
}
