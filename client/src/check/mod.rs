//! `downward-csi check`: validates the volumes in manifests with the driver's own parser, and needs no cluster.

mod defined;
mod file_key_refs;
mod listing;
mod metadata;
mod reloader;
mod reloading;
mod rollouts;
mod self_references;
mod spelling;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use downward_csi_model::DRIVER_NAME;
use downward_csi_model::limits::Limits;
use downward_csi_model::policy::Policy;
use downward_csi_model::syntax::yaml::Yaml;

use self::defined::DefinedObjects;
use crate::adoption::{Annotated, annotations, backups};
use crate::manifest::object::account_name;
use crate::manifest::{
    Findings, FoundSpec, PodSpec, Roles, ValidVolume, Workload, input, lookup, pod_specs, search, volume, workloads,
};
use crate::policy::PolicyArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON, or directories of them; `-` or none reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Print the minimal Roles and RoleBindings that the pods need, for `kubectl apply -f -`
    #[arg(long)]
    rbac: bool,
    /// The namespace of objects that do not specify one
    #[arg(short, long)]
    namespace: Option<String>,
    /// Assume that the chart is installed with nodeIdentity, so objects that are used only through a built-in volume
    /// need no Role
    #[arg(long)]
    node_identity: bool,
    /// The service account of pod specs that do not specify one, such as those in an operator's custom resource
    #[arg(long, value_name = "NAME", value_parser = account_name)]
    service_account: Option<String>,
    #[command(flatten)]
    policy: PolicyArgs,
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
    let inputs = input::read(&args.files, &mut findings);
    let (defined, roles) = (DefinedObjects::of(&inputs), Roles::new(args.node_identity));
    let mut run = Run { args: &args, policy, defined, findings, listings: Vec::new(), roles, has_variables: false };
    for input in &inputs {
        for workload in workloads::workloads(input, args.namespace.as_deref(), &mut run.findings) {
            run.volumes(&workload);
        }
        let is_wanted = |spec: &Yaml, metadata: Option<&Yaml>| {
            lookup::has_env_annotations(metadata) || file_key_refs::references(spec).next().is_some()
        };
        for document in &input.documents {
            // `workloads` has already reported any errors in the objects themselves.
            let ignored = &mut Findings::default();
            for object in search::objects(&input.name, document, args.namespace.as_deref(), ignored) {
                for metadata in metadata::all(&object) {
                    spelling::check(&metadata, &mut run.findings);
                    rollouts::check(&metadata, &mut run.findings);
                    reloader::check(&metadata, &mut run.findings);
                }
            }
            let found = pod_specs::find(&input.name, document, args.namespace.as_deref(), is_wanted, ignored);
            found.iter().for_each(|pod| run.variables(pod));
            let has_any = |_: &Yaml, metadata: Option<&Yaml>| reloading::annotations(metadata).next().is_some();
            for pod in pod_specs::find(&input.name, document, args.namespace.as_deref(), has_any, ignored) {
                reloading::check(&pod, &mut run.findings);
            }
            // With nodeIdentity, the chart's policy adds the annotation.
            let has_own = |spec: &Yaml, _: Option<&Yaml>| !backups::to_exclude(spec).is_empty();
            let pods = pod_specs::find(&input.name, document, args.namespace.as_deref(), has_own, ignored);
            pods.iter().filter(|_| !args.node_identity).for_each(|pod| backups::check(pod, &mut run.findings));
        }
    }
    let Run { mut findings, listings, roles, has_variables, .. } = run;
    if has_variables && !findings.has_errors() {
        eprint!("{}", annotations::VERSION_NOTE);
    }
    if listings.is_empty() && !findings.has_errors() {
        eprintln!("note: the input has no {DRIVER_NAME} volume");
    }

    let output = match args.rbac {
        // Print nothing after an error. The output is usually piped to `kubectl apply`, which would apply some of the
        // Roles and succeed, and so hide the error.
        true if findings.has_errors() => String::new(),
        true => roles.to_yaml().unwrap_or_else(|error| {
            findings.error("cannot write the Roles", error);
            String::new()
        }),
        false => listings.join("\n"),
    };
    if let Err(error) = crate::terminal::print(&output) {
        findings.error("standard output", error);
    }
    // There is nowhere left to report a failure of standard error.
    let _ = write!(io::stderr(), "{findings}");
    if findings.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// The state of one run of `check`, which accumulates over the inputs.
struct Run<'a> {
    args: &'a Args,
    policy: Policy,
    defined: DefinedObjects<'a>,
    findings: Findings,
    listings: Vec<String>,
    roles: Roles,
    has_variables: bool,
}

impl Run<'_> {
    /// Checks a pod spec's volumes of this driver.
    fn volumes(&mut self, workload: &Workload) {
        let pod = self.pod(workload);
        for node in &workload.volumes {
            let Some(volume) = volume::check(node, workload, &self.policy, &mut self.findings) else { continue };
            pod.warn_about(&volume, &mut self.findings);
            self.defined.check_templates(workload, &volume, &mut self.findings);
            self.add(workload, &pod, &volume);
        }
    }

    /// Checks a pod's `env.downward.csi/` annotations and its `fileKeyRef`s.
    fn variables(&mut self, found: &FoundSpec) {
        let volumes: Vec<_> = workloads::our_volumes(found.spec.get("volumes"));
        let workload = Workload::new(found.object, found.spec, volumes);
        // The findings are dropped, because `Self::volumes` has already reported the errors in these volumes.
        let check = |node| volume::check(node, &workload, &self.policy, &mut Findings::default());
        let own: Vec<_> = workload.volumes.iter().copied().filter_map(check).collect();
        let is_expanded = own.iter().any(|volume| volume.name == annotations::DRIVER_VOLUME);
        let mut specs: Vec<_> = own.into_iter().map(|volume| volume.spec).collect();

        let annotated = Annotated::read(found, &mut self.findings);
        annotated
            .iter()
            .for_each(|annotated| self_references::warn_about(&workload, &annotated.names, &mut self.findings));
        if let Some(annotated) = annotated
            && let Some(spec) = annotated.parse(found, &self.policy, &mut self.findings)
            && !is_expanded
        {
            let volume = ValidVolume { name: annotations::DRIVER_VOLUME, place: annotated.place, spec };
            let pod = self.pod(&workload);
            self.add(&workload, &pod, &volume);
            specs.push(volume.spec);
        }
        file_key_refs::warn_about(&workload, &specs, &mut self.findings);
    }

    fn pod<'w>(&mut self, workload: &Workload<'w>) -> PodSpec<'w> {
        PodSpec::read(workload, &mut self.findings).or_account(self.args.service_account.as_deref())
    }

    fn add(&mut self, workload: &Workload, pod: &PodSpec, volume: &ValidVolume) {
        self.has_variables |= volume.spec.env_volume().is_some();
        self.defined.warn_about(workload, volume, &mut self.findings);
        self.listings.push(listing::of(volume, pod, &self.roles));
        if self.args.rbac {
            self.roles.add(workload, &pod.account, &volume.spec, &mut self.findings);
        }
    }
}
