//! Repeats a survey until a timeout, and prints the progress.

use std::time::{Duration, Instant};

use super::output::summary;
use super::scope::{Scope, Survey};
use downward_csi_api::Permission;

/// The bounds of the pause between two surveys. Each survey lists the namespace's pods, so the pause grows as the wait
/// goes on.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Wait {
    started: Instant,
    timeout: Duration,
    /// The last line of progress that was printed, kept so that it is not printed twice.
    shown: String,
}

impl Wait {
    pub fn start(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout, shown: String::new() }
    }

    /// Restarts the timeout from now.
    pub fn restart(&mut self) {
        self.started = Instant::now();
    }

    /// Pauses, and then takes the survey that follows `last`. Returns `None` once the timeout has expired.
    ///
    /// A survey that fails is retried, so that a wait survives a restart of the API server. If the final attempt before
    /// the timeout fails, its error is returned, because `last` is too old by then to be the answer.
    pub async fn next(&mut self, scope: &Scope, last: &Survey) -> anyhow::Result<Option<Survey>> {
        self.next_showing(scope, summary(&last.rows)).await
    }

    /// Like [`Self::next`], with the caller's own line of progress.
    pub async fn next_showing(&mut self, scope: &Scope, progress: String) -> anyhow::Result<Option<Survey>> {
        if self.started.elapsed() >= self.timeout {
            eprintln!("gave up waiting after {:?}; --timeout sets this", self.timeout);
            return Ok(None);
        }
        self.show(progress);
        self.pause().await;
        self.fresh(scope).await.map(Some)
    }

    /// Takes a survey now, and retries until it succeeds, the timeout expires, or a permission is missing.
    pub async fn fresh(&mut self, scope: &Scope) -> anyhow::Result<Survey> {
        loop {
            match scope.survey().await {
                Err(error) if !error.is::<Permission>() && self.started.elapsed() < self.timeout => {
                    self.show(format!("{error:#}"));
                    self.pause().await;
                }
                result => return result,
            }
        }
    }

    async fn pause(&self) {
        let elapsed = self.started.elapsed();
        let pause = (elapsed / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(pause.min(self.timeout.saturating_sub(elapsed))).await;
    }

    pub fn show(&mut self, progress: String) {
        if progress != self.shown {
            eprintln!("waiting: {progress}");
            self.shown = progress;
        }
    }
}
