//! `downward-csi controller`: runs the controller, with its probes and metrics.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use downward_csi_client::commands::args::{self, ConnectionArgs, Retry};
use downward_csi_client::terminal::{block_on, word};
use downward_csi_rollout::controller::{self, Config, Election, Monitor, Summary};
use downward_csi_rollout::plan::{Actor, Settings};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use tokio::signal::unix::{SignalKind, signal};

use crate::listen::{METRICS_TYPE, accept, listen_on, with_content_type};
use crate::logging::{self, Format, Level};

const AFTER_HELP: &str = "\
The controller always watches every namespace. -n (--namespace) only chooses the namespace of the Lease that it uses
for leader election.";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
    /// How many namespaces may have a rollout in progress at the same time
    #[arg(long, value_name = "N", default_value = "5")]
    parallel: NonZeroUsize,
    /// How long each workload's first new pod must stay ready before its other pods are replaced
    #[arg(long, default_value = args::DEFAULT_TRIAL, value_parser = args::timeout)]
    trial: Duration,
    /// How long a new pod may take to become ready after it starts, unless its Deployment sets its own deadline
    #[arg(long, default_value = "10m", value_parser = args::timeout)]
    timeout: Duration,
    /// This controller's unique name in the leader election [default: a random name]
    #[arg(long, env = "DOWNWARD_CSI_IDENTITY")]
    identity: Option<String>,
    /// The port of /healthz, /readyz and /metrics
    #[arg(long, default_value_t = 9808)]
    http_port: u16,
    /// The least severe level to log
    #[arg(long, default_value = "info", ignore_case = true)]
    log_level: Level,
    /// The log format
    #[arg(long, default_value = "text", ignore_case = true)]
    log_format: Format,
}

type Shared = State<Arc<Monitor>>;

pub fn run(args: &Args) -> anyhow::Result<()> {
    logging::start(args.log_level, args.log_format);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "starting");
    block_on(async {
        let (api, namespace) = args.connection.connect(false, Retry::No).await?;
        let settings =
            Settings { actor: Actor::Controller, trial: args.trial, timeout: args.timeout, per_namespace: 1 };
        let config = Config { namespace: namespace.unwrap_or_default(), parallel: args.parallel.get(), settings };
        let identity = args.identity.clone().unwrap_or_else(|| format!("{:016x}", fastrand::u64(..)));
        let (api, monitor) = (Arc::new(api), Arc::new(Monitor::default()));
        let election = Arc::new(Election::new(api.clone(), &config.namespace, &identity));
        let router = Router::new()
            .route("/healthz", get(healthz))
            .route("/readyz", get(readyz))
            .route("/metrics", get(async |State(monitor): Shared| with_content_type(METRICS_TYPE, encode(&monitor))))
            .with_state(monitor.clone());
        let mut terminate = signal(SignalKind::terminate())?;
        // It is safe to stop the controller at any point, because the Rotations record its progress.
        tokio::select! {
            never = controller::run(api, election.clone(), &config, monitor) => match never {},
            never = accept(listen_on(args.http_port)?, router) => match never {},
            _ = terminate.recv() => {}
        }
        election.resign().await;
        Ok(())
    })
}

async fn healthz(State(monitor): Shared) -> (StatusCode, &'static str) {
    match monitor.is_stuck() {
        false => (StatusCode::OK, "ok\n"),
        true => (StatusCode::SERVICE_UNAVAILABLE, "the controller has stopped working through its queue\n"),
    }
}

async fn readyz(State(monitor): Shared) -> (StatusCode, &'static str) {
    match monitor.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => {
            (StatusCode::SERVICE_UNAVAILABLE, "the controller has not read the cluster's state: its log says why\n")
        }
    }
}

fn encode(monitor: &Monitor) -> Option<String> {
    let Summary { waiting, rolling, stuck, halted } = monitor.summary();
    let mut registry = Registry::with_prefix("downward_csi");
    for (name, help, count) in [
        ("rollouts_waiting", "Workloads whose rollout has not started yet", waiting),
        ("rollouts_running", "Rollouts that are under way", rolling),
        ("rollouts_stuck", "Workloads that are held up by something other than the new value", stuck),
    ] {
        registry.register(name, help, ConstGauge::new(count as i64));
    }
    let failed = Family::<[(&str, String); 2], Gauge>::default();
    for (workload, cause) in halted {
        failed.get_or_create(&[("workload", workload), ("cause", word(cause))]).set(1);
    }
    registry.register(
        "rollout_halted",
        "1 for each failed rollout that halts the rotation of a Secret or ConfigMap",
        failed,
    );
    let events = Family::<[(&str, String); 1], Counter>::default();
    for (reason, count) in monitor.events() {
        events.get_or_create(&[("reason", format!("{reason:?}"))]).inc_by(count);
    }
    registry.register("rollout_events", "The controller's Events, by their reason", events);
    let mut text = String::new();
    prometheus_client::encoding::text::encode(&mut text, &registry).ok().map(|()| text)
}
