//! Shares one scan of the node's processes among all callers that need one at the same time.

use std::sync::Arc;
use std::time::Instant;

use tokio::sync::Mutex;

use super::scan::{ProcessScan, Processes, ScanError};
use crate::turns::Threads;

/// The queue name under which scans run. A scan serves every namespace, so this is not a valid namespace name.
const TURN: &str = "/processes";

pub type ScanResult = Arc<Result<ProcessScan, ScanError>>;

pub struct Scanner {
    pub processes: Processes,
    /// The last scan, and when it began.
    last: Mutex<Option<(Instant, ScanResult)>>,
}

impl Scanner {
    pub fn new(processes: Processes) -> Self {
        Self { processes, last: Mutex::new(None) }
    }

    /// Returns a scan that began no earlier than this call.
    pub async fn fresh(&self, threads: &Threads) -> ScanResult {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        if let Some((_, scan)) = last.as_ref().filter(|(began, _)| *began >= asked) {
            return scan.clone();
        }
        let began = Instant::now();
        let processes = self.processes.clone();
        let scan = Arc::new(threads.run(TURN, move || processes.scan()).await);
        *last = Some((began, scan.clone()));
        scan
    }
}
