//! The task that owns one target.

use std::sync::Arc;
use std::time::Duration;

use futures::future::select_all;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::blocked::{Blocked, Reason};
use super::job::{Job, Tended, charge_for};
use super::report::Status;
use super::reporter::Reporter;
use super::sources::{Gathered, Sources, Update};
use super::{Error, Handle, Volumes, blocking};
use crate::backoff::{self, Backoff, URGENT_POLL, at};
use crate::request::{PodIdentity, Publish, Refresh, Refusal, Target};
use crate::snapshot::Meta;
use crate::store::{self, Outcome};

/// How long a volume that waited is remembered between kubelet's retries, so that its Event is not posted again.
const LINGER: Duration = Duration::from_secs(300);
const PATIENCE_AT_STOP: Duration = Duration::from_secs(2);

pub type Reply = oneshot::Sender<Result<(), Error>>;

pub enum Message {
    Publish(Box<Request>, Reply),
    Unpublish(Reply),
    Stop(Reply),
}

pub struct Request {
    pub publish: Result<Publish, Refusal>,
    /// Known even if the rest is refused.
    pub pod: Option<PodIdentity>,
    pub deadline: Instant,
}

pub struct Worker {
    volumes: Arc<Volumes>,
    target: Target,
    inbox: mpsc::UnboundedReceiver<Message>,
    status: Arc<Mutex<Status>>,
    /// Present while the volume is mounted or a publish waits, unless its request is refused.
    job: Option<Box<Job>>,
    /// Present while the job can take another snapshot.
    sources: Option<Box<Sources>>,
    /// The publishes that wait for the first snapshot, each with its deadline.
    waiters: Vec<(Reply, Instant)>,
    reporter: Option<Reporter>,
    tend_at: Option<Instant>,
    mount_backoff: Backoff,
    linger_until: Option<Instant>,
}

impl Worker {
    /// `inherited` is what an earlier run left at the target.
    pub(super) fn spawn(volumes: Arc<Volumes>, target: Target, inherited: Option<Option<Arc<Meta>>>) -> Handle {
        let (sender, inbox) = mpsc::unbounded_channel();
        let status = Status { mounted: inherited.is_some(), meta: inherited.flatten(), ..Status::default() };
        let status = Arc::new(Mutex::new(status));
        let span = tracing::error_span!(
            parent: None, "volume", uid = target.pod_uid(), volume = target.volume(), pod = tracing::field::Empty
        );
        let worker = Self {
            volumes,
            target,
            inbox,
            status: status.clone(),
            job: None,
            sources: None,
            waiters: Vec::new(),
            reporter: None,
            tend_at: None,
            mount_backoff: Backoff::default(),
            linger_until: None,
        };
        tokio::spawn(Box::new(worker).run().instrument(span));
        Handle { inbox: sender, status }
    }

    async fn run(mut self: Box<Self>) {
        loop {
            let Self { inbox, sources, waiters, tend_at, linger_until, .. } = &mut *self;
            // The arms are boxed, so that an idle volume does not carry room for them.
            tokio::select! {
                biased;
                Some(message) = inbox.recv() => Box::pin(self.receive(message)).await,
                Some(index) = first_to_leave(waiters) => Box::pin(self.give_up(index)).await,
                Some(()) = at(*tend_at) => Box::pin(self.tend()).await,
                Some(update) = async { Some(sources.as_mut()?.next().await) } => Box::pin(self.update(update)).await,
                Some(()) = at(*linger_until) => self.linger_until = None,
                else => return,
            }
            if !self.is_mounted() && self.waiters.is_empty() && self.linger_until.is_none() {
                let mut registry = self.volumes.registry.lock();
                if self.inbox.is_empty() {
                    registry.workers.remove(&self.target);
                    return;
                }
            }
        }
    }

    async fn receive(&mut self, message: Message) {
        match message {
            Message::Publish(request, reply) => self.publish(*request, reply).await,
            Message::Unpublish(reply) => drop(reply.send(self.unpublish().await)),
            Message::Stop(reply) => {
                self.answer(Err(Error::stopping()));
                let (deadline, replaces) = (Instant::now() + PATIENCE_AT_STOP, self.refresh() != Some(Refresh::Live));
                while replaces && at(self.tend_at.filter(|time| *time < deadline)).await.is_some() {
                    self.tend().await;
                }
                drop(reply.send(Ok(())));
                // Ending would unmount this volume's private mounts one by one. They all go with the process.
                std::future::pending().await
            }
        }
    }

    async fn publish(&mut self, Request { publish, pod, deadline }: Request, reply: Reply) {
        if let Some(pod) = pod {
            self.identify(pod);
        }
        let (store, target) = (self.volumes.store.clone(), self.target.clone());
        match (blocking(move || store.is_mounted(&target)).await, publish) {
            // A republish never fails: no container of the pod could start until one succeeded.
            (Ok(true), publish) => self.republish(publish, reply).await,
            (Err(error), _) if self.is_mounted() && matches!(error, store::Error::Io { .. }) => {
                tracing::warn!(%error, "cannot confirm that the volume is still mounted");
                drop(reply.send(Ok(())));
            }
            (_, Err(refusal)) => refuse(reply, refusal.into()),
            (Err(error), _) => refuse(reply, error.into()),
            (Ok(false), Ok(Publish { token: None, spec, .. })) if !spec.objects().is_empty() => {
                let fix = "kubelet sent no token for the pod: the CSIDriver needs tokenRequests with the audience \"\"";
                refuse(reply, Error::Precondition(fix.to_owned()));
            }
            (Ok(false), Ok(publish)) => {
                self.waiters.push((reply, deadline));
                self.begin(publish, false).await;
            }
        }
    }

    async fn republish(&mut self, publish: Result<Publish, Refusal>, reply: Reply) {
        tracing::debug!("republished");
        self.status.lock().mounted = true;
        match publish {
            Ok(publish) if self.job.is_none() => {
                tracing::info!("taking the volume back");
                self.begin(publish, true).await;
            }
            Ok(Publish { token: Some(token), pod, .. }) if self.status.lock().pod.as_ref() == Some(&pod) => {
                self.sources.iter().for_each(|sources| sources.renew(token.clone()));
            }
            Err(refusal) if self.job.is_none() => self.set_blocked(Some(Blocked::new(Reason::Invalid, refusal))),
            Ok(_) | Err(_) => {}
        }
        self.tend().await;
        self.waiters.push((reply, Instant::now()));
        self.answer(Ok(()));
    }

    fn identify(&mut self, pod: PodIdentity) {
        let mut status = self.status.lock();
        if status.pod.is_none() {
            Span::current().record("pod", format!("{}/{}", pod.namespace, pod.name));
            status.pod = Some(pod);
        }
    }

    async fn begin(&mut self, publish: Publish, mounted: bool) {
        self.end_job().await;
        let _charge = match charge_for(&self.volumes.budget, &publish, mounted) {
            Ok(charge) => charge,
            Err(exceeded) => return self.fail(Error::Limit(exceeded.to_string())).await,
        };
        let Publish { pod, token, fs_group, spec } = publish;
        let (spec, volume) = (Arc::new(spec), self.target.volume().to_owned());
        let files =
            store::Volume::new(self.volumes.store.clone(), self.target.clone(), pod.namespace.clone(), spec.refresh);
        if !mounted || spec.refresh != Refresh::Never {
            self.sources =
                Some(Box::new(Sources::new(self.volumes.clone(), pod.clone(), spec.clone(), token, !mounted)));
        }
        let mut status = self.status.lock();
        (status.pod, status.refresh, status.mounted) = (Some(pod), Some(spec.refresh), mounted);
        status.meta = status.meta.take().filter(|_| mounted);
        self.job = Some(Box::new(Job { volume, spec, fs_group, files, _charge }));
        self.linger_until = None;
    }

    async fn end_job(&mut self) {
        (self.sources, self.tend_at) = (None, None);
        if let Some(job) = self.job.take() {
            blocking(move || drop(job)).await;
        }
    }

    async fn unpublish(&mut self) -> Result<(), Error> {
        self.answer(Err(Error::Unavailable("the volume was unpublished while it waited".to_owned())));
        (self.sources, self.tend_at, self.reporter, self.linger_until) = (None, None, None, None);
        let (job, store, target) = (self.job.take(), self.volumes.store.clone(), self.target.clone());
        let removed = blocking(move || job.map_or_else(|| store.remove(&target), |job| job.files.remove())).await;
        removed.inspect_err(|error| tracing::error!(%error, "cannot unpublish"))?;
        if std::mem::take(&mut *self.status.lock()).mounted {
            tracing::info!("unpublished");
        }
        Ok(())
    }

    /// Answers a publish whose time is up.
    async fn give_up(&mut self, index: usize) {
        let cause = self.status.lock().blocked.as_ref().map(|(blocked, _)| blocked.message.clone());
        let error = Error::Unavailable(cause.unwrap_or_else(|| "the API server has not answered yet".to_owned()));
        drop(self.waiters.swap_remove(index).0.send(Err(error)));
        if self.waiters.is_empty() {
            self.end_job().await;
            self.linger_until = self.reporter.as_ref().map(|_| Instant::now() + LINGER);
        }
    }

    async fn update(&mut self, update: Update) {
        let blocked = match update {
            Update::Ready(gathered) => match self.install(gathered).await {
                Ok(()) => return,
                Err(blocked) => blocked,
            },
            Update::Blocked(blocked) => blocked,
            Update::PodGone if self.is_mounted() => {
                (self.sources, self.reporter, self.status.lock().blocked) = (None, None, None);
                return;
            }
            Update::PodGone => {
                return self.fail(Error::Unavailable("the pod does not exist any more".to_owned())).await;
            }
        };
        if !self.is_mounted() {
            let deleting = self.sources.as_ref().is_some_and(|sources| sources.is_pod_deleting());
            let deleted =
                || Error::Unavailable(format!("the pod is being deleted; it waited because {}", blocked.message));
            if let Some(error) = blocked.refusal().or_else(|| deleting.then(deleted)) {
                return self.fail(error).await;
            }
        }
        self.set_blocked(Some(blocked));
    }

    async fn install(&mut self, gathered: Gathered) -> Result<(), Blocked> {
        let (noticed, limits, was_mounted) = (gathered.noticed, self.volumes.policy.limits, self.is_mounted());
        let Some((outcome, tended)) = self.with_job(move |job| job.refresh(&gathered, &limits)).await else {
            return Ok(());
        };
        let stuck = self.schedule(tended);
        if let Some(sources) = &mut self.sources {
            match outcome.as_ref().map_err(|blocked| blocked.reason) {
                Ok(Outcome::Deferred) => sources.retry_at(self.tend_at.unwrap_or_else(Instant::now)),
                // Nothing tells a volume that memory has been freed, or that a mount would now succeed.
                Err(Reason::Limit | Reason::Mount) => {
                    sources.retry_at(Instant::now() + URGENT_POLL.mul_f64(backoff::jitter()))
                }
                Err(Reason::Missing | Reason::Forbidden) => sources.retry_broken_chain(),
                Ok(_) | Err(_) => {}
            }
        }
        if outcome? == Outcome::Installed {
            self.volumes.metrics.snapshots.inc();
            self.status.lock().is_first_snapshot = !was_mounted;
            if was_mounted {
                self.volumes.metrics.refresh_duration.observe(noticed.elapsed().as_secs_f64());
                tracing::debug!("refreshed");
            } else {
                self.published();
            }
        }
        self.set_blocked(stuck);
        Ok(())
    }

    fn published(&mut self) {
        self.answer(Ok(()));
        tracing::info!("published");
        if self.refresh() == Some(Refresh::Never) {
            self.sources = None;
        }
        self.sources.iter_mut().for_each(|sources| sources.stop_waiting());
    }

    /// Ends a first publish. No unpublish need follow, so nothing of it stays.
    async fn fail(&mut self, error: Error) {
        let waiters = std::mem::take(&mut self.waiters);
        // It has logged its own failure.
        drop(self.unpublish().await);
        waiters.into_iter().for_each(|(reply, _)| refuse(reply, error.clone()));
    }

    async fn tend(&mut self) {
        let Some(tended) = self.with_job(|job| job.files.tend()).await else { return };
        let was_stuck = matches!(&self.status.lock().blocked, Some((blocked, _)) if blocked.reason == Reason::Mount);
        match (self.schedule(tended), &mut self.sources) {
            (Some(stuck), _) => self.set_blocked(Some(stuck)),
            (None, Some(sources)) if was_stuck => sources.retry_at(Instant::now()),
            (None, None) if was_stuck => self.set_blocked(None),
            (None, _) => {}
        }
    }

    /// Sets the time to tend the files next, and gives the reason if that is a retry.
    fn schedule(&mut self, tended: Tended) -> Option<Blocked> {
        match tended {
            Ok(next) => {
                (self.tend_at, self.mount_backoff) = (next, Backoff::default());
                None
            }
            Err(error) => {
                self.tend_at = Some(Instant::now() + self.mount_backoff.next(backoff::OUTAGE));
                Some(error.into())
            }
        }
    }

    async fn with_job<T: Send + 'static>(&mut self, work: impl FnOnce(&mut Job) -> T + Send + 'static) -> Option<T> {
        let mut job = self.job.take()?;
        let (result, job) = blocking(move || (work(&mut job), job)).await;
        if job.files.is_mounted() {
            let mut status = self.status.lock();
            (status.mounted, status.meta) = (true, job.files.meta().cloned());
        }
        self.job = Some(job);
        Some(result)
    }

    fn set_blocked(&mut self, blocked: Option<Blocked>) {
        let mut status = self.status.lock();
        if status.blocked.as_ref().map(|(known, _)| known) == blocked.as_ref() {
            return;
        }
        if let (None, Some(pod)) = (&self.reporter, &status.pod) {
            self.reporter = Some(Reporter::start(self.volumes.clone(), pod.clone(), self.target.volume()));
        }
        self.reporter.iter().for_each(|reporter| reporter.set(blocked.clone(), status.mounted));
        let since = status.blocked.as_ref().map_or_else(Instant::now, |(_, since)| *since);
        status.blocked = blocked.map(|blocked| (blocked, since));
    }

    fn answer(&mut self, result: Result<(), Error>) {
        for (reply, _) in std::mem::take(&mut self.waiters) {
            drop(reply.send(result.clone()));
        }
    }

    fn is_mounted(&self) -> bool {
        self.status.lock().mounted
    }

    fn refresh(&self) -> Option<Refresh> {
        self.status.lock().refresh
    }
}

fn refuse(reply: Reply, error: Error) {
    tracing::warn!(%error, "refused");
    drop(reply.send(Err(error)));
}

/// Waits until a publish has reached its deadline, or its caller has gone.
async fn first_to_leave(waiters: &mut [(Reply, Instant)]) -> Option<usize> {
    let leaving =
        waiters.iter_mut().map(|(reply, deadline)| Box::pin(tokio::time::timeout_at(*deadline, reply.closed())));
    let leaving: Vec<_> = leaving.collect();
    if leaving.is_empty() { None } else { Some(select_all(leaving).await.1) }
}
