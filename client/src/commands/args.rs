//! The arguments that several commands share, with the code that parses and acts on them.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use downward_csi_model::source::ObjectName;
use downward_csi_model::syntax::is_dns_label;
use jiff::SignedDuration;
use serde_json::Value;

use crate::survey::{Allow, Conclusion, Scope, Survey, object, output};
use crate::terminal::{block_on, print};
use downward_csi_api::{Api, kubeconfig};

pub const DEFAULT_TIMEOUT: &str = "5m";
pub const DEFAULT_TRIAL: &str = "30s";
/// The exit status when a command could not run. clap uses the same status for a bad flag.
const COULD_NOT_RUN: u8 = 2;

/// The flags that choose the cluster and the namespace.
#[derive(clap::Args)]
// As with kubectl, the last of a repeated flag wins, so that a shell alias can carry a namespace.
#[command(args_override_self = true)]
pub struct ConnectionArgs {
    /// The namespace to use [default: the namespace of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig context to use [default: the current context]
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig file to use [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
}

/// The flags that `holders` and `restart` share.
#[derive(clap::Args)]
pub struct Common {
    #[command(flatten)]
    connection: ConnectionArgs,
    /// The namespace in which the driver is installed
    #[arg(long, value_name = "NAMESPACE", default_value = "downward-csi", env = "DOWNWARD_CSI_DRIVER_NAMESPACE")]
    driver_namespace: String,
    #[command(flatten)]
    pub allow: Allow,
    /// The output format
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Whether the client automatically retries a request when the API server answers that it is busy.
///
/// The API server gives the same answer when a PodDisruptionBudget refuses an eviction, so code that evicts pods must
/// do its own retries.
#[derive(Clone, Copy, PartialEq)]
pub enum Retry {
    Yes,
    No,
}

/// Parses a duration in kubectl's format, such as `1h30m`. A number without a unit means seconds.
pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().map(Duration::from_secs);
    let with_units = || text.trim().parse::<SignedDuration>().ok()?.try_into().ok();
    seconds.or_else(with_units).ok_or("give a time such as 30s, 5m or 1h30m")
}

/// Parses the names of Secrets and ConfigMaps. Also accepts a Rotation's name as kubectl prints it, such as
/// `secret-db`.
pub fn rotated_objects(words: &[String]) -> anyhow::Result<Vec<ObjectName>> {
    let of_rotation = |word: &String| {
        let name = match word.trim().split_once('/') {
            Some((kind, name)) => kind.to_ascii_lowercase().starts_with("rotation").then_some(name)?,
            None => word.trim(),
        };
        let (kind, name) = name.split_once('-').filter(|(kind, _)| ["secret", "configmap"].contains(kind))?;
        Some(format!("{kind}/{name}"))
    };
    object::parse(&words.iter().map(of_rotation).collect::<Option<Vec<_>>>().unwrap_or_else(|| words.to_vec()))
}

/// Returns a flag's value unless it is empty. As with kubectl, an empty flag counts as absent, so that scripts can pass
/// a variable that may be unset.
fn non_empty(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

fn valid_namespace(namespace: &str) -> anyhow::Result<String> {
    ensure!(
        is_dns_label(namespace),
        "no namespace can be called {namespace:?}: use lower-case letters, digits and '-'"
    );
    Ok(namespace.to_owned())
}

/// Runs a command, and turns its result into the exit status.
pub fn exit_status(command: impl Future<Output = anyhow::Result<u8>>) -> ExitCode {
    let status = block_on(command).inspect_err(|error| eprintln!("error: {error:#}"));
    status.unwrap_or(COULD_NOT_RUN).into()
}

impl ConnectionArgs {
    /// Creates the API client. Also returns the namespace to use, which is `None` if `all_namespaces` is true.
    pub async fn connect(&self, all_namespaces: bool, retry: Retry) -> anyhow::Result<(Api, Option<String>)> {
        let file = non_empty(&self.kubeconfig).map(PathBuf::from);
        let mut config = kubeconfig::load(file.as_deref(), non_empty(&self.context)).await?;
        config.default_retry = retry == Retry::Yes;
        let of_context = Some(config.default_namespace.as_str()).filter(|name| !name.is_empty());
        let namespace = valid_namespace(non_empty(&self.namespace).or(of_context).unwrap_or("default"))?;
        Ok((Api::new(config)?, (!all_namespaces).then_some(namespace)))
    }
}

impl Common {
    pub async fn scope(&self, objects: &[String], all_namespaces: bool, retry: Retry) -> anyhow::Result<Scope> {
        let (objects, driver_namespace) = (object::parse(objects)?, valid_namespace(self.driver_namespace.trim())?);
        let (api, namespace) = self.connection.connect(all_namespaces, retry).await?;
        Ok(Scope { api, objects, namespace, driver_namespace })
    }

    /// Prints the survey and its notes, and returns its conclusion. `json` is what to print for `-o json`.
    pub fn report(&self, scope: &Scope, survey: &Survey, json: &Value) -> anyhow::Result<Conclusion> {
        print(&match self.output {
            Format::Json => serde_json::to_string_pretty(json)? + "\n",
            Format::Table => output::table(scope, survey),
        })?;
        eprint!("{}", output::notes(scope, survey, self.allow));
        Ok(survey.conclusion(self.allow))
    }
}
