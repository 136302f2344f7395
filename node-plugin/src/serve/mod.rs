//! `downward-csi serve`: starts the driver, and stops it on a signal.

mod args;
mod csi;
mod http;
mod metrics;
mod registration;
mod sockets;

use std::fs::File;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use downward_csi_driver::kube::Endpoint;
use downward_csi_driver::node::{Config, Standby, Volumes};
use downward_csi_model::DRIVER_NAMES;
use futures::TryFutureExt;
use futures::future::try_join_all;
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub use self::args::Args;
use self::metrics::Exporter;
use self::sockets::{PluginDirectory, Socket};
use crate::logging;

/// The size of the pool of blocking threads. Four are beyond what the volumes can use, so that reading the driver's
/// token and resolving the API server's name always get a thread.
const BLOCKING_THREADS: usize = Volumes::THREADS + 4;
const STOP_DEADLINE: Duration = Duration::from_secs(5);

pub fn run(args: &Args) -> ! {
    logging::start(args.log_level, args.log_format);
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .max_blocking_threads(BLOCKING_THREADS)
        .enable_all()
        .build();
    let result = match &runtime {
        Ok(runtime) => runtime.block_on(serve(args)),
        Err(error) => Err(anyhow::anyhow!("cannot start threads: {error}")),
    };
    if let Err(error) = &result {
        tracing::error!("{error:#}");
    }
    // Exit without dropping the runtime. Dropping it would unmount the pools one by one, and they all go away with the
    // process.
    std::process::exit(result.is_err().into())
}

async fn serve(args: &Args) -> anyhow::Result<()> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let signalled = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    tokio::pin!(signalled);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), node = args.node_name, "starting");
    // Raise the limit on open files: kubelet opens a connection for each call, and each waiting publish keeps one open.
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;

    let (config, endpoint) = (args.config()?, Endpoint::from_environment().await?);
    let locks = tokio::select! {
        locks = lock(args, &config, endpoint.clone()) => locks?,
        () = &mut signalled => return Ok(()),
    };
    let volumes = Volumes::start(config, endpoint, args.node_identity()).await?;
    let (registration, registered) = watch::channel(false);
    let exporter = Arc::new(Exporter::new(volumes.clone(), registered.clone(), args.max_node_bytes));

    let stop = CancellationToken::new();
    let (mut csi_sockets, mut servers) = (Vec::new(), Vec::new());
    for name in DRIVER_NAMES {
        let (socket, listener) = Socket::bind(args.paths.csi_socket(name))?;
        csi_sockets.push(socket);
        servers.push(csi::Plugin::new(name, args, volumes.clone(), exporter.clone()).serve(listener, stop.clone()));
    }
    let mut csi = tokio::spawn(try_join_all(servers).map_ok(drop));
    let routes =
        http::Routes { paths: args.paths.clone(), volumes: volumes.clone(), exporter, registered: registered.clone() };
    tokio::select! {
        () = signalled => {}
        ended = &mut csi => ended?.context("the CSI server failed")?,
        ended = routes.serve(args.http_port, args.query_port) => ended?,
        ended = registration::keep_registered(&args.paths, registration) => ended?,
        Some(never) = async { Some(volumes.keep_untainted(args.startup_taint.as_ref()?, registered).await) } => match never {},
    }

    tracing::info!("stopping; every volume stays mounted");
    stop.cancel();
    let finished = async {
        volumes.stop().await;
        csi.await
    };
    if tokio::time::timeout(STOP_DEADLINE, finished).await.is_err() {
        tracing::warn!("stopping with calls still open; the next start finishes their work");
    }
    drop((csi_sockets, locks));
    Ok(())
}

/// Locks the work directory and the plugin directory. During an upgrade the old driver holds the plugin directory, and
/// this driver waits on standby.
async fn lock(args: &Args, config: &Config, endpoint: Endpoint) -> anyhow::Result<(PluginDirectory, File)> {
    let work_dir = sockets::lock_work_dir(&args.paths).await?;
    if let Some(directory) = PluginDirectory::take(&args.paths)? {
        return Ok((directory, work_dir));
    }
    let standby = Standby::start(config, endpoint, args.node_identity())?;
    tokio::select! {
        directory = PluginDirectory::wait(&args.paths) => Ok((directory?, work_dir)),
        Err(error) = http::stand_by(standby, &args.paths, args.http_port) => Err(error),
    }
}
