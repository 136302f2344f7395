//! `downward-csi convert`: applies the admission policies' changes to manifests, for clusters without those policies.
//!
//! The command finds each pod spec and edits a copy of its document. `volumes` moves the adopted volumes onto the
//! driver, `variables` adds what the pod's annotations ask for, and `backups` adds Velero's annotation. Then `write`
//! prints the copy.

mod backups;
mod edit;
mod formatting;
mod merges;
mod roles;
mod variables;
mod volumes;
mod write;

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::rc::Rc;

use downward_csi_model::limits::Limits;
use downward_csi_model::policy::Policy;
use downward_csi_model::syntax::yaml::{Value, Yaml};
use downward_csi_model::{DRIVER_NAME, NODE_DRIVER_NAME};

use self::edit::Edit;
use self::formatting::Formatting;
use self::merges::MergeConflict;
use crate::adoption::{Annotated, Choice, annotations, built_in, rules};
use crate::manifest::{Findings, Roles, account_name, input, lookup, pod_specs, workloads};
use crate::policy::PolicyArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// Manifests in YAML or JSON, or directories of them; `-` or none reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The refresh mode of converted volumes: live, onRestart or never, or none to leave them unconverted. It takes the
    /// place of the namespace's label, so a pod's own label and annotations override it
    #[arg(long, value_name = "MODE", default_value = "live")]
    refresh: Choice,
    /// Add the Roles and RoleBindings that the pods need if the chart is installed without nodeIdentity
    #[arg(long)]
    rbac: bool,
    /// Assume that the chart is installed with nodeIdentity, and use the driver name node.downward.csi as the chart's
    /// admission policies do
    #[arg(long)]
    node_identity: bool,
    /// The namespace of objects that do not specify one, used for their Roles
    #[arg(short, long)]
    namespace: Option<String>,
    /// The service account of pod specs that do not specify one, used for their Roles
    #[arg(long, value_name = "NAME", value_parser = account_name, requires = "rbac")]
    service_account: Option<String>,
    #[command(flatten, next_help_heading = "For --rbac, which checks the driver's volumes as `check` does")]
    policy: PolicyArgs,
}

/// Runs the command. The exit code is 1 if a manifest has an error, and 2 for a bad flag.
pub fn run(args: &Args) -> ExitCode {
    let policy = match args.policy.policy(Limits::DEFAULT) {
        Ok(policy) => policy,
        Err(error) => {
            eprintln!("error: {error:#}");
            return ExitCode::from(2);
        }
    };

    let mut conversion =
        Conversion { args, findings: Findings::default(), output: String::new(), adopted: 0, has_variables: false };
    for path in input::paths(&args.files, &mut conversion.findings) {
        conversion.add_file(&path);
    }
    let Conversion { mut findings, mut output, adopted, has_variables, .. } = conversion;
    if args.rbac && !findings.has_errors() {
        let (namespace, account) = (args.namespace.as_deref(), args.service_account.as_deref());
        output +=
            &roles::needed_by(&output, Roles::new(args.node_identity), namespace, account, &policy, &mut findings);
    }

    // Print nothing after an error. The output is usually piped to `kubectl apply`, which would apply some of the
    // objects and succeed, and so hide the error.
    if !findings.has_errors()
        && let Err(error) = crate::terminal::print(&output)
    {
        findings.error("standard output", error);
    }
    let note = match (findings.has_errors(), has_variables, adopted) {
        (false, true, _) => annotations::VERSION_NOTE,
        (false, false, 0) => "note: no volume was converted\n",
        _ => "",
    };
    // There is nowhere left to report a failure of standard error.
    let _ = write!(io::stderr(), "{findings}{note}");
    if findings.has_errors() { ExitCode::FAILURE } else { ExitCode::SUCCESS }
}

/// The state of one run of `convert`, which accumulates over the files.
struct Conversion<'a> {
    args: &'a Args,
    findings: Findings,
    /// The converted documents, as YAML.
    output: String,
    /// How many volumes were moved onto the driver.
    adopted: usize,
    /// Whether any pod's annotations ask for variables.
    has_variables: bool,
}

impl Conversion<'_> {
    fn add_file(&mut self, path: &Path) {
        let name = if path == Path::new("-") { "<stdin>".to_owned() } else { path.display().to_string() };
        let text = match input::text(path) {
            // Files that were joined with `cat` each bring their own byte order mark, at the start of a line.
            Ok(text) => text.trim_start_matches('\u{feff}').replace("\n\u{feff}", "\n"),
            Err(error) => return self.findings.error(name, error),
        };
        let documents = match input::documents(&text) {
            Ok(documents) => documents,
            Err(error) => {
                return self.findings.error(format!("{name}:{}", error.line), format!("bad YAML: {}", error.message));
            }
        };
        if let Some(MergeConflict { line, key }) = merges::first_conflict(&text) {
            let fault =
                format!("<< repeats the key {key:?}, and tools differ on which wins: put one << first in the map");
            self.findings.error(format!("{name}:{line}"), fault);
        }
        let formatting = Formatting::of(&text);
        let converted: Vec<_> = objects(&documents).iter().map(|root| self.convert(&name, root)).collect();
        self.output += &write::documents(&converted, &formatting);
    }

    /// Returns a copy of one document, with its volumes adopted and its variables added.
    fn convert(&mut self, file: &str, root: &Yaml) -> Yaml {
        let mut copy = root.clone();
        let is_wanted = |spec: &Yaml, metadata: Option<&Yaml>| {
            lookup::list(spec, "volumes").iter().any(|it| built_in::is_built_in(it) || workloads::is_own(it))
                || lookup::has_env_annotations(metadata)
        };
        for pod in pod_specs::find(file, root, self.args.namespace.as_deref(), is_wanted, &mut self.findings) {
            let Some(spec) = copy.at(&pod.spec_positions) else { continue };
            let adoptions = rules::adoptions(&pod, self.args.refresh, &mut self.findings);
            self.adopted += adoptions.len();
            let driver = |needs_token: bool| {
                if self.args.node_identity && !needs_token { NODE_DRIVER_NAME } else { DRIVER_NAME }
            };
            volumes::adopt(spec, &adoptions, driver(false));
            let mut added: Vec<_> = adoptions.iter().map(|adoption| adoption.name.as_str()).collect();
            if let Some(annotated) = Annotated::read(&pod, &mut self.findings) {
                self.has_variables = true;
                // The cluster's own settings are not known here, so this finds only what no cluster would accept.
                let asked = annotated.parse(&pod, &Policy::lenient(), &mut self.findings);
                let driver = driver(asked.is_none_or(|asked| !asked.objects().is_empty()));
                variables::expand(spec, &annotated, rules::refresh_of_variables(&pod, self.args.refresh), driver);
                added.extend([annotations::DRIVER_VOLUME, annotations::EMPTY_DIR]);
            }
            backups::exclude(&mut copy, &pod, &added, &mut self.findings);
        }
        copy
    }
}

/// Returns the documents, and replaces each one that is a bare list with its items. jq prints such lists, and kubectl
/// refuses them.
fn objects(documents: &[Rc<Yaml>]) -> Vec<&Yaml> {
    let documents = documents.iter().filter(|document| !document.is_null());
    documents
        .flat_map(|document| match &document.value {
            Value::List(items) => objects(items),
            _ => vec![&**document],
        })
        .collect()
}
