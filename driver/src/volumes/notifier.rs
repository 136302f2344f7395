//! Tells a pod, by Events and in the log, why its volume is blocked and when it has recovered.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use super::blocked::{Blocked, Reason};
use super::context::Context;
use crate::backoff::{Backoff, POLL, RateLimit};
use crate::cluster::{Event, Failure};
use crate::request::PodIdentity;

/// A cause that passes within this time, such as the gap between two writes of a matched set, is not worth an Event.
const GRACE: Duration = Duration::from_secs(2);
/// The API server deletes an Event after an hour.
const REPEAT: Duration = Duration::from_secs(30 * 60);
const INTERVAL: Duration = Duration::from_secs(30);
const BURST: u32 = 9;

#[derive(Clone, PartialEq)]
struct Notice {
    blocked: Blocked,
    mounted: bool,
}

pub struct Notifier {
    wanted: watch::Sender<Option<Notice>>,
    _task: AbortOnDropHandle<()>,
}

impl Notifier {
    pub fn start(context: Arc<Context>, pod: PodIdentity, volume: &str) -> Self {
        let (wanted, changes) = watch::channel(None);
        let limit = RateLimit::new(INTERVAL, BURST);
        let task = Task { context, pod, volume: volume.to_owned(), logged: None, posted: None, limit };
        Self { wanted, _task: AbortOnDropHandle::new(tokio::spawn(task.run(changes).in_current_span())) }
    }

    pub fn set(&self, blocked: Option<Blocked>, mounted: bool) {
        self.wanted.send_replace(blocked.map(|blocked| Notice { blocked, mounted }));
    }
}

struct Task {
    context: Arc<Context>,
    pod: PodIdentity,
    volume: String,
    logged: Option<Notice>,
    posted: Option<Notice>,
    limit: RateLimit,
}

impl Task {
    async fn run(mut self, mut changes: watch::Receiver<Option<Notice>>) {
        loop {
            let wanted = changes.borrow_and_update().clone();
            tokio::select! {
                _ = changes.changed() => continue,
                () = self.until_due(&wanted) => {}
            }
            // A request is never dropped half way: a warning that got through must be followed by its recovery.
            let mut backoff = Backoff::default();
            while Box::pin(self.post(&wanted)).await.is_err() {
                tokio::select! {
                    _ = changes.changed() => break,
                    () = sleep(backoff.next(POLL)) => {}
                }
            }
        }
    }

    /// Logs `wanted` once it has outlasted its grace, and then waits until it may be posted as an Event.
    async fn until_due(&mut self, wanted: &Option<Notice>) {
        if *wanted != self.logged {
            match wanted {
                Some(Notice { blocked, mounted }) => {
                    if *mounted || blocked.cause.reason() == Reason::Api {
                        sleep(GRACE).await;
                    }
                    tracing::warn!(reason = ?blocked.cause.reason(), cause = blocked.message, mounted, "blocked");
                }
                None => tracing::info!("recovered"),
            }
            self.logged.clone_from(wanted);
        }
        match wanted {
            None if self.posted.is_none() => std::future::pending().await,
            Some(_) if *wanted == self.posted => sleep(REPEAT.mul_f64(crate::backoff::jitter())).await,
            _ => sleep(self.limit.delay()).await,
        }
    }

    async fn post(&mut self, wanted: &Option<Notice>) -> Result<(), Failure> {
        let volume = &self.volume;
        let (reason, message) = match wanted {
            Some(Notice { blocked, mounted: false }) => {
                ("VolumeWaiting", format!("volume {volume:?} waits: {}", blocked.message))
            }
            Some(Notice { blocked, mounted: true }) => {
                ("RefreshBlocked", format!("volume {volume:?} keeps its last snapshot: {}", blocked.message))
            }
            None => ("VolumeRecovered", format!("volume {volume:?} has recovered and is up to date")),
        };
        let event = Event { warning: wanted.is_some(), reason, message };
        let posted = self.context.cluster.events.post(&self.pod, &event).await;
        posted.inspect_err(|failure| tracing::debug!(%failure, "cannot post an Event"))?;
        self.limit.spend();
        self.posted.clone_from(wanted);
        Ok(())
    }
}
