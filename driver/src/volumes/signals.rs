//! Sends a signal to the containers that ask for one when their `live` volume changes. Each such volume has one task.
//!
//! The task follows the volume's tmpfs instead of its worker, because any volume that shares the tmpfs may write to it.
//! A mark records the last generation for which every signal was sent. If the driver is killed before it writes the
//! mark, the next run sends the signals again.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::{PodIdentity, Target};
use futures::future::join_all;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::backoff::{Backoff, POLL, at};
use crate::cluster::signal_requests::{self, Request};
use crate::cluster::{Event, PodFacts};
use crate::containers::{Addressee, Delivery, Name};
use crate::context::Context;
use crate::store::Generations;

/// How long a signal must keep failing before the pod gets an Event. This is longer than a pod's status takes to show
/// that a container has exited.
const FAILURE_WARNING_DELAY: Duration = Duration::from_secs(20);
const NO_PROCESS: &str = "the driver cannot find the container's main process on the node, as happens for example \
                          when the pod runs in a virtual machine";

struct Signals {
    context: Arc<Context>,
    pod: PodIdentity,
    target: Target,
    /// The task that posts the `SignalFailed` Event. It is kept until every signal has been delivered, so that the
    /// Event is posted once.
    failure_event: Option<AbortOnDropHandle<()>>,
}

/// A generation for which some signals have not been sent yet.
struct Change {
    generation: String,
    /// A time by which the generation's files were in place, on the monotonic clock that process start times are
    /// compared with.
    noticed: std::time::Instant,
    /// The containers that need no further signal for this generation.
    done: BTreeSet<String>,
    failing_since: Option<Instant>,
    backoff: Backoff,
}

enum Attempt {
    Done,
    /// The container may have a process, but has not been reported as started. Its pod's status will show when it has.
    NotStarted,
    Failed(String),
}

pub fn spawn(
    context: Arc<Context>,
    pod: PodIdentity,
    target: Target,
    generations: Generations,
) -> AbortOnDropHandle<()> {
    let signals = Signals { context, pod, target, failure_event: None };
    AbortOnDropHandle::new(tokio::spawn(signals.run(generations).in_current_span()))
}

impl Signals {
    async fn run(mut self, mut generations: Generations) {
        let mut pod_watch = self.context.cluster.pods.watch(&self.pod);
        let (storage, target) = (self.context.storage.clone(), self.target.clone());
        let mark = self.context.threads.run(&self.pod.namespace, move || storage.signalled(&target)).await;
        let mut seen = mark.or_else(|| generations.visible.borrow().clone());
        let mut pending = None;
        loop {
            if let Some(visible) = generations.visible.borrow_and_update().clone()
                && seen.replace(visible.clone()).as_ref() != Some(&visible)
            {
                pending = Some(Change::new(visible));
            }
            let mut retry_at = None;
            if let Some(pod) = self.context.cluster.pods.get(&self.pod.uid) {
                let requests = signal_requests::of(&pod, self.target.volume());
                // With no request, keep the change pending, so that an annotation added later still takes effect.
                if !requests.is_empty() {
                    retry_at = Box::pin(self.settle(&mut pending, &pod, &requests, generations.device)).await;
                }
            }
            tokio::select! {
                _ = pod_watch.changed() => {}
                Ok(()) = generations.visible.changed() => {}
                Some(()) = at(retry_at) => {}
            }
        }
    }

    /// Sends the pending signals that can be sent now. Returns the time at which to retry, if any failed.
    async fn settle(
        &mut self,
        pending: &mut Option<Change>,
        pod: &PodFacts,
        requests: &[Request],
        device: u64,
    ) -> Option<Instant> {
        let change = pending.as_mut()?;
        let open: Vec<_> = requests.iter().filter(|request| !change.done.contains(&request.container)).collect();
        let attempts = join_all(open.iter().map(|request| self.attempt(request, device, change.noticed))).await;
        let (mut failure, done_before) = (None, change.done.len());
        for (request, attempt) in open.into_iter().zip(attempts) {
            match attempt {
                Attempt::Done => drop(change.done.insert(request.container.clone())),
                Attempt::NotStarted => {}
                Attempt::Failed(cause) => failure = Some((&request.container, cause)),
            }
        }
        if change.done.len() > done_before {
            let (storage, target) = (self.context.storage.clone(), self.target.clone());
            let (generation, done) = (change.generation.clone(), change.done.clone());
            self.context.threads.run(&self.pod.namespace, move || storage.set_sent(&target, generation, done)).await;
        }
        if let Some((container, cause)) = failure {
            let has_lasted = change.failing_since.get_or_insert_with(Instant::now).elapsed() >= FAILURE_WARNING_DELAY;
            if has_lasted && self.failure_event.is_none() && !pod.deleting {
                let volume = self.context.authors_name(&self.target);
                let message =
                    format!("volume {volume:?} has changed, but container {container:?} got no signal: {cause}");
                self.failure_event = Some(self.warn("SignalFailed", message));
            }
            return Some(Instant::now() + change.backoff.next(POLL));
        }
        change.failing_since = None;
        if requests.iter().all(|request| change.done.contains(&request.container)) {
            let generation = pending.take()?.generation;
            self.failure_event = None;
            let (storage, target) = (self.context.storage.clone(), self.target.clone());
            self.context.threads.run(&self.pod.namespace, move || storage.set_signalled(&target, &generation)).await;
        }
        None
    }

    async fn attempt(&self, request: &Request, device: u64, changed: std::time::Instant) -> Attempt {
        let Context { scanner, threads, .. } = &*self.context;
        let Request { container, signal, status } = request;
        let scan = scanner.fresh(threads).await;
        let name = Name { pod_uid: self.pod.uid.clone(), container: container.clone() };
        let started = status.id.clone().zip(status.started_at).filter(|_| status.is_started);
        let Some((id, started_at)) = started else {
            // A container that has no process after the change will read the new files when it starts.
            let is_absent = (*scan).as_ref().is_ok_and(|scan| scan.instances(&name, None).next().is_none());
            return if is_absent && !status.is_running { Attempt::Done } else { Attempt::NotStarted };
        };
        let (processes, signal) = (scanner.processes.clone(), *signal);
        let send = move || {
            let scan = (*scan).as_ref().map_err(ToString::to_string)?;
            let addressee = Addressee { name, id, started_at, device };
            processes.signal(scan, &addressee, signal, changed).map_err(|error| error.to_string())
        };
        match threads.run(&self.pod.namespace, send).await {
            Ok(Delivery::Sent) => {
                tracing::info!(container, ?signal, "signalled");
                Attempt::Done
            }
            Ok(Delivery::Needless) => Attempt::Done,
            Ok(Delivery::NoProcess) => Attempt::Failed(NO_PROCESS.to_owned()),
            Err(cause) => Attempt::Failed(cause),
        }
    }

    fn warn(&self, reason: &'static str, message: String) -> AbortOnDropHandle<()> {
        tracing::warn!(reason, news = message, "announced");
        self.context.cluster.events.post_in_background(self.pod.clone(), Event { warning: true, reason, message })
    }
}

impl Change {
    fn new(generation: String) -> Self {
        let noticed = std::time::Instant::now();
        Self { generation, noticed, done: BTreeSet::new(), failing_since: None, backoff: Backoff::default() }
    }
}
