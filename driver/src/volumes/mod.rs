//! Publishes, refreshes and recovers volumes. All three are one path: gather the sources, render, install.
//!
//! Each target has one worker task, so calls for it never overlap and a volume that waits delays no other.

mod blocked;
mod job;
mod report;
mod reporter;
mod sources;
mod worker;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

pub use self::blocked::Reason;
use self::report::Status;
pub use self::report::{BlockedReport, ContainerReport, Currency, Report, State, VolumeReport};
use self::worker::{Message, Request, Worker};
use crate::budget::Budget;
use crate::cluster::{Cluster, Endpoint};
use crate::metrics::Metrics;
use crate::request::{Call, PodIdentity, Policy, Publish, Refusal, Target};
use crate::snapshot::Meta;
use crate::store::{self, Store, Usage};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The request is wrong, and no retry will help.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The request does not fit the pod, the node or the data as they are.
    #[error("{0}")]
    Precondition(String),
    #[error("{0}")]
    Limit(String),
    /// The volume cannot be made yet.
    #[error("{0}")]
    Unavailable(String),
    #[error("no volume of this driver is mounted at that path")]
    NotFound,
    #[error("{0}")]
    Internal(String),
}

impl From<store::Error> for Error {
    fn from(error: store::Error) -> Self {
        match error {
            store::Error::Limit(_) => Self::Limit(error.to_string()),
            store::Error::Layout(message) => Self::Precondition(message),
            store::Error::Io { .. } => Self::Internal(error.to_string()),
        }
    }
}

impl Error {
    fn stopping() -> Self {
        Self::Unavailable("the driver is stopping; kubelet will try again".to_owned())
    }
}

pub struct Config {
    pub node_name: String,
    pub policy: Policy,
    pub store: store::Config,
}

pub struct Volumes {
    kubelet_dir: PathBuf,
    policy: Policy,
    cluster: Cluster,
    store: Arc<Store>,
    budget: Arc<Budget>,
    metrics: Metrics,
    registry: Mutex<Registry>,
    _count_freed: AbortOnDropHandle<()>,
}

struct Registry {
    workers: HashMap<Target, Handle>,
    /// What an earlier run mounted, until kubelet publishes or unpublishes it again.
    inherited: HashMap<Target, Option<Arc<Meta>>>,
    stopping: bool,
}

struct Handle {
    inbox: mpsc::UnboundedSender<Message>,
    status: Arc<Mutex<Status>>,
}

impl Volumes {
    /// Finishes any interrupted swap, and starts to watch the node. It needs no answer from the API server.
    pub async fn start(config: Config, endpoint: Endpoint) -> Result<Arc<Self>, store::Error> {
        let Config { node_name, policy, store: store_config } = config;
        let (budget, metrics) = (Budget::new(policy.limits), Metrics::default());
        let kubelet_dir = store_config.kubelet_dir.clone();
        let cluster = Cluster::start(endpoint, &node_name, policy.labels.clone(), budget.clone(), &metrics);
        let counts = (budget.clone(), metrics.clone());
        let (store, inherited) = blocking(move || Store::open(&store_config, counts.0, &counts.1)).await?;
        tracing::info!(volumes = inherited.len(), swap = ?store.swap_method(), "opened the store");

        let inherited = inherited.into_iter().map(|volume| (volume.target, volume.meta.map(Arc::new))).collect();
        let registry = Mutex::new(Registry { workers: HashMap::new(), inherited, stopping: false });
        let counted = store.clone();
        let _count_freed = AbortOnDropHandle::new(tokio::spawn(async move {
            let Err(error) = counted.count_freed().await;
            tracing::error!(%error, "freed memory now returns to the budget only when a tmpfs is made");
        }));
        Ok(Arc::new(Self { kubelet_dir, policy, cluster, store, budget, metrics, registry, _count_freed }))
    }

    /// Returns when the volume is mounted, which is at once if it already is. Waits for its sources until `deadline`.
    pub async fn publish(self: &Arc<Self>, target: &str, call: &Call<'_>, deadline: Instant) -> Result<(), Error> {
        let target = Target::parse(&self.kubelet_dir, target)?;
        let pod = PodIdentity::parse(call.context).ok().filter(|pod| pod.uid == target.pod_uid());
        let request = Box::new(Request { publish: Publish::parse(call, &target, &self.policy), pod, deadline });
        self.ask(target, |reply| Message::Publish(request, reply)).await
    }

    /// A target that the driver cannot have mounted is left alone, and is no error.
    pub async fn unpublish(self: &Arc<Self>, target: &str) -> Result<(), Error> {
        match Target::parse(&self.kubelet_dir, target) {
            Ok(target) => self.ask(target, Message::Unpublish).await,
            Err(_) => Ok(()),
        }
    }

    pub async fn usage(&self, target: &str) -> Result<Usage, Error> {
        let target = Target::parse(&self.kubelet_dir, target).map_err(|_| Error::NotFound)?;
        let store = self.store.clone();
        blocking(move || store.usage(&target)).await?.ok_or(Error::NotFound)
    }

    /// Ends the publishes that wait and finishes the swaps that have begun. Every volume stays mounted.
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

    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    async fn ask(
        self: &Arc<Self>,
        target: Target,
        message: impl FnOnce(worker::Reply) -> Message,
    ) -> Result<(), Error> {
        let answer = {
            let Registry { workers, inherited, stopping } = &mut *self.registry.lock();
            if *stopping {
                return Err(Error::stopping());
            }
            let start = |target: &Target| Worker::spawn(self.clone(), target.clone(), inherited.remove(target));
            // Sent under the lock, which a worker takes to end: no message is left in a dead inbox.
            workers.entry(target).or_insert_with_key(start).send(message)
        };
        answer.await.unwrap_or_else(|_| Err(Error::stopping()))
    }
}

impl Handle {
    fn send(&self, message: impl FnOnce(worker::Reply) -> Message) -> oneshot::Receiver<Result<(), Error>> {
        let (reply, answer) = oneshot::channel();
        // If the worker has gone, `answer` says so.
        drop(self.inbox.send(message(reply)));
        answer
    }
}

/// Runs mount and file calls off the async threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let span = tracing::Span::current();
    match tokio::task::spawn_blocking(move || span.in_scope(work)).await {
        Ok(result) => result,
        Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
        // The runtime is shutting down, and is about to drop this task too.
        Err(_) => std::future::pending().await,
    }
}
