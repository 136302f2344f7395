//! `downward-csi probe`: the exec form of `/healthz` and `/readyz`, which needs no network.

use downward_csi_client::terminal::block_on;

use crate::local;
use crate::paths::Paths;

#[derive(clap::Args)]
pub struct Args {
    /// Also require that kubelet has registered the driver, and that the driver has reached the API server
    #[arg(long)]
    ready: bool,
    #[command(flatten)]
    paths: Paths,
}

pub fn run(Args { ready, paths }: &Args) -> anyhow::Result<()> {
    match ready {
        true => block_on(local::admin(paths, "/readyz", None)).map(drop),
        false => block_on(local::probe_csi(paths)),
    }
}
