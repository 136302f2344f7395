//! The task that owns one target, and takes it from phase to phase.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};

use super::blocked::{Blocked, Cause};
use super::calls::{Message, Reply, Request};
use super::context::{Context, blocking};
use super::error::Error;
use super::inputs::{Gathered, Inputs, Update};
use super::notifier::Notifier;
use super::output::{Output, Plan};
use super::phase::{self, Outcome, Phase, Retry};
use super::registry::{Handle, Registry};
use super::report::{State, Status};
use crate::backoff::{Backoff, at};
use crate::request::{PodIdentity, Publish, Refresh, Refusal, Target};
use crate::snapshot::Meta;
use crate::store;

/// Longer than kubelet's longest pause between two publishes of a volume.
const LINGER: Duration = Duration::from_secs(300);
const PATIENCE_AT_STOP: Duration = Duration::from_secs(2);
const NO_TOKEN: &str = "kubelet sent no token for the pod: the CSIDriver needs tokenRequests with the audience \"\"";

pub struct Worker {
    context: Arc<Context>,
    target: Target,
    phase: Phase,
    /// Known from the first publish that names it.
    pod: Option<PodIdentity>,
    /// Why the last attempt failed, and since when attempts have.
    blocked: Option<(Blocked, Instant)>,
    /// The time that `phase::retry` has set, and the back-off that it draws on.
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// Started when the pod first has something to be told.
    notifier: Option<Notifier>,
    status: Arc<Mutex<Status>>,
}

/// What a worker wakes for.
enum Wake {
    Message(Message),
    /// A publish that waits has reached its deadline, or its caller has gone.
    CallerLeaves(Reply),
    Tend,
    Retry,
    Sources(Update),
    LingeredOut,
}

impl Worker {
    /// `inherited` is what an earlier run left at the target.
    pub fn spawn(
        context: Arc<Context>,
        registry: Arc<Mutex<Registry>>,
        target: Target,
        inherited: Option<Option<Arc<Meta>>>,
    ) -> Handle {
        let (sender, inbox) = mpsc::unbounded_channel();
        let span = tracing::error_span!(
            parent: None, "volume", uid = target.pod_uid(), volume = target.volume(), pod = tracing::field::Empty
        );
        let worker = Box::new(Self {
            context,
            target,
            phase: inherited.map_or(Phase::Vacant, |meta| Phase::Unclaimed { meta }),
            pod: None,
            blocked: None,
            retry_at: None,
            backoff: Backoff::default(),
            notifier: None,
            status: Arc::default(),
        });
        worker.show();
        let handle = Handle { inbox: sender, status: worker.status.clone() };
        tokio::spawn(worker.run(inbox, registry).instrument(span));
        handle
    }

    async fn run(mut self: Box<Self>, mut inbox: mpsc::UnboundedReceiver<Message>, registry: Arc<Mutex<Registry>>) {
        while let Some(wake) = self.next(&mut inbox).await {
            // Boxed, so that an idle volume does not carry room for the work.
            Box::pin(self.handle(wake)).await;
            self.show();
            if matches!(self.phase, Phase::Vacant) {
                let mut registry = registry.lock();
                if inbox.is_empty() {
                    registry.workers.remove(&self.target);
                    return;
                }
            }
        }
    }

    async fn next(&mut self, inbox: &mut mpsc::UnboundedReceiver<Message>) -> Option<Wake> {
        let pace = self.phase.pace();
        let tend_at = self.phase.output().and_then(|output| output.tend_at);
        let linger_until = if let Phase::Lingering { until, .. } = self.phase { Some(until) } else { None };
        let (inputs, callers) = match &mut self.phase {
            Phase::Waiting { inputs, callers, .. } => (Some(&mut **inputs), Some(callers)),
            other => (other.inputs(), None),
        };
        tokio::select! {
            biased;
            message = inbox.recv() => message.map(Wake::Message),
            Some(reply) = async { callers?.first_to_leave().await } => Some(Wake::CallerLeaves(reply)),
            Some(()) = at(tend_at) => Some(Wake::Tend),
            Some(()) = at(self.retry_at) => Some(Wake::Retry),
            Some(update) = async { Some(inputs?.next(pace).await) } => Some(Wake::Sources(update)),
            Some(()) = at(linger_until) => Some(Wake::LingeredOut),
        }
    }

    async fn handle(&mut self, wake: Wake) {
        match wake {
            Wake::Message(Message::Publish(request, reply)) => self.publish(*request, reply).await,
            Wake::Message(Message::Unpublish(reply)) => drop(reply.send(self.unpublish().await)),
            Wake::Message(Message::Stop(reply)) => self.stop(reply).await,
            Wake::CallerLeaves(reply) => self.give_up(reply).await,
            Wake::Tend => drop(self.tend().await),
            Wake::Retry => self.try_again().await,
            Wake::Sources(Update::Ready(gathered)) => self.refresh(gathered).await,
            Wake::Sources(Update::Blocked(blocked)) => self.block(blocked).await,
            Wake::Sources(Update::PodGone) if self.phase.is_mounted() => self.freeze(),
            Wake::Sources(Update::PodGone) => {
                self.fail(Error::Unavailable("the pod does not exist any more".to_owned())).await;
            }
            Wake::LingeredOut => self.phase = Phase::Vacant,
        }
    }

    async fn publish(&mut self, Request { publish, pod, deadline }: Request, reply: Reply) {
        if let (None, Some(pod)) = (&self.pod, pod) {
            Span::current().record("pod", format!("{}/{}", pod.namespace, pod.name));
            self.pod = Some(pod);
        }
        let (storage, target) = (self.context.storage.clone(), self.target.clone());
        match (blocking(move || storage.is_mounted(&target)).await, publish) {
            // A republish never fails: no container of the pod could start until one succeeded.
            (Ok(true), publish) => {
                self.republish(publish).await;
                self.show();
                drop(reply.send(Ok(())));
            }
            (Err(error @ store::Error::Io { .. }), _) if self.phase.is_mounted() => {
                tracing::warn!(%error, "cannot confirm that the volume is still mounted");
                drop(reply.send(Ok(())));
            }
            (_, Err(refusal)) => refuse(reply, refusal.into()),
            (Err(error), _) => refuse(reply, error.into()),
            (Ok(false), Ok(Publish { token: None, spec, .. })) if !spec.objects().is_empty() => {
                refuse(reply, Error::Precondition(NO_TOKEN.to_owned()));
            }
            (Ok(false), Ok(publish)) => self.begin(publish, Some((reply, deadline))).await,
        }
    }

    async fn republish(&mut self, publish: Result<Publish, Refusal>) {
        tracing::debug!("republished");
        match (&mut self.phase, publish) {
            (Phase::Following { inputs, output }, Ok(Publish { token: Some(token), pod, .. })) => {
                if pod == output.plan.pod {
                    inputs.renew(token);
                }
            }
            (Phase::Following { .. } | Phase::Frozen { .. }, _) => {}
            (_, Ok(publish)) => {
                tracing::info!("taking the volume back");
                self.begin(publish, None).await;
            }
            (Phase::Waiting { .. }, Err(_)) => {}
            (phase, Err(refusal)) => {
                if !phase.is_mounted() {
                    *phase = Phase::Unclaimed { meta: None };
                }
                self.set_blocked(Some(Blocked::new(Cause::Invalid, refusal)));
            }
        }
        self.tend().await;
    }

    /// Starts on a first publish, whose caller then waits, or with no `caller` takes back a volume that is mounted.
    async fn begin(&mut self, publish: Publish, caller: Option<(Reply, Instant)>) {
        let (mut callers, previous) = self.phase.end();
        if let Some(previous) = previous {
            previous.close().await;
        }
        let mounted = caller.is_none();
        caller.into_iter().for_each(|(reply, deadline)| callers.add(reply, deadline));
        self.retry_at = None;

        let Publish { pod, token, fs_group, spec } = publish;
        self.pod = Some(pod.clone());
        let spec = Arc::new(spec);
        let plan = Plan { target: self.target.clone(), pod: pod.clone(), spec: spec.clone(), fs_group };
        let inputs = || Box::new(Inputs::new(self.context.clone(), pod, spec, token, !mounted));
        match Output::new(self.context.clone(), plan, mounted) {
            Ok(output) if mounted => {
                self.phase = Phase::mounted(output, inputs);
                callers.answer(Ok(()));
            }
            Ok(output) => self.phase = Phase::Waiting { inputs: inputs(), output, callers },
            Err(exceeded) => {
                tracing::warn!(error = %exceeded, "refused");
                callers.answer(Err(Error::Limit(exceeded.to_string())));
            }
        }
    }

    async fn unpublish(&mut self) -> Result<(), Error> {
        self.remove(Error::Unavailable("the volume was unpublished while it waited".to_owned())).await
    }

    /// Ends a first publish. After most errors kubelet sends no unpublish, so nothing of the volume may stay.
    async fn fail(&mut self, error: Error) {
        tracing::warn!(%error, "refused");
        // `remove` logs a failure of its own, and kubelet is better served by `error`.
        drop(self.remove(error).await);
    }

    /// Removes the target, and then gives `answer` to each publish that waits.
    async fn remove(&mut self, answer: Error) -> Result<(), Error> {
        let was_mounted = self.phase.is_mounted();
        let (callers, output) = self.phase.end();
        self.forget_trouble();
        let (storage, target) = (self.context.storage.clone(), self.target.clone());
        let removed = match output {
            Some(output) => output.remove().await,
            None => blocking(move || storage.remove(&target)).await,
        };
        match &removed {
            Ok(()) if was_mounted => tracing::info!("unpublished"),
            Ok(()) => {}
            Err(error) => tracing::error!(%error, "cannot unpublish"),
        }
        if removed.is_err() && was_mounted {
            self.phase = Phase::Unclaimed { meta: None };
        }
        self.show();
        callers.answer(Err(answer));
        Ok(removed?)
    }

    async fn stop(&mut self, reply: Reply) {
        let (callers, mut output) = self.phase.end();
        callers.answer(Err(Error::stopping()));
        // A swap that is left half done hides the new snapshot until the next start. A `live` volume has no swap.
        let deadline = Instant::now() + PATIENCE_AT_STOP;
        if let Some(output) = output.as_mut().filter(|output| output.plan.spec.refresh != Refresh::Live) {
            while let Some(time) = output.tend_at.filter(|time| *time < deadline) {
                sleep_until(time).await;
                drop(output.tend().await);
            }
        }
        drop(reply.send(Ok(())));
        // Dropping the output would unmount this volume's private mounts one by one. They all go with the process.
        std::future::pending().await
    }

    /// Answers a publish whose time is up, and stops reading the sources if no other waits.
    async fn give_up(&mut self, reply: Reply) {
        let cause = self.blocked.as_ref().map_or("the API server has not answered yet", |(cause, _)| &cause.message);
        drop(reply.send(Err(Error::Unavailable(cause.to_owned()))));
        if matches!(&self.phase, Phase::Waiting { callers, .. } if callers.is_empty())
            && let (_, Some(output)) = self.phase.end()
        {
            if self.notifier.is_some() {
                self.phase = Phase::Lingering { until: Instant::now() + LINGER, refresh: output.plan.spec.refresh };
            }
            self.retry_at = None;
            output.close().await;
        }
    }

    /// Keeps the files as they are for the rest of the pod's life.
    fn freeze(&mut self) {
        if let (_, Some(output)) = self.phase.end() {
            self.phase = Phase::Frozen { output };
        }
        self.forget_trouble();
    }

    async fn refresh(&mut self, gathered: Gathered) {
        let is_first = self.phase.is_waiting();
        let noticed = gathered.noticed;
        let Some(output) = self.phase.output() else { return };
        let (installed, tended) = output.refresh(gathered).await;
        let outcome = match installed {
            Ok(store::Outcome::Deferred) => Outcome::Deferred(output.tend_at.unwrap_or_else(Instant::now)),
            _ => Outcome::UpToDate,
        };
        if installed == Ok(store::Outcome::Installed) {
            output.is_first_snapshot = is_first;
            self.context.metrics.snapshots.inc();
            if is_first {
                self.published();
            } else {
                self.context.metrics.refresh_duration.observe(noticed.elapsed().as_secs_f64());
                tracing::debug!("refreshed");
            }
        }
        match installed.and(tended) {
            Ok(()) => self.succeed(outcome),
            Err(blocked) => self.block(blocked).await,
        }
    }

    fn published(&mut self) {
        let Phase::Waiting { inputs, output, callers } = self.phase.take() else { return };
        self.phase = Phase::mounted(output, || inputs);
        self.show();
        callers.answer(Ok(()));
        tracing::info!("published");
    }

    /// Says whether the files are in order.
    async fn tend(&mut self) -> bool {
        let Some(output) = self.phase.output() else { return true };
        let Err(blocked) = output.tend().await else { return true };
        self.block(blocked).await;
        false
    }

    async fn try_again(&mut self) {
        self.retry_at = None;
        if self.tend().await {
            match &mut self.phase {
                Phase::Waiting { inputs, .. } | Phase::Following { inputs, .. } => inputs.gather_again(),
                Phase::Frozen { .. } => self.succeed(Outcome::UpToDate),
                Phase::Vacant | Phase::Lingering { .. } | Phase::Unclaimed { .. } => {}
            }
        }
    }

    fn succeed(&mut self, outcome: Outcome) {
        self.schedule(outcome);
        self.set_blocked(None);
    }

    async fn block(&mut self, blocked: Blocked) {
        let pod_is_deleted = matches!(&self.phase, Phase::Waiting { inputs, .. } if inputs.is_pod_deleting());
        if self.schedule(Outcome::Blocked(blocked.cause)) == Retry::Refuse {
            self.fail(blocked.refusal()).await;
        } else if pod_is_deleted {
            let message = format!("the pod is being deleted; it waited because {}", blocked.message);
            self.fail(Error::Unavailable(message)).await;
        } else {
            self.set_blocked(Some(blocked));
        }
    }

    /// Sets the timer, if the outcome calls for one. A timer that is set already is never put off, or a source that
    /// changes often would keep it from ever firing.
    fn schedule(&mut self, outcome: Outcome) -> Retry {
        let retry = phase::retry(outcome, self.phase.is_waiting(), &mut self.backoff);
        if let Retry::After(delay) = retry {
            self.retry_at = self.retry_at.into_iter().chain([Instant::now() + delay]).min();
        }
        retry
    }

    fn set_blocked(&mut self, blocked: Option<Blocked>) {
        if self.blocked.as_ref().map(|(known, _)| known) == blocked.as_ref() {
            return;
        }
        if let Some(pod) = &self.pod {
            let start = || Notifier::start(self.context.clone(), pod.clone(), self.target.volume());
            self.notifier.get_or_insert_with(start).set(blocked.clone(), self.phase.is_mounted());
        }
        let since = self.blocked.as_ref().map_or_else(Instant::now, |(_, since)| *since);
        self.blocked = blocked.map(|blocked| (blocked, since));
    }

    /// Ends a block with no word to the pod, which is going away.
    fn forget_trouble(&mut self) {
        self.blocked = None;
        self.notifier = None;
        self.retry_at = None;
    }

    /// Derives what `inspect` and the metrics see.
    fn show(&self) {
        let state = if self.phase.is_mounted() { State::Mounted } else { State::Waiting };
        let mut status = Status { state, pod: self.pod.clone(), blocked: self.blocked.clone(), ..Status::default() };
        match &self.phase {
            Phase::Waiting { output, .. } | Phase::Following { output, .. } | Phase::Frozen { output } => {
                status.refresh = Some(output.plan.spec.refresh);
                status.meta.clone_from(&output.meta);
                status.is_first_snapshot = output.is_first_snapshot;
            }
            Phase::Lingering { refresh, .. } => status.refresh = Some(*refresh),
            Phase::Unclaimed { meta } => status.meta.clone_from(meta),
            Phase::Vacant => {}
        }
        *self.status.lock() = status;
    }
}

fn refuse(reply: Reply, error: Error) {
    tracing::warn!(%error, "refused");
    drop(reply.send(Err(error)));
}
