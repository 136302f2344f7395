//! `downward-csi unused`: fails while any pod has a volume of the driver. The chart runs it before an uninstall.

use std::process::ExitCode;

use downward_csi_model::pod::Pod;
use downward_csi_model::spec::is_own_volume;
use kube::api::ListParams;
use serde::Deserialize;

use super::args::{self, ConnectionArgs, Retry};
use crate::terminal::print;
use downward_csi_api::Permission;
use downward_csi_api::collection;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    connection: ConnectionArgs,
}

/// The name of a pod that needs the driver. Nothing else is kept, since a cluster can have very many pods.
#[derive(Deserialize)]
#[serde(from = "Pod")]
struct DependentPod(Option<String>);

impl From<Pod> for DependentPod {
    fn from(Pod { metadata, spec, .. }: Pod) -> Self {
        Self(spec.volumes.iter().any(is_own_volume).then(|| format!("{}/{}", metadata.namespace, metadata.name)))
    }
}

pub fn run(args: &Args) -> ExitCode {
    args::exit_status(async {
        let (api, _) = args.connection.connect(true, Retry::Yes).await?;
        let params = ListParams::default().fields("status.phase!=Succeeded,status.phase!=Failed");
        let needs = Permission::new("list", "pods", None);
        let pods = api.list::<DependentPod>(&collection("api/v1", None, "pods"), params, &needs).await?;
        let names: String = pods.items.into_iter().filter_map(|DependentPod(name)| Some(name? + "\n")).collect();
        if names.is_empty() {
            eprintln!("No pod needs the driver.");
            return Ok(0);
        }
        print(&names)?;
        eprintln!("These pods need the driver to start and to stop. Replace or delete them before you uninstall it.");
        Ok(1)
    })
}
