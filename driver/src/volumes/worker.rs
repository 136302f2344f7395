//! The task that manages the volume at one target path, and moves it through its phases.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::{Publish, Target};
use downward_csi_model::protocol::Reason;
use downward_csi_model::render::Meta;
use downward_csi_model::spec::Refresh;
use downward_csi_model::syntax::{Refusal, quote};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};
use tracing::{Instrument, Span};

use super::blocked::{Blocked, Cause};
use super::calls::{Callers, Message, Reply, Request};
use super::error::Error;
use super::inputs::{ChainInput, Gathered, Inputs, Kept, Start, Update};
use super::notifier::Notifier;
use super::output::{Output, Refreshed};
use super::phase::{self, Outcome, Phase, Retry};
use super::plan::Plan;
use super::registry::{Handle, Registry};
use super::rendering::Batches;
use super::report::{State, Status};
use crate::backoff::{Backoff, at};
use crate::context::Context;
use crate::store;

/// How long a worker stays in `Phase::Lingering`. This exceeds kubelet's longest pause between two publishes of a
/// volume.
const LINGER: Duration = Duration::from_secs(300);
const SWAP_TIMEOUT_AT_STOP: Duration = Duration::from_secs(2);
const NO_TOKEN: &str = "kubelet sent no token for the pod, and the driver needs one to read the objects that the \
                        volume names directly: take them from a built-in volume (from), or name the driver \
                        downward.csi in the volume. Kubelet sends tokens to that driver unless the chart's podTokens \
                        is false";
const WENT_BACK: &str = "now has an earlier version of its sources, which happens after a restore of etcd: repeat any \
                         rotation that the restore has undone";
const KEPT_DIRECTORY: &str = "a directory was created at that path for a subPath mount while the file was absent, and \
                              kubelet cannot mount a file in its place: replace the pod";
const STOPPED: &str = "keeps its last snapshot: its pod is terminating, so kubelet no longer sends tokens for it";

pub struct Worker {
    context: Arc<Context>,
    batches: Batches,
    target: Target,
    phase: Phase,
    /// Posts Events on the pod. `None` until a publish identifies the pod.
    notifier: Option<Notifier>,
    /// The time of the next retry, as decided by `phase::retry` using `backoff`.
    retry_at: Option<Instant>,
    backoff: Backoff,
    /// When the driver learned of the oldest change whose snapshot the store has deferred.
    deferred_since: Option<Instant>,
    status: Arc<Mutex<Status>>,
}

/// The reason why a worker wakes up.
enum Wake {
    Message(Message),
    /// A waiting publish has reached its deadline, or its caller has disconnected.
    CallerLeaves(Reply),
    CleanUp,
    Retry,
    Sources(Update),
    LingeredOut,
}

impl Worker {
    /// Returns the worker for `target`, and starts one if there is none. `locked` is the locked content of `registry`.
    /// A worker takes the same lock before it exits, so a message sent under the lock never goes to a worker that has
    /// exited.
    pub fn of<'a>(
        context: &Arc<Context>,
        registry: &Arc<Mutex<Registry>>,
        locked: &'a mut Registry,
        target: Target,
    ) -> &'a Handle {
        let Registry { workers, inherited, batches, .. } = locked;
        let start = |target: &Target| {
            Self::spawn(context.clone(), registry.clone(), batches.clone(), target.clone(), inherited.remove(target))
        };
        workers.entry(target).or_insert_with_key(start)
    }

    /// Starts a worker task. `inherited` describes the volume that an earlier run of the driver left at the target.
    fn spawn(
        context: Arc<Context>,
        registry: Arc<Mutex<Registry>>,
        batches: Batches,
        target: Target,
        inherited: Option<Option<Arc<Meta>>>,
    ) -> Handle {
        let (sender, inbox) = mpsc::unbounded_channel();
        let span = tracing::error_span!(
            parent: None, "volume", uid = target.pod_uid(), volume = target.volume(), pod = tracing::field::Empty
        );
        let worker = Box::new(Self {
            context,
            batches,
            target,
            phase: inherited.map_or(Phase::Vacant, |meta| Phase::Unclaimed { meta }),
            retry_at: None,
            backoff: Backoff::default(),
            deferred_since: None,
            notifier: None,
            status: Arc::default(),
        });
        worker.show();
        let handle = Handle { inbox: sender, status: worker.status.clone() };
        tokio::spawn(worker.run(inbox, registry).instrument(span));
        handle
    }

    async fn run(
        mut self: Box<Self>,
        mut inbox: mpsc::UnboundedReceiver<Box<Message>>,
        registry: Arc<Mutex<Registry>>,
    ) {
        loop {
            // The future is boxed so that an idle worker does not reserve memory for it.
            let work = match self.next(&mut inbox).await {
                Some(wake) => Box::pin(self.handle(wake)),
                None => return,
            };
            work.await;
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

    async fn next(&mut self, inbox: &mut mpsc::UnboundedReceiver<Box<Message>>) -> Option<Wake> {
        let pace = self.phase.pace();
        let cleanup_at = self.phase.output().and_then(|output| output.cleanup_at);
        let linger_until = if let Phase::Lingering { until, .. } = self.phase { Some(until) } else { None };
        let (inputs, callers) = match &mut self.phase {
            Phase::Waiting { inputs, callers, .. } => (Some(&mut **inputs), Some(callers)),
            other => (other.inputs(), None),
        };
        tokio::select! {
            biased;
            message = inbox.recv() => message.map(|message| Wake::Message(*message)),
            Some(reply) = async { callers?.first_to_leave().await } => Some(Wake::CallerLeaves(reply)),
            Some(()) = at(cleanup_at) => Some(Wake::CleanUp),
            Some(()) = at(self.retry_at) => Some(Wake::Retry),
            Some(update) = async { Some(inputs?.next(pace).await) } => Some(Wake::Sources(update)),
            Some(()) = at(linger_until) => Some(Wake::LingeredOut),
        }
    }

    async fn handle(&mut self, wake: Wake) {
        match wake {
            Wake::Message(Message::Publish(request, reply, deadline)) => self.publish(request, reply, deadline).await,
            Wake::Message(Message::Republished(request)) if self.phase.is_mounted() => self.republish(request).await,
            Wake::Message(Message::Republished(_)) => {}
            Wake::Message(Message::Unpublish(reply)) => drop(reply.send(self.unpublish().await)),
            Wake::Message(Message::Stop(reply)) => self.stop(reply).await,
            Wake::CallerLeaves(reply) => self.give_up(reply).await,
            Wake::CleanUp => drop(self.clean_up().await),
            Wake::Retry => self.try_again().await,
            Wake::Sources(Update::Ready(gathered)) => self.refresh(gathered).await,
            Wake::Sources(Update::Blocked(blocked)) => self.block(blocked).await,
            Wake::Sources(Update::PodGone | Update::Final) if self.phase.is_mounted() => self.freeze(),
            Wake::Sources(Update::PodGone | Update::Final) => {
                self.fail(Error::Unavailable("the pod does not exist any more".to_owned())).await;
            }
            Wake::LingeredOut => self.phase = Phase::Vacant,
        }
    }

    /// Handles a publish call from kubelet, in these steps:
    ///
    /// 1. If the target is mounted already, answer at once.
    /// 2. Validate the request.
    /// 3. Count the volume against its namespace.
    /// 4. Start to read the sources, and leave the call waiting.
    ///
    /// The worker then returns to `run`, because it must handle an unpublish or a deadline while the call waits. When
    /// `Inputs` has a version of every source, `refresh` does the remaining steps, as it does for each later change:
    ///
    /// 5. Render the snapshot, and install it.
    /// 6. Answer the calls that wait.
    /// 7. Tell the pod of any trouble, and decide when to try again.
    async fn publish(&mut self, request: Box<Request>, reply: Reply, deadline: Instant) {
        // 1.
        self.identify(&request);
        let (storage, target) = (self.context.storage.clone(), self.target.clone());
        let is_mounted = self.run_blocking(move || storage.is_mounted(&target)).await;
        if let Ok(true) = is_mounted {
            if !self.phase.is_mounted() {
                let callers = self.close().await;
                self.phase = Phase::Unclaimed { meta: None };
                callers.answer(Ok(()));
            }
            self.show();
            drop(reply.send(Ok(())));
            return self.republish(request).await;
        }
        // 2.
        let publish = match (is_mounted, self.parse(request).await) {
            (_, Err(refusal)) => return refuse(reply, refusal.into()),
            (Err(error), _) => return refuse(reply, error.into()),
            (Ok(_), Ok(Publish { token: None, spec, .. })) if !spec.objects().is_empty() => {
                return refuse(reply, Error::Precondition(NO_TOKEN.to_owned()));
            }
            (Ok(_), Ok(publish)) => publish,
        };
        // Calls that are already waiting continue to wait, together with this call.
        let mut callers = self.close().await;
        callers.add(reply, deadline);
        // 3.
        let plan = Plan::new(self.target.clone(), publish);
        match Output::new(self.context.clone(), plan, false) {
            // 4.
            Ok(output) => {
                self.phase = Phase::Waiting { inputs: self.inputs(&output, Start::FirstPublish), output, callers }
            }
            Err(exceeded) => {
                tracing::warn!(error = %exceeded, "refused");
                callers.answer(Err(Error::Limit(exceeded.to_string())));
            }
        }
    }

    /// Renders and installs a snapshot. This is steps 5 to 7 of `publish`, and also handles every later change.
    async fn refresh(&mut self, gathered: Gathered) {
        let is_first = self.phase.is_waiting();
        let noticed = self.deferred_since.take().unwrap_or(gathered.noticed);
        let is_chain_in_doubt = gathered.is_chain_in_doubt;
        let Some(output) = self.phase.output() else { return };
        if let Some(until) = output.awaits_return(&gathered).await {
            return self.succeed(Outcome::Deferred(until));
        }
        // 5.
        let Refreshed { installed, cleaned_up, went_back, newly_hidden, new_warnings } =
            output.refresh(gathered, &self.batches).await;
        let outcome = match installed {
            Ok(store::Outcome::Deferred) => {
                self.deferred_since = Some(noticed);
                Outcome::Deferred(output.cleanup_at.unwrap_or_else(Instant::now))
            }
            _ if is_chain_in_doubt => Outcome::OwnersInDoubt,
            _ => Outcome::UpToDate,
        };
        if installed == Ok(store::Outcome::Installed) {
            output.is_first_snapshot = is_first;
            self.context.metrics.snapshots.inc();
            if is_first {
                // 6.
                self.published();
            } else {
                self.context.metrics.refresh_duration.observe(noticed.elapsed().as_secs_f64());
                tracing::debug!("refreshed");
            }
        }
        // 7.
        if let Some(notifier) = self.notifier.as_mut().filter(|_| went_back) {
            notifier.announce(true, "VolumeRolledBack", WENT_BACK);
        }
        if let Some((notifier, path)) = self.notifier.as_mut().zip(newly_hidden) {
            notifier.announce(
                true,
                "SubPathIsDirectory",
                &format!("leaves out the file {}: {KEPT_DIRECTORY}", quote(&path)),
            );
        }
        if let Some(notifier) = &mut self.notifier {
            new_warnings.iter().for_each(|warning| notifier.announce(true, warning.reason, &warning.message));
        }
        match installed.and(cleaned_up) {
            Ok(()) => self.succeed(outcome),
            Err(blocked) => self.block(blocked).await,
        }
    }

    fn published(&mut self) {
        let Phase::Waiting { mut inputs, output, callers } = self.phase.take() else { return };
        inputs.published();
        self.phase = match output.plan.spec.refresh {
            Refresh::Never => Phase::Frozen { output },
            Refresh::OnRestart | Refresh::Live => Phase::Following { inputs, output },
        };
        self.show();
        callers.answer(Ok(()));
        tracing::info!("published");
    }

    /// Handles a repeated publish of a mounted volume. Kubelet already has its answer, so nothing here can fail the
    /// call.
    async fn republish(&mut self, request: Box<Request>) {
        tracing::debug!("republished");
        self.identify(&request);
        let own = self.phase.output().filter(|output| request.pod.as_ref() == Some(&output.plan.pod));
        let is_renewed =
            own.zip(request.token.clone()).is_some_and(|(output, token)| output.plan.identity.renew(token));
        match &self.phase {
            Phase::Following { inputs, .. } if is_renewed => inputs.token_renewed(),
            Phase::Unclaimed { .. } => {
                return match self.parse(request).await {
                    Ok(publish) => self.take_back(publish).await,
                    Err(refusal) => self.block(Blocked::new(Cause::Invalid, refusal)).await,
                };
            }
            _ => {}
        }
        self.clean_up().await;
    }

    async fn take_back(&mut self, publish: Publish) {
        tracing::info!("taking the volume back");
        let plan = Plan::new(self.target.clone(), publish);
        let Ok(mut output) = Output::new(self.context.clone(), plan, true) else { return };
        self.phase = match output.plan.spec.refresh {
            Refresh::Never => Phase::Frozen { output },
            Refresh::OnRestart | Refresh::Live => {
                let chain = ChainInput::taken_back(output.mounted_chain().await);
                let kept = Kept::inherited(output.mounted_meta().await.as_deref());
                output.kept = kept.names();
                Phase::Following { inputs: self.inputs(&output, Start::TakenBack(chain, kept)), output }
            }
        };
        self.try_again().await;
    }

    fn identify(&mut self, request: &Request) {
        if let Some(pod) = &request.pod
            && self.notifier.as_ref().is_none_or(|known| known.pod() != pod && !self.phase.is_mounted())
        {
            Span::current().record("pod", format!("{}/{}", pod.namespace, pod.name));
            self.notifier = Some(Notifier::new(self.context.clone(), pod.clone(), self.target.clone()));
        }
    }

    async fn parse(&self, request: Box<Request>) -> Result<Publish, Refusal> {
        let (context, target) = (self.context.clone(), self.target.clone());
        self.run_blocking(move || request.parse(&target, &context.policy)).await
    }

    fn inputs(&self, output: &Output, start: Start) -> Box<Inputs> {
        let Plan { pod, target, spec, identity, .. } = &*output.plan;
        Box::new(Inputs::new(self.context.clone(), pod.clone(), target.clone(), spec.clone(), identity.clone(), start))
    }

    async fn run_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let named = self.notifier.as_ref().map(|notifier| notifier.pod().namespace.clone());
        self.context.threads.run(&named.unwrap_or_else(|| self.context.namespace_of(&self.target)), work).await
    }

    /// Ends the current phase without changing the target. Returns the publish calls that were waiting.
    async fn close(&mut self) -> Callers {
        self.retry_at = None;
        let (callers, output) = self.phase.end();
        if let Some(output) = output {
            output.close().await;
        }
        callers
    }

    async fn unpublish(&mut self) -> Result<(), Error> {
        self.remove(Error::Unavailable("the volume was unpublished while it waited".to_owned())).await
    }

    /// Fails a first publish and removes the volume, because kubelet sends no unpublish after most errors.
    async fn fail(&mut self, error: Error) {
        tracing::warn!(%error, "refused");
        // `remove` logs its own failure, and `error` is more useful to kubelet.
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
            None => self.run_blocking(move || storage.remove(&target)).await,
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
        let deadline = Instant::now() + SWAP_TIMEOUT_AT_STOP;
        if let Some(output) = output.as_mut().filter(|output| output.plan.spec.refresh != Refresh::Live) {
            while let Some(time) = output.cleanup_at.filter(|time| *time < deadline) {
                sleep_until(time).await;
                drop(output.clean_up().await);
            }
        }
        drop(reply.send(Ok(())));
        // Dropping the output would unmount this volume's private mounts one by one. They all go with the process.
        std::future::pending().await
    }

    /// Fails a publish that has timed out, and stops reading the sources if no other publish is waiting.
    async fn give_up(&mut self, reply: Reply) {
        let blocked = self.notifier.as_ref().and_then(Notifier::blocked).map(|(blocked, _)| blocked.message.clone());
        let lingers = blocked.is_some();
        let cause = blocked.unwrap_or_else(|| "the API server has not answered yet".to_owned());
        drop(reply.send(Err(Error::Unavailable(cause))));
        if let Phase::Waiting { callers, output, .. } = &self.phase
            && callers.is_empty()
        {
            let refresh = output.plan.spec.refresh;
            self.close().await;
            if lingers {
                self.phase = Phase::Lingering { until: Instant::now() + LINGER, refresh };
            }
        }
    }

    /// Keeps the files as they are for the rest of the pod's life.
    fn freeze(&mut self) {
        if let (_, Some(output)) = self.phase.end() {
            self.phase = Phase::Frozen { output };
        }
        self.forget_trouble();
    }

    /// Cleans up the volume's files. If that fails, marks the volume as blocked and returns false.
    async fn clean_up(&mut self) -> bool {
        let Some(output) = self.phase.output() else { return true };
        let Err(blocked) = output.clean_up().await else { return true };
        self.block(blocked).await;
        false
    }

    async fn try_again(&mut self) {
        self.retry_at = None;
        if self.clean_up().await {
            match &mut self.phase {
                Phase::Waiting { inputs, .. } | Phase::Following { inputs, .. } => inputs.gather_again(),
                Phase::Frozen { .. } => self.succeed(Outcome::UpToDate),
                Phase::Vacant | Phase::Lingering { .. } | Phase::Unclaimed { .. } => {}
            }
        }
    }

    fn succeed(&mut self, outcome: Outcome) {
        self.schedule(outcome);
        let warned_earlier = self.phase.output().is_some_and(Output::take_earlier_warning);
        self.notifier.iter_mut().for_each(|notifier| notifier.clear(warned_earlier));
    }

    async fn block(&mut self, blocked: Blocked) {
        self.deferred_since = None;
        let is_pod_ending = self.phase.inputs().is_some_and(|inputs| inputs.is_pod_deleting());
        let mounted = self.phase.is_mounted();
        // Kubelet retries a publish that was refused for lack of memory, so the volume's reservation must be kept.
        if blocked.cause.reason() != Reason::Limit {
            self.phase.inputs().into_iter().for_each(Inputs::release_room);
        }
        if self.schedule(Outcome::Blocked(blocked.cause)) == Retry::Refuse {
            self.fail(blocked.refusal()).await;
        } else if is_pod_ending && !mounted {
            let message = format!("the pod is being deleted; it waited because {}", blocked.message);
            self.fail(Error::Unavailable(message)).await;
        } else if is_pod_ending && blocked.cause == Cause::TokenRefused {
            // This is normal for a terminating pod, and a retry cannot succeed.
            self.freeze();
            self.notifier.iter_mut().for_each(|notifier| notifier.announce(false, "RefreshStopped", STOPPED));
        } else if let Some(notifier) = &mut self.notifier {
            notifier.block(blocked, mounted);
        }
    }

    /// Sets the retry timer if the outcome needs a retry. A timer that is already set is never postponed, because a
    /// source that changes often could otherwise keep it from firing.
    fn schedule(&mut self, outcome: Outcome) -> Retry {
        let retry = phase::retry(outcome, self.phase.is_waiting(), &mut self.backoff);
        if let Retry::After(delay) = retry {
            self.retry_at = self.retry_at.into_iter().chain([Instant::now() + delay]).min();
        }
        retry
    }

    fn forget_trouble(&mut self) {
        self.notifier.iter_mut().for_each(Notifier::forget);
        self.retry_at = None;
    }

    /// Updates the status that `inspect` and the metrics read.
    fn show(&self) {
        let state = if self.phase.is_mounted() { State::Mounted } else { State::Waiting };
        let pod = self.notifier.as_ref().map(|notifier| notifier.pod().clone());
        let blocked = self.notifier.as_ref().and_then(Notifier::blocked).cloned();
        let mut status = Status { state, pod, blocked, ..Status::default() };
        match &self.phase {
            Phase::Waiting { output, .. } | Phase::Following { output, .. } | Phase::Frozen { output } => {
                status.refresh = Some(output.plan.spec.refresh);
                status.plan = Some(output.plan.clone());
                status.meta.clone_from(&output.meta);
                status.is_first_snapshot = output.is_first_snapshot;
                status.kept.clone_from(&output.kept);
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
