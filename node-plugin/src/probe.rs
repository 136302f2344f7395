//! `downward-csi probe`: the exec form of `/healthz` and `/readyz`, which needs no network.

use crate::client;
use crate::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// Also require that kubelet has registered the driver
    #[arg(long)]
    ready: bool,
    #[command(flatten)]
    paths: Paths,
}

pub fn run(Args { ready, paths }: &Args) -> anyhow::Result<()> {
    match ready {
        true => client::run(client::admin_get(paths, "/readyz")).map(drop),
        false => client::run(client::probe_csi(paths)),
    }
}
