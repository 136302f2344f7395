//! Shares one look at the node's processes among all who want one at the same time.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use super::census::{Blind, Census, Processes};
use crate::turns::Threads;

/// A look serves every namespace, so it takes its turns under a name that none can have.
const TURN: &str = "/processes";

pub type Look = Arc<Result<Census, Blind>>;

pub struct Looks {
    pub processes: Processes,
    /// The last look, and when it began.
    last: Mutex<Option<(Instant, Look)>>,
}

impl Looks {
    pub fn new(processes: Processes) -> Self {
        Self { processes, last: Mutex::new(None) }
    }

    /// A look that began no earlier than this call.
    pub async fn fresh(&self, threads: &Threads) -> Look {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some((_, look)) = last.as_ref().filter(|(began, _)| *began >= asked) {
            return look.clone();
        }
        let began = Instant::now();
        let processes = self.processes.clone();
        let look = Arc::new(threads.run(TURN, move || processes.census()).await);
        *last = Some((began, look.clone()));
        look
    }
}
