//! `downward-csi check`: validates the volumes in manifests with the driver's own parser, and needs no cluster.

pub mod findings;
pub mod input;
mod listing;
pub mod manifest;
pub mod pod;
pub mod rbac;
mod renames;
pub mod scalars;
pub mod sources;
pub mod volume;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use downward_csi_driver::DRIVER_NAME;
use downward_csi_driver::limits::Limits;
use downward_csi_driver::request::is_subdomain;

use crate::policy::PolicyArgs;
use findings::Findings;
use pod::PodSpec;
use rbac::Roles;
use renames::DefinedObjects;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON, or directories of them; `-` or none reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the least Roles and RoleBindings that the pods need, for `kubectl apply -f -`
    #[arg(long)]
    rbac: bool,
    /// The namespace of objects that name none
    #[arg(short, long)]
    namespace: Option<String>,
    /// The cluster has the chart's nodeIdentity, so objects that only a built-in volume names need no Role
    #[arg(long)]
    node_identity: bool,
    /// The service account of pod specs that name none, such as those in an operator's custom resource
    #[arg(long, value_name = "NAME", value_parser = account_name)]
    service_account: Option<String>,
    #[command(flatten)]
    policy: PolicyArgs,
}

pub fn account_name(text: &str) -> Result<String, &'static str> {
    if is_subdomain(text) { Ok(text.to_owned()) } else { Err(manifest::NAME_RULE) }
}

/// Runs the command. The exit code is 1 if a manifest has an error, and 2 for a bad flag.
pub fn run(args: Args) -> ExitCode {
    let policy = match args.policy.policy(Limits::DEFAULT) {
        Ok(policy) => policy,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };

    let mut findings = Findings::default();
    let mut listings = Vec::new();
    let mut roles = Roles::new(args.node_identity);
    let inputs = input::read(&args.files, &mut findings);
    let defined = DefinedObjects::of(&inputs);
    for input in &inputs {
        for workload in manifest::workloads(input, args.namespace.as_deref(), &mut findings) {
            let pod = PodSpec::read(&workload, &mut findings).or_account(args.service_account.as_deref());
            for node in &workload.volumes {
                let Some(volume) = volume::check(node, &workload, &policy, &mut findings) else { continue };
                pod.warn_about(&volume, &mut findings);
                defined.warn_about(&workload, &volume, &mut findings);
                listings.push(listing::of(&volume, &pod, &roles));
                if args.rbac {
                    roles.add(&workload, &pod.account, &volume.spec, &mut findings);
                }
            }
        }
    }
    if listings.is_empty() && !findings.has_errors() {
        eprintln!("note: the input has no {DRIVER_NAME} volume");
    }

    let output = match args.rbac {
        // The output is usually piped to `kubectl apply`, whose success with some of the Roles would hide the error.
        true if findings.has_errors() => String::new(),
        true => roles.to_yaml().unwrap_or_else(|error| {
            findings.error("cannot write the Roles", error);
            String::new()
        }),
        false => listings.join("\n"),
    };
    if let Err(error) = crate::print(&output) {
        findings.error("standard output", error);
    }
    // There is nowhere left to report a failure of standard error.
    let _ = write!(io::stderr(), "{findings}");
    if findings.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}
