//! The arguments that both commands take, and what they ask to be read and printed.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::ensure;
use downward_csi_driver::request::is_dns_label;
use jiff::SignedDuration;
use serde_json::Value;

use super::api::Api;
use super::object::{self, short_name};
use super::rows::Verdict;
use super::survey::{Question, Survey};
use super::{kubeconfig, output};
use crate::{block_on, print};

pub const DEFAULT_TIMEOUT: &str = "5m";
/// The exit status when the question could not be asked. clap gives the same for a bad flag.
const NOT_ASKED: u8 = 2;

#[derive(clap::Args)]
// As with kubectl, the last of a repeated flag wins, so that a shell alias can carry a namespace.
#[command(args_override_self = true)]
pub struct Common {
    /// The Secret or ConfigMap, such as secret/db or cm/settings
    #[arg(value_name = "KIND/NAME", required = true)]
    object: Vec<String>,
    /// The object's namespace [default: that of the kubeconfig's context]
    #[arg(short, long)]
    namespace: Option<String>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long)]
    context: Option<String>,
    /// The kubeconfig [default: KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<String>,
    /// The namespace in which the driver is installed
    #[arg(long, value_name = "NAMESPACE", default_value = "downward-csi", env = "DOWNWARD_CSI_DRIVER_NAMESPACE")]
    driver_namespace: String,
    /// Exit with 0 rather than 3 if the only doubt is about uses outside the driver
    #[arg(long)]
    allow_untracked: bool,
    /// The form of the result
    #[arg(short, long, default_value = "table", ignore_case = true)]
    pub output: Format,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Table,
    Json,
}

/// Reads a time as kubectl writes it. A number alone is seconds.
pub fn timeout(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().parse().ok().map(Duration::from_secs);
    let with_units = || text.trim().parse::<SignedDuration>().ok()?.try_into().ok();
    seconds.or_else(with_units).ok_or("give a time such as 30s, 5m or 1h30m")
}

/// As with kubectl, an empty flag counts as absent, so that scripts can pass a variable that may be unset.
fn given(flag: &Option<String>) -> Option<&str> {
    flag.as_deref().map(str::trim).filter(|text| !text.is_empty())
}

impl Common {
    /// Runs a command on the question that the arguments ask, and turns its verdict or its error into the exit status.
    pub fn run(&self, command: impl AsyncFnOnce(&Question) -> anyhow::Result<Verdict>) -> ExitCode {
        match block_on(async { command(&self.question().await?).await }) {
            Ok(verdict) => verdict.exit_status(self.allow_untracked).into(),
            Err(error) => {
                eprintln!("error: {error:#}");
                NOT_ASKED.into()
            }
        }
    }

    async fn question(&self) -> anyhow::Result<Question> {
        let object = object::parse(&self.object)?;
        let file = given(&self.kubeconfig).map(PathBuf::from);
        let config = kubeconfig::load(file.as_deref(), given(&self.context)).await?;
        let of_context = Some(config.default_namespace.as_str()).filter(|name| !name.is_empty());
        let namespace = given(&self.namespace).or(of_context).unwrap_or("default").to_owned();
        let driver_namespace = self.driver_namespace.trim().to_owned();
        for name in [&namespace, &driver_namespace] {
            ensure!(is_dns_label(name), "no namespace can be called {name:?}: use lower-case letters, digits and '-'");
        }
        Ok(Question { api: Api::new(config)?, object, namespace, driver_namespace })
    }

    /// Prints the last survey, and gives its verdict. `json` is what to print for `-o json`.
    pub fn report(&self, question: &Question, survey: &Survey, json: &Value) -> anyhow::Result<Verdict> {
        let object = short_name(&question.object);
        print(&match self.output {
            Format::Json => serde_json::to_string_pretty(json)? + "\n",
            Format::Table if survey.rows.is_empty() => {
                format!("No container in the namespace {} uses {object}.\n", question.namespace)
            }
            Format::Table => output::table(&survey.rows),
        })?;
        if survey.version.is_none() {
            eprintln!("{object} does not exist");
        }
        eprint!("{}", output::notes(&survey.rows));
        let verdict = Verdict::of(&survey.rows);
        if verdict == Verdict::Untracked && !self.allow_untracked {
            eprintln!("An untracked container may have the old value. Replace its pod, or pass --allow-untracked.");
        }
        Ok(verdict)
    }
}
