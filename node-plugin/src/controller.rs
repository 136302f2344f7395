//! `downward-csi controller`: runs the controller, with its probes and metrics.

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use downward_csi_client::controller::{self, Summary};
use downward_csi_client::terminal::{block_on, word};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use crate::listen::{METRICS_TYPE, accept, listen_on, typed};
use crate::logging::{self, Format, Level};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    controller: controller::Args,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 9808)]
    http_port: u16,
    #[arg(long, default_value = "info", ignore_case = true)]
    log_level: Level,
    #[arg(long, default_value = "text", ignore_case = true)]
    log_format: Format,
}

type Latest = State<watch::Receiver<Option<Summary>>>;

pub fn run(args: &Args) -> anyhow::Result<()> {
    logging::start(args.log_level, args.log_format);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    block_on(async {
        let (sender, summary) = watch::channel(None);
        let router = Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(readyz))
            .route("/metrics", get(async |State(latest): Latest| typed(METRICS_TYPE, encode(latest.borrow().clone()))))
            .with_state(summary);
        let mut terminate = signal(SignalKind::terminate())?;
        // It may stop at any instant: its records say where to go on.
        tokio::select! {
            Err(error) = controller::run(&args.controller, sender) => Err(error),
            never = accept(listen_on(args.http_port)?, router) => match never {},
            _ = terminate.recv() => Ok(()),
        }
    })
}

async fn readyz(State(latest): Latest) -> (StatusCode, &'static str) {
    match latest.borrow().is_some() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "the controller has not yet read the cluster: its log says why\n"),
    }
}

fn encode(summary: Option<Summary>) -> Option<String> {
    let Summary { waiting, rolling, halted, told } = summary.unwrap_or_default();
    let mut registry = Registry::with_prefix("downward_csi");
    registry.register(
        "rollouts_waiting",
        "Workloads that need a rollout which has not begun",
        ConstGauge::new(waiting as i64),
    );
    registry.register("rollouts_running", "Rollouts that are under way", ConstGauge::new(rolling as i64));
    let failed = Family::<[(&str, String); 2], Gauge>::default();
    for (workload, failure) in halted {
        failed.get_or_create(&[("workload", workload), ("cause", word(failure))]).set(1);
    }
    registry.register("rollout_halted", "1 for each rollout that has failed, and halts its change", failed);
    let events = Family::<[(&str, &str); 1], Counter>::default();
    told.into_iter().for_each(|(reason, count)| _ = events.get_or_create(&[("reason", reason)]).inc_by(count));
    registry.register("rollout_events", "The controller's Events, by their reason", events);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok().map(|()| text)
}
