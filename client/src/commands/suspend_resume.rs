//! `downward-csi suspend` and `downward-csi resume`, each of which changes the spec of one Rotation.

use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use downward_csi_api::Api;
use downward_csi_model::source::ObjectName;

use super::args::{self, ConnectionArgs, Format, Retry};
use crate::rotations::{Rotations, Summary, output};
use crate::spelling;
use crate::terminal::print;

#[derive(clap::Args)]
pub struct Args {
    /// A Secret or ConfigMap, such as secret/db or cm/settings
    #[arg(value_name = "KIND/NAME", required = true)]
    object: Vec<String>,
    #[command(flatten)]
    connection: ConnectionArgs,
    /// The output format
    #[arg(short, long, default_value = "table", ignore_case = true)]
    output: Format,
}

#[derive(clap::Args)]
pub struct ResumeArgs {
    #[command(flatten)]
    common: Args,
    /// Continue without this workload, such as deployment/api, until the next change; can be repeated
    #[arg(long, value_name = "WORKLOAD", value_delimiter = ',')]
    skip: Vec<String>,
}

/// The object whose Rotation is to be changed.
struct Target {
    api: Api,
    namespace: String,
    object: ObjectName,
}

pub fn suspend(args: &Args) -> ExitCode {
    args::exit_status(async {
        let target = args.target().await?;
        let summary = match target.rotations().suspend(&target.object).await? {
            Some(summary) => summary,
            None => {
                target.require_object().await?;
                target.rotations().create_suspended(&target.object).await?
            }
        };
        let text = format!("{} is suspended: no further workload starts until you resume it.", target.object.short());
        args.report(Some(summary), &text)
    })
}

pub fn resume(ResumeArgs { common: args, skip }: &ResumeArgs) -> ExitCode {
    args::exit_status(async {
        let target = args.target().await?;
        let (object, skip) = (target.object.short(), target.workloads(skip).await?);
        let Some(summary) = target.rotations().resume(&target.object, &skip).await? else {
            target.require_object().await?;
            return args.report(None, &format!("{object} has no rotation, so there is nothing to resume."));
        };
        let without = if skip.is_empty() { String::new() } else { format!(" without {}", skip.join(", ")) };
        args.report(Some(summary), &format!("{object} is resumed{without}."))
    })
}

impl Args {
    async fn target(&self) -> anyhow::Result<Target> {
        let Ok([object]) = <[_; 1]>::try_from(args::rotated_objects(&self.object)?) else {
            bail!("name one Secret or ConfigMap: to change several, run the command once for each")
        };
        let (api, namespace) = self.connection.connect(false, Retry::Yes).await?;
        let target = Target { api, namespace: namespace.context("the command needs a namespace")?, object };
        target.rotations().require_resource().await?;
        Ok(target)
    }

    fn report(&self, summary: Option<Summary>, text: &str) -> anyhow::Result<u8> {
        print(&match self.output {
            Format::Json => serde_json::to_string_pretty(&output::json(summary.as_slice()))? + "\n",
            Format::Table => format!("{text}\n"),
        })?;
        Ok(0)
    }
}

impl Target {
    fn rotations(&self) -> Rotations<'_> {
        Rotations { api: &self.api, namespace: Some(&self.namespace) }
    }

    async fn require_object(&self) -> anyhow::Result<()> {
        spelling::require_object(&self.api, &self.namespace, &self.object, self.rotations().objects().await).await
    }

    /// Converts the workload names that the user typed to the names that the controller uses. Fails on a misspelt name,
    /// which the controller would ignore.
    async fn workloads(&self, typed: &[String]) -> anyhow::Result<Vec<String>> {
        if typed.is_empty() {
            return Ok(Vec::new());
        }
        let typed = Vec::from_iter(typed.iter().filter(|name| !name.trim().is_empty()));
        ensure!(!typed.is_empty(), "--skip needs a workload, such as deployment/api");
        let Some(summary) = self.rotations().read(std::slice::from_ref(&self.object)).await?.pop() else {
            self.require_object().await?;
            bail!("{} has no rotation, so there is no workload to skip", self.object.short())
        };
        let mut names = typed.iter().map(|name| summary.workload(name)).collect::<anyhow::Result<Vec<_>>>()?;
        names.sort();
        names.dedup();
        Ok(names)
    }
}
