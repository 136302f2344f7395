//! Surveys the cluster again and again until a deadline, and shows the progress.

use std::time::{Duration, Instant};

use super::output::summary;
use super::permission::Permission;
use super::survey::{Question, Survey};

/// Each survey lists the namespace's pods, so the pause between two grows with the length of the wait.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

pub struct Wait {
    started: Instant,
    timeout: Duration,
    /// The last line of progress, which is not repeated.
    shown: String,
}

impl Wait {
    pub fn start(timeout: Duration) -> Self {
        Self { started: Instant::now(), timeout, shown: String::new() }
    }

    /// The survey that follows `last`, or `None` once the time is up.
    ///
    /// A survey that fails is tried again, so that a wait outlasts a restart of the API server. If the last one before
    /// the deadline fails, that is the error: `last` is too old by then to stand as the answer.
    pub async fn next(&mut self, question: &Question, last: &Survey) -> anyhow::Result<Option<Survey>> {
        let mut failure: Option<anyhow::Error> = None;
        loop {
            let elapsed = self.started.elapsed();
            if elapsed >= self.timeout {
                eprintln!("gave up waiting after {:?}; --timeout sets this", self.timeout);
                return failure.map_or(Ok(None), Err);
            }
            self.show(failure.as_ref().map_or_else(|| summary(&last.rows), |error| format!("{error:#}")));
            tokio::time::sleep((elapsed / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE).min(self.timeout - elapsed)).await;
            match question.survey().await {
                Ok(survey) => return Ok(Some(survey)),
                Err(error) if error.is::<Permission>() => return Err(error),
                Err(error) => failure = Some(error),
            }
        }
    }

    fn show(&mut self, progress: String) {
        if progress != self.shown {
            eprintln!("waiting: {progress}");
            self.shown = progress;
        }
    }
}
