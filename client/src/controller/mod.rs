//! The controller, which rolls the workloads whose pods the nodes report as behind. It decides when to roll, and
//! Kubernetes does the rolling.
//!
//! `watches.rs` finds the pods that are behind. `engine.rs` takes one look at them after another: `start.rs` begins
//! rollouts, and `follow.rs` sees each to its end. All three reach the cluster only through the trait in `cluster.rs`.
//! What must outlast a restart is a `record.rs`.

mod cluster;
mod engine;
mod follow;
mod live;
mod record;
mod start;
mod state;
#[cfg(test)]
mod tests;
mod watches;

use std::convert::Infallible;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{sleep, timeout_at};

use self::live::Live;
pub use self::record::Failure;
pub use self::state::Summary;
use self::state::{Engine, Now, Settings};
use self::watches::Watches;
use crate::commands::args::{self, Place};

/// The least time between two passes. After a slow pass it is as long as that was, up to `BUSY`.
const PAUSE: Duration = Duration::from_millis(20);
/// The most, while some workload waits or is being rolled.
const BUSY: Duration = Duration::from_secs(1);
/// The most at other times.
const IDLE: Duration = Duration::from_secs(10);
const AFTER_ERROR: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[group(id = "controller")]
pub struct Args {
    // The namespace is where the controller keeps its records.
    #[command(flatten)]
    place: Place,
    /// How many workloads to roll at a time in the cluster; a namespace has only ever one
    #[arg(long, value_name = "N", default_value = "5")]
    parallel: NonZeroUsize,
    /// How long a rollout may go without progress before it counts as failed
    #[arg(long, default_value = "10m", value_parser = args::timeout)]
    timeout: Duration,
}

/// Runs for ever, unless it finds no cluster. `summary` is `None` until the first pass.
pub async fn run(args: &Args, summary: watch::Sender<Option<Summary>>) -> anyhow::Result<Infallible> {
    let (api, namespace) = args.place.connect(false).await?;
    let watches = Watches::start(api.client.clone());
    let mut live = Live::new(api, namespace.unwrap_or_default());
    let mut engine = Engine::new(Settings { parallel: args.parallel.get(), timeout: args.timeout });
    let mut changes = watches.changes();
    loop {
        let began = Instant::now();
        changes.mark_unchanged();
        let pass = async {
            let behind = live.by_workload(watches.behind().await).await?;
            engine.pass(&live, &behind, Now { instant: Instant::now(), time: Timestamp::now() }).await
        };
        if let Err(error) = pass.await {
            tracing::warn!("{error:#}");
            sleep(AFTER_ERROR).await;
            continue;
        }
        let is_idle = engine.summary.waiting + engine.summary.rolling == 0;
        summary.send_replace(Some(engine.summary.clone()));
        let latest = began + if is_idle { IDLE } else { BUSY };
        let next = engine.due_times().filter(|time| *time > began).fold(latest, Instant::min);
        sleep(began.elapsed().clamp(PAUSE, BUSY).min(next.saturating_duration_since(Instant::now()))).await;
        drop(timeout_at(next.into(), changes.changed()).await);
    }
}
