//! Reports why a volume is blocked and when it has recovered, in Events on its pod and in the log.

use std::sync::Arc;
use std::time::Duration;

use downward_csi_model::call::{PodIdentity, Target};
use downward_csi_model::protocol::Reason;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::blocked::{Blocked, Cause};
use crate::backoff::{Backoff, POLL, RateLimit};
use crate::cluster::Event;
use crate::context::Context;
use crate::kube::Failure;

/// How long a block must last before it is reported. A shorter block, such as the gap between the writes of two matched
/// objects, is not worth an Event.
const GRACE: Duration = Duration::from_secs(2);
/// How often to repeat a warning that still applies. The API server deletes an Event after an hour.
const REPEAT: Duration = Duration::from_secs(30 * 60);
const INTERVAL: Duration = Duration::from_secs(30);
const BURST: u32 = 9;

/// Posts the Events of one volume. It starts a task only when there is something to report.
pub struct Notifier {
    addressee: Arc<Addressee>,
    /// Why the last attempt at a snapshot failed, and since when attempts have been failing.
    blocked: Option<(Blocked, Instant)>,
    task: Option<(watch::Sender<Notice>, AbortOnDropHandle<()>)>,
    /// For each Event reason, the task that posts the latest one-off Event with that reason.
    announcements: Vec<(&'static str, AbortOnDropHandle<()>)>,
}

struct Addressee {
    context: Arc<Context>,
    pod: PodIdentity,
    target: Target,
}

#[derive(Clone, PartialEq)]
enum Notice {
    Blocked {
        blocked: Blocked,
        mounted: bool,
    },
    /// The volume is not blocked. `owed` is true if its last Event is a warning from an earlier run of the driver, so
    /// that a recovery Event is still needed.
    Clear {
        owed: bool,
    },
}

impl Notifier {
    pub fn new(context: Arc<Context>, pod: PodIdentity, target: Target) -> Self {
        Self {
            addressee: Arc::new(Addressee { context, pod, target }),
            blocked: None,
            task: None,
            announcements: Vec::new(),
        }
    }

    pub fn pod(&self) -> &PodIdentity {
        &self.addressee.pod
    }

    pub fn blocked(&self) -> Option<&(Blocked, Instant)> {
        self.blocked.as_ref()
    }

    pub fn block(&mut self, blocked: Blocked, mounted: bool) {
        if self.blocked.as_ref().is_none_or(|(known, _)| *known != blocked) {
            let since = self.blocked.as_ref().map_or_else(Instant::now, |(_, since)| *since);
            self.blocked = Some((blocked.clone(), since));
            self.send(Notice::Blocked { blocked, mounted });
        }
    }

    /// Reports that the volume is no longer blocked. `warned_earlier` is true if the last Event from an earlier run of
    /// the driver was a warning.
    pub fn clear(&mut self, warned_earlier: bool) {
        if self.blocked.take().is_some() || warned_earlier {
            self.send(Notice::Clear { owed: warned_earlier });
        }
    }

    /// Clears the block without posting an Event, because the pod is going away.
    pub fn forget(&mut self) {
        self.blocked = None;
        self.task = None;
    }

    /// Posts a one-off Event, which no recovery Event follows. The message is the volume's name followed by `news`.
    pub fn announce(&mut self, warning: bool, reason: &'static str, news: &str) {
        tracing::warn!(reason, news, "announced");
        let Addressee { context, pod, target } = &*self.addressee;
        let event = Event { warning, reason, message: format!("volume {:?} {news}", context.authors_name(target)) };
        self.announcements.retain(|(earlier, task)| *earlier != reason && !task.is_finished());
        self.announcements.push((reason, context.cluster.events.post_in_background(pod.clone(), event)));
    }

    fn send(&mut self, notice: Notice) {
        let (wanted, _) = self.task.get_or_insert_with(|| {
            let (wanted, changes) = watch::channel(notice.clone());
            let limit = RateLimit::new(INTERVAL, BURST);
            let task = Task { addressee: self.addressee.clone(), logged: None, posted: None, limit };
            (wanted, AbortOnDropHandle::new(tokio::spawn(task.run(changes).in_current_span())))
        });
        wanted.send_replace(notice);
    }
}

impl Addressee {
    /// Records whether the last Event is a warning, so that a later run of the driver knows whether to post a recovery
    /// Event.
    async fn remember(&self, warned: bool) {
        let (storage, target) = (self.context.storage.clone(), self.target.clone());
        let marked = self.context.threads.run(&self.pod.namespace, move || storage.set_warned(&target, warned)).await;
        drop(
            marked.inspect_err(|error| tracing::debug!(%error, "cannot record the last Event; a restart may lose one")),
        );
    }
}

struct Task {
    addressee: Arc<Addressee>,
    logged: Option<Notice>,
    posted: Option<Notice>,
    limit: RateLimit,
}

impl Task {
    async fn run(mut self, mut changes: watch::Receiver<Notice>) {
        loop {
            let wanted = changes.borrow_and_update().clone();
            tokio::select! {
                _ = changes.changed() => continue,
                () = self.until_due(&wanted) => {}
            }
            // Never cancel a request in flight: if a warning reaches the API server, a recovery Event must follow it.
            let mut backoff = Backoff::default();
            while Box::pin(self.post(&wanted)).await.is_err() {
                tokio::select! {
                    _ = changes.changed() => break,
                    () = sleep(backoff.next(POLL)) => {}
                }
            }
        }
    }

    /// Logs `wanted` once its grace period has passed, and then waits until it may be posted as an Event.
    async fn until_due(&mut self, wanted: &Notice) {
        match wanted {
            Notice::Blocked { blocked, mounted } if self.logged.as_ref() != Some(wanted) => {
                let reason = blocked.cause.reason();
                if *mounted || reason == Reason::Api || blocked.cause == Cause::EnvVolumeAwaited {
                    sleep(GRACE).await;
                }
                tracing::warn!(?reason, cause = blocked.message, mounted, "blocked");
                self.logged = Some(wanted.clone());
            }
            Notice::Clear { .. } if self.logged.take().is_some() => tracing::info!("recovered"),
            Notice::Blocked { .. } | Notice::Clear { .. } => {}
        }
        match (wanted, &self.posted) {
            (Notice::Clear { owed: false }, None) | (Notice::Clear { .. }, Some(Notice::Clear { .. })) => {
                std::future::pending().await
            }
            (_, Some(posted)) if posted == wanted => sleep(REPEAT.mul_f64(crate::backoff::jitter())).await,
            _ => sleep(self.limit.delay()).await,
        }
    }

    async fn post(&mut self, wanted: &Notice) -> Result<(), Failure> {
        let (reason, news) = match wanted {
            Notice::Blocked { blocked, mounted: false } => ("VolumeWaiting", format!("waits: {}", blocked.message)),
            Notice::Blocked { blocked, mounted: true } => {
                ("RefreshBlocked", format!("keeps its last snapshot: {}", blocked.message))
            }
            Notice::Clear { .. } => ("VolumeRecovered", "has recovered and is up to date".to_owned()),
        };
        let warning = matches!(wanted, Notice::Blocked { .. });
        let message = format!("volume {:?} {news}", self.addressee.context.authors_name(&self.addressee.target));
        // Set the mark before a warning and clear it after a recovery, so that no Event is lost if the driver is
        // killed.
        if warning {
            self.addressee.remember(true).await;
        }
        self.addressee.context.cluster.events.post(&self.addressee.pod, &Event { warning, reason, message }).await?;
        if !warning {
            self.addressee.remember(false).await;
        }
        self.limit.spend();
        self.posted = Some(wanted.clone());
        Ok(())
    }
}
